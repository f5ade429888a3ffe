//! Counts the tasks, lanes and channels that a call needs, by expanding its first chunk. No later
//! chunk needs more.

use oxccl_shared::{Rank, Status};

use crate::executor::expand;
use crate::fabric::{DONE, Fabric, Lane, Move, Payload, Progress, Rail, Signal};
use crate::plan::Plan;

struct ResourceCount<V> {
    tasks: u64,
    lanes: u32,
    visit: V,
}

impl<V: FnMut(Rank, Rail)> ResourceCount<V> {
    fn count(&mut self, lane: Lane, signal: Option<Signal>) -> Progress {
        (self.tasks, self.lanes) = (self.tasks + 1, self.lanes.max(lane + 1));
        if let Some(Signal::Channel { peer, rail, .. }) = signal {
            (self.visit)(peer, rail);
        }
        DONE
    }
}

impl<V: FnMut(Rank, Rail)> Fabric for ResourceCount<V> {
    fn transfer(&mut self, lane: Lane, _: &Move<'_>) -> Progress {
        self.count(lane, None)
    }

    fn record(&mut self, lane: Lane, signal: Signal, _: Payload) -> Progress {
        self.count(lane, Some(signal))
    }

    fn wait(&mut self, lane: Lane, signal: Signal) -> Progress {
        self.count(lane, Some(signal))
    }
}

impl Plan<'_> {
    fn count_resources<V: FnMut(Rank, Rail)>(&self, visit: V) -> Result<ResourceCount<V>, Status> {
        let mut count = ResourceCount { tasks: 0, lanes: 1, visit };
        expand(&self.first_chunk(), &mut count)?;
        Ok(count)
    }

    /// The most tasks that a call other than a batch gives its fabric.
    pub fn count_tasks(&self) -> Result<u64, Status> {
        Ok(self.count_resources(|_, _| ())?.tasks.saturating_mul(self.program.chunks))
    }

    /// Calls `visit` at least once with each channel that the call uses, and returns the number of
    /// lanes that it uses. The other end of each channel uses it too. This works even if the plan's
    /// resource context lists no threads or channels.
    pub fn channels(&self, visit: impl FnMut(Rank, Rail)) -> Result<u32, Status> {
        Ok(self.count_resources(visit)?.lanes)
    }
}
