//! Groups: a thread's calls are held until its outermost `HcclGroupEnd`. Those on one stream then
//! run side by side, and the communicators made in the group wait for their ranks together.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use oxccl::Status;
use oxccl_hccl::operators::ascend::Ascend;

use super::comm::{self, Owned};
use super::launch::{find_stream, push};
use crate::acl::queue::Task;
use crate::acl::stream::Stream;
use crate::boundary::{Outcome, Problem, exports};
use crate::handles::Handle;
use crate::standin::Sdk;

#[derive(Debug, Default)]
struct Group {
    depth: u64,
    /// Each with its communicator and stream.
    calls: Vec<(Handle, Handle, Owned)>,
    joining: Vec<Handle>,
    leaving: Vec<Handle>,
}

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
}

/// Threads with a group open. While there is none, no call needs its thread's own state.
static OPEN: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub(crate) fn is_open() -> bool {
    OPEN.load(Relaxed) > 0 && GROUP.with_borrow(|group| group.depth > 0)
}

pub(super) fn hold(comm: Handle, stream: Handle, calls: Vec<Owned>) {
    GROUP.with_borrow_mut(|group| {
        group.calls.extend(calls.into_iter().map(|call| (comm, stream, call)))
    });
}

/// Has the end of the group wait for the ranks of `comm`.
pub(super) fn hold_join(comm: Handle) {
    GROUP.with_borrow_mut(|group| group.joining.push(comm));
}

/// Has the end of the group destroy `comm`, once the group's calls are queued.
pub(super) fn hold_destroy(comm: Handle) {
    GROUP.with_borrow_mut(|group| group.leaving.push(comm));
}

impl Group {
    fn end(mut self) -> Outcome {
        let leaving = std::mem::take(&mut self.leaving);
        let launched = self.launch();
        leaving.into_iter().map(comm::destroy).fold(launched, Result::and)
    }

    fn launch(self) -> Outcome {
        // One that another thread has destroyed has nothing to wait for.
        let comms = self.joining.into_iter().filter_map(|handle| comm::find(handle).ok());
        comms.map(comm::Comm::await_ranks).fold(Ok(()), Result::and)?;

        // All are checked before any takes a turn, which it could not give back.
        let resolve = |(comm, stream, call)| Ok((comm::find(comm)?, find_stream(stream)?, call));
        let calls = self.calls.into_iter().map(resolve).collect::<Outcome<Vec<_>>>()?;
        let mut batches: Vec<(&Stream, Vec<Task>)> = Vec::new();
        for (comm, stream, call) in calls {
            let task = Task::Call(comm.defer(call));
            match batches.iter_mut().find(|batch| std::ptr::eq(batch.0, stream)) {
                Some((_, tasks)) => tasks.push(task),
                None => batches.push((stream, vec![task])),
            }
        }
        batches.into_iter().try_for_each(|(stream, tasks)| push(stream, tasks))
    }
}

exports! { HcclResult, "";
    // On the stand-in the SDK's operators are oxccl's, and these two are theirs as well as HCOMM's.
    fn HcclGroupStart() {
        Ascend::<Sdk>::start_group();
        GROUP.with_borrow_mut(|group| {
            OPEN.fetch_add(usize::from(group.depth == 0), Relaxed);
            group.depth += 1;
        });
        Ok(())
    }

    fn HcclGroupEnd() {
        let closed = match GROUP.with_borrow(|group| group.depth) {
            0 => Err(Problem::new(Status::NotSupported, "this thread has no group open")),
            1 => {
                OPEN.fetch_sub(1, Relaxed);
                GROUP.take().end()
            }
            _ => {
                GROUP.with_borrow_mut(|group| group.depth -= 1);
                Ok(())
            }
        };
        closed.and(Ascend::<Sdk>::end_group())
    }

}
