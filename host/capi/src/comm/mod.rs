//! What an `HcclComm` stands for.

mod queued;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use oxccl::raw::{Idle, Pause};
use oxccl::{Communicator, Status};
use oxccl_hccl::ffi::{lock, report};
use oxccl_plan::Order;
use oxccl_plan::{Error, Result};
use spin::RelaxStrategy;
use spin::mutex::SpinMutex;
use uuid::Uuid;

pub(crate) use self::queued::{OwnedCall, QueuedCall};
use crate::device::{self, DeviceRank};
use crate::handles::{CAPACITY, Handle, Table};
use crate::identity::CommName;

pub(crate) static COMMS: Table<Comm, 0xcc> = Table::new();

/// Held from the check that a name is free until its communicator is in the table.
static NAMING: Mutex<()> = Mutex::new(());

#[derive(Debug, Default)]
pub(crate) enum Lifecycle {
    #[default]
    Closed,
    /// A thread waits for the other ranks, so that the caller need not.
    Joining(JoinHandle<Result<Communicator>>),
    Open(Box<Communicator>),
}

#[derive(Debug, Default)]
struct State {
    lifecycle: Lifecycle,
    /// The first failure. Every later call gets it too.
    failure: Option<Error>,
    /// Whether `HcclCommDestroy` is waiting for its calls.
    is_closing: bool,
    /// While it is closing: since when a stream has waited for a receive, with no call ending.
    unmatched_since: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct Comm {
    rank: AtomicU32,
    size: AtomicU32,
    pub is_suspended: AtomicBool,
    has_failed: AtomicBool,
    /// Whether the program polls it for errors.
    is_polled: AtomicBool,
    /// How many of its calls are on a stream.
    queued: AtomicUsize,
    /// The turns of its calls that have not begun. Those of one order begin as they were called,
    /// whatever their streams.
    turns: Mutex<BTreeMap<Order, Range<u64>>>,
    /// How often each sub-communicator has been made, so that each time has its own id.
    pub children: Mutex<HashMap<Uuid, Arc<AtomicU64>>>,
    identity: Mutex<CommName>,
    device_rank: Mutex<Option<Arc<dyn DeviceRank>>>,
    /// Held only for bounded work. A spin lock unlocks with a plain store. A mutex's atomic swap
    /// would wait for the call's stores to reach the peer, which takes as long as a small call.
    state: SpinMutex<State, Yield>,
}

/// The communicator of `handle`.
#[inline(always)]
pub(crate) fn find(handle: Handle) -> Result<&'static Comm> {
    COMMS.get(handle).ok_or_else(|| unknown(handle))
}

#[cold]
fn unknown(handle: Handle) -> Error {
    if handle == Handle::NULL {
        return report::null("comm");
    }
    let expect = "a communicator that has not been destroyed";
    report::invalid(Status::Parameter, "comm", handle, expect)
}

/// The communicator called `name` on `device`.
pub(crate) fn on_device(device: u32, name: &str) -> Option<Handle> {
    let is_it = |comm: &Comm| {
        let identity = lock(&comm.identity);
        identity.device == device && identity.name == name
    };
    COMMS.iter().find(|(_, comm)| is_it(comm)).map(|(handle, _)| handle)
}

/// Makes a communicator. `join` runs only once its name is known to be free.
pub(crate) fn create(
    identity: CommName,
    join: impl FnOnce() -> Result<Lifecycle>,
) -> Result<Handle> {
    let _naming = lock(&NAMING);
    if on_device(identity.device, &identity.name).is_some() {
        let (name, expect) =
            (identity.name.escape_debug(), "a name that is not in use on the device");
        return Err(report::invalid(Status::Parameter, "hcclCommName", name, expect));
    }
    // The device goes first, so that every rank is attached once all have joined. A rank that cannot
    // attach still joins, and then leaves, or the others would wait for it.
    let attached = device::checked().and_then(|device| device.attach(&identity));
    let (lifecycle, attached) = (join(), attached?);
    let detach = |error| attached.iter().try_for_each(|rank| rank.detach()).err().unwrap_or(error);
    let lifecycle = lifecycle.map_err(detach)?;
    let handle = COMMS.insert(|comm| {
        comm.rank.store(identity.rank, Relaxed);
        comm.size.store(identity.size, Relaxed);
        for switch in [&comm.is_suspended, &comm.has_failed, &comm.is_polled] {
            switch.store(false, Relaxed);
        }
        *lock(&comm.identity) = identity;
        lock(&comm.device_rank).clone_from(&attached);
        lock(&comm.children).clear();
        lock(&comm.turns).clear();
        *comm.state.lock() = State { lifecycle, ..State::default() };
    });
    handle.ok_or_else(|| {
        let text = format!("EI0007: a process can have {CAPACITY} communicators");
        detach(report::error(Status::Unavailable, text))
    })
}

/// Waits for the communicator's queued calls, which their streams finish, and then leaves it.
/// Calls that wait for ranks to join fail instead, and so do receives that get no message.
pub(crate) fn destroy(handle: Handle) -> Result<()> {
    let leave = |comm: &Comm| {
        let mut state = comm.state.lock();
        if matches!(comm.open(&mut state), Ok(None)) {
            // The joining thread goes on, so that the other ranks can finish, and then leaves.
            state.lifecycle = Lifecycle::Closed;
            let text = "EI0006: the communicator was destroyed before all its ranks had joined";
            comm.fail(&mut state, report::error(Status::Unavailable, text));
        }
        state.is_closing = true;
        drop(state);
        let mut idle = Idle::default();
        while comm.queued.load(Acquire) > 0 {
            idle.blind().take();
        }

        let lifecycle = std::mem::take(&mut *comm.state.lock()).lifecycle;
        let closed = if let Lifecycle::Open(communicator) = lifecycle {
            communicator.close()
        } else {
            Ok(())
        };
        let attached = lock(&comm.device_rank).take();
        attached.map_or(Ok(()), |rank| rank.detach()).and(closed)
    };
    COMMS.remove(handle, leave).ok_or_else(|| unknown(handle))?
}

impl Comm {
    #[inline(always)]
    pub fn rank(&self) -> u32 {
        self.rank.load(Relaxed)
    }

    #[inline(always)]
    pub fn size(&self) -> u32 {
        self.size.load(Relaxed)
    }

    pub fn identity(&self) -> CommName {
        lock(&self.identity).clone()
    }

    pub fn device_rank(&self) -> Option<Arc<dyn DeviceRank>> {
        lock(&self.device_rank).clone()
    }

    /// Waits until all ranks have joined.
    pub fn await_ranks(&self) -> Result<()> {
        let mut idle = Idle::default();
        while self.open(&mut self.state.lock())?.is_none() {
            idle.blind().take();
        }
        Ok(())
    }

    /// Runs `body` on the communicator, once all its ranks have joined.
    pub fn visit<T>(&self, body: impl FnOnce(&mut Communicator) -> T) -> Result<T> {
        let joining = || report::error(Status::Unavailable, "the communicator is still joining");
        self.open(&mut self.state.lock())?.map(body).ok_or_else(joining)
    }

    /// As [`visit`](Self::visit), unless a call is on a stream.
    pub fn change(&self, body: impl FnOnce(&mut Communicator) -> Result<()>) -> Result<()> {
        if self.queued.load(Acquire) > 0 {
            let text = "a communicator has unfinished calls; synchronise its streams first";
            return Err(report::error(Status::Unavailable, text));
        }
        self.visit(body)?
    }

    #[cold]
    fn finish_joining(&self, state: &mut State) {
        state.lifecycle = match std::mem::take(&mut state.lifecycle) {
            Lifecycle::Joining(thread) => match thread.join() {
                Ok(Ok(communicator)) => Lifecycle::Open(Box::new(communicator)),
                Ok(Err(error)) => return drop(self.fail(state, error)),
                Err(panic) => std::panic::resume_unwind(panic),
            },
            lifecycle => lifecycle,
        };
    }

    /// The communicator, or `None` while it is joining.
    #[inline(always)]
    fn open<'a>(&self, state: &'a mut State) -> Result<Option<&'a mut Communicator>> {
        if matches!(&state.lifecycle, Lifecycle::Joining(thread) if thread.is_finished()) {
            self.finish_joining(state);
        }
        match &mut state.lifecycle {
            Lifecycle::Open(communicator) => Ok(Some(communicator)),
            Lifecycle::Joining(_) => Ok(None),
            Lifecycle::Closed => {
                Err(state.failure.clone().unwrap_or_else(|| unknown(Handle::NULL)))
            }
        }
    }

    #[cold]
    fn fail(&self, state: &mut State, error: Error) -> Error {
        self.has_failed.store(true, Relaxed);
        state.failure.get_or_insert(error).clone()
    }

    /// The first failure, if there has been one.
    pub fn failure(&self) -> Option<Error> {
        // A thread that drives a long call may keep the lock throughout, so wait for the lock only
        // if there is a failure to read.
        let mut state = if self.has_failed.load(Relaxed) {
            self.state.lock()
        } else {
            self.state.try_lock()?
        };
        self.open(&mut state).err().or_else(|| state.failure.clone())
    }

    /// The first failure of its calls or of its tasks on the device, for a program that polls. From
    /// then on its sends and receives report the loss of a peer.
    pub fn poll_failure(&self) -> Option<Error> {
        self.is_polled.store(true, Relaxed);
        self.failure().or_else(|| self.device_rank()?.failure())
    }

    /// Refuses a call if the communicator cannot take one.
    #[inline(always)]
    pub fn admit(&self) -> Result<()> {
        if self.is_suspended.load(Relaxed) {
            return Err(report::error(Status::Suspending, "the communicator is suspended"));
        }
        if self.has_failed.load(Relaxed) { self.failure().map_or(Ok(()), Err) } else { Ok(()) }
    }

    pub fn drive(&self, idle: &mut Idle) -> Pause {
        self.open(&mut self.state.lock())
            .ok()
            .flatten()
            .map_or(Pause::NONE, |open| open.drive(idle))
    }

    pub fn poll(&self) -> bool {
        self.open(&mut self.state.lock()).ok().flatten().is_some_and(Communicator::poll)
    }
}

/// How a thread waits for a communicator's lock, whose holder may need its core.
#[derive(Debug)]
struct Yield;

impl RelaxStrategy for Yield {
    fn relax() {
        std::thread::yield_now();
    }
}
