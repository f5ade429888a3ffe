//! Fixed capacities. Input past any of them is refused.

/// Bytes of a communicator's name, with its closing NUL.
pub const NAME_BYTES: usize = 128;

/// Bytes of a call's tag, with its closing NUL.
pub const TAG_BYTES: usize = 192;

/// Ranks in one call.
pub const MAX_KERNEL_RANKS: u32 = 16384;

/// Ranks in a communicator on CPUs, and in a mesh that reduces, whose operands the kernel lists on
/// its stack.
pub const MAX_RANKS: u32 = 512;

/// Levels of a hierarchy: server, super-pod and cluster.
pub const LEVELS: usize = 3;

/// Lanes that one call can use.
pub const MAX_LANES: u32 = 200;

/// Sends and receives in one batch.
pub const MAX_ITEMS: usize = 1024;

/// Bytes in one buffer: a 48-bit address space. The sum of any few offsets then fits 64 bits.
pub const MAX_BYTES: u64 = 1 << 48;
