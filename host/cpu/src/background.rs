//! The thread that finishes queued calls when nobody waits for them.
//!
//! Waking a thread costs more than a small call, so a busy caller does not wake this one. While
//! calls keep coming it looks in now and then; once they stop it parks.

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use oxccl_shared::Rank;

use crate::engine::{Engine, Idle};
use crate::os::{self, Generation};
use crate::shm::{Member, Segment};
use crate::{FaultKind, Membership};

/// The longest that a queued call lies untouched while its caller computes.
const TICK: Duration = Duration::from_micros(250);

#[derive(Debug, Default)]
pub(crate) struct State {
    pub engine: Option<Box<Engine>>,
    /// Whether the owner has left calls unfinished since the thread last looked.
    is_in_use: bool,
    is_parked: bool,
    is_stopping: bool,
}

/// What the owner of a stream and the thread share.
#[derive(Debug)]
pub(crate) struct Shared {
    state: Mutex<State>,
    wake: Condvar,
    /// Set while the owner asks for the lock, which would otherwise always go back to the thread.
    is_wanted: AtomicBool,
    segment: Arc<Segment>,
    rank: Rank,
}

impl Shared {
    pub fn new(membership: &Membership) -> Self {
        Self {
            state: Mutex::default(),
            wake: Condvar::new(),
            is_wanted: AtomicBool::new(false),
            segment: Arc::clone(&membership.segment),
            rank: membership.rank,
        }
    }

    fn own(&self) -> &Member {
        self.segment.member(self.rank)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes the state for the owner.
    pub fn visit(&self) -> MutexGuard<'_, State> {
        self.is_wanted.store(true, Relaxed);
        let state = self.lock();
        self.is_wanted.store(false, Relaxed);
        state
    }

    /// Ends a visit, and sees to it that unfinished calls go on.
    pub fn leave(
        self: &Arc<Self>,
        mut guard: MutexGuard<'_, State>,
        background: &OnceCell<Background>,
    ) {
        let state = &mut *guard;
        let Some(engine) = state.engine.as_mut().filter(|engine| engine.is_busy()) else { return };
        state.is_in_use = true;
        if background.get().is_none() {
            let shared = Arc::clone(self);
            match os::spawn("oxccl-queue", move || shared.work()) {
                Ok(thread) => {
                    let (shared, generation) = (Arc::clone(self), Generation::current());
                    background.get_or_init(|| Background {
                        shared,
                        thread: Some(thread),
                        generation,
                    });
                }
                Err(error) => engine
                    .abandon(FaultKind::System, &format!("no thread could be started: {error}")),
            }
        }
        let was_parked = std::mem::take(&mut state.is_parked);
        drop(guard);
        if was_parked {
            self.wake.notify_one();
        }
        // It may be asleep on behalf of an earlier call.
        self.own().bell.ring();
    }

    fn work(&self) {
        let (mut state, mut idle) = (self.lock(), Idle::default());
        while !state.is_stopping {
            let is_wanted = self.is_wanted.load(Relaxed);
            if let Some(engine) =
                state.engine.as_mut().filter(|engine| engine.is_busy() && !is_wanted)
            {
                let pause = engine.drive(&mut idle);
                drop(state);
                pause.take(self.own());
                state = self.lock();
                continue;
            }
            idle = Idle::default();
            state = if std::mem::take(&mut state.is_in_use) || is_wanted {
                self.wake.wait_timeout(state, TICK).unwrap_or_else(PoisonError::into_inner).0
            } else {
                state.is_parked = true;
                self.wake.wait(state).unwrap_or_else(PoisonError::into_inner)
            };
        }
    }
}

/// The running thread. Dropping it stops the thread.
#[derive(Debug)]
pub(crate) struct Background {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    generation: Generation,
}

impl Drop for Background {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if !self.generation.is_current() {
            // The thread was not forked with its process.
            return std::mem::forget(thread);
        }
        self.shared.visit().is_stopping = true;
        self.shared.wake.notify_one();
        self.shared.own().bell.ring();
        thread.map(JoinHandle::join);
    }
}
