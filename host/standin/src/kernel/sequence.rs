//! The calls around a kernel's tasks: acquire and release, and the start and end of a batch.

use crate::machine::State;
use crate::report::broken;
use crate::{Machine, RankId, Result};

impl Machine {
    /// `HcommAcquireComm`, which waits while another kernel has the communicator.
    pub fn acquire_communicator(&self, name: &str) -> Result {
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            let id = named(&state, ticket, name)?;
            state.kernel(ticket).ranks.insert(id);
            if state.kernel(ticket).acquired.contains(&id) {
                broken!(Deadlock, "a kernel acquires {} twice", state.ranks[&id]);
            }
            let purpose = || "a kernel waits for another to release the communicator".into();
            let is_free =
                |state: &State| !state.kernels.values().any(|other| other.acquired.contains(&id));
            self.block(state, (ticket, id), None, purpose, is_free)?
                .kernel(ticket)
                .acquired
                .insert(id);
            Ok(())
        })
    }

    /// `HcommReleaseComm`.
    pub fn release_communicator(&self, name: &str) -> Result {
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            let id = named(&state, ticket, name)?;
            let was_acquired = state.kernel(ticket).acquired.remove(&id);
            let (rank, kernel) = (&state.ranks[&id], &state.kernels[&ticket]);
            if !was_acquired {
                broken!(MissingAcquire, "a kernel releases {rank}, which it has not acquired");
            }
            if self.card.chip.needs_acquire_and_batch() && kernel.held.keys().any(|it| it.0 == id) {
                broken!(BatchMode, "a kernel releases {rank} before it ends its batch");
            }
            self.progress.notify_all();
            Ok(())
        })
    }

    /// `HcommBatchModeStart`. The host's tasks are never held back.
    pub fn start_batch(&self, tag: &str) -> Result {
        self.in_kernel(|ticket| match self.lock().kernel(ticket).batch.replace(tag.into()) {
            Some(open) => broken!(BatchMode, "a kernel starts batch {tag:?} within batch {open:?}"),
            None => Ok(()),
        })
    }

    /// `HcommBatchModeEnd`.
    pub fn end_batch(&self, tag: &str) -> Result {
        self.in_kernel(|ticket| {
            let mut state = self.lock();
            if state.kernel(ticket).batch.take_if(|open| open == tag).is_none() {
                broken!(BatchMode, "a kernel ends batch {tag:?}, which it has not started");
            }
            for (thread, tasks) in std::mem::take(&mut state.kernel(ticket).held) {
                state.submit(thread, tasks);
            }
            self.work.notify_one();
            Ok(())
        })
    }
}

/// The rank that the communicator called `name` has on a kernel's device.
fn named(state: &State, ticket: u64, name: &str) -> Result<RankId> {
    let device = state.kernels[&ticket].device;
    match state.ranks.values().find(|rank| rank.device == device && rank.name == name) {
        Some(rank) => Ok(rank.id),
        None => broken!(BadArgument, "device {device} has no communicator called {name:?}"),
    }
}
