//! The threads that run completion callbacks.
//!
//! One such *runner* waits for the calls as any caller would, so it does their work and needs no
//! hand-off. Callbacks take turns, in the order in which their calls end.
//!
//! A callback may block until another has run: that is how it waits for a PyTorch future. Nothing
//! shows when it does, so its turn has an end, and a second runner stands by to go on from there. A
//! *nested* callback, which a callback has added, is the likeliest to be awaited and needs no turn.

use std::cell::Cell;
use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{fmt, io};

use super::driver::Work;
use super::shared::State;
use super::{Interest, RequestQueue, Ticket};

/// How long a callback can hold up the next.
const TURN: Duration = Duration::from_millis(50);

type Callback = Box<dyn FnOnce() + Send>;

thread_local! {
    static IS_RUNNER: Cell<bool> = const { Cell::new(false) };
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Activity {
    /// It works on the calls until a callback is due.
    Driving,
    /// It looks again when a turn could have ended.
    StandingBy,
    Parked,
    InCallback,
}

#[derive(Debug)]
struct Runner {
    thread: Thread,
    handle: Option<JoinHandle<()>>,
    activity: Activity,
}

/// Callbacks of one kind that have yet to run.
#[derive(Default)]
struct DueCallbacks {
    waiting: HashMap<Ticket, Vec<Callback>>,
    due: VecDeque<Callback>,
}

impl DueCallbacks {
    fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.due.is_empty()
    }
}

impl fmt::Debug for DueCallbacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} calls awaited, {} callbacks due", self.waiting.len(), self.due.len())
    }
}

#[derive(Debug, Default)]
pub(super) struct Callbacks {
    ordinary: DueCallbacks,
    nested: DueCallbacks,
    /// The runner that is in an ordinary callback, and when its turn ends.
    turn: Option<(usize, Instant)>,
    runners: Vec<Runner>,
}

enum Next {
    Run(Callback),
    StandBy(Duration),
    Park,
    Exit,
}

impl Callbacks {
    /// The call of `ticket` has ended.
    pub fn make_due(&mut self, ticket: Ticket) {
        for backlog in [&mut self.ordinary, &mut self.nested] {
            if !backlog.waiting.is_empty() {
                backlog.due.extend(backlog.waiting.remove(&ticket).into_iter().flatten());
            }
        }
    }

    pub fn wake_all(&self) {
        self.runners.iter().for_each(|runner| runner.thread.unpark());
    }

    fn any_is(&self, activity: Activity) -> bool {
        self.runners.iter().any(|runner| runner.activity == activity)
    }

    /// Sees to it that a runner is free for the next callback, which may be one that `needs_turn`.
    fn summon(&mut self, queue: &RequestQueue, needs_turn: bool) -> io::Result<()> {
        let can_wait = needs_turn && self.turn.is_some() && self.any_is(Activity::StandingBy);
        if can_wait || self.any_is(Activity::Driving) {
            return Ok(());
        }
        match self.runners.iter().find(|runner| runner.activity != Activity::InCallback) {
            Some(runner) => runner.thread.unpark(),
            None => {
                let (queue, index) = (queue.clone(), self.runners.len());
                let builder = thread::Builder::new().name("oxccl-callbacks".into());
                let handle = builder.spawn(move || serve(&queue, index))?;
                let (thread, activity) = (handle.thread().clone(), Activity::Parked);
                self.runners.push(Runner { thread, handle: Some(handle), activity });
            }
        }
        Ok(())
    }

    /// What runner `index` does next. With `None` it drives the calls, and asks again.
    fn next(&mut self, queue: &RequestQueue, index: usize, is_closed: bool) -> Option<Next> {
        self.runners[index].activity = Activity::Parked;
        self.turn.take_if(|&mut (holder, end)| holder == index || end <= Instant::now());
        let due = self.nested.due.pop_front().or_else(|| {
            let callback = self.ordinary.due.pop_front_if(|_| self.turn.is_none())?;
            self.turn = Some((index, Instant::now() + TURN));
            Some(callback)
        });
        let is_empty = self.ordinary.is_empty() && self.nested.is_empty();
        let needs_driver = self.turn.is_none() || !self.nested.is_empty();
        let (activity, next) = match due {
            Some(callback) => (Activity::InCallback, Some(Next::Run(callback))),
            None if is_empty && is_closed => (Activity::Parked, Some(Next::Exit)),
            None if is_empty => (Activity::Parked, Some(Next::Park)),
            None if needs_driver && !self.any_is(Activity::Driving) => (Activity::Driving, None),
            None => {
                let rest = self.turn.map_or(TURN, |(_, end)| end - Instant::now());
                (Activity::StandingBy, Some(Next::StandBy(rest)))
            }
        };
        self.runners[index].activity = activity;
        if activity == Activity::InCallback && !is_empty {
            // With no thread to be had, the rest still run when this callback returns.
            let _ = self.summon(queue, self.nested.is_empty());
        }
        next
    }
}

impl RequestQueue {
    /// Runs `callback` when the call of `ticket` has ended.
    pub fn add_callback(&self, ticket: Ticket, callback: Callback) {
        let mut callback = Some(callback);
        let _ = self.visit(|state| {
            match state.engine() {
                Ok(engine) if engine.outcome(ticket).is_none() => {
                    engine.note_interest(ticket, Interest::Callback);
                }
                _ => return,
            }
            let is_nested = IS_RUNNER.get();
            if let Err(error) = state.callbacks.summon(self, !is_nested) {
                return state.abandon(&error);
            }
            let Callbacks { ordinary, nested, .. } = &mut state.callbacks;
            let backlog = if is_nested { nested } else { ordinary };
            backlog.waiting.entry(ticket).or_default().extend(callback.take());
        });
        // Left over if the call has ended after all, or never will because this is a forked child.
        callback.into_iter().for_each(|callback| callback());
    }

    /// Waits until the callbacks of a closed queue have run, unless the caller is one.
    pub fn join_callbacks(&self) {
        let take = |state: &mut State| {
            state.callbacks.runners.iter_mut().find_map(|runner| runner.handle.take())
        };
        while !IS_RUNNER.get()
            && let Ok(Some(handle)) = self.visit(take)
        {
            drop(handle.join());
        }
    }
}

fn serve(queue: &RequestQueue, index: usize) {
    IS_RUNNER.set(true);
    let next = |state: &mut State| {
        let is_closed = state.is_closed();
        state.callbacks.next(queue, index, is_closed)
    };
    loop {
        match queue.until(next) {
            // The panic has been reported, and the other callbacks are not to blame.
            Ok(Next::Run(callback)) => drop(catch_unwind(AssertUnwindSafe(callback))),
            Ok(Next::StandBy(rest)) => thread::park_timeout(rest),
            Ok(Next::Park) => thread::park(),
            Ok(Next::Exit) | Err(_) => return,
        }
    }
}
