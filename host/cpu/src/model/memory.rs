//! Atomics and plain memory that loom can watch where they lie.
//!
//! Loom's types cannot be laid over a mapping, so these keep the real layout and hand each access
//! to a *shadow* that is found by address. Shadows are made before a model's threads start, since
//! making one counts as a write. Outside a model, everything here is the real thing.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::atomic::{self as real, Ordering, Ordering::Relaxed};
use std::time::Duration;

use loom::cell::UnsafeCell;
use loom::sync::{Condvar, Mutex};

use super::mutants::weaken;
use crate::os::futex;

/// Plain accesses race if they touch the same run of this many bytes.
pub const GRAIN: usize = 32;

struct Shadows<T> {
    pool: Vec<T>,
    places: RefCell<HashMap<usize, usize>>,
}

impl<T> Shadows<T> {
    fn new(count: usize, make: impl Fn() -> T) -> Self {
        Self { pool: (0..count).map(|_| make()).collect(), places: RefCell::default() }
    }

    fn at(&self, address: usize) -> &T {
        let mut places = self.places.borrow_mut();
        let next = places.len();
        self.pool.get(*places.entry(address).or_insert(next)).expect("the model needs more shadows")
    }
}

struct Execution {
    /// Each holds the distance of its atomic from the value that the real one has throughout.
    atomics: Shadows<loom::sync::atomic::AtomicU64>,
    plain: Shadows<UnsafeCell<()>>,
    futex: (Mutex<()>, Condvar),
}

thread_local! {
    static EXECUTION: RefCell<Option<Rc<Execution>>> = const { RefCell::new(None) };
}

fn execution() -> Option<Rc<Execution>> {
    EXECUTION.with_borrow(Clone::clone)
}

/// Runs one execution of a model.
pub(super) fn watch(model: impl FnOnce()) {
    EXECUTION.set(Some(Rc::new(Execution {
        atomics: Shadows::new(48, Default::default),
        plain: Shadows::new(128, || UnsafeCell::new(())),
        futex: Default::default(),
    })));
    model();
    EXECUTION.take();
}

/// Runs a model's set-up, which may touch no atomic that the model already has.
pub fn unwatched<T>(setup: impl FnOnce() -> T) -> T {
    let execution = EXECUTION.take();
    let result = setup();
    EXECUTION.set(execution);
    result
}

macro_rules! atomics {
    ($($atomic:ident($word:ty)),*) => {$(
        #[derive(Debug, Default, zerocopy::FromZeros)]
        #[repr(transparent)]
        pub struct $atomic(real::$atomic);

        #[allow(dead_code, clippy::unnecessary_cast, reason = "not every width has every use")]
        impl $atomic {
            fn shadow<'a>(&self, execution: &'a Execution) -> &'a loom::sync::atomic::AtomicU64 {
                execution.atomics.at(self.0.as_ptr().addr())
            }

            fn distance(&self, value: $word) -> u64 {
                value.wrapping_sub(self.0.load(Relaxed)) as u64
            }

            fn value(&self, distance: u64) -> $word {
                self.0.load(Relaxed).wrapping_add(distance as $word)
            }

            #[track_caller]
            pub fn load(&self, order: Ordering) -> $word {
                let Some(execution) = execution() else { return self.0.load(order) };
                self.value(self.shadow(&execution).load(weaken(order)))
            }

            #[track_caller]
            pub fn store(&self, value: $word, order: Ordering) {
                let Some(execution) = execution() else { return self.0.store(value, order) };
                self.shadow(&execution).store(self.distance(value), weaken(order));
            }

            #[track_caller]
            pub fn compare_exchange(
                &self,
                from: $word,
                to: $word,
                order: Ordering,
                otherwise: Ordering,
            ) -> Result<$word, $word> {
                let Some(execution) = execution() else {
                    return self.0.compare_exchange(from, to, order, otherwise);
                };
                let (from, to) = (self.distance(from), self.distance(to));
                let shadow = self.shadow(&execution);
                let outcome = shadow.compare_exchange(from, to, weaken(order), weaken(otherwise));
                outcome.map(|old| self.value(old)).map_err(|old| self.value(old))
            }

            #[track_caller]
            pub fn swap(&self, value: $word, order: Ordering) -> $word {
                let Some(execution) = execution() else { return self.0.swap(value, order) };
                self.value(self.shadow(&execution).swap(self.distance(value), weaken(order)))
            }

            #[track_caller]
            pub fn fetch_add(&self, value: $word, order: Ordering) -> $word {
                let Some(execution) = execution() else { return self.0.fetch_add(value, order) };
                self.value(self.shadow(&execution).fetch_add(value as u64, weaken(order)))
            }

            #[track_caller]
            pub fn fetch_max(&self, value: $word, order: Ordering) -> $word {
                let Some(execution) = execution() else { return self.0.fetch_max(value, order) };
                assert_eq!(self.value(0), 0, "distances compare as values only from 0");
                self.value(self.shadow(&execution).fetch_max(value as u64, weaken(order)))
            }
        }
    )*};
}
atomics!(AtomicU32(u32), AtomicU64(u64));

#[track_caller]
pub fn fence(order: Ordering) {
    match weaken(order) {
        _ if execution().is_none() => real::fence(order),
        Relaxed => {}
        order => loom::sync::atomic::fence(order),
    }
}

pub fn sleep(nap: Duration) {
    if execution().is_some() { loom::thread::yield_now() } else { std::thread::sleep(nap) }
}

/// In a model it has no time limit, so a wake that is lost shows as a deadlock.
pub fn wait(word: &AtomicU32, value: u32, nap: Duration) {
    let Some(execution) = execution() else { return futex::wait(&word.0, value, nap) };
    let queue = execution.futex.0.lock().unwrap();
    if word.load(Relaxed) == value {
        drop(execution.futex.1.wait(queue));
    }
}

pub fn wake(word: &AtomicU32) {
    let Some(execution) = execution() else { return futex::wake(&word.0) };
    let _queue = execution.futex.0.lock().unwrap();
    execution.futex.1.notify_all();
}

fn touch(start: *const u8, bytes: usize, access: impl Fn(&UnsafeCell<()>)) {
    if let Some(execution) = execution().filter(|_| bytes > 0) {
        let grains = start.addr() / GRAIN..(start.addr() + bytes).div_ceil(GRAIN);
        grains.for_each(|grain| access(execution.plain.at(grain)));
    }
}

pub fn reads(start: *const u8, bytes: usize) {
    touch(start, bytes, |cell| cell.with(drop));
}

pub fn writes(start: *const u8, bytes: usize) {
    touch(start, bytes, |cell| cell.with_mut(drop));
}
