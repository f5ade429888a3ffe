//! Finds what the platform keeps for each of HCOMM's communicators.
//!
//! A2 and A3 tell nobody when a communicator is destroyed, and may give its handle to the next. So
//! each carries its key in an engine context, which dies with it, and a device's dead entries are
//! swept when it gets a new one.

use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::abi::Handle;
use super::communicator::Communicator;
use super::device::Device;
use super::hcomm::Comm;
use super::vendor::Vendor;
use super::{Member, Reason, Result, lock};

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
        let key = Comm::new(self.vendor, member).key()?;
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
        Comm::new(self.vendor, member).set_key(key)?;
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
            entry.comm != new && Comm::named(self.vendor, &entry.name) == Some(entry.comm)
        };
        let is_dead =
            |_: &u64, entry: &mut Entry| entry.device.number == device.number && !is_alive(entry);
        let dead: Vec<_> = lock(&self.entries).extract_if(is_dead).collect();
        // A reset has freed the events of the rest.
        for (_, entry) in dead.iter().filter(|(_, entry)| Arc::ptr_eq(&entry.device, device)) {
            if let Ok(Communicator { streams, .. }) = &*lock(&entry.shared) {
                #[allow(unsafe_code)]
                // SAFETY: as just found.
                unsafe {
                    streams.destroy_events()
                };
            }
        }
    }
}
