//! The records and numbers of HCOMM and ACL that oxccl uses.

use std::ffi::c_void;
use std::ptr::null_mut;

/// Declares types of handle. Only the vendor's functions can make one that is not null.
macro_rules! handles {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
        #[repr(transparent)]
        pub(super) struct $name(u64);
    )*};
}

handles! {
    /// HCOMM's `ThreadHandle`: a queue of tasks.
    Thread;
    /// `aclrtContext`.
    AclContext;
    /// `aclrtFuncHandle`: the entry of a kernel that a device has loaded.
    Function;
    /// Any other handle of ACL's.
    Opaque;
}

impl Thread {
    /// The handle as a kernel's records hold it.
    pub fn number(self) -> u64 {
        self.0
    }
}

/// `CommEngine`.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub(super) enum CommEngine {
    /// The host. On a 950 its first thread has the communicator's launch stream.
    Cpu = 0,
    /// The host feeds its threads, and its contexts are in host memory.
    CpuTs = 1,
    /// A kernel. Its channels are apart from those of `AicpuTs`.
    Aicpu = 2,
    /// A kernel feeds its threads, and its contexts are in device memory.
    AicpuTs = 3,
}

/// `CommAbiHeader`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct AbiHeader {
    version: u32,
    magic: u32,
    size: u32,
    reserved: u32,
}

/// `EndpointDesc`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Endpoint {
    /// Its protocol, address and location.
    place: [u32; 27],
    rest: [u32; 13],
}

impl Endpoint {
    pub const UNSET: Self = Self { place: [!0; 27], rest: [!0; 13] };
}

/// `CommLink`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct CommLink {
    header: AbiHeader,
    pub ends: [Endpoint; 2],
    pub protocol: u32,
    rest: [u32; 31],
}

/// `HcclChannelDesc`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct ChannelDesc {
    header: AbiHeader,
    peer: u32,
    protocol: u32,
    ends: [Endpoint; 2],
    notifies: u32,
    memories: *mut c_void,
    memory_count: u32,
    rest: [u32; 33],
}

impl ChannelDesc {
    pub fn new(peer: u32, protocol: u32, ends: [Endpoint; 2], notifies: u32) -> Self {
        let size = size_of::<Self>() as u32;
        Self {
            header: AbiHeader { version: 1, magic: 0x0f0f_0f0f, size, reserved: 0 },
            peer,
            protocol,
            ends: ends.map(|end| Endpoint { rest: [!0; 13], ..end }),
            notifies,
            memories: null_mut(),
            memory_count: 0,
            rest: [!0; 33],
        }
    }
}

/// `aclrtBinaryLoadOption` or `aclrtLaunchKernelAttr`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Attribute {
    id: u32,
    value: [u32; 4],
}

impl Attribute {
    /// `cpuKernelMode` 0: the kernel reached the device with its package.
    pub const INSTALLED: Self = Self { id: 3, value: [0; 4] };

    /// How long a kernel may run.
    pub fn timeout(seconds: u16) -> Self {
        Self { id: 7, value: [seconds.into(), 0, 0, 0] }
    }
}

/// `aclrtBinaryLoadOptions` or `aclrtLaunchKernelCfg`, with one entry.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Attributes<'a>(&'a mut Attribute, usize);

impl<'a> Attributes<'a> {
    pub fn of(attribute: &'a mut Attribute) -> Self {
        Self(attribute, 1)
    }
}

const _: () = assert!(size_of::<CommLink>() == 464 && size_of::<ChannelDesc>() == 496);

pub(super) const ACL_EVENT_SYNC: u32 = 1;
pub(super) const ACL_RT_DEVICE_STATE_RESET_PRE: u32 = 2;
pub(super) const ACL_MEMCPY_DEVICE_TO_HOST: u32 = 2;
pub(super) const ACL_MEMCPY_DEVICE_TO_DEVICE: u32 = 3;
pub(super) const THREAD_RES_TYPE_STREAM: u32 = 0;
pub(super) const HCCL_DETERMINISTIC: u32 = 0;
pub(super) const HCCL_CONFIG_TYPE_OP_EXPANSION_MODE: u32 = 0;
pub(super) const HCCL_CONFIG_TYPE_HCCL_ALGO: u32 = 1;
pub(super) const HCCL_COMM_ALGO_MAX_LENGTH: usize = 1600;
