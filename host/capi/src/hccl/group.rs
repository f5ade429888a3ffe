//! Groups: a thread's calls are held until its outermost `HcclGroupEnd`. Those on one stream then
//! run side by side, and the communicators made in the group wait for their ranks together.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use oxccl::Status;
use oxccl_hccl::ascend;
use oxccl_hccl::ffi::{HcclResult, report};
use oxccl_plan::Result;

use super::launch::{find_stream, push};
use crate::acl::queue::Task;
use crate::acl::stream::Stream;
use crate::comm::{self, OwnedCall};
use crate::exports::exports;
use crate::handles::Handle;

/// What a thread's open group holds back.
#[derive(Debug, Default)]
struct OpenGroup {
    depth: u64,
    /// Each with its communicator and stream.
    calls: Vec<(Handle, Handle, OwnedCall)>,
    joining: Vec<Handle>,
    leaving: Vec<Handle>,
}

thread_local! {
    static GROUP: RefCell<OpenGroup> = RefCell::default();
}

/// Threads with a group open. While there is none, no call reads thread-local storage.
static OPEN: AtomicUsize = AtomicUsize::new(0);

#[inline(always)]
pub(crate) fn is_open() -> bool {
    OPEN.load(Relaxed) > 0 && GROUP.with_borrow(|group| group.depth > 0)
}

pub(super) fn hold(comm: Handle, stream: Handle, calls: Vec<OwnedCall>) {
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

impl OpenGroup {
    fn end(mut self) -> Result<()> {
        let leaving = std::mem::take(&mut self.leaving);
        let launched = self.launch();
        leaving.into_iter().map(comm::destroy).fold(launched, Result::and)
    }

    fn launch(self) -> Result<()> {
        // A communicator that another thread has destroyed is skipped.
        let comms = self.joining.into_iter().filter_map(|handle| comm::find(handle).ok());
        comms.map(comm::Comm::await_ranks).fold(Ok(()), Result::and)?;

        // Every handle is checked before any call takes its turn, which cannot be undone.
        let resolve = |(comm, stream, call)| Ok((comm::find(comm)?, find_stream(stream)?, call));
        let calls = self.calls.into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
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
    // The Ascend backend holds back calls of its own, so it hears of both ends of a group too.
    fn HcclGroupStart() {
        ascend::start_group();
        GROUP.with_borrow_mut(|group| {
            OPEN.fetch_add(usize::from(group.depth == 0), Relaxed);
            group.depth += 1;
        });
        Ok(())
    }

    fn HcclGroupEnd() {
        let closed = match GROUP.with_borrow(|group| group.depth) {
            0 => Err(report::error(Status::NotSupported, "this thread has no group open")),
            1 => {
                OPEN.fetch_sub(1, Relaxed);
                GROUP.take().end()
            }
            _ => {
                GROUP.with_borrow_mut(|group| group.depth -= 1);
                Ok(())
            }
        };
        closed.and(ascend::end_group())
    }
}
