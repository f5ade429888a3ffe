//! The parts of HCCL's template interface that no route of the selector uses.
//!
//! They are here for authors who port a template from HCCL. [`BinaryBlock`] is also registered, so
//! a user can force it.

mod binary_block;

pub use binary_block::BinaryBlock;
use oxccl_shared::{Rank, Status};

use crate::fabric::{Fabric, Lane, Notify, Progress};
use crate::schedule::{Exchange, Group, Schedule, Strand};
use crate::slice::{Partition, Slice, align};
use crate::tasks::resume;

/// The alignment of slices in A2's direct-mesh and pipelined algorithms.
pub const A2_ALIGNMENT: u64 = 16384;

/// The slices' alignment in an on-chip reduction, whose buffer [`A2_ALIGNMENT`] would overrun.
pub const ON_CHIP_ALIGNMENT: u64 = 512;

/// The part of one rank's `segment` that `stream` carries, out of `streams`: an entry of upstream's
/// `PrepareSliceMeshStreams`. Unlike a [`Partition`]'s, an empty part sits at the segment's start.
pub fn prepare_slice_mesh_stream(
    segment: Slice,
    streams: u32,
    stream: u32,
) -> Result<Slice, Status> {
    let part = Partition::new(segment, streams, align::SLICE)?.part(stream);
    Ok(if part.bytes == 0 { Slice { bytes: 0, ..segment } } else { part })
}

/// The bytes in all `slices`.
pub fn sum(slices: &[Slice]) -> Result<u64, Status> {
    let sum = slices.iter().try_fold(0u64, |sum, slice| sum.checked_add(slice.bytes));
    sum.ok_or(Status::Parameter)
}

/// Sets the offsets of `slices` so that they lie back to back from `base`.
pub fn pack(slices: &mut [Slice], base: u64) -> Result<(), Status> {
    let mut offset = base;
    for slice in slices {
        slice.offset = offset;
        offset = offset.checked_add(slice.bytes).ok_or(Status::Parameter)?;
    }
    Ok(())
}

/// The members that `schedule` gives a member a transfer with, each at least once: upstream's
/// `CalcLinksRelation`, for any schedule.
pub fn links(schedule: &dyn Schedule, group: Group) -> impl Iterator<Item = Rank> {
    (0..schedule.steps(group))
        .map(move |step| schedule.exchange(group, step))
        .flat_map(|Exchange { sends, receives, .. }| sends.into_iter().chain(receives))
        .flat_map(Strand::iter)
        .map(|transfer| transfer.peer)
        .filter(move |&peer| peer != group.rank)
}

/// An exchange of notifies that orders a rank with its neighbours, and with no one else.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Barrier {
    /// With the peer at the other end of one channel.
    Channel(Rank),
    /// Around a ring: "ready" travels backwards, then "done" forwards.
    Ring {
        /// The rank that sends to this one.
        previous: Rank,
        /// The rank that this one sends to.
        next: Rank,
    },
    /// One notify, passed forwards around a ring.
    Pass {
        /// The rank that sends to this one.
        previous: Rank,
        /// The rank that this one sends to.
        next: Rank,
        /// The notify to pass.
        notify: Notify,
    },
    /// As [`Ring`](Self::Ring), then "done" is acknowledged. A rank at the edge of a tree lacks one
    /// neighbour.
    Acknowledged {
        /// The rank that sends to this one.
        from: Option<Rank>,
        /// The rank that this one sends to.
        to: Option<Rank>,
    },
}

impl Barrier {
    /// Gives the barrier's tasks to `lane`. `at` is 0 at first, and says where to resume after
    /// `Pending`.
    pub fn run(self, fabric: &mut impl Fabric, lane: Lane, at: &mut u32) -> Progress {
        resume(fabric, at, |tasks| match self {
            Self::Channel(peer) => tasks.barrier(lane, Some(peer), Some(peer)),
            Self::Ring { previous, next } => tasks.barrier(lane, Some(previous), Some(next)),
            Self::Pass { previous, next, notify } => {
                tasks.pass(lane, notify, Some(previous), Some(next))
            }
            Self::Acknowledged { from, to } => {
                tasks.barrier(lane, from, to)?;
                tasks.pass(lane, Notify::Fin, to, from)
            }
        })
    }
}
