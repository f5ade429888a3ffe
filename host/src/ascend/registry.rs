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
use super::device::Device;
use super::vendor::Vendor;
use super::{Member, Reason, Result, lock};

const TAG: &CStr = c"oxccl/key";

/// A communicator, or why the kernel runs none of its calls.
pub(super) type Shared = Arc<Mutex<Result<Communicator, Reason>>>;

#[derive(Debug)]
struct Entry {
    device: Arc<Device>,
    /// Only to compare: the communicator may have been destroyed.
    comm: Handle,
    name: CString,
    shared: Shared,
}

#[derive(Debug)]
pub(super) struct Registry {
    vendor: &'static Vendor,
    entries: Mutex<HashMap<u64, Entry>>,
}

impl Registry {
    pub fn new(vendor: &'static Vendor) -> Self {
        Self { vendor, entries: Mutex::default() }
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
        (device, name): (Arc<Device>, &CStr),
        make: impl FnOnce(Arc<Device>) -> Result<Result<Communicator, Reason>>,
    ) -> Result<Shared> {
        static KEYS: AtomicU64 = AtomicU64::new(0);
        self.sweep(&device, member.comm);
        let (shared, key) =
            (Arc::new(Mutex::new(make(device.clone())?)), KEYS.fetch_add(1, Relaxed));
        // SAFETY: a member's communicator is valid, and the slot is 8 bytes of host memory.
        unsafe {
            let mut slot = self.slot(member.comm).unwrap_or_default().cast::<std::ffi::c_void>();
            if slot.is_null() {
                let tag = TAG.as_ptr();
                self.vendor.HcclEngineCtxCreate(member.comm, tag, Engine::Host, 8, &mut slot)?;
            }
            slot.cast::<u64>().write_unaligned(key);
        }
        let entry = Entry { device, comm: member.comm, name: name.into(), shared: shared.clone() };
        lock(&self.entries).insert(key, entry);
        Ok(shared)
    }

    /// Forgets the communicators of this thread's `device` that have been destroyed, as it gets the
    /// `new` one.
    ///
    /// Another thread may destroy one of them at any moment, so HCOMM is given only their names. A
    /// dead one whose name and handle have both been given out again waits for a later sweep.
    fn sweep(&self, device: &Arc<Device>, new: Handle) {
        let is_alive = |entry: &Entry| {
            let mut found = Handle::NULL;
            // SAFETY: the name is a C string.
            let _ =
                unsafe { self.vendor.HcclCommGetHandleWithName(entry.name.as_ptr(), &mut found) };
            found == entry.comm && found != new
        };
        let is_dead =
            |_: &u64, entry: &mut Entry| entry.device.number == device.number && !is_alive(entry);
        let dead: Vec<_> = lock(&self.entries).extract_if(is_dead).collect();
        // A reset has freed the events of the rest.
        for (_, entry) in dead.iter().filter(|(_, entry)| Arc::ptr_eq(&entry.device, device)) {
            if let Ok(Communicator { streams, .. }) = &*lock(&entry.shared) {
                // SAFETY: as just found.
                unsafe { streams.destroy_events() };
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
