//! What a device's communicators share: its copy of the kernel, and the stream that runs it.
//!
//! A kernel only queues tasks, so it need not wait for the caller's stream. On a stream of their
//! own, kernels run in the order of their calls, and a caller that is held back delays no other.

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
        let new = || Device { vendor, number, kernel: OnceLock::new(), order: Mutex::default() };
        lock(known).entry(number).or_insert_with(|| Arc::new(new())).clone()
    }
}

/// One device, until it is reset. Its methods are for the threads whose device it is.
#[derive(Debug)]
pub(super) struct Device {
    vendor: &'static Vendor,
    pub number: i32,
    kernel: OnceLock<Result<Handle>>,
    order: Mutex<Order>,
}

#[derive(Debug, Default)]
struct Order {
    /// The launch stream, once a call has needed it.
    stream: Option<Handle>,
    /// The latest kernel's stream, and the event that follows it.
    latest: Option<(Handle, Handle)>,
}

/// A kernel that is ready to launch.
#[derive(Clone, Copy, Debug)]
pub(super) struct Kernel {
    pub entry: Handle,
    pub arguments: Handle,
    /// Seconds that it may run, or 0 for ever.
    pub timeout: u16,
    /// An event to record once it has returned.
    pub returned: Handle,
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

    /// Launches `kernel` after the device's others, on `stream` or else on the launch stream.
    ///
    /// # Safety
    ///
    /// The handles are this device's, and the kernel can run on its arguments.
    pub unsafe fn launch(&self, kernel: Kernel, stream: Option<Handle>) -> Result<()> {
        let (vendor, mut order) = (self.vendor, lock(&self.order));
        let Kernel { entry, arguments, timeout, returned } = kernel;
        let mut timeout = Attribute::timeout(timeout);
        let (config, mut on) = (&mut Attributes::of(&mut timeout), Handle::NULL);
        // SAFETY: the caller's promise.
        unsafe {
            match stream.or(order.stream) {
                Some(stream) => on = stream,
                None => vendor.aclrtCreateStream(&mut on).map(|()| order.stream = Some(on))?,
            }
            if let Some((_, event)) = order.latest.filter(|latest| latest.0 != on) {
                vendor.aclrtStreamWaitEvent(on, event)?;
            }
            vendor.aclrtLaunchKernelWithConfig(entry, 1, on, config, arguments, Handle::NULL)?;
            vendor.aclrtRecordEvent(returned, on)?;
        }
        order.latest = Some((on, returned));
        Ok(())
    }

    /// # Safety
    ///
    /// `event` is this device's, and nothing else will use it. The device has not been reset.
    pub unsafe fn destroy_event(&self, event: Handle) {
        lock(&self.order).latest.take_if(|latest| latest.1 == event);
        // SAFETY: the caller's promise.
        let _ = unsafe { self.vendor.aclrtDestroyEvent(event) };
    }
}
