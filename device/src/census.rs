//! Counting a call's tasks without running them.

use core::task::Poll;

use oxccl_shared::Status;

use crate::fabric::{DONE, Fabric, Lane, Move, Payload, Progress, Signal};
use crate::plan::Plan;
use crate::protocol::{Position, Round};
use crate::template::Template;

struct Counter(u64);

impl Counter {
    fn count(&mut self) -> Progress {
        self.0 += 1;
        DONE
    }
}

impl Fabric for Counter {
    fn transfer(&mut self, _: Lane, _: &Move<'_>) -> Progress {
        self.count()
    }

    fn record(&mut self, _: Lane, _: Signal, _: Payload) -> Progress {
        self.count()
    }

    fn wait(&mut self, _: Lane, _: Signal) -> Progress {
        self.count()
    }
}

impl Plan<'_> {
    /// The most tasks that the call gives a fabric with one lane, before any closing barrier. It
    /// expands only the first chunk, which no other exceeds. A batch is not supported.
    pub fn count_tasks(&self) -> Result<u64, Status> {
        let (template, mut counter) = (Template::of_call(&self.view)?, Counter(0));
        for step in 0..template.steps() {
            let (round, at) =
                (Round::new(self, &template, step.into(), 1)?, &mut Position::default());
            while round.advance(&mut counter, 0, at)? != Poll::Ready(true) {}
            while round.reclaim(&mut counter, 0, at)?.is_pending() {}
        }
        Ok(counter.0.saturating_mul(template.chunks(self.chunk_bytes)))
    }
}
