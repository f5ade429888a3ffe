//! What the kernel needs on an AICPU, beyond its resources.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::header::pin_layout;

/// The last bytes of the resources that an [`OpParam`](crate::OpParam) names on an AICPU.
#[derive(Clone, Copy, Debug, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq)]
#[repr(C)]
pub struct AicpuContext {
    /// Where the communicator's [`KernelLog`] is.
    pub log: u64,
    /// Where the communicator's [`SignatureLog`](crate::SignatureLog) is, or 0 if no call is
    /// signed.
    pub signatures: u64,
    /// Seconds that a wait may last, or 0 for ever.
    pub timeout: u32,
    /// The notify of lane 0 by which the caller's stream starts a call.
    pub start: u32,
}

pin_layout!(AicpuContext, size 24, align 8, { log @ 0, signatures @ 8, timeout @ 16, start @ 20 });

/// The log of a communicator's latest launches. It starts as zeros.
///
/// An entry is the low 16 bits of the kernel's load address, then a raw `defmt` frame, whose string
/// index is shifted by those bits.
#[derive(Clone, Copy, Debug, Eq, FromBytes, Immutable, IntoBytes, KnownLayout, PartialEq)]
#[repr(C, align(8))]
pub struct KernelLog {
    /// The status of the launch that failed, or 0. A failed launch leaves notifies in any state, so
    /// every later launch fails too.
    pub failure: u32,
    /// Bytes of `entries` in use.
    pub length: u32,
    /// Entries, oldest first. When a new entry does not fit, the older ones are dropped.
    pub entries: [u8; 4088],
}

pin_layout!(KernelLog, size 4096, align 8, { failure @ 0, length @ 4, entries @ 8 });

impl KernelLog {
    /// The prefix of an entry that is written to the device's log as hexadecimal text.
    pub const MARK: &str = "oxccl-log:";
}
