//! The threads that run completion callbacks.
//!
//! Such a thread waits for its calls as any caller would, so it does their work and needs no
//! hand-off. There is one, unless a callback adds another: it may be about to block until that one
//! has run, as PyTorch's communication hooks do, so that one goes to a thread that is free.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle, Thread};
use std::{fmt, io};

use oxccl_cpu::Work;

use super::Shared;
use super::calls::Calls;
use super::request::Job;

type Callback = Box<dyn FnOnce() + Send>;

thread_local! {
    static IS_RUNNER: Cell<bool> = const { Cell::new(false) };
}

/// One thread, and the callbacks that it has yet to run.
pub(super) struct Runner {
    thread: Thread,
    handle: Option<JoinHandle<()>>,
    waiting: Vec<(Arc<dyn Job>, Callback)>,
    is_in_callback: bool,
}

impl Runner {
    fn spawn(shared: &Arc<Shared>, index: usize) -> io::Result<Self> {
        let shared = Arc::clone(shared);
        let builder = thread::Builder::new().name("oxccl-callbacks".into());
        let handle = builder.spawn(move || serve(&shared, index))?;
        let thread = handle.thread().clone();
        Ok(Self { thread, handle: Some(handle), waiting: Vec::new(), is_in_callback: false })
    }

    pub fn wake(&self) {
        self.thread.unpark();
    }
}

impl fmt::Debug for Runner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Runner").field("waiting", &self.waiting.len()).finish_non_exhaustive()
    }
}

pub(super) fn add(shared: &Arc<Shared>, job: Arc<dyn Job>, callback: Callback) {
    let mut callback = Some(callback);
    let _ = shared.visit(|calls| {
        if job.has_ended() {
            return;
        }
        let is_free = |runner: &Runner| !(IS_RUNNER.get() && runner.is_in_callback);
        let index = calls.runners.iter().position(is_free).unwrap_or(calls.runners.len());
        if index == calls.runners.len() {
            match Runner::spawn(shared, index) {
                Ok(runner) => calls.runners.push(runner),
                Err(error) => return calls.abandon(&error),
            }
        }
        calls.runners[index].waiting.extend(callback.take().map(|callback| (job, callback)));
        calls.runners[index].wake();
    });
    // Left over if the call has ended after all, or never will because this is a forked child.
    callback.into_iter().for_each(|callback| callback());
}

/// Waits for the threads of a queue that is closed.
pub(super) fn join(shared: &Shared) {
    if IS_RUNNER.get() {
        return;
    }
    let take = |calls: &mut Calls| -> Vec<_> {
        calls.runners.iter_mut().filter_map(|runner| runner.handle.take()).collect()
    };
    shared.visit(take).into_iter().flatten().for_each(|handle| drop(handle.join()));
}

enum Next {
    Run(Arc<dyn Job>, Callback),
    Park,
    Exit,
}

fn serve(shared: &Shared, index: usize) {
    IS_RUNNER.set(true);
    let next = |calls: &mut Calls| {
        let is_closed = calls.is_closed();
        let runner = &mut calls.runners[index];
        let due = runner.waiting.iter().position(|(job, _)| job.has_ended());
        runner.is_in_callback = due.is_some();
        match due.map(|at| runner.waiting.remove(at)) {
            Some((job, callback)) => Some(Next::Run(job, callback)),
            None if is_closed => Some(Next::Exit),
            None => runner.waiting.is_empty().then_some(Next::Park),
        }
    };
    loop {
        match shared.until(next) {
            // The panic has been reported, and the other callbacks are not to blame.
            Ok(Next::Run(_job, callback)) => drop(catch_unwind(AssertUnwindSafe(callback))),
            Ok(Next::Park) => thread::park(),
            Ok(Next::Exit) | Err(_) => return,
        }
    }
}
