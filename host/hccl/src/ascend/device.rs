//! What a device's communicators share: its copy of the kernel, and the order of its launch
//! streams.
//!
//! A kernel on a launch stream may wait, for room in a queue or to reduce by itself, and holds one
//! of the few AICPU cores while it does. So those kernels take turns in the order of their calls,
//! and a later one can never keep an earlier one from a core.

use std::collections::HashMap;
use std::ffi::CString;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock, Weak};

use oxccl_plan::Result;

use super::abi::{ACL_RT_DEVICE_STATE_RESET_PRE, Function};
use super::acl::{Acl, AclEvent, LoadedKernel};
use super::arguments::KernelArgs;
use crate::ffi::{aclrtStream, lock};

/// The devices that have been used since they were last reset, by number.
#[derive(Debug)]
pub(super) struct Npus {
    acl: &'static Acl,
    known: Mutex<HashMap<i32, Arc<Npu>>>,
}

impl Npus {
    /// A reset frees a device's streams, events and binaries, so this asks ACL to tell of each
    /// reset.
    pub fn watch(acl: &'static Acl) -> Result<&'static Self> {
        extern "C" fn changed(number: i32, state: u32, devices: &'static Npus) {
            if state == ACL_RT_DEVICE_STATE_RESET_PRE
                && let Some(device) = lock(&devices.known).remove(&number)
            {
                device.was_reset.store(true, Relaxed);
            }
        }
        let this = &*Box::leak(Box::new(Self { acl, known: Mutex::default() }));
        // A process may hold several copies of this library, and each needs its own name.
        let name = CString::new(format!("oxccl/{this:p}")).unwrap_or_default();
        acl.aclrtRegDeviceStateCallback(name.as_c_str().into(), changed, this).map(|()| this)
    }

    /// This thread's device.
    pub fn current(&self) -> Result<Arc<Npu>> {
        let (acl, mut number) = (self.acl, 0);
        acl.aclrtGetDevice(&mut number)?;
        let (adding, kernel, latest, was_reset) = Default::default();
        let new = || Arc::new(Npu { acl, number, adding, kernel, latest, was_reset });
        Ok(lock(&self.known).entry(number).or_insert_with(new).clone())
    }
}

/// One device, until it is reset. Its methods are for the threads whose device it is.
#[derive(Debug)]
pub(super) struct Npu {
    pub acl: &'static Acl,
    pub number: i32,
    /// Held while one of the device's communicators is added to the table.
    pub adding: Mutex<()>,
    kernel: OnceLock<Result<Function>>,
    /// The stream of the latest kernel that took a turn, and the event that follows that kernel.
    latest: Mutex<Option<(aclrtStream, Weak<AclEvent>)>>,
    was_reset: AtomicBool,
}

impl Npu {
    pub fn was_reset(&self) -> bool {
        self.was_reset.load(Relaxed)
    }

    /// The kernel's entry. The first call loads the kernel by its JSON `descriptor`.
    pub fn entry(&self, descriptor: &Path) -> Result<Function> {
        self.kernel.get_or_init(|| self.acl.load_kernel(descriptor)).clone().map_err(|error| {
            error.within(format_args!("cannot load the kernel by {}", descriptor.display()))
        })
    }

    /// Launches `kernel` once the last kernel that took a turn has returned, and then records
    /// `returned`.
    pub fn launch_in_turn(
        &self,
        kernel: LoadedKernel,
        record: &KernelArgs,
        stream: aclrtStream,
        returned: &Arc<AclEvent>,
    ) -> Result<()> {
        let mut latest = lock(&self.latest);
        let elsewhere = latest.as_ref().filter(|latest| latest.0 != stream);
        if let Some(event) = elsewhere.and_then(|latest| latest.1.upgrade()) {
            event.wait(stream)?;
        }
        self.acl.launch(kernel, record, stream)?;
        returned.record(stream)?;
        *latest = Some((stream, Arc::downgrade(returned)));
        Ok(())
    }
}
