//! The rules of a channel with one ring of requests, and of one whose transfers are only posted.

use oxccl_shared::chip::Abilities;
use oxccl_shared::rules::{self, Restriction};

use crate::machine::State;
use crate::rank::{Feeder, Rank};
use crate::task::{Notify, Task};
use crate::{Card, Mistake, Result, StreamId, Violation};

impl Rank {
    /// The channel whose ring `task` enters, if a kernel gives it to `thread`.
    fn ring_of(&self, thread: usize, task: &Task) -> Option<usize> {
        let is_request =
            !matches!(task, Task::Wait(..)) && self.threads[thread].feed == Feeder::Kernel;
        let has_ring =
            |&channel: &usize| self.channels[channel].abilities.contains(Abilities::RING);
        task.channel().filter(|channel| is_request && has_ring(channel))
    }

    /// Puts `task` in its ring, as the kernel makes the call.
    pub fn request(&mut self, card: &Card, thread: usize, task: &Task) -> Result {
        let Some(number) = self.ring_of(thread, task) else { return Ok(()) };
        let channel = &mut self.channels[number];
        channel.ring.push_back(thread);
        let follows_transfer =
            std::mem::replace(&mut channel.ends_in_transfer, matches!(task, Task::Transfer(_)));
        let (true, &Task::Record(notify @ Notify::Channel(_, index))) = (follows_transfer, task)
        else {
            return Ok(());
        };
        rules::check_fence(card.release, channel.abilities, index).map_err(|restriction| {
            let notify = self.describe_notify(notify);
            Violation::of(restriction, format_args!("thread {thread} of {self} records {notify}"))
        })
    }

    /// Rings the doorbell for `task`, as its thread reaches it.
    pub fn ring(&mut self, thread: usize, task: &Task) -> Result {
        let Some(channel) = self.ring_of(thread, task) else { return Ok(()) };
        match self.channels[channel].ring.pop_front() {
            Some(other) if other != thread => {
                let channel = self.describe_channel(channel);
                let action = format_args!(
                    "thread {thread} of {self} rings {channel}, which also releases a request that \
                     thread {other} made earlier"
                );
                Err(Violation::of(Restriction::SharedRing, action))
            }
            _ => Ok(()),
        }
    }

    /// Notes any transfer that is in flight when `task` of `thread` lets a stream go on. That is no
    /// fault yet, since the call may go on in another launch.
    pub fn note_end_of_launch(&mut self, thread: usize, task: &Task) {
        let &Task::Record(Notify::Thread(owner, _)) = task else { return };
        let (Feeder::Kernel, Feeder::Stream(stream)) =
            (self.threads[thread].feed, self.threads[owner].feed)
        else {
            return;
        };
        let mut flying = self.flying.iter().flat_map(|&channel| &self.channels[channel].in_flight);
        self.unanswered = flying.find_map(|task| {
            let Task::Transfer(transfer) = task else { return None };
            let transfer = self.describe_transfer(transfer);
            let text = format_args!("{self} ends its call, while {transfer} has not been answered");
            Some((stream, Mistake::UnfinishedTransfer.report(text)))
        });
    }
}

impl State {
    /// Checks that, if `stream` is idle, its last launches left no transfer in flight.
    pub fn check_end_of_calls(&mut self, stream: StreamId) -> Result {
        if self.pending.values().any(|pending| pending.stream == stream) {
            return Ok(());
        }
        self.ranks.values_mut().try_for_each(|rank| {
            let unanswered = rank.unanswered.take_if(|it| it.0 == stream);
            unanswered.map_or(Ok(()), |(_, report)| Err(rank.control.fail(report)))
        })
    }
}
