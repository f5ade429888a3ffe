//! Launches a call at once, or holds it until its thread's outermost `HcclGroupEnd`.
//!
//! The vendor's group cannot take oxccl's kernel, and tells nobody when it ends. So an operator
//! library has group functions of its own, which call these as well as the vendor's.
//!
//! When a group ends, a communicator's calls go in an order that all ranks share: those that the
//! vendor has taken, then its collectives, then its sends and receives as one batch, on the stream
//! of the first. A launch may wait for its peers to acquire channels. So a device's communicators
//! go in the order of their names, which all ranks share, and each device has a thread of its own.

use std::cell::RefCell;
use std::sync::Arc;

use oxccl_plan::{BorrowedCall, Result};
use oxccl_shared::Status;

use super::abi::AclContext;
use super::aicpu::Aicpu;
use super::communicator::{Accepted, BatchItem};
use super::fallback::Unlaunched;
use super::table::Shared;
use crate::ffi::{aclrtStream, lock, report};

/// A communicator and a stream on which the kernel can run calls.
#[derive(Debug)]
pub(crate) struct Dispatch {
    pub(super) aicpu: &'static Aicpu,
    pub(super) state: Shared,
    pub(super) stream: aclrtStream,
    /// Set in graph mode, which has no groups.
    pub(super) tag: Option<String>,
}

impl Dispatch {
    /// Gives a collective to the kernel.
    pub fn collective(self, call: &BorrowedCall<'_>) -> Result<(), Unlaunched> {
        let work = lock(&self.state).collective(self.aicpu, call)?;
        Ok(self.launch(work)?)
    }

    /// Gives sends and receives to the kernel, to make progress side by side.
    pub fn batch(self, messages: Vec<BatchItem>) -> Result<(), Unlaunched> {
        let work = lock(&self.state).batch(messages)?;
        Ok(self.launch(work)?)
    }

    fn launch(self, work: Accepted) -> Result<()> {
        if self.tag.is_none() && is_open() {
            return hold(self, Some(work));
        }
        lock(&self.state).launch(self.aicpu, self.stream, work, self.tag.as_deref())
    }
}

/// A call that waits for the end of its group.
#[derive(Debug)]
struct HeldCall {
    dispatch: Dispatch,
    /// The ACL context that the call was made in.
    context: AclContext,
    /// The other streams whose messages have joined this batch.
    joined: Vec<aclrtStream>,
    /// `None` if the vendor has taken the call, so that only its stream is to be followed.
    work: Option<Accepted>,
}

impl HeldCall {
    fn launch(self) -> Result<()> {
        let Self { dispatch: Dispatch { aicpu, state, stream, .. }, joined, work, .. } = self;
        let state = &mut *lock(&state);
        let Some(work) = work else { return state.streams.follow(stream) };
        joined.iter().try_for_each(|&other| state.streams.follow(other))?;
        state.launch(aicpu, stream, work, None)?;
        joined.iter().try_for_each(|&other| state.streams.follow(other))
    }
}

thread_local! {
    /// How deeply this thread's groups are nested, and their calls.
    static GROUP: RefCell<(u64, Vec<HeldCall>)> = RefCell::default();
}

/// Opens a group on this thread, or nests one.
pub fn start_group() {
    GROUP.with_borrow_mut(|(depth, _)| *depth += 1);
}

/// Closes this thread's innermost group, if it has one. Closing the outermost launches its calls,
/// so the vendor's group must have been closed first.
pub fn end_group() -> Result<()> {
    let mut calls = GROUP.with_borrow_mut(|(depth, calls)| {
        *depth = depth.saturating_sub(1);
        if *depth == 0 { std::mem::take(calls) } else { Vec::new() }
    });
    let Some(acl) = calls.first().map(|call| call.dispatch.aicpu.acl) else { return Ok(()) };
    let turn = |call: &HeldCall| call.work.as_ref().map(|work| matches!(work, Accepted::Batch(_)));
    calls.sort_by_cached_key(|call| (lock(&call.dispatch.state).name.clone(), turn(call)));
    let mut devices: Vec<Vec<HeldCall>> = Vec::new();
    for call in calls {
        match devices.iter_mut().find(|device| device[0].context == call.context) {
            Some(device) => device.push(call),
            None => devices.push(vec![call]),
        }
    }
    let current = acl.context().ok();
    let own = devices.iter().position(|device| Some(device[0].context) == current);
    let own = own.map(|index| devices.swap_remove(index)).unwrap_or_default();

    std::thread::scope(|scope| {
        let spawn = |calls: Vec<HeldCall>| {
            std::thread::Builder::new().spawn_scoped(scope, move || {
                acl.aclrtSetCurrentContext(calls[0].context)?;
                calls.into_iter().try_for_each(HeldCall::launch)
            })
        };
        let threads: Vec<_> = devices.into_iter().map(spawn).collect();
        let launched = own.into_iter().try_for_each(HeldCall::launch);
        let results = threads.into_iter().map(|thread| {
            let thread = thread.map_err(|error| report::error(Status::Syscall, error))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        results.fold(launched, Result::and)
    })
}

pub(super) fn is_open() -> bool {
    GROUP.with_borrow(|&(depth, _)| depth > 0)
}

/// Keeps `work` for the end of the group. Messages join their communicator's batch, if it has one.
pub(super) fn hold(dispatch: Dispatch, work: Option<Accepted>) -> Result<()> {
    let context = dispatch.aicpu.acl.context()?;
    GROUP.with_borrow_mut(|(_, calls)| {
        for held in
            calls.iter_mut().filter(|held| Arc::ptr_eq(&held.dispatch.state, &dispatch.state))
        {
            if let (Some(Accepted::Batch(batch)), Some(Accepted::Batch(more))) =
                (&mut held.work, &work)
            {
                batch.extend(more);
                if dispatch.stream != held.dispatch.stream
                    && !held.joined.contains(&dispatch.stream)
                {
                    held.joined.push(dispatch.stream);
                }
                return;
            }
        }
        calls.push(HeldCall { dispatch, context, joined: Vec::new(), work });
    });
    Ok(())
}
