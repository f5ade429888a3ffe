//! The enumerations that cross the launch boundary. Those that HCCL has carry its numbers.

use strum::{Display, EnumString, FromRepr, IntoStaticStr, VariantArray};
use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// Defines enums that are four bytes in a record, and lower-case words to people.
macro_rules! wire_enums {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
        #[derive(Immutable, IntoBytes, KnownLayout, TryFromBytes)]
        #[derive(Display, EnumString, FromRepr, IntoStaticStr, VariantArray)]
        #[strum(serialize_all = "snake_case", ascii_case_insensitive)]
        #[repr(u32)]
        $item
    )*};
}

wire_enums! {
    /// What a call does: HCCL's `HcclCMDType`.
    pub enum Operation {
        /// The root's buffer goes to every rank.
        Broadcast = 1,
        /// Every rank gets the reduction of all inputs.
        AllReduce = 2,
        /// The root gets the reduction of all inputs.
        Reduce = 3,
        /// The sending half of a message.
        Send = 4,
        /// The receiving half of a message.
        Receive = 5,
        /// Every rank gets all inputs, in rank order.
        AllGather = 6,
        /// Rank `i` gets the reduction of every rank's block `i`.
        ReduceScatter = 7,
        /// [`AllToAll`](Self::AllToAll) with a count for each pair.
        AllToAllV = 8,
        /// Rank `i`'s block `j` becomes rank `j`'s block `i`.
        AllToAll = 10,
        /// The root gets all inputs, in rank order.
        Gather = 11,
        /// Rank `i` gets the root's block `i`.
        Scatter = 12,
        /// Sends and receives that make progress independently.
        BatchSendReceive = 13,
        /// [`AllGather`](Self::AllGather) with a count for each rank.
        AllGatherV = 16,
        /// [`ReduceScatter`](Self::ReduceScatter) with a count for each rank.
        ReduceScatterV = 17,
        /// No rank leaves before all have arrived.
        Barrier = 103,
    }

    /// The type of a buffer's elements: HCCL's `HcclDataType`.
    pub enum DataType {
        /// `i8`.
        Int8 = 0,
        /// `i16`.
        Int16 = 1,
        /// `i32`.
        Int32 = 2,
        /// IEEE 754 half precision.
        Fp16 = 3,
        /// `f32`.
        Fp32 = 4,
        /// `i64`.
        Int64 = 5,
        /// `u64`.
        Uint64 = 6,
        /// `u8`.
        Uint8 = 7,
        /// `u16`.
        Uint16 = 8,
        /// `u32`.
        Uint32 = 9,
        /// `f64`.
        Fp64 = 10,
        /// The upper half of an `f32`.
        #[strum(to_string = "bf16", serialize = "bfp16")]
        Bf16 = 11,
        /// `i128`. Moved, never reduced.
        Int128 = 12,
        /// Huawei's 8-bit float. Moved, never reduced.
        Hif8 = 14,
        /// An 8-bit float with 4 exponent bits. Moved, never reduced.
        Fp8e4m3 = 15,
        /// An 8-bit float with 5 exponent bits. Moved, never reduced.
        Fp8e5m2 = 16,
        /// An 8-bit power of two. Moved, never reduced.
        Fp8e8m0 = 17,
        /// A byte that is 0 or 1. Its sum is *or*, and its product *and*. Not in HCCL.
        Bool = 128,
    }

    /// How two elements are combined: HCCL's `HcclReduceOp`.
    pub enum ReduceOp {
        /// Addition. Integers wrap.
        Sum = 0,
        /// Multiplication. Integers wrap.
        Prod = 1,
        /// The larger. NaN wins.
        Max = 2,
        /// The smaller. NaN wins.
        Min = 3,
        /// The sum of floats, divided by the number of ranks before it is rounded. It is always
        /// reduced in strict order. Not in HCCL.
        Avg = 128,
        /// Bitwise *and* of integers. Not in HCCL.
        BitAnd = 129,
        /// Bitwise *or* of integers. Not in HCCL.
        BitOr = 130,
        /// Bitwise exclusive *or* of integers. Not in HCCL.
        BitXor = 131,
    }

    /// Which half of a message a batch's item is: HCCL's `HcclSendRecvType`.
    pub enum Direction {
        /// To the peer.
        Send = 0,
        /// From the peer.
        Receive = 1,
    }

    /// Who owns a call's streams and scratch memory.
    pub enum OpMode {
        /// The communicator.
        Single = 0,
        /// The graph that the call is part of.
        Graph = 1,
    }

    /// The processor that runs the kernel.
    pub enum DeviceType {
        /// The first-generation Ascend 910.
        Ascend910 = 0,
        /// Ascend 910B.
        A2 = 2,
        /// Ascend 910_93.
        A3 = 4,
        /// Ascend 950.
        Ascend950 = 6,
        /// Ascend 960.
        Ascend960 = 8,
        /// Any Linux CPU. HCCL has no number for it.
        Cpu = 255,
    }

    /// The part of an all-reduce that a call runs.
    pub enum Stage {
        /// All of it.
        Whole = 0,
        /// Rank `i` gets the reduction of slice `i`, at that slice's place in its output.
        ReduceScatter = 1,
        /// Every rank gets slice `i` of rank `i`'s input.
        AllGather = 2,
    }
}

impl Stage {
    /// The operation that this part of `operation` amounts to.
    pub const fn of(self, operation: Operation) -> Operation {
        match self {
            Self::Whole => operation,
            Self::ReduceScatter => Operation::ReduceScatter,
            Self::AllGather => Operation::AllGather,
        }
    }
}

impl ReduceOp {
    /// Whether HCCL has it. Only the CPU runs the operators that HCCL lacks.
    #[inline(always)]
    pub const fn is_hccl(self) -> bool {
        matches!(self, Self::Sum | Self::Prod | Self::Max | Self::Min)
    }

    /// Whether it can reduce elements of `data_type`.
    #[inline(always)]
    pub const fn takes(self, data_type: DataType) -> bool {
        data_type.is_reducible()
            && match self {
                Self::Sum | Self::Prod | Self::Max | Self::Min => true,
                Self::Avg => data_type.is_float(),
                Self::BitAnd | Self::BitOr | Self::BitXor => !data_type.is_float(),
            }
    }

    /// Whether one move must see every rank's elements, as it does in strict order.
    #[inline(always)]
    pub const fn needs_strict_order(self) -> bool {
        matches!(self, Self::Avg)
    }
}

impl DataType {
    /// Whether HCCL has it.
    #[inline(always)]
    pub const fn is_hccl(self) -> bool {
        !matches!(self, Self::Bool)
    }

    /// Whether it is a float that has arithmetic.
    #[inline(always)]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Fp16 | Self::Bf16 | Self::Fp32 | Self::Fp64)
    }

    /// Bytes in one element.
    #[inline(always)]
    pub const fn size(self) -> u64 {
        // If this were a match, each use compiles to an indirect jump, and a small call has five.
        const POWERS: [u8; 256] = {
            let (mut powers, mut rest) = ([0; 256], DataType::VARIANTS);
            while let &[data_type, ref others @ ..] = rest {
                (powers[data_type as usize], rest) = (data_type.power(), others);
            }
            powers
        };
        1 << (POWERS[self as u8 as usize] & 7)
    }

    /// The base-2 logarithm of an element's size.
    const fn power(self) -> u8 {
        match self {
            Self::Int8 | Self::Uint8 | Self::Bool => 0,
            Self::Hif8 | Self::Fp8e4m3 | Self::Fp8e5m2 | Self::Fp8e8m0 => 0,
            Self::Int16 | Self::Uint16 | Self::Fp16 | Self::Bf16 => 1,
            Self::Int32 | Self::Uint32 | Self::Fp32 => 2,
            Self::Int64 | Self::Uint64 | Self::Fp64 => 3,
            Self::Int128 => 4,
        }
    }

    /// Bytes in `count` elements, unless that passes [`MAX_BYTES`](crate::limits::MAX_BYTES).
    #[inline(always)]
    pub fn bytes(self, count: u64) -> Option<u64> {
        count.checked_mul(self.size()).filter(|&bytes| bytes <= crate::limits::MAX_BYTES)
    }

    /// Whether the type has arithmetic. A type without it can only be moved.
    #[inline(always)]
    pub const fn is_reducible(self) -> bool {
        !matches!(self, Self::Int128 | Self::Hif8 | Self::Fp8e4m3 | Self::Fp8e5m2 | Self::Fp8e8m0)
    }
}
