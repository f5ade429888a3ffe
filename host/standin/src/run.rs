//! Running tasks: late, and in an order that lets any thread get far ahead of any other.
//!
//! On a channel that only posts its transfers, a transfer stays in flight until a record has been
//! queued after it and no other task can run.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use oxccl_shared::chip::Abilities;

use crate::machine::State;
use crate::memory::Regions;
use crate::rank::Rank;
use crate::report::broken;
use crate::task::{Notify, Task};
use crate::{Machine, Result};

/// How long new tasks are held back while nobody waits for them, or a kernel may add to them.
const HOLD: Duration = Duration::from_millis(10);

/// The sleeps between polls of what other processes have done.
const FIRST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(4);

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

impl Rank {
    /// Whether `task` could run now.
    pub fn is_ready(&self, task: &Task) -> bool {
        match *task {
            Task::Wait(Notify::Thread(thread, index), _) => {
                self.threads[thread].set.contains(&index)
            }
            Task::Wait(Notify::Channel(channel, index), _) => {
                self.near_end(channel).set.load(SeqCst) >> index & 1 == 1
            }
            _ => true,
        }
    }

    /// Runs `task` of `thread` if it can, and says whether it did.
    pub fn attempt(&mut self, memory: &Regions, thread: usize, task: Task) -> Result<bool> {
        if !self.is_ready(&task) {
            return Ok(false);
        }
        self.ring(thread, &task)?;
        self.note_end_of_launch(thread, &task);
        if let Task::Transfer(transfer) = &task {
            let mut flying =
                self.flying.iter().flat_map(|&channel| &self.channels[channel].in_flight);
            let is_hit = |other: &&Task| match other {
                Task::Transfer(other) => other.conflicts_with(transfer),
                _ => false,
            };
            if let Some(Task::Transfer(other)) = flying.find(is_hit) {
                let [transfer, other] = [transfer, other].map(|one| self.describe_transfer(one));
                broken!(
                    UnfinishedTransfer,
                    "thread {thread} of {self} runs {transfer}, while {other} has not been \
                     answered"
                );
            }
        }
        match (task, task.channel()) {
            (Task::Transfer(_) | Task::Record(_), Some(channel))
                if !self.channels[channel].abilities.contains(Abilities::COMPLETES) =>
            {
                self.channels[channel].in_flight.push_back(task);
                self.flying.insert(channel);
            }
            _ => self.complete(memory, task)?,
        }
        Ok(true)
    }

    fn complete(&mut self, memory: &Regions, task: Task) -> Result {
        let is_double = match task {
            Task::Transfer(transfer) => {
                // Checked at admission too, but the program may have freed the memory since.
                self.check_reach(memory, &transfer)?;
                memory.perform(&transfer, &self.control.staging_buffers);
                false
            }
            Task::Record(Notify::Thread(thread, index)) => !self.threads[thread].set.insert(index),
            Task::Record(notify @ Notify::Channel(channel, index)) => {
                let (end, peer) = (self.far_end(channel), self.channels[channel].key.peer);
                if let Some(count) = end.notifies().filter(|&count| index >= count) {
                    let notify = self.describe_notify(notify);
                    broken!(
                        BadArgument as Internal,
                        "{self} records {notify}, whose far end has {count}"
                    );
                }
                let before = end.set.fetch_or(1 << index, SeqCst);
                self.control.note_change(peer);
                before >> index & 1 == 1
            }
            Task::Wait(Notify::Thread(thread, index), _) => {
                !self.threads[thread].set.remove(&index)
            }
            Task::Wait(Notify::Channel(channel, index), _) => {
                self.near_end(channel).set.fetch_and(!(1 << index), SeqCst);
                false
            }
        };
        if let (Task::Record(notify), true) = (task, is_double) {
            broken!(
                DoubleRecord,
                "{self} records {}, which is still set",
                self.describe_notify(notify)
            );
        }
        Ok(())
    }

    /// Completes the first `count` tasks in flight on `channel`.
    fn land(&mut self, memory: &Regions, channel: usize, count: usize) -> Result {
        for _ in 0..count {
            let Some(task) = self.channels[channel].in_flight.pop_front() else { break };
            self.complete(memory, task)?;
        }
        if self.channels[channel].in_flight.is_empty() {
            self.flying.remove(&channel);
        }
        Ok(())
    }

    /// Each channel with a record in flight, and its number of tasks up to and with the first record.
    pub fn records_in_flight(&self) -> impl Iterator<Item = (usize, usize)> {
        self.flying.iter().filter_map(|&channel| {
            let mut tasks = self.channels[channel].in_flight.iter();
            Some((channel, 1 + tasks.position(|task| matches!(task, Task::Record(_)))?))
        })
    }

    pub fn land_records(&mut self, memory: &Regions) -> Result {
        loop {
            let Some((channel, count)) = self.records_in_flight().next() else { return Ok(()) };
            self.land(memory, channel, count)?;
        }
    }

    /// Runs up to `most` tasks of `thread`, and says whether any ran.
    fn burst(&mut self, memory: &Regions, thread: usize, most: usize) -> Result<bool> {
        let before = self.threads[thread].queue.len();
        for _ in 0..most {
            let Some(&task) = self.threads[thread].queue.front() else { break };
            if !self.attempt(memory, thread, task)? {
                self.threads[thread].blocked_since.get_or_insert_with(Instant::now);
                break;
            }
            self.threads[thread].queue.pop_front();
            self.threads[thread].blocked_since = None;
        }
        Ok(self.threads[thread].queue.len() < before)
    }

    /// Publishes the outcome of running some of the rank's tasks, and says whether anything changed.
    fn publish(&mut self, outcome: Result<bool>) -> bool {
        let has_changed = outcome.unwrap_or_else(|report| {
            self.control.fail(report);
            true
        });
        if has_changed {
            self.control.note_change(self.number);
        }
        has_changed
    }
}

impl State {
    /// Gives each thread that is not resting a burst, and says whether there may be more to do.
    fn pass(&mut self) -> bool {
        let Self { ranks, memory, random, .. } = self;
        let mut has_changed = false;
        let mut busy = Vec::new();
        for rank in ranks.values_mut().filter(|rank| rank.has_tasks() || !rank.flying.is_empty()) {
            if rank.control.check().is_err() {
                rank.threads.iter_mut().for_each(|thread| thread.queue.clear());
                rank.channels.iter_mut().for_each(|channel| channel.in_flight.clear());
                rank.flying.clear();
                has_changed = true;
            }
            let threads =
                rank.threads.iter().enumerate().filter(|(_, thread)| !thread.queue.is_empty());
            busy.extend(threads.map(|(number, thread)| (rank.id, number, thread.rest > 0)));
        }
        random.shuffle(&mut busy);

        // Threads that rest get a turn only if no other could use one.
        for is_late_turn in [false, true] {
            for &(id, thread, is_resting) in busy.iter().filter(|busy| busy.2 == is_late_turn) {
                let rank = ranks.get_mut(&id).expect("it was just listed");
                let rest = &mut rank.threads[thread].rest;
                *rest = match is_resting {
                    true => *rest - 1,
                    false if random.u8(..8) == 0 => random.u32(..32),
                    false => 0,
                };
                if !(is_resting && has_changed) {
                    let outcome = rank.burst(memory, thread, 1 << random.u32(..8));
                    has_changed |= rank.publish(outcome);
                }
            }
        }
        has_changed || self.land_some()
    }

    /// Lands a record on half of the channels that have one in flight, and says whether any has.
    fn land_some(&mut self) -> bool {
        let records =
            self.ranks.values().flat_map(|rank| rank.records_in_flight().map(|one| (rank.id, one)));
        let mut records: Vec<_> = records.collect();
        self.random.shuffle(&mut records);
        for &(id, (channel, count)) in &records[..records.len().div_ceil(2)] {
            let rank = self.ranks.get_mut(&id).expect("it was just listed");
            let outcome = rank.land(&self.memory, channel, count).map(|()| true);
            rank.publish(outcome);
        }
        !records.is_empty()
    }

    fn is_idle(&self) -> bool {
        let is_busy = |rank: &Rank| rank.has_tasks() || rank.records_in_flight().next().is_some();
        self.pending.is_empty() && self.kernels.is_empty() && !self.ranks.values().any(is_busy)
    }

    /// How much longer new tasks are held back.
    fn hold(&self) -> Option<Duration> {
        let is_expanding = self.kernels.values().any(|kernel| kernel.blocked.is_none());
        HOLD.checked_sub(self.fresh_since.filter(|_| self.waiters == 0 || is_expanding)?.elapsed())
    }
}

impl Machine {
    /// The body of the thread that runs tasks.
    pub(crate) fn serve(&self) {
        let (mut state, mut nap, mut watched) = (self.lock(), FIRST_NAP, Instant::now());
        loop {
            let pause = if state.is_idle() && state.waiters == 0 {
                Duration::MAX
            } else if let Some(left) = state.hold() {
                left
            } else {
                state.fresh_since = None;
                while state.pass() {
                    nap = FIRST_NAP;
                    drop(state);
                    self.progress.notify_all();
                    state = self.lock();
                }
                if watched.elapsed() > WATCH_INTERVAL {
                    state.watch();
                    watched = Instant::now();
                    // Waiters must also see a failure that another process has published.
                    self.progress.notify_all();
                }
                nap = LONGEST_NAP.min(nap + nap / 8);
                nap
            };
            state = self.work.wait_timeout(state, pause).unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}
