//! Queued work is finished by whoever waits for it, or by a background thread if nobody does.
//!
//! Waking a thread costs more than a small call, so a busy caller does not wake this one. While
//! work keeps coming it looks in now and then, ever less often if it is never needed. Once work
//! stops coming it parks.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::{Idle, Pause};
use oxccl_plan::Error;

use crate::os::{self, Generation};

/// How long queued work lies untouched while its caller computes: at first, and at the most.
const FIRST_TICK: Duration = Duration::from_micros(250);
const LONGEST_TICK: Duration = Duration::from_millis(4);

/// Looks that find no new work before the thread parks: longer than the gaps in a training step.
const QUIET_TICKS: u32 = 25;

/// What a [`Driver`] drives.
pub trait Work: Send + 'static {
    /// Whether any of it is unfinished and may yet finish.
    fn is_busy(&self) -> bool;

    /// Makes one bounded attempt at progress, and says what to do before the next.
    fn drive(&mut self, idle: &mut Idle) -> Pause;

    /// Ends the pause of any thread that drives it.
    fn wake(&self);

    /// Gives it up, because no thread could be started to finish it.
    fn abandon(&mut self, error: &io::Error);
}

#[derive(Debug)]
struct State<W> {
    work: W,
    thread: Option<JoinHandle<()>>,
    /// Callers that drive the work themselves.
    waiters: u32,
    /// Whether a caller has left work unfinished since the thread last looked.
    is_in_use: bool,
    is_parked: bool,
    is_stopping: bool,
}

#[derive(Debug)]
struct Shared<W> {
    state: Mutex<State<W>>,
    resume: Condvar,
    /// Set while a caller asks for the lock, which would otherwise always go back to its last
    /// holder.
    is_wanted: AtomicBool,
}

/// Work that any thread can add to or wait for. Its own thread starts when first needed.
#[derive(Debug)]
pub struct Driver<W: Work> {
    shared: Arc<Shared<W>>,
    generation: Generation,
}

impl<W: Work> Driver<W> {
    /// Takes charge of `work`.
    pub fn new(work: W) -> Self {
        let state = State {
            work,
            thread: None,
            waiters: 0,
            is_in_use: false,
            is_parked: false,
            is_stopping: false,
        };
        let shared = Shared {
            state: Mutex::new(state),
            resume: Condvar::new(),
            is_wanted: AtomicBool::new(false),
        };
        Self { shared: Arc::new(shared), generation: Generation::current() }
    }

    /// Runs `action`, and sees to it that the work goes on afterwards.
    pub fn visit<T>(&self, action: impl FnOnce(&mut W) -> T) -> Result<T, Error> {
        let mut state = self.enter()?;
        let result = action(&mut state.work);
        self.leave(state);
        Ok(result)
    }

    /// Runs `action`, unless another thread has the work. If that leaves any unfinished, the caller
    /// goes on to [`wait`](Self::wait) for it.
    #[inline(always)]
    pub fn try_begin<T>(&self, action: impl FnOnce(&mut W) -> Option<T>) -> Option<T> {
        let state = self.generation.is_current().then(|| self.shared.state.try_lock().ok());
        action(&mut state??.work)
    }

    /// Drives the work on this thread until `outcome` gives one.
    pub fn wait<T>(&self, mut outcome: impl FnMut(&mut W) -> Option<T>) -> Result<T, Error> {
        let (mut state, mut idle) = (self.enter()?, Idle::default());
        state.waiters += 1;
        let result = loop {
            match outcome(&mut state.work) {
                Some(result) => break result,
                None => state = self.shared.drive(state, &mut idle),
            }
        };
        state.waiters -= 1;
        self.leave(state);
        Ok(result)
    }

    fn enter(&self) -> Result<MutexGuard<'_, State<W>>, Error> {
        // In a child the lock may be held by a thread that is not there.
        if !self.generation.is_current() {
            return Err(Error::forked());
        }
        self.shared.is_wanted.store(true, Relaxed);
        let state = self.shared.lock();
        self.shared.is_wanted.store(false, Relaxed);
        Ok(state)
    }

    #[inline(always)]
    fn leave(&self, state: MutexGuard<'_, State<W>>) {
        if state.work.is_busy() {
            self.hand_over(state);
        }
    }

    /// Leaves unfinished work to the background thread.
    fn hand_over(&self, mut state: MutexGuard<'_, State<W>>) {
        if state.thread.is_none() {
            let shared = Arc::clone(&self.shared);
            match os::spawn("oxccl-queue", move || shared.serve()) {
                Ok(thread) => state.thread = Some(thread),
                Err(error) => state.work.abandon(&error),
            }
        }
        // It may be asleep on behalf of an earlier call.
        state.work.wake();
        state.is_in_use = true;
        if std::mem::take(&mut state.is_parked) {
            drop(state);
            self.shared.resume.notify_one();
        }
    }
}

impl<W: Work> Shared<W> {
    fn lock(&self) -> MutexGuard<'_, State<W>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes one attempt, and lets go of the lock if that ends in a pause or another thread wants
    /// it.
    fn drive<'a>(
        &'a self,
        mut state: MutexGuard<'a, State<W>>,
        idle: &mut Idle,
    ) -> MutexGuard<'a, State<W>> {
        let pause = state.work.drive(idle);
        if pause.is_none() && !self.is_wanted.load(Relaxed) {
            return state;
        }
        drop(state);
        pause.take();
        while self.is_wanted.load(Relaxed) {
            std::thread::yield_now();
        }
        self.lock()
    }

    fn serve(&self) {
        let (mut state, mut idle, mut tick) = (self.lock(), Idle::default(), FIRST_TICK);
        let (mut has_driven, mut quiet) = (false, 0);
        while !state.is_stopping {
            if state.waiters == 0 && state.work.is_busy() {
                state = self.drive(state, &mut idle);
                has_driven = true;
                continue;
            }
            // The thread was not needed if a caller came to wait for the work that it drove.
            let was_needed = std::mem::take(&mut has_driven) && state.waiters == 0;
            tick = if was_needed { FIRST_TICK } else { LONGEST_TICK.min(2 * tick) };
            idle = Idle::default();
            quiet = if std::mem::take(&mut state.is_in_use) { 0 } else { quiet + 1 };
            if quiet > QUIET_TICKS {
                state.is_parked = true;
                state = self.resume.wait(state).unwrap_or_else(PoisonError::into_inner);
                tick = FIRST_TICK;
            }
            // Even when just woken: its waker may be about to wait, and may need this very core.
            let is_running = |state: &mut State<W>| !state.is_stopping;
            let rest = self.resume.wait_timeout_while(state, tick, is_running);
            state = rest.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl<W: Work> Drop for Driver<W> {
    fn drop(&mut self) {
        // In a child the thread's share of the state is never given up, so nothing is freed.
        let Ok(mut state) = self.enter() else { return };
        state.is_stopping = true;
        state.work.wake();
        let thread = state.thread.take();
        drop(state);
        self.shared.resume.notify_one();
        thread.map(JoinHandle::join);
    }
}
