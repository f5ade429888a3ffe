//! ACL's functions, behind methods that are safe: device memory, events and kernel launches.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use oxccl_plan::{BorrowedCall, Result};
use zerocopy::{FromBytes, IntoBytes};

use super::Install;
use super::abi::{
    ACL_EVENT_SYNC, ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, AclContext, Attribute,
    Attributes, Function, Opaque,
};
use super::arguments::KernelArgs;
use super::device::{Npu, Npus};
use crate::ffi::{Library, RTLD_LAZY, Str, aclError, aclrtStream, functions};

type DeviceCallback = extern "C" fn(device: i32, state: u32, data: &'static Npus);

functions! {
    /// `libascendcl.so`. The kernel cannot run without the functions that are required.
    pub(super) struct Acl -> aclError;
    required {
        safe fn aclrtGetDevice(device: &mut i32);
        safe fn aclrtGetCurrentContext(context: &mut AclContext);
        safe fn aclrtSetCurrentContext(context: AclContext);
        safe fn aclrtRegDeviceStateCallback(
            name: Str<'_>, callback: DeviceCallback, data: &'static Npus
        );
        safe fn aclmdlRICaptureGetInfo(stream: aclrtStream, status: &mut u32, model: &mut Opaque);
        safe fn aclrtBinaryLoadFromFile(
            path: Str<'_>, options: &mut Attributes<'_>, binary: &mut Opaque
        );
        unsafe fn aclrtBinaryGetFunction(binary: Opaque, name: Str<'_>, function: &mut Function);
        safe fn aclrtKernelArgsInit(function: Function, arguments: &mut Opaque);
        unsafe fn aclrtKernelArgsAppend(
            arguments: Opaque, from: *const u8, bytes: usize, at: &mut Opaque
        );
        unsafe fn aclrtKernelArgsFinalize(arguments: Opaque);
        unsafe fn aclrtLaunchKernelWithConfig(
            function: Function, blocks: u32, stream: aclrtStream, config: &mut Attributes<'_>,
            arguments: Opaque, reserved: Opaque
        );
        safe fn aclrtCreateEventExWithFlag(event: &mut Opaque, flag: u32);
        unsafe fn aclrtDestroyEvent(event: Opaque);
        unsafe fn aclrtRecordEvent(event: Opaque, stream: aclrtStream);
        unsafe fn aclrtStreamWaitEvent(stream: aclrtStream, event: Opaque);
        unsafe fn aclrtMemcpy(to: *mut u8, room: u64, from: u64, bytes: u64, kind: u32);
        unsafe fn aclrtMemcpyAsync(
            to: u64, room: u64, from: u64, bytes: u64, kind: u32, on: aclrtStream
        );
    }
    optional {
        safe fn aclsysGetVersionNum(package: Str<'_>, version: &mut i32);
        safe fn aclrtStreamGetId(stream: aclrtStream, id: &mut i32);
    }
}

/// Device memory that stays valid for as long as queued tasks use it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct DeviceMemory {
    address: u64,
    bytes: u64,
}

impl DeviceMemory {
    /// # Safety
    ///
    /// The memory lasts as long as the communicator whose tasks use it.
    pub unsafe fn new(address: u64, bytes: u64) -> Self {
        Self { address, bytes }
    }

    /// The input and the output of `call`.
    pub fn of(call: &BorrowedCall<'_>) -> [Self; 2] {
        [call.input, call.output.cast_const()]
            .map(|buffer| Self { address: buffer.addr() as u64, bytes: buffer.len() as u64 })
    }

    /// As much of `bytes` from `offset` on as lies inside the region.
    pub fn part(self, offset: u64, bytes: u64) -> Self {
        let offset = offset.min(self.bytes);
        Self { address: self.address + offset, bytes: bytes.min(self.bytes - offset) }
    }

    pub fn address(self) -> u64 {
        self.address
    }

    pub fn bytes(self) -> u64 {
        self.bytes
    }
}

/// The kernel on one device.
#[derive(Clone, Copy, Debug)]
pub(super) struct LoadedKernel {
    pub entry: Function,
    /// Seconds that it may run, or 0 for ever.
    pub timeout: u16,
}

impl Acl {
    pub fn load(install: &Install) -> Result<&'static Self> {
        // SAFETY: an `Install` names only ACL, or the SDK that stands in for it.
        let library = unsafe { Library::open(install.acl(), RTLD_LAZY) }?;
        Ok(Box::leak(Box::new(Self::find(library, ""))))
    }

    /// The chip's name, if ACL can tell it.
    pub fn soc(&self) -> Option<String> {
        // SAFETY: ACL's header declares the function so.
        let name =
            unsafe { self.library.function::<extern "C" fn() -> Str<'static>>("aclrtGetSocName") };
        name?().optional().map(CStr::to_string_lossy).map(Into::into)
    }

    /// This thread's context.
    pub fn context(&self) -> Result<AclContext> {
        let mut context = AclContext::default();
        self.aclrtGetCurrentContext(&mut context).map(|()| context)
    }

    /// Has this thread's device load the kernel by its JSON `descriptor`.
    pub fn load_kernel(&self, descriptor: &Path) -> Result<Function> {
        let path = CString::new(descriptor.as_os_str().as_bytes()).unwrap_or_default();
        let (mut option, (mut binary, mut entry)) = (Attribute::INSTALLED, Default::default());
        let options = &mut Attributes::of(&mut option);
        self.aclrtBinaryLoadFromFile(path.as_c_str().into(), options, &mut binary)?;
        // SAFETY: the handle is the binary's.
        unsafe { self.aclrtBinaryGetFunction(binary, c"LaunchAicpuKernel".into(), &mut entry) }?;
        Ok(entry)
    }

    /// Queues `kernel` on `stream`, with `record` as its arguments.
    pub fn launch(
        &self,
        kernel: LoadedKernel,
        record: &KernelArgs,
        stream: aclrtStream,
    ) -> Result<()> {
        let (mut timeout, record) = (Attribute::timeout(kernel.timeout), record.as_bytes());
        let (config, [mut arguments, mut at, null]) =
            (&mut Attributes::of(&mut timeout), Default::default());
        self.aclrtKernelArgsInit(kernel.entry, &mut arguments)?;
        // SAFETY: the handle is the arguments', and a record names only memory that stays valid.
        unsafe {
            self.aclrtKernelArgsAppend(arguments, record.as_ptr(), record.len(), &mut at)?;
            self.aclrtKernelArgsFinalize(arguments)?;
            self.aclrtLaunchKernelWithConfig(kernel.entry, 1, stream, config, arguments, null)
        }
    }

    /// Queues a copy on `stream`, unless it would change nothing.
    pub fn copy(&self, [from, to]: [DeviceMemory; 2], stream: aclrtStream) -> Result<()> {
        let (bytes, kind) = (from.bytes.min(to.bytes), ACL_MEMCPY_DEVICE_TO_DEVICE);
        if bytes == 0 || from.address == to.address {
            return Ok(());
        }
        // SAFETY: both regions have that many bytes.
        unsafe { self.aclrtMemcpyAsync(to.address, bytes, from.address, bytes, kind, stream) }
    }

    /// Reads the `T` at the start of `region` back from the device.
    pub fn fetch<T: FromBytes + IntoBytes>(&self, region: DeviceMemory) -> Result<T> {
        let (mut value, from) = (T::new_zeroed(), region.part(0, size_of::<T>() as u64));
        let (to, kind) = (value.as_mut_bytes().as_mut_ptr(), ACL_MEMCPY_DEVICE_TO_HOST);
        // SAFETY: both ends have that many bytes.
        unsafe { self.aclrtMemcpy(to, from.bytes, from.address, from.bytes, kind) }?;
        Ok(value)
    }
}

/// One of a device's events. It is to be dropped on a thread whose device that is.
#[derive(Debug)]
pub(super) struct AclEvent {
    device: Arc<Npu>,
    handle: Opaque,
}

impl AclEvent {
    pub fn new(device: &Arc<Npu>) -> Result<Self> {
        let mut handle = Opaque::default();
        device.acl.aclrtCreateEventExWithFlag(&mut handle, ACL_EVENT_SYNC)?;
        Ok(Self { device: device.clone(), handle })
    }

    /// Has the event happen once `stream` has finished the tasks that it has now.
    pub fn record(&self, stream: aclrtStream) -> Result<()> {
        // SAFETY: the handle is this event's.
        unsafe { self.device.acl.aclrtRecordEvent(self.handle, stream) }
    }

    /// Has `stream` wait for the event's latest record.
    pub fn wait(&self, stream: aclrtStream) -> Result<()> {
        // SAFETY: the handle is this event's.
        unsafe { self.device.acl.aclrtStreamWaitEvent(stream, self.handle) }
    }
}

impl Drop for AclEvent {
    fn drop(&mut self) {
        if !self.device.was_reset() {
            // SAFETY: nothing else has the handle, and no reset has freed it.
            let _ = unsafe { self.device.acl.aclrtDestroyEvent(self.handle) };
        }
    }
}
