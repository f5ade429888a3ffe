//! What an `HcclComm` stands for.

mod identity;
mod queued;

use std::collections::HashMap;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Instant;

use oxccl::raw::{Call, Idle, Pause};
use oxccl::{Communicator, Operation, Status};
use spin::RelaxStrategy;
use spin::mutex::SpinMutex;
use uuid::Uuid;

pub(crate) use self::identity::{Fitting, Identity};
use self::queued::Phase;
pub(crate) use self::queued::{Owned, Queued};
use crate::acl::device;
use crate::boundary::{Outcome, Problem, lock};
use crate::handles::{CAPACITY, Handle, Table};
use crate::standin::Seat;

pub(crate) static COMMS: Table<Comm, 0xcc> = Table::new();

/// Held from the check that a name is free until its communicator is in the table.
static NAMING: Mutex<()> = Mutex::new(());

#[derive(Debug, Default)]
pub(crate) enum Link {
    #[default]
    Closed,
    /// A thread waits for the other ranks, so that the caller need not.
    Joining(JoinHandle<Outcome<Communicator>>),
    Open(Box<Communicator>),
}

#[derive(Debug, Default)]
struct State {
    link: Link,
    /// The first failure. Every later call gets it too.
    failure: Option<oxccl_plan::Error>,
    /// The queued calls of each [`line`] that have started. They do so in the order of their calls,
    /// whatever their streams.
    started: Vec<u64>,
    /// Whether it is being destroyed, and since when that has waited for receives alone.
    is_closing: bool,
    unmatched_since: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct Comm {
    rank: AtomicU32,
    size: AtomicU32,
    pub is_suspended: AtomicBool,
    has_failed: AtomicBool,
    /// Whether the program polls it for errors.
    is_watched: AtomicBool,
    /// Its calls that are on a stream.
    queued: AtomicUsize,
    /// The calls of each [`line`] that have ever waited there.
    deferred: Mutex<Vec<u64>>,
    /// How often each sub-communicator has been made, so that each time has its own id.
    pub children: Mutex<HashMap<Uuid, Arc<AtomicU64>>>,
    identity: Mutex<Identity>,
    /// Its rank on the stand-in, if that is on.
    pub seat: Mutex<Option<Arc<Seat>>>,
    /// Held only for bounded work. It is let go with a plain store: a mutex's atomic one would wait
    /// for the call's flags to reach the peer, which takes as long as a small call.
    state: SpinMutex<State, Yield>,
}

/// Which calls must keep their order: all collectives, and the messages each way with each peer.
fn line(call: &Call<'_>) -> usize {
    match call.operation {
        Operation::Send => 1 + 2 * call.root,
        Operation::Receive => 2 + 2 * call.root,
        _ => 0,
    }
}

/// The communicator of `handle`.
#[inline(always)]
pub(crate) fn find(handle: Handle) -> Outcome<&'static Comm> {
    COMMS.get(handle).ok_or_else(|| unknown(handle))
}

#[cold]
fn unknown(handle: Handle) -> oxccl_plan::Error {
    if handle == Handle::NULL {
        return Problem::null(Status::Pointer, "comm");
    }
    Problem::argument(
        Status::Parameter,
        "comm",
        handle,
        "a communicator that has not been destroyed",
    )
}

/// The communicator called `name` on the calling thread's device.
pub(crate) fn named(name: &str) -> Option<Handle> {
    on_device(device::current().ok()?, name)
}

pub(crate) fn on_device(device: u32, name: &str) -> Option<Handle> {
    let is_it = |comm: &Comm| {
        let identity = lock(&comm.identity);
        identity.device == device && identity.name == name
    };
    COMMS.iter().find(|(_, comm)| is_it(comm)).map(|(handle, _)| handle)
}

/// Makes a communicator, whose `link` is set up only once its name is known to be free.
pub(crate) fn create(
    identity: Identity,
    rank: u32,
    size: u32,
    link: impl FnOnce() -> Outcome<Link>,
) -> Outcome<Handle> {
    let _naming = lock(&NAMING);
    if on_device(identity.device, &identity.name).is_some() {
        let (name, expect) =
            (identity.name.escape_debug(), "a name that is not in use on the device");
        return Err(Problem::argument(Status::Parameter, "hcclCommName", name, expect));
    }
    // First, so that all ranks have their seats once they have joined. One that has none joins and
    // leaves all the same, or the others would wait for it.
    let seat = Seat::take(&identity, rank, size);
    let (link, seat) = (link(), seat?);
    let leave = |problem| seat.iter().try_for_each(|seat| seat.leave()).err().unwrap_or(problem);
    let link = link.map_err(leave)?;
    let handle = COMMS.insert(|comm| {
        comm.rank.store(rank, Relaxed);
        comm.size.store(size, Relaxed);
        comm.is_suspended.store(false, Relaxed);
        comm.has_failed.store(false, Relaxed);
        comm.is_watched.store(false, Relaxed);
        *lock(&comm.identity) = identity;
        lock(&comm.seat).clone_from(&seat);
        let lines = vec![0; 1 + 2 * size as usize];
        lock(&comm.children).clear();
        lock(&comm.deferred).clone_from(&lines);
        *comm.state.lock() = State { link, started: lines, ..State::default() };
    });
    handle.ok_or_else(|| {
        let text = format!("EI0007: a process can have {CAPACITY} communicators");
        leave(Problem::new(Status::Unavailable, text))
    })
}

/// Waits for the communicator's queued calls, which their streams finish, and then leaves it.
/// Calls that wait for ranks to join fail instead, and so do receives that get no message.
pub(crate) fn destroy(handle: Handle) -> Outcome {
    let leave = |comm: &Comm| {
        let mut state = comm.state.lock();
        if matches!(comm.open(&mut state), Ok(None)) {
            // Its thread goes on, so that the other ranks can finish joining, and then leaves.
            state.link = Link::Closed;
            let text = "EI0006: the communicator was destroyed before all its ranks had joined";
            comm.fail(&mut state, Problem::new(Status::Unavailable, text));
        }
        state.is_closing = true;
        drop(state);
        let mut idle = Idle::default();
        while comm.queued.load(Acquire) > 0 {
            idle.blind().take();
        }

        let link = std::mem::take(&mut *comm.state.lock()).link;
        let closed =
            if let Link::Open(communicator) = link { communicator.close() } else { Ok(()) };
        let seat = lock(&comm.seat).take();
        seat.map_or(Ok(()), |seat| seat.leave()).and(closed)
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

    pub fn identity(&self) -> Identity {
        lock(&self.identity).clone()
    }

    /// Waits until all ranks have joined.
    pub fn await_ranks(&self) -> Outcome {
        let mut idle = Idle::default();
        while self.open(&mut self.state.lock())?.is_none() {
            idle.blind().take();
        }
        Ok(())
    }

    /// Runs `body` on the communicator, once all its ranks have joined.
    pub fn visit<T>(&self, body: impl FnOnce(&mut Communicator) -> T) -> Outcome<T> {
        let joining = || Problem::new(Status::Unavailable, "the communicator is still joining");
        self.open(&mut self.state.lock())?.map(body).ok_or_else(joining)
    }

    /// As [`visit`](Self::visit), unless a call is on a stream.
    pub fn change(&self, body: impl FnOnce(&mut Communicator) -> oxccl::Result<()>) -> Outcome {
        if self.queued.load(Acquire) > 0 {
            let text = "a communicator has unfinished calls; synchronise its streams first";
            return Err(Problem::new(Status::Unavailable, text));
        }
        self.visit(body)?
    }

    #[cold]
    fn finish_joining(&self, state: &mut State) {
        state.link = match std::mem::take(&mut state.link) {
            Link::Joining(thread) => match thread.join() {
                Ok(Ok(communicator)) => Link::Open(Box::new(communicator)),
                Ok(Err(problem)) => return drop(self.fail(state, problem)),
                Err(panic) => std::panic::resume_unwind(panic),
            },
            link => link,
        };
    }

    /// The communicator, or nothing while it is joining.
    #[inline(always)]
    fn open<'a>(&self, state: &'a mut State) -> Outcome<Option<&'a mut Communicator>> {
        if matches!(&state.link, Link::Joining(thread) if thread.is_finished()) {
            self.finish_joining(state);
        }
        match &mut state.link {
            Link::Open(communicator) => Ok(Some(communicator)),
            Link::Joining(_) => Ok(None),
            Link::Closed => Err(state.failure.clone().unwrap_or_else(|| unknown(Handle::NULL))),
        }
    }

    #[cold]
    fn fail(&self, state: &mut State, problem: oxccl_plan::Error) -> oxccl_plan::Error {
        self.has_failed.store(true, Relaxed);
        state.failure.get_or_insert(problem).clone()
    }

    /// The first failure, if there has been one.
    pub fn failure(&self) -> Option<oxccl_plan::Error> {
        // A driver may keep the lock for the whole of a long call, and has not failed while it
        // does.
        let mut state = if self.has_failed.load(Relaxed) {
            self.state.lock()
        } else {
            self.state.try_lock()?
        };
        self.open(&mut state).err().or_else(|| state.failure.clone())
    }

    /// The first failure of its own calls, or of its tasks on the stand-in.
    pub fn any_failure(&self) -> Option<oxccl_plan::Error> {
        self.is_watched.store(true, Relaxed);
        self.failure().or_else(|| lock(&self.seat).as_ref()?.failure())
    }

    /// Refuses a call if the communicator cannot take one.
    #[inline(always)]
    pub fn admit(&self) -> Outcome {
        if self.is_suspended.load(Relaxed) {
            return Err(Problem::new(Status::Suspending, "the communicator is suspended"));
        }
        if self.has_failed.load(Relaxed) { self.failure().map_or(Ok(()), Err) } else { Ok(()) }
    }

    /// Starts `call` now if no other has to go first. Returns what is left to queue, if anything.
    ///
    /// # Safety
    ///
    /// The call's buffers stay valid until it has ended.
    #[inline(always)]
    pub unsafe fn begin(&'static self, call: Call<'_>) -> Outcome<Option<Queued>> {
        if self.queued.load(Acquire) == 0
            && let Some(communicator) = self.open(&mut self.state.lock())?
        {
            // SAFETY: the caller's promise.
            let ticket = unsafe { communicator.start_raw(&call, true) }?;
            return Ok(
                ticket.map(|ticket| Queued::new(self, Phase::Running(ticket, call.operation)))
            );
        }
        Ok(Some(self.defer(Owned::new(self, &super::check::spill(call))?)))
    }

    /// Gives `call` its place among this communicator's calls.
    pub fn defer(&'static self, call: Owned) -> Queued {
        let mut deferred = lock(&self.deferred);
        let turn = deferred
            .get_mut(line(&call.call))
            .map_or(0, |count| std::mem::replace(count, *count + 1));
        Queued::new(self, Phase::Waiting(call, turn))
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
