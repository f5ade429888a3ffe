//! Checks the shared-memory protocols under the C++ memory model, with loom.
//!
//! x86 hides a missing acquire or release, and Arm does not. A test whose name starts with `model_`
//! runs the real code, on its real memory, in every interleaving up to a number of preemptions, and
//! with the stale values that a load may return.

pub(crate) mod memory;
mod mutants;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use loom::thread::JoinHandle;
use slotmap::{DefaultKey, SlotMap};

/// In words. Loom's own is too small for the kernel.
const STACK: usize = 1 << 16;

/// Runs `model` once for each execution. `LOOM_MAX_PREEMPTIONS` deepens the search.
pub(crate) fn check(preemptions: usize, model: impl Fn() + Copy + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = builder.preemption_bound.max(Some(preemptions));
    builder.max_branches = 100_000;
    let executions = Arc::new(AtomicU64::new(0));
    let counter = Arc::clone(&executions);
    builder.check(move || {
        counter.fetch_add(1, Relaxed);
        memory::watch(|| spawn(model).join().unwrap());
    });
    println!("{executions:?} executions");
}

pub(crate) fn spawn(body: impl FnOnce() + 'static) -> JoinHandle<()> {
    // Loom's threads take turns on one of the system's, so a body that is not `Send` can pass
    // through that thread's own storage.
    type Bodies = SlotMap<DefaultKey, Box<dyn FnOnce()>>;
    thread_local!(static BODIES: RefCell<Bodies> = RefCell::default());
    let key = BODIES.with_borrow_mut(|bodies| bodies.insert(Box::new(body)));
    let run = move || BODIES.with_borrow_mut(|bodies| bodies.remove(key)).unwrap()();
    loom::thread::Builder::new().stack_size(STACK).spawn(run).unwrap()
}

/// Spins until `is_done`.
pub(crate) fn until(mut is_done: impl FnMut() -> bool) {
    while !is_done() {
        loom::thread::yield_now();
    }
}
