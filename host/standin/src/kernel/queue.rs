//! A kernel's use of a thread: the right to it, room in its queue, and waiting for it to empty.

use oxccl_shared::Status;
use oxccl_shared::chip::{BATCH_TASKS, QUEUE_DEPTH};

use crate::assumption::SHORT_QUEUE;
use crate::machine::{Guard, State, destroyed};
use crate::rank::{Feeder, owner};
use crate::report::broken;
use crate::running::{CURRENT, ThreadId};
use crate::task::Task;
use crate::{Assumption, Machine, Mistake, Result};

/// Seconds that a kernel on a 950 waits for room in a queue, unless it sets another limit.
const QUEUE_TIMEOUT: u32 = 1856;

impl Machine {
    /// Lets a kernel use the rank that owns `thread`, and gives that thread's id.
    pub(crate) fn enter(&self, state: &mut State, ticket: u64, handle: u64) -> Result<ThreadId> {
        let State { ranks, kernels, .. } = state;
        let (rank, kernel) =
            (ranks.get(&owner(handle)).ok_or_else(destroyed)?, kernels.get_mut(&ticket));
        let (thread, kernel) = (rank.thread(handle)?, kernel.ok_or_else(destroyed)?);
        let (name, device) = (&kernel.name, kernel.device);
        if rank.device != device || rank.threads[thread].feed != Feeder::Kernel {
            broken!(BadArgument, "thread {thread} of {rank} is not for kernels on device {device}");
        }
        kernel.ranks.insert(rank.id);
        rank.control.check()?;
        let chip = self.card.chip;
        let (rule, call) = match (kernel.acquired.contains(&rank.id), &kernel.batch) {
            _ if !chip.needs_acquire_and_batch() => return Ok((rank.id, thread)),
            (true, Some(_)) => return Ok((rank.id, thread)),
            (false, _) => (Mistake::MissingAcquire, "HcommAcquireComm"),
            (_, None) => (Mistake::BatchMode, "HcommBatchModeStart"),
        };
        Err(rule
            .report(format_args!("kernel {name:?} uses {rank} without {call}, which {chip} needs")))
    }

    /// Queues a kernel's `tasks`, waiting for room if need be.
    pub(crate) fn queue(
        &self,
        mut state: Guard<'_>,
        ticket: u64,
        at: ThreadId,
        tasks: Vec<Task>,
    ) -> Result {
        let (id, thread) = at;
        for task in tasks {
            let kernel = state.kernel(ticket);
            let (held, unanswered) = (
                kernel.held.get(&at).map_or(0, Vec::len),
                kernel.unanswered.entry(at).or_default(),
            );
            match task {
                Task::Wait(..) => unanswered.clear(),
                Task::Record(notify) if !unanswered.insert(notify) => {
                    let rank = &state.ranks[&id];
                    let notify = rank.describe_notify(notify);
                    broken!(
                        DoubleRecord,
                        "thread {thread} of {rank} records {notify} twice with no wait between"
                    );
                }
                _ => {}
            }
            state.rank(id)?.request(&self.card, thread, &task)?;
            let asked = state.kernel(ticket).queue_timeout.unwrap_or(QUEUE_TIMEOUT);
            let is_fixed = !self.card.chip.waits_for_room();
            let timeout = if is_fixed { self.card.full_queue_seconds } else { asked };
            let purpose =
                || format!("its kernel waits for room in the full queue of thread {thread}");
            let has_room =
                |state: &State| state.ranks[&id].threads[thread].queue.len() + held < QUEUE_DEPTH;
            let limit = (timeout > 0)
                .then_some((timeout, if is_fixed { Status::Again } else { Status::Timeout }));
            state = self.block(state, (ticket, id), limit, purpose, has_room)?;

            state.counts.tasks += 1;
            if self.card.breaks(Assumption::Queue) {
                let given = state.kernel(ticket).given.entry(at).or_default();
                *given += 1;
                if *given > SHORT_QUEUE {
                    drop(state);
                    loop {
                        std::thread::park();
                    }
                }
            }
            let kernel = state.kernel(ticket);
            kernel.held.entry(at).or_default().push(task);
            if kernel.batch.is_none() || held + 1 == BATCH_TASKS {
                state.submit_held(ticket, at);
                self.work.notify_one();
            }
        }
        Ok(())
    }

    /// `HcommThreadJoin`: blocks the calling kernel until a thread's submitted tasks have run.
    pub fn join_thread(&self, handle: u64, timeout: u32) -> Result {
        if CURRENT.get().is_none() {
            broken!(MissingPrimitive, "only a kernel can join a thread");
        }
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            let (id, thread) = self.enter(&mut state, ticket, handle)?;
            let (chip, rank) = (self.card.chip, &state.ranks[&id]);
            if !chip.joins() {
                broken!(
                    MissingPrimitive,
                    "the kernel of {rank} joins a thread, which {chip} lacks"
                );
            }
            if state.kernels[&ticket].held.contains_key(&(id, thread)) {
                broken!(
                    BatchMode,
                    "the kernel of {rank} joins thread {thread}, whose tasks its batch still holds"
                );
            }
            let purpose = || format!("its kernel waits to join thread {thread}");
            let is_hasty = self.card.breaks(Assumption::Join);
            let is_idle =
                |state: &State| is_hasty || state.ranks[&id].threads[thread].queue.is_empty();
            self.block(state, (ticket, id), Some((timeout, Status::Timeout)), purpose, is_idle)?
                .kernel(ticket)
                .unanswered
                .clear();
            Ok(())
        })
    }
}
