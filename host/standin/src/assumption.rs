//! What kernels assume of a card, and how the stand-in behaves when it is told that one is false.
//! That is how `oxccl doctor --devices` is tested.

use std::hint::black_box;
use std::sync::atomic::Ordering::SeqCst;

pub use oxccl_shared::chip::Assumption;
use oxccl_shared::{DataType, ReduceOp};

use crate::task::AdmittedMove;
use crate::{Card, Machine, RankId, Result, Way};

/// The ranks that [`Assumption::Links`] leaves with no channel.
pub(crate) const UNLINKED: [u32; 2] = [0, 2];

/// The tasks after which [`Assumption::Queue`] blocks a kernel.
pub(crate) const SHORT_QUEUE: usize = 512;

impl Card {
    /// Whether it has been told that `assumption` is false.
    pub fn breaks(&self, assumption: Assumption) -> bool {
        self.broken == Some(assumption)
    }

    /// `transfer`, as this card runs it. `is_staged` says that its local end is in the HCCL buffer.
    pub(crate) fn distort(&self, transfer: AdmittedMove, is_staged: bool) -> AdmittedMove {
        use Assumption::{LocalReduce, Overflow, Read, ReadReduce, Rounding};
        use {DataType::Fp32, DataType::Int8, ReduceOp::Sum};
        let lost = AdmittedMove { bytes: 0, ..transfer };
        match (self.broken, transfer.way, transfer.reduction) {
            (Some(Read), Way::Read(_), None) if !is_staged => lost,
            (Some(LocalReduce), Way::Local, Some(_)) => lost,
            (Some(ReadReduce), Way::Read(_), Some(_)) => lost,
            (Some(Rounding), _, Some((Fp32, Sum))) => {
                AdmittedMove { add: Some(truncate), ..transfer }
            }
            (Some(Overflow), _, Some((Int8, Sum))) => {
                AdmittedMove { add: Some(saturate), ..transfer }
            }
            _ => transfer,
        }
    }
}

impl Machine {
    /// If [`Assumption::Sharing`] is broken, sets every notify of a rank's channels, as a vendor's
    /// operator then would.
    pub fn disturb_channels(&self, id: RankId) -> Result {
        if self.card.breaks(Assumption::Sharing) {
            let mut state = self.lock();
            let rank = state.rank(id)?;
            (0..rank.channels.len())
                .for_each(|channel| rank.near_end(channel).set.store(!0, SeqCst));
        }
        Ok(())
    }
}

pub(crate) fn overflow_stack() {
    let frame = black_box([0_u8; 1 << 16]);
    if black_box(true) {
        overflow_stack();
    }
    black_box(frame);
}

fn truncate(target: &mut [u8], source: &[u8]) {
    for (sum, operand) in target.as_chunks_mut().0.iter_mut().zip(source.as_chunks().0) {
        let [a, b] = [*sum, *operand].map(f32::from_ne_bytes);
        let has_grown = f64::from(a + b).abs() > (f64::from(a) + f64::from(b)).abs();
        *sum = ((a + b).to_bits() - u32::from(has_grown)).to_ne_bytes();
    }
}

fn saturate(target: &mut [u8], source: &[u8]) {
    for (sum, operand) in target.iter_mut().zip(source) {
        *sum = sum.cast_signed().saturating_add(operand.cast_signed()).cast_unsigned();
    }
}
