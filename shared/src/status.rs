//! Status codes.

use strum::{Display, VariantArray};

/// The outcome of a call, numbered as HCCL's `HcclResult`.
#[derive(Clone, Copy, Debug, Display, Eq, PartialEq, VariantArray)]
#[strum(serialize_all = "snake_case")]
#[repr(u32)]
pub enum Status {
    /// The call succeeded.
    Success = 0,
    /// An argument is wrong, or ranks disagree about one.
    Parameter = 1,
    /// A pointer is null or misaligned.
    Pointer = 2,
    /// A memory operation failed.
    Memory = 3,
    /// The library broke one of its own rules.
    Internal = 4,
    /// The platform cannot do what was asked.
    NotSupported = 5,
    /// The thing named does not exist.
    NotFound = 6,
    /// A resource is missing or used up.
    Unavailable = 7,
    /// A system call failed.
    Syscall = 8,
    /// A wait outlasted its timeout.
    Timeout = 9,
    /// A file could not be opened.
    OpenFile = 10,
    /// A TCP connection could not be made.
    TcpConnect = 11,
    /// A RoCE connection could not be made.
    RoceConnect = 12,
    /// A TCP transfer failed.
    TcpTransfer = 13,
    /// A RoCE transfer failed.
    RoceTransfer = 14,
    /// The device runtime failed.
    Runtime = 15,
    /// The driver failed.
    Driver = 16,
    /// The profiler failed.
    Profiling = 17,
    /// The compute engine failed.
    Cce = 18,
    /// The network failed.
    Network = 19,
    /// The call may succeed if repeated.
    Again = 20,
    /// Another rank failed.
    Remote = 21,
    /// The communicator is suspended.
    Suspending = 22,
    /// An operator's retry failed.
    RetryFailed = 23,
    /// Memory ran out.
    OutOfMemory = 24,
    /// The communicator is in the wrong state.
    InStatus = 1041,
}

impl core::error::Error for Status {}

impl From<Status> for u32 {
    fn from(status: Status) -> Self {
        status as Self
    }
}
