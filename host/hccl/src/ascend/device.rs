//! What a device's communicators share: its copy of the kernel, and the order of its launch streams.
//!
//! A kernel on a launch stream may wait, for room in a queue or to reduce by itself, and holds one of
//! the few AICPU cores while it does. So those kernels take turns in the order of their calls, and a
//! later one can never keep an earlier one from a core.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};

use super::abi::{ACL_RT_DEVICE_STATE_RESET_PRE, Attribute, Attributes, Handle};
use super::vendor::Vendor;
use super::{Failure, Result, lock};

/// The devices that have been used since they were last reset, by number.
#[derive(Debug)]
pub(super) struct Devices {
    vendor: &'static Vendor,
    known: Mutex<HashMap<i32, Arc<Device>>>,
}

impl Devices {
    /// A reset frees a device's streams, events and binaries, so ACL is asked to tell of each.
    pub fn watch(vendor: &'static Vendor) -> Result<&'static Self> {
        unsafe extern "C" fn changed(number: i32, state: u32, devices: *const c_void) {
            if state == ACL_RT_DEVICE_STATE_RESET_PRE {
                // SAFETY: it is the table below, which is never freed.
                lock(unsafe { &(*devices.cast::<Devices>()).known }).remove(&number);
            }
        }
        let this = &*Box::leak(Box::new(Self { vendor, known: Mutex::default() }));
        // A process may hold several copies of this library.
        let name = CString::new(format!("oxccl/{this:p}")).unwrap_or_default();
        let devices = std::ptr::from_ref(this).cast();
        // SAFETY: the name is a C string, and the callback expects this table.
        unsafe { vendor.aclrtRegDeviceStateCallback(name.as_ptr(), changed, devices) }?;
        Ok(this)
    }

    pub fn get(&self, number: i32) -> Arc<Device> {
        let Self { vendor, known } = self;
        let new = || Device {
            vendor,
            number,
            adding: Mutex::default(),
            kernel: OnceLock::new(),
            latest: Mutex::default(),
        };
        lock(known).entry(number).or_insert_with(|| Arc::new(new())).clone()
    }
}

/// One device, until it is reset. Its methods are for the threads whose device it is.
#[derive(Debug)]
pub(super) struct Device {
    vendor: &'static Vendor,
    pub number: i32,
    /// Held while one of its communicators is added to the registry.
    pub adding: Mutex<()>,
    kernel: OnceLock<Result<Handle>>,
    /// The stream of the latest kernel that took a turn, and the event that follows it.
    latest: Mutex<Option<(Handle, Handle)>>,
}

/// The kernel on one device.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kernel {
    pub entry: Handle,
    /// Seconds that it may run, or 0 for ever.
    pub timeout: u16,
}

impl Device {
    /// The kernel's entry, which the first call loads by its JSON `descriptor`.
    pub fn entry(&self, descriptor: &Path) -> Result<Handle> {
        let load = || {
            let path = CString::new(descriptor.as_os_str().as_bytes()).unwrap_or_default();
            let (mut option, mut binary, mut entry) =
                (Attribute::INSTALLED, Handle::NULL, Handle::NULL);
            let (options, name) = (&mut Attributes::of(&mut option), c"LaunchAicpuKernel");
            // SAFETY: both texts are C strings.
            unsafe {
                self.vendor.aclrtBinaryLoadFromFile(path.as_ptr(), options, &mut binary)?;
                self.vendor.aclrtBinaryGetFunction(binary, name.as_ptr(), &mut entry)?;
            }
            Ok(entry)
        };
        self.kernel.get_or_init(load).clone().map_err(|Failure { status, message }| Failure {
            status,
            message: format!("cannot load the kernel by {}: {message}", descriptor.display()),
        })
    }

    /// # Safety
    ///
    /// The handles are this device's, and the kernel can run on `record`.
    pub unsafe fn launch(&self, kernel: Kernel, record: &[u8], stream: Handle) -> Result<()> {
        let (vendor, mut timeout) = (self.vendor, Attribute::timeout(kernel.timeout));
        let (config, mut arguments, mut appended) =
            (&mut Attributes::of(&mut timeout), Handle::NULL, Handle::NULL);
        // SAFETY: the caller's promise.
        unsafe {
            vendor.aclrtKernelArgsInit(kernel.entry, &mut arguments)?;
            vendor.aclrtKernelArgsAppend(
                arguments,
                record.as_ptr(),
                record.len(),
                &mut appended,
            )?;
            vendor.aclrtKernelArgsFinalize(arguments)?;
            vendor.aclrtLaunchKernelWithConfig(
                kernel.entry,
                1,
                stream,
                config,
                arguments,
                Handle::NULL,
            )
        }
    }

    /// Launches `kernel` once the last that took a turn has returned, and records when it has too.
    ///
    /// # Safety
    ///
    /// As [`launch`](Self::launch).
    pub unsafe fn launch_in_turn(
        &self,
        kernel: Kernel,
        record: &[u8],
        stream: Handle,
        returned: Handle,
    ) -> Result<()> {
        let mut latest = lock(&self.latest);
        // SAFETY: the caller's promise.
        unsafe {
            if let Some((_, event)) = latest.filter(|latest| latest.0 != stream) {
                self.vendor.aclrtStreamWaitEvent(stream, event)?;
            }
            self.launch(kernel, record, stream)?;
            self.vendor.aclrtRecordEvent(returned, stream)?;
        }
        *latest = Some((stream, returned));
        Ok(())
    }

    /// # Safety
    ///
    /// `event` is this device's, and nothing else will use it. The device has not been reset.
    pub unsafe fn destroy_event(&self, event: Handle) {
        lock(&self.latest).take_if(|latest| latest.1 == event);
        // SAFETY: the caller's promise.
        let _ = unsafe { self.vendor.aclrtDestroyEvent(event) };
    }
}
