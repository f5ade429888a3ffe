//! The handles that C holds. A wrong one gives an error, and never a crash.
//!
//! A handle is a number, never an address: a slot, a kind, and a serial that is not used again.
//! Slots are reused but never freed, so a look-up takes no lock, and a handle that is stale,
//! foreign or inherited through a fork simply does not match.

use std::ffi::c_void;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, OnceLock};

use oxccl_cpu::Generation;
use oxccl_hccl::ffi::lock;

/// Objects of one kind that can exist at once.
pub(crate) const CAPACITY: usize = 1 << 16;

/// What C holds as a pointer.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(transparent)]
pub(crate) struct Handle(usize);

impl Handle {
    pub const NULL: Self = Self(0);

    pub fn index(self) -> usize {
        self.0 % CAPACITY
    }

    /// The value in the handle's slot while it is live: never 0, and different after a fork.
    #[inline(always)]
    fn key(self) -> u64 {
        self.0 as u64 ^ u64::from(Generation::forks() % 256) << 48
    }
}

impl From<*mut c_void> for Handle {
    fn from(pointer: *mut c_void) -> Self {
        Self(pointer.addr())
    }
}

impl From<Handle> for *mut c_void {
    fn from(handle: Handle) -> Self {
        std::ptr::without_provenance_mut(handle.0)
    }
}

impl From<Handle> for usize {
    fn from(handle: Handle) -> Self {
        handle.0
    }
}

impl From<usize> for Handle {
    fn from(number: usize) -> Self {
        Self(number)
    }
}

impl std::fmt::Display for Handle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}

#[derive(Debug, Default)]
struct HandleSlot<T> {
    key: AtomicU64,
    value: T,
}

/// The objects of one kind. A slot's object is made once, and set up anew for each handle.
pub(crate) struct Table<T, const KIND: u8> {
    slots: [OnceLock<Box<HandleSlot<T>>>; CAPACITY],
    spare: Mutex<Spare>,
}

struct Spare {
    /// Handles whose slots can be reused.
    freed: Vec<Handle>,
    used: usize,
    forks: u32,
}

impl<T: Default, const KIND: u8> Table<T, KIND> {
    pub const fn new() -> Self {
        let spare = Spare { freed: Vec::new(), used: 0, forks: 0 };
        Self { slots: [const { OnceLock::new() }; CAPACITY], spare: Mutex::new(spare) }
    }

    /// Takes a slot, unless all are in use, and gives out its handle once `set_up` has run.
    pub fn insert(&'static self, set_up: impl FnOnce(&'static T)) -> Option<Handle> {
        let mut spare = lock(&self.spare);
        Generation::current();
        // A forked child cannot reuse its parent's slots, as it lacks the objects' threads.
        if std::mem::replace(&mut spare.forks, Generation::forks()) != spare.forks {
            spare.freed.clear();
        }
        let number = match spare.freed.pop() {
            Some(last) => last.0 & !0 << 48 | (last.0 + CAPACITY) & !(!0 << 48),
            None if spare.used < CAPACITY => {
                spare.used += 1;
                usize::from(KIND) << 56 | (spare.used - 1)
            }
            None => return None,
        };
        drop(spare);
        let handle = Handle(number);
        let slot = self.slots[handle.index()].get_or_init(Box::default);
        set_up(&slot.value);
        slot.key.store(handle.key(), Release);
        Some(handle)
    }

    #[inline(always)]
    pub fn get(&'static self, handle: Handle) -> Option<&'static T> {
        let slot = self.slots[handle.index()].get()?;
        (handle.0 >> 56 == usize::from(KIND) && slot.key.load(Acquire) == handle.key())
            .then_some(&slot.value)
    }

    /// Invalidates `handle`, if it is live, and frees its slot once `tear_down` has run.
    pub fn remove<R>(
        &'static self,
        handle: Handle,
        tear_down: impl FnOnce(&'static T) -> R,
    ) -> Option<R> {
        let (value, slot) = (self.get(handle)?, self.slots[handle.index()].get()?);
        slot.key.compare_exchange(handle.key(), 0, Acquire, Relaxed).ok()?;
        let result = tear_down(value);
        lock(&self.spare).freed.push(handle);
        Some(result)
    }

    /// Every live object.
    pub fn iter(&'static self) -> impl Iterator<Item = (Handle, &'static T)> {
        let used = lock(&self.spare).used;
        self.slots[..used].iter().filter_map(|slot| {
            let number = slot.get()?.key.load(Acquire) as usize & !(0xff << 48);
            let handle = Handle(number);
            Some((handle, self.get(handle)?))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    static FIRST: Table<u8, 0xc1> = Table::new();
    static SECOND: Table<u8, 0xc2> = Table::new();

    #[test]
    fn only_a_live_handle_of_the_right_kind_matches() {
        let (old, other) = (FIRST.insert(|_| ()).unwrap(), SECOND.insert(|_| ()).unwrap());
        assert!(
            FIRST.get(old).is_some()
                && FIRST.get(other).is_none()
                && FIRST.get(Handle::NULL).is_none()
        );
        assert_eq!([FIRST.remove(old, |_| ()), FIRST.remove(old, |_| ())], [Some(()), None]);
        let new = FIRST.insert(|_| ()).unwrap();
        assert!(new.index() == old.index() && FIRST.get(old).is_none());
        assert_eq!(FIRST.iter().map(|(handle, _)| handle).collect::<Vec<_>>(), [new]);
        assert_eq!(std::iter::from_fn(|| FIRST.insert(|_| ())).count(), CAPACITY - 1);
    }
}
