//! Groups: a thread's calls are held until its outermost `HcclGroupEnd`.
//!
//! The vendor's group cannot take a kernel of ours, and tells nobody when it ends. So a library has
//! group functions of its own, which call these as well as the vendor's.
//!
//! At the end a communicator's calls go in an order that all ranks share: those that the vendor has
//! taken, then its collectives, then its sends and receives as one batch, on the stream of the
//! first. A device's communicators go by name, which all ranks share, since
//! each may wait for its peers to acquire channels. So does each device, on a thread of its own.

#![allow(unsafe_code)]

use std::cell::RefCell;

use oxccl_shared::Status;

use super::abi::Handle;
use super::aicpu::Aicpu;
use super::communicator::{Communicator, Job};
use super::registry::Shared;
use super::{Failure, Result, lock};

/// A call that waits for the end of its group.
#[derive(Debug)]
pub(super) struct Held {
    pub aicpu: &'static Aicpu,
    /// The ACL context that it was made in.
    pub context: Handle,
    pub name: String,
    pub communicator: Shared,
    /// The stream that it runs on, then any others whose messages have joined it.
    pub streams: Vec<Handle>,
    /// `None` if the vendor has taken it, so that only its stream is to be followed.
    pub job: Option<Job>,
}

impl Held {
    /// `communicator` is what `shared` holds.
    pub fn new(
        aicpu: &'static Aicpu,
        shared: &Shared,
        communicator: &Communicator,
        stream: Handle,
        job: Option<Job>,
    ) -> Result<Self> {
        let (context, name) = (aicpu.context()?, communicator.name.clone());
        Ok(Self { aicpu, context, name, communicator: shared.clone(), streams: vec![stream], job })
    }
}

#[derive(Debug, Default)]
struct Group {
    depth: u64,
    calls: Vec<Held>,
}

thread_local! {
    static GROUP: RefCell<Group> = RefCell::default();
}

/// Opens a group on this thread, or nests one.
pub fn start_group() {
    GROUP.with_borrow_mut(|group| group.depth += 1);
}

/// Closes this thread's innermost group, if it has one. Closing the outermost launches its calls,
/// so the vendor's group has been closed first.
///
/// # Safety
///
/// What was promised for each of those calls still holds.
pub unsafe fn end_group() -> Result<()> {
    let mut calls = GROUP.with_borrow_mut(|group| {
        group.depth = group.depth.saturating_sub(1);
        if group.depth == 0 { std::mem::take(&mut group.calls) } else { Vec::new() }
    });
    let Some(first) = calls.first() else { return Ok(()) };
    let current = first.aicpu.context().ok();
    let turn = |call: &Held| call.job.as_ref().map(|job| matches!(job, Job::Messages(_)));
    calls.sort_by(|a, b| (&a.name, turn(a)).cmp(&(&b.name, turn(b))));
    let mut devices: Vec<Vec<Held>> = Vec::new();
    for call in calls {
        match devices.iter_mut().find(|device| device[0].context == call.context) {
            Some(device) => device.push(call),
            None => devices.push(vec![call]),
        }
    }
    let own = devices.iter().position(|device| Some(device[0].context) == current);
    let own = own.map(|index| devices.swap_remove(index)).unwrap_or_default();

    std::thread::scope(|scope| {
        let spawn = |calls: Vec<Held>| {
            // SAFETY: the caller's promise.
            let body = move || unsafe {
                calls[0].aicpu.vendor.aclrtSetCurrentContext(calls[0].context)?;
                launch(calls)
            };
            std::thread::Builder::new().spawn_scoped(scope, body)
        };
        let threads: Vec<_> = devices.into_iter().map(spawn).collect();
        // SAFETY: the caller's promise.
        let launched = unsafe { launch(own) };
        let outcomes = threads.into_iter().map(|thread| {
            let thread = thread.map_err(|error| Failure::new(Status::Syscall, error))?;
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        });
        outcomes.fold(launched, Result::and)
    })
}

/// # Safety
///
/// As [`end_group`]. The calls were made in this thread's context.
unsafe fn launch(calls: Vec<Held>) -> Result<()> {
    calls.into_iter().try_for_each(|Held { aicpu, communicator, streams, job, .. }| {
        let mut communicator = lock(&communicator);
        let (Ok(communicator), [stream, others @ ..]) = (&mut *communicator, &*streams) else {
            return Ok(());
        };
        // SAFETY: the caller's promise.
        unsafe {
            let Some(job) = job else { return communicator.streams.follow(*stream) };
            others.iter().try_for_each(|&other| communicator.streams.follow(other))?;
            communicator.launch(aicpu, *stream, job, None)?;
            others.iter().try_for_each(|&other| communicator.streams.follow(other))
        }
    })
}

pub(super) fn is_open() -> bool {
    GROUP.with_borrow(|group| group.depth > 0)
}

pub(super) fn hold(call: Held) {
    GROUP.with_borrow_mut(|Group { calls, .. }| {
        let is_batch = |held: &&mut Held| {
            std::sync::Arc::ptr_eq(&held.communicator, &call.communicator)
                && matches!(held.job, Some(Job::Messages(_)))
        };
        match (calls.iter_mut().find(is_batch), &call.job) {
            (
                Some(Held { job: Some(Job::Messages(batch)), streams, .. }),
                Some(Job::Messages(items)),
            ) => {
                batch.extend(items);
                streams.extend(Some(call.streams[0]).filter(|it| !streams.contains(it)));
            }
            _ => calls.push(call),
        }
    });
}
