//! A validated call, and the signature by which ranks compare theirs.

use std::fmt::{Debug, Display};

use oxccl_device::registry;
use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{
    Algorithm, Block, DataType, Modes, Operation, Rank, ReduceOp, ResourceContext, Status,
};
use zerocopy::TryFromBytes;

use crate::shm::Envelope;
use crate::{Alias, Fault, Intent, Purpose};

/// One call whose arguments have been checked. Fields that it has no use for are 0, or their first
/// variant. An uneven call's blocks travel beside it, laid out as in an `OpParam`'s tail.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    /// What it does.
    pub operation: Operation,
    /// The elements' type.
    pub data_type: DataType,
    /// The operator of a reduction.
    pub reduce_op: ReduceOp,
    /// What the caller means by those two.
    pub intent: Intent,
    /// The root, or the peer of a message.
    pub root: Rank,
    /// What a message is matched by.
    pub tag: u32,
    /// The algorithm, if the user forced one.
    pub algorithm: Option<Algorithm>,
    /// A code of [`SETTINGS_BITS`](Self::SETTINGS_BITS) for whatever else the user asked of the
    /// planner, or 0.
    pub settings: u16,
    /// Whether the two buffers overlap.
    pub in_place: bool,
    /// As [`OpParam::count`](oxccl_shared::OpParam::count).
    pub count: u64,
    /// The buffer that is read.
    pub input: *const [u8],
    /// The buffer that is written.
    pub output: *mut [u8],
}

/// Where a call's buffers are. Ranks may differ in this, so it can change only how one offers its
/// own data.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// Which of them peers can map.
    pub modes: Modes,
    /// Whether the ranks' cores were last found to share a cache.
    pub is_near: bool,
}

/// Selects an algorithm for a call that is not in the plan cache.
pub trait Planner: Debug + Send {
    /// Puts the [`OpParam`](oxccl_shared::OpParam) of `call` and its tail in `record`, claiming no
    /// more mapped buffers than `placement` has.
    fn write_record(
        &self,
        call: &Call,
        blocks: &[Block],
        placement: Placement,
        resources: &ResourceContext,
        record: &mut Vec<u64>,
    ) -> Result<(), Status>;
}

/// All that ranks must agree on about a call, but its count. It is exact, not a hash.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) struct Signature(pub u64);

impl Call {
    /// The width of [`settings`](Self::settings).
    pub const SETTINGS_BITS: u32 = 13;

    /// Whether it is a send or a receive.
    #[inline(always)]
    pub fn is_message(&self) -> bool {
        matches!(self.operation, Operation::Send | Operation::Receive)
    }

    /// The envelope of a send or a receive.
    pub(crate) fn envelope(&self) -> Envelope {
        Envelope { label: self.tag, signature: self.signature(), count: self.count }
    }

    #[inline(always)]
    pub(crate) fn signature(&self) -> Signature {
        // The two ends of a message differ in operation and peer, yet sign alike.
        let (operation, root) =
            if self.is_message() { (Operation::Send, 0) } else { (self.operation, self.root) };
        let algorithm = self.algorithm.map_or(0x7ff, |algorithm| u64::from(algorithm.0 & 0x7ff));
        Signature(
            operation as u64
                | u64::from(self.intent.0) << Signature::INTENT
                | (self.data_type as u64) << Signature::DATA_TYPE
                | (self.reduce_op as u64) << Signature::REDUCE_OP
                | algorithm << Signature::ALGORITHM
                | u64::from(self.settings) << Signature::SETTINGS
                | u64::from(root) << Signature::ROOT,
        )
    }
}

const _: () = assert!(MAX_RANKS <= 1 << (64 - Signature::ROOT));

impl Signature {
    // The bit at which each field starts. The operation comes first.
    const INTENT: u32 = 7;
    const DATA_TYPE: u32 = Self::INTENT + Intent::BITS;
    const REDUCE_OP: u32 = Self::DATA_TYPE + 8;
    const ALGORITHM: u32 = Self::REDUCE_OP + 8;
    const SETTINGS: u32 = Self::ALGORITHM + 11;
    const ROOT: u32 = Self::SETTINGS + Call::SETTINGS_BITS;

    fn bits(self, shift: u32, width: u32) -> u32 {
        (self.0 >> shift) as u32 & ((1 << width) - 1)
    }

    fn decode<T: TryFromBytes>(self, shift: u32, width: u32) -> Option<T> {
        T::try_read_from_bytes(&self.bits(shift, width).to_ne_bytes()).ok()
    }

    pub fn data_type(self) -> Option<DataType> {
        self.decode(Self::DATA_TYPE, 8)
    }

    pub fn operation(self) -> Option<Operation> {
        self.decode(0, Self::INTENT)
    }

    pub fn intent(self) -> Intent {
        Intent(self.bits(Self::INTENT, Intent::BITS) as u8)
    }

    pub fn fields(self, count: u64) -> [(&'static str, String); 7] {
        fn name(value: Option<impl Display>) -> String {
            value.map_or_else(|| "none".into(), |value| value.to_string())
        }
        let (operation, op) =
            (name(self.operation()), name(self.decode::<ReduceOp>(Self::REDUCE_OP, 8)));
        let (operation, op) = match self.intent().purpose() {
            Purpose::User => (operation, op),
            Purpose::PremulSum => (operation, "premul_sum".into()),
            purpose => (format!("{operation} for {purpose}"), op),
        };
        let data_type = match self.intent().alias() {
            Alias::None => name(self.data_type()),
            alias => alias.to_string(),
        };
        [
            ("operation", operation),
            ("root", (self.0 >> Self::ROOT).to_string()),
            ("data type", data_type),
            ("reduce op", op),
            ("count", count.to_string()),
            (
                "forced algorithm",
                name(registry::find(Algorithm(self.bits(Self::ALGORITHM, 11))).map(|t| t.name)),
            ),
            (
                "code for HCCL_ALGO, strict mode and route",
                self.bits(Self::SETTINGS, Call::SETTINGS_BITS).to_string(),
            ),
        ]
    }
}

/// One rank's version of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Claim {
    pub rank: Rank,
    pub signature: Signature,
    pub count: u64,
}

impl Claim {
    /// The first field in which `theirs` differs. `subject` names the call.
    pub fn compare(self, theirs: Self, subject: impl FnOnce() -> String) -> Option<Box<Fault>> {
        if (self.signature, self.count) == (theirs.signature, theirs.count) {
            return None;
        }
        let fields = self.signature.fields(self.count).into_iter();
        let ((field, ours), (_, other)) =
            fields.zip(theirs.signature.fields(theirs.count)).find(|(a, b)| a != b)?;
        Some(Fault::mismatch(&subject(), field, (self.rank, ours), (theirs.rank, other)))
    }
}
