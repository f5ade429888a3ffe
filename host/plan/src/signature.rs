//! The signature by which ranks on CPUs compare their calls.

use std::fmt::Display;

use oxccl_device::registry;
use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{Algorithm, DataType, Operation, Rank, ReduceOp};
use zerocopy::TryFromBytes;

use crate::{Alias, CheckedCall, Error, Intent, Purpose};

/// All that ranks must agree on about a call, but its count. It is exact, not a hash.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct CallSignature(pub u64);

impl CheckedCall {
    /// What ranks compare of this call.
    #[inline(always)]
    pub fn signature(&self) -> CallSignature {
        // The two ends of a message differ in operation and peer, yet sign alike.
        let (operation, root) =
            if self.is_message() { (Operation::Send, 0) } else { (self.operation, self.root) };
        let algorithm = self.algorithm.map_or(0x7ff, |algorithm| u64::from(algorithm.0 & 0x7ff));
        CallSignature(
            operation as u64
                | u64::from(self.intent.0) << CallSignature::INTENT
                | (self.data_type as u64) << CallSignature::DATA_TYPE
                | (self.reduce_op as u64) << CallSignature::REDUCE_OP
                | algorithm << CallSignature::ALGORITHM
                | u64::from(self.settings) << CallSignature::SETTINGS
                | u64::from(root) << CallSignature::ROOT,
        )
    }
}

const _: () = assert!(MAX_RANKS <= 1 << (64 - CallSignature::ROOT));

impl CallSignature {
    // The bit at which each field starts. The operation comes first.
    const INTENT: u32 = 7;
    const DATA_TYPE: u32 = Self::INTENT + Intent::BITS;
    const REDUCE_OP: u32 = Self::DATA_TYPE + 8;
    const ALGORITHM: u32 = Self::REDUCE_OP + 8;
    const SETTINGS: u32 = Self::ALGORITHM + 11;
    const ROOT: u32 = Self::SETTINGS + CheckedCall::SETTINGS_BITS;

    fn bits(self, shift: u32, width: u32) -> u32 {
        (self.0 >> shift) as u32 & ((1 << width) - 1)
    }

    fn decode<T: TryFromBytes>(self, shift: u32, width: u32) -> Option<T> {
        T::try_read_from_bytes(&self.bits(shift, width).to_ne_bytes()).ok()
    }

    /// `None` for bits that no call gives.
    pub fn data_type(self) -> Option<DataType> {
        self.decode(Self::DATA_TYPE, 8)
    }

    /// `None` for bits that no call gives.
    pub fn operation(self) -> Option<Operation> {
        self.decode(0, Self::INTENT)
    }

    /// What the caller meant by the type and the operator.
    pub fn intent(self) -> Intent {
        Intent(self.bits(Self::INTENT, Intent::BITS) as u8)
    }

    /// The name and value of each field, in the order in which they are compared.
    pub fn fields(self, count: u64) -> [(&'static str, String); 7] {
        fn name(value: Option<impl Display>) -> String {
            value.map_or_else(|| "none".into(), |value| value.to_string())
        }
        let (operation, op) =
            (name(self.operation()), name(self.decode::<ReduceOp>(Self::REDUCE_OP, 8)));
        let (operation, op) = match self.intent().purpose() {
            Purpose::User => (operation, op),
            Purpose::PremulSum if self.data_type().is_some_and(DataType::is_float) => {
                (operation, "premul_sum".into())
            }
            Purpose::PremulSum => (operation, ReduceOp::Avg.to_string()),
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
                self.bits(Self::SETTINGS, CheckedCall::SETTINGS_BITS).to_string(),
            ),
        ]
    }
}

/// One rank's version of a call.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Claim {
    pub rank: Rank,
    pub signature: CallSignature,
    pub count: u64,
}

impl Claim {
    /// The first field in which `theirs` differs. `subject` names the call.
    pub fn compare(self, theirs: Self, subject: impl FnOnce() -> String) -> Option<Error> {
        if (self.signature, self.count) == (theirs.signature, theirs.count) {
            return None;
        }
        let fields = self.signature.fields(self.count).into_iter();
        let ((field, ours), (_, other)) =
            fields.zip(theirs.signature.fields(theirs.count)).find(|(a, b)| a != b)?;
        Some(Error::mismatch(&subject(), field, (self.rank, ours), (theirs.rank, other)))
    }
}
