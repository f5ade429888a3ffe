//! A call that waits in a stream.

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::time::{Duration, Instant};

use oxccl::raw::{Call, Interest, Ticket};
use oxccl::{Blocks, Operation, Status};

use super::{Comm, line};
use crate::boundary::{Outcome, Problem};

/// How long a communicator that is being destroyed waits for a message that has not begun to come.
const GRACE: Duration = Duration::from_secs(5);

/// Counts, and displacements unless the blocks are packed.
type Lists = (Vec<usize>, Option<Vec<usize>>);

/// A checked call with its own copy of its count arrays.
#[derive(Clone, Debug)]
pub(crate) struct Owned {
    pub(super) call: Call<'static>,
    /// The input's, then the output's.
    lists: Option<Box<[Lists; 2]>>,
}

impl Owned {
    #[inline(never)]
    pub fn new(comm: &Comm, call: &Call<'_>) -> Outcome<Self> {
        call.check(comm.rank() as usize, comm.size() as usize)?;
        let copy = |blocks: Blocks<'_>| {
            (blocks.counts().to_vec(), blocks.displacements().map(<[_]>::to_vec))
        };
        let lists = call
            .operation
            .shape()
            .is_uneven()
            .then(|| Box::new([call.input_blocks, call.output_blocks].map(copy)));
        let Call { operation, data_type, buffers, op, root, .. } = *call;
        Ok(Self { call: Call { op, root, ..Call::new(operation, data_type, buffers) }, lists })
    }

    fn call(&self) -> Call<'_> {
        let Some(lists) = &self.lists else { return self.call };
        let [input_blocks, output_blocks] = lists.each_ref().map(|(counts, starts)| {
            starts.as_ref().map_or(Blocks::packed(counts), |starts| Blocks::placed(counts, starts))
        });
        Call { input_blocks, output_blocks, ..self.call }
    }
}

#[derive(Debug)]
pub(super) enum Phase {
    /// With its turn in its line.
    Waiting(Owned, u64),
    Running(Ticket, Operation),
    Ended(Outcome),
}

/// A call on a stream. Its communicator outlives it.
#[derive(Debug)]
pub(crate) struct Queued {
    pub comm: &'static Comm,
    phase: Phase,
}

impl Queued {
    pub(super) fn new(comm: &'static Comm, phase: Phase) -> Self {
        comm.queued.fetch_add(1, Relaxed);
        Self { comm, phase }
    }

    /// Starts the call if it can, and says whether it has started.
    pub fn start(&mut self) -> bool {
        let Phase::Waiting(owned, turn) = &self.phase else { return true };
        let (comm, state) = (self.comm, &mut *self.comm.state.lock());
        if let Some(failure) = &state.failure {
            self.phase = Phase::Ended(Err(failure.clone()));
            return true;
        }
        let line = line(&owned.call);
        if state.started.get(line).is_some_and(|started| started != turn) {
            return false;
        }
        let Some(open) = comm.open(state).transpose() else { return false };
        // SAFETY: the program keeps the buffers valid until its stream has finished the call.
        let started = open.and_then(|open| unsafe { open.start_raw(&owned.call(), false) });
        state.started.get_mut(line).into_iter().for_each(|started| *started += 1);
        self.phase = match started {
            Ok(Some(ticket)) => Phase::Running(ticket, owned.call.operation),
            Ok(None) => Phase::Ended(Ok(())),
            Err(problem) => Phase::Ended(Err(comm.fail(state, problem))),
        };
        true
    }

    /// Fails its communicator on every rank, so that the call ends without its peers.
    pub fn abort(&self, reason: &str) {
        let state = &mut *self.comm.state.lock();
        if let Ok(Some(open)) = self.comm.open(state) {
            open.monitor().abort(reason);
        }
        self.comm.fail(state, Problem::new(Status::Runtime, format_args!("EI0007: {reason}")));
    }

    /// Has the call report the loss of its peer, if it has started.
    pub fn watch(&self) {
        if let Phase::Running(ticket, Operation::Send | Operation::Receive) = self.phase {
            drop(self.comm.visit(|open| open.outcome(ticket, Some(Interest::Callback))));
        }
    }

    /// How the call ended, if it has. A send or receive can time out once it `is_awaited`.
    pub fn outcome(&self, is_awaited: bool) -> Option<Outcome> {
        let (ticket, operation) = match self.phase {
            Phase::Waiting(..) => return None,
            Phase::Ended(ref outcome) => return Some(outcome.clone()),
            Phase::Running(ticket, operation) => (ticket, operation),
        };
        let (comm, state) = (self.comm, &mut *self.comm.state.lock());
        let is_given_up = state.is_closing && operation == Operation::Receive;
        let is_late =
            is_given_up && state.unmatched_since.get_or_insert_with(Instant::now).elapsed() > GRACE;
        // A late receive that cannot be cancelled has begun, so it ends or times out as a send does.
        let is_awaited = is_awaited || is_late || state.is_closing && operation == Operation::Send;
        let outcome = match comm.open(state).transpose()? {
            Ok(open) => {
                if is_late && open.cancel(ticket) {
                    let text =
                        "EI0007: a receive had no message when its communicator was destroyed";
                    return Some(Err(Problem::new(Status::Unavailable, text)));
                }
                let watched = comm.is_watched.load(Relaxed).then_some(Interest::Callback);
                open.outcome(ticket, is_awaited.then_some(Interest::Wait).or(watched))?
            }
            Err(problem) => Err(problem),
        };
        state.unmatched_since = None;
        Some(outcome.map_err(|problem| comm.fail(state, problem)))
    }
}

impl Drop for Queued {
    fn drop(&mut self) {
        self.comm.queued.fetch_sub(1, Release);
    }
}
