//! Finds what the platform keeps for each of HCOMM's communicators.
//!
//! A2 and A3 tell nobody when a communicator is destroyed, and may give its handle to the next. So
//! each carries its key in an engine context, which dies with it, and a device's dead entries are
//! swept when it gets a new one.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::abi::{Engine, Handle};
use super::communicator::Communicator;
use super::streams::Latest;
use super::vendor::Vendor;
use super::{Member, Reason, Result, lock};

const TAG: &CStr = c"oxccl/key";

/// A communicator, or why the kernel runs none of its calls.
pub(super) type Shared = Arc<Mutex<Result<Communicator, Reason>>>;

/// A device's latest kernel, under the lock that orders its launches.
pub(super) type Device = Arc<Mutex<Option<Latest>>>;

#[derive(Debug)]
struct Entry {
    device: i32,
    name: CString,
    shared: Shared,
}

#[derive(Debug)]
pub(super) struct Registry {
    vendor: &'static Vendor,
    entries: Mutex<HashMap<u64, Entry>>,
    devices: Mutex<HashMap<i32, Device>>,
}

impl Registry {
    pub fn new(vendor: &'static Vendor) -> Self {
        Self { vendor, entries: Mutex::default(), devices: Mutex::default() }
    }

    pub fn find(&self, member: Member) -> Option<Shared> {
        // SAFETY: a member's communicator is valid.
        let key = unsafe { self.slot(member.comm)?.read_unaligned() };
        lock(&self.entries).get(&key).map(|entry| entry.shared.clone())
    }

    /// Keeps what `make` gives for `member`, whose communicator is `name` on this thread's
    /// `device`.
    pub fn add(
        &self,
        member: Member,
        (device, name): (i32, &CStr),
        make: impl FnOnce(Device) -> Result<Result<Communicator, Reason>>,
    ) -> Result<Shared> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        let latest = lock(&self.devices).entry(device).or_default().clone();
        self.sweep(device, &latest);
        let (shared, key) = (Arc::new(Mutex::new(make(latest)?)), KEYS.fetch_add(1, Relaxed));
        // SAFETY: a member's communicator is valid, and the slot is 8 bytes of host memory.
        unsafe {
            let mut slot = self.slot(member.comm).unwrap_or_default().cast::<std::ffi::c_void>();
            if slot.is_null() {
                let tag = TAG.as_ptr();
                self.vendor.HcclEngineCtxCreate(member.comm, tag, Engine::Host, 8, &mut slot)?;
            }
            slot.cast::<u64>().write_unaligned(key);
        }
        lock(&self.entries)
            .insert(key, Entry { device, name: name.into(), shared: shared.clone() });
        Ok(shared)
    }

    /// Forgets the communicators of this thread's `device` that have been destroyed.
    fn sweep(&self, device: i32, latest: &Device) {
        let is_alive = |key: u64, name: &CStr| {
            let mut comm = Handle::NULL;
            // SAFETY: the name is a C string, and what it finds is a communicator.
            unsafe {
                self.vendor.HcclCommGetHandleWithName(name.as_ptr(), &mut comm).is_ok()
                    && self.slot(comm).is_some_and(|slot| slot.read_unaligned() == key)
            }
        };
        let mut entries = lock(&self.entries);
        let is_dead =
            |&key: &u64, entry: &mut Entry| entry.device == device && !is_alive(key, &entry.name);
        let dead: Vec<_> = entries.extract_if(is_dead).collect();
        // With no communicator left the device may have been reset, which has freed all events.
        let was_kept = entries.values().any(|entry| entry.device == device);
        drop(entries);
        for (_, entry) in dead {
            if let Ok(Communicator { streams, .. }) = &*lock(&entry.shared) {
                lock(latest).take_if(|latest| latest.returned == streams.returned);
                if was_kept {
                    // SAFETY: as just found.
                    unsafe { streams.destroy_events() };
                }
            }
        }
    }

    /// Where `comm` carries its key, if it has one.
    ///
    /// # Safety
    ///
    /// `comm` is a communicator.
    unsafe fn slot(&self, comm: Handle) -> Option<*mut u64> {
        let (mut slot, mut bytes) = (std::ptr::null_mut(), 0);
        // SAFETY: the caller's promise.
        unsafe {
            self.vendor.HcclEngineCtxGet(comm, TAG.as_ptr(), Engine::Host, &mut slot, &mut bytes)
        }
        .ok()?;
        Some(slot.cast())
    }
}
