//! What each Ascend chip, and each protocol on it, lets a kernel do.
//!
//! The kernel, the host and the [rules](crate::rules) all read this one table. Where Huawei's
//! documentation and code disagree, or are silent, it gives the narrower answer.

use bitflags::bitflags;
use strum::{Display, FromRepr, VariantArray};

use crate::{Capabilities, DataType, DeviceType, ReduceOp};

/// Tasks that one thread's queue holds. Adding another blocks.
pub const QUEUE_DEPTH: usize = 2048;

/// Seconds after which an A2 or A3 gives up on a full queue, whatever the timeouts.
pub const FULL_QUEUE_SECONDS: u32 = 60;

/// Tasks that batch mode holds back for one thread before it submits them unasked.
pub const BATCH_TASKS: usize = 128;

/// Bytes in one task: a 950 keeps 32 bits of a length.
pub const TASK_BYTES: u64 = u32::MAX as u64;

/// Bytes in the longest task that the kernel makes: UB's limit, which is below those of RoCE, HCCS
/// and a local copy.
pub const LONGEST_TASK: u64 = 256 << 20;

/// Threads that a communicator can have on one rank, in the latest release.
pub const THREADS: u32 = 200;

/// Threads in one export to another engine.
pub const EXPORTED_THREADS: u32 = 40;

/// Notifies at one end of a channel.
pub const CHANNEL_NOTIFIES: u32 = 64;

/// Notifies of a channel that the vendor's operators acquire. The first request fixes the number,
/// so a library that shares their communicators can count on no more.
pub const SHARED_NOTIFIES: u32 = 3;

/// The one notify whose record, over UB, follows earlier transfers in every release.
pub const FENCED_NOTIFY: u32 = 1;

/// Arguments of a kernel.
pub const ARGUMENTS: usize = 128;

/// Bytes of a kernel's arguments.
pub const ARGUMENT_BYTES: usize = 64 << 10;

/// A family of chips that run kernels.
#[derive(Clone, Copy, Debug, Display, Eq, Hash, PartialEq, VariantArray)]
pub enum Chip {
    /// Ascend 910B.
    A2,
    /// Ascend 910_93.
    A3,
    /// Ascend 950 and 960.
    #[strum(to_string = "950")]
    Ascend950,
}

/// The releases of HCOMM that differ in their functions or limits.
#[derive(Clone, Copy, Debug, Display, Eq, Ord, PartialEq, PartialOrd, VariantArray)]
pub enum Release {
    /// 9.0.0, the first that supports custom operators.
    #[strum(to_string = "9.0.0")]
    V9_0,
    /// 9.1.0-beta.1.
    #[strum(to_string = "9.1.0-beta.1")]
    V9_1Beta,
    /// 9.1.0.
    #[strum(to_string = "9.1.0")]
    V9_1,
    /// 9.2.
    #[strum(to_string = "9.2")]
    V9_2,
}

impl Release {
    /// The release with this number from `aclsysGetVersionNum`: 9.1.0 is 90100000, and a
    /// pre-release is slightly below its release.
    pub const fn of(version: i32) -> Self {
        match version {
            ..90_090_000 => Self::V9_0,
            90_090_000..90_100_000 => Self::V9_1Beta,
            90_100_000..90_190_000 => Self::V9_1,
            _ => Self::V9_2,
        }
    }
}

/// What the threads of a communicator can have on one rank.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct ThreadLimits {
    /// The most threads.
    pub threads: u32,
    /// The most notifies of one thread.
    pub notifies: u32,
    /// The most notifies of all threads together.
    pub all_notifies: u32,
}

/// What HCCL's variables ask of a card's links.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct LinkSettings {
    /// `HCCL_INTRA_ROCE_ENABLE`: RoCE joins the two modules of an A2 server.
    pub has_roce_between_modules: bool,
    /// `HCCL_INTER_HCCS_DISABLE`: the servers of an A3 super-pod must use RoCE.
    pub lacks_hccs_between_servers: bool,
    /// With several queue pairs, the longest RoCE transfer that shares one with the next record.
    pub longest_ordered_write: Option<u64>,
}

/// What a channel runs over: HCOMM's `CommProtocol`.
#[derive(Clone, Copy, Debug, Display, Eq, FromRepr, Hash, PartialEq, VariantArray)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
#[repr(u32)]
pub enum CommProtocol {
    /// The bus within a server, and on A3 within a super-pod.
    Hccs = 0,
    /// RDMA over Ethernet.
    Roce = 1,
    /// Between the two modules of an A2 server. The rank graph has such links, but no channel can
    /// be acquired over one.
    Pcie = 2,
    /// Between the two dies of an A3 package.
    Sio = 3,
    /// The 950's unified bus.
    UbCtp = 4,
    /// The unified bus with another transport.
    UbcTp = 5,
    /// The unified bus as memory.
    UbMem = 6,
    /// The unified bus over Ethernet.
    Uboe = 7,
    /// HCCS, even between two dies that SIO joins.
    HccsOnly = 8,
    /// The unified bus with a reliable transport.
    UbRtp = 9,
}

bitflags! {
    /// What a channel can do besides writing. Its far end is always in the peer's staging buffer.
    #[derive(Clone, Copy, Debug, Eq, PartialEq)]
    pub struct Abilities: u32 {
        /// The local end may be any device memory, and not only the rank's own staging buffer.
        const ANY_LOCAL = 1;
        /// `HcommReadReduceOnThread`.
        const READ_REDUCE = 1 << 1;
        /// A write, reducing or not, that also records a notify.
        const WRITE_NOTIFY = 1 << 2;
        /// `HcommBatchTransferOnThread`, for reads and writes.
        const BATCH = 1 << 3;
        /// `HcommBatchTransferOnThread`, for every other kind of entry.
        const BATCH_ALL = 1 << 4;
        /// Reads, and writes that reduce: a later task can know that they have finished.
        const READ_AND_WRITE_REDUCE = 1 << 5;
        /// A transfer has finished when its thread's next task starts. Otherwise that is known only
        /// from the peer's answer to a record that followed it.
        const COMPLETES = 1 << 6;
        /// Its reductions also take `uint8`, `uint16` and `uint32`.
        const UNSIGNED = 1 << 7;
        /// It has one ring of requests, filled as a kernel makes its calls. A thread's task only
        /// rings a doorbell, which also releases what other threads put there earlier.
        const RING = 1 << 8;
    }
}

impl Chip {
    /// The family of `device`, if that runs kernels.
    pub const fn of(device: DeviceType) -> Option<Self> {
        match device {
            DeviceType::A2 => Some(Self::A2),
            DeviceType::A3 => Some(Self::A3),
            DeviceType::Ascend950 | DeviceType::Ascend960 => Some(Self::Ascend950),
            DeviceType::Ascend910 | DeviceType::Cpu => None,
        }
    }

    /// Whether a kernel must acquire its communicator, and queue its tasks in batch mode.
    pub const fn needs_acquire_and_batch(self) -> bool {
        !matches!(self, Self::Ascend950)
    }

    /// Whether a kernel can wait for a thread (`HcommThreadJoin`), and so reduce in software.
    pub const fn joins(self) -> bool {
        matches!(self, Self::Ascend950)
    }

    /// Whether a kernel waits for room in a queue as long as it asks to, and not only for
    /// [`FULL_QUEUE_SECONDS`].
    pub const fn waits_for_room(self) -> bool {
        matches!(self, Self::Ascend950)
    }

    /// Whether every `HcclThreadAcquire` starts with the same threads. Otherwise each makes new
    /// threads.
    pub const fn reuses_threads(self, release: Release) -> bool {
        matches!(self, Self::Ascend950) && !matches!(release, Release::V9_0)
    }

    /// Whether a descriptor that one `HcclChannelAcquire` repeats gives a second channel.
    pub const fn repeats_channels(self, release: Release) -> bool {
        self.reuses_threads(release)
    }

    /// The limits on threads under `release`.
    pub const fn thread_limits(self, release: Release) -> ThreadLimits {
        let kept = matches!(self, Self::Ascend950) as u32;
        match release {
            Release::V9_0 => ThreadLimits { threads: 40, notifies: 30 - kept, all_notifies: 64 },
            _ => ThreadLimits { threads: THREADS, notifies: 185 - kept, all_notifies: 65536 },
        }
    }

    /// What a channel over `protocol` can do, if the chip has such channels.
    pub const fn channel(self, protocol: CommProtocol) -> Option<Abilities> {
        use Abilities as A;
        use CommProtocol::{Hccs, HccsOnly, Roce, Sio, UbCtp, Uboe};
        const BUS: A =
            A::ANY_LOCAL.union(A::READ_REDUCE).union(A::READ_AND_WRITE_REDUCE).union(A::COMPLETES);
        Some(match (self, protocol) {
            (Self::A2 | Self::A3, Hccs | HccsOnly | Sio) => BUS,
            (Self::A2 | Self::A3, Roce) => A::RING.union(A::BATCH),
            (Self::Ascend950, UbCtp | Uboe) => A::all(),
            (Self::Ascend950, Roce) => {
                A::RING.union(A::WRITE_NOTIFY).union(A::READ_AND_WRITE_REDUCE)
            }
            _ => return None,
        })
    }
}

impl Abilities {
    /// What the kernel is told of such a channel.
    pub fn capabilities(self) -> Capabilities {
        let mut capabilities = Capabilities::empty();
        capabilities.set(Capabilities::ANY_LOCAL, self.contains(Self::ANY_LOCAL));
        capabilities.set(Capabilities::READ_REDUCE, self.contains(Self::READ_REDUCE));
        capabilities.set(Capabilities::POSTED, !self.contains(Self::COMPLETES));
        capabilities.set(Capabilities::ORDERED, self.contains(Self::RING));
        capabilities
    }

    /// Whether a reduction over such a channel takes this type and operator.
    pub const fn reduces(self, data_type: DataType, op: ReduceOp) -> bool {
        use DataType::{Bf16, Fp16, Fp32, Int8, Int16, Int32, Uint8, Uint16, Uint32};
        !matches!(op, ReduceOp::Prod)
            && match data_type {
                Int8 | Int16 | Int32 | Fp16 | Fp32 | Bf16 => true,
                Uint8 | Uint16 | Uint32 => self.contains(Self::UNSIGNED),
                _ => false,
            }
    }
}

/// Whether `HcommLocalReduceOnThread` takes this type and operator. All chips agree.
pub const fn reduces_locally(data_type: DataType, op: ReduceOp) -> bool {
    Abilities::empty().reduces(data_type, op)
}

/// Something that no real card has confirmed. Each variant says what the stand-in does when
/// `OXCCL_BREAK` names it.
#[derive(Clone, Copy, Debug, strum::EnumString, Eq, PartialEq)]
#[strum(serialize_all = "snake_case")]
pub enum Assumption {
    /// No kernel can be loaded.
    Package,
    /// A read into memory outside the HCCL buffer moves nothing.
    Read,
    /// Ranks 0 and 2 get no channel, although the rank graph has their link.
    Links,
    /// A local reduction moves nothing.
    LocalReduce,
    /// A read that reduces moves nothing.
    ReadReduce,
    /// Sums of `fp32` round towards zero.
    Rounding,
    /// Sums of `int8` saturate.
    Overflow,
    /// `HcommThreadJoin` returns at once.
    Join,
    /// A second channel to a peer is the first one again.
    Batch,
    /// Every wait times out after a second.
    LatePeer,
    /// A kernel that gives one thread more than 512 tasks blocks for ever.
    Queue,
    /// A kernel runs out of stack, which kills its process.
    Stack,
    /// The vendor's operators leave the notifies of channels set.
    Sharing,
}
