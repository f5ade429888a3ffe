//! Cutting buffers into slices. Everything here counts bytes.

use oxccl_shared::Status;

/// The alignments that algorithms cut at.
pub mod align {
    /// Slices and chunks, unless an algorithm says otherwise.
    pub const SLICE: u64 = 128;
    /// The split between A3's two fabrics.
    pub const A3: u64 = 16384;

    /// Rounds `bytes` up to a multiple of `alignment`, unless that is 0 or the result overflows.
    pub const fn up(bytes: u64, alignment: u64) -> Option<u64> {
        bytes.checked_next_multiple_of(alignment)
    }

    /// Rounds `bytes` down to a multiple of `alignment`. The only multiple of 0 is 0.
    pub const fn down(bytes: u64, alignment: u64) -> u64 {
        match bytes.checked_rem(alignment) {
            Some(excess) => bytes - excess,
            None => 0,
        }
    }
}

/// A run of bytes within a buffer.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Slice {
    /// Where it starts.
    pub offset: u64,
    /// Its length.
    pub bytes: u64,
}

impl Slice {
    /// Piece `index` of this slice, cut every `stride` bytes. Empty pieces sit at its end.
    pub fn piece(self, stride: u64, index: u64) -> Self {
        let start = stride.saturating_mul(index).min(self.bytes);
        Self { offset: self.offset.saturating_add(start), bytes: stride.min(self.bytes - start) }
    }

    /// Whether the two slices have a byte in common.
    pub fn overlaps(self, other: Self) -> bool {
        let end = |slice: Self| slice.offset.saturating_add(slice.bytes);
        self.offset.max(other.offset) < end(self).min(end(other))
    }

    /// Splits the slice between two fabrics. The first takes about `percent` of it, or all of a
    /// slice too short to share.
    pub fn split(self, percent: u8) -> Result<[Self; 2], Status> {
        let share = self.bytes.checked_mul(percent.into()).ok_or(Status::Parameter)? / 100;
        let bytes = match percent {
            101.. => return Err(Status::Parameter),
            100 => self.bytes,
            _ if self.bytes <= align::A3 => self.bytes,
            _ => align::down(share, align::A3),
        };
        let offset = self.offset.checked_add(bytes).ok_or(Status::Parameter)?;
        Ok([Self { bytes, ..self }, Self { offset, bytes: self.bytes - bytes }])
    }
}

/// A slice cut into a fixed number of aligned parts. The last parts may be short or empty.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Partition {
    whole: Slice,
    stride: u64,
}

impl Partition {
    /// Cuts `whole` into `parts`, at multiples of `alignment` from its start.
    pub fn new(whole: Slice, parts: u32, alignment: u64) -> Result<Self, Status> {
        if parts == 0 || whole.offset.checked_add(whole.bytes).is_none() {
            return Err(Status::Parameter);
        }
        let stride = align::up(whole.bytes.div_ceil(parts.into()), alignment);
        Ok(Self { whole, stride: stride.ok_or(Status::Parameter)? })
    }

    /// Part `index`. No part is longer than the first.
    pub fn part(&self, index: u32) -> Slice {
        self.whole.piece(self.stride, index.into())
    }
}

/// Cuts `count` elements of `unit` bytes, starting at `base`, into `parts`: upstream's
/// `PrepareSliceData`.
pub fn prepare_slice_data(
    count: u64,
    unit: u64,
    parts: u32,
    base: u64,
) -> Result<Partition, Status> {
    let bytes = count.checked_mul(unit).ok_or(Status::Parameter)?;
    Partition::new(Slice { offset: base, bytes }, parts, align::SLICE)
}

/// The bytes of each slot when a staging buffer is shared out between `slots`. A buffer too small
/// for that is refused, since no chunk could ever cross it.
pub fn slot_bytes(staging_bytes: u64, slots: u32) -> Result<u64, Status> {
    let share = staging_bytes.checked_div(slots.into()).ok_or(Status::Parameter)?;
    Some(align::down(share, align::SLICE)).filter(|&bytes| bytes > 0).ok_or(Status::Unavailable)
}

/// The greatest common divisor of `numbers`. Zeros change nothing, and the result for no numbers is
/// 0.
pub fn gcd(numbers: impl IntoIterator<Item = u32>) -> u32 {
    numbers.into_iter().fold(0, |mut a, mut b| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    })
}
