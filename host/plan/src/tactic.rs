//! The ways in which a long call on CPUs can move its data. Which is fastest depends on the
//! processor, so the runtime times them. None changes a result.

use std::fmt;
use std::ops::RangeInclusive;

use oxccl_device::registry;
use oxccl_shared::Algorithm;
use strum::{Display, VariantArray};

/// The instructions that write a buffer.
#[derive(Clone, Copy, Debug, Default, Display, Eq, PartialEq, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Stores {
    /// The processor's own copy: `rep movsb` on x86-64, and elsewhere libc's `memcpy`. A reduction
    /// takes vector stores in its place.
    String,
    /// A loop of vector stores.
    #[default]
    Vector,
    /// Non-temporal stores, which bypass the caches.
    Streaming,
}

/// One way to move a call's data.
///
/// All ranks must have the same `algorithm` and `chunk_log2`. The rest is each rank's own business.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Tactic {
    /// The form of the flat mesh, which takes one shot or two.
    pub algorithm: Algorithm,
    /// A chunk has at most two to this power of bytes.
    pub chunk_log2: u8,
    /// How staging memory is written.
    pub staging: Stores,
    /// How the output is written.
    pub output: Stores,
    /// Whether peers read library memory in place, and not from staging memory.
    pub zero_copy: bool,
}

impl Tactic {
    /// A call with shorter blocks has one way, since no other would win what choosing costs.
    pub const LEAST_BYTES: u64 = 4 << 10;

    /// A number below 128 for the part that all ranks must share. It is never 0.
    #[inline(always)]
    pub fn shared_code(self) -> u32 {
        let form = Algorithm::MESHES.iter().position(|&form| form == self.algorithm);
        form.map_or(0, |form| form as u32 + 1) << 5 | u32::from(self.chunk_log2 & 31)
    }
}

impl fmt::Display for Tactic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { algorithm, chunk_log2, staging, output, zero_copy } = *self;
        write!(f, "{}, {} KiB chunks", registry::name(algorithm), (1u64 << chunk_log2) >> 10)?;
        write!(f, ", {staging} in, {output} out")?;
        f.write_str(if zero_copy { ", zero-copy" } else { "" })
    }
}

/// The tactics that are worth trying on a call.
#[derive(Clone, Debug)]
pub struct Menu {
    /// The one to take until any has been timed.
    pub first: Tactic,
    /// The forms of the flat mesh.
    pub algorithms: heapless::Vec<Algorithm, { Algorithm::MESHES.len() }>,
    /// The values of [`Tactic::chunk_log2`].
    pub chunks: RangeInclusive<u8>,
    /// Whether staging memory may be written past the caches.
    pub streams_staging: bool,
    /// Whether the output may be.
    pub streams_output: bool,
    /// Whether there is library memory to read in place.
    pub has_zero_copy: bool,
}

impl Menu {
    /// The nearest to `tactic` that is on the menu.
    pub fn nearest(&self, tactic: Tactic) -> Tactic {
        fn pick<T>(is_offered: bool, wanted: T, first: T) -> T {
            if is_offered { wanted } else { first }
        }
        let Tactic { algorithm, chunk_log2, staging, output, zero_copy } = tactic;
        let (first, is_cached) = (self.first, |stores| stores != Stores::Streaming);
        Tactic {
            algorithm: pick(self.algorithms.contains(&algorithm), algorithm, first.algorithm),
            chunk_log2: chunk_log2.clamp(*self.chunks.start(), *self.chunks.end()),
            staging: pick(self.streams_staging || is_cached(staging), staging, first.staging),
            output: pick(self.streams_output || is_cached(output), output, first.output),
            zero_copy: pick(self.has_zero_copy, zero_copy, first.zero_copy),
        }
    }

    /// Every tactic on the menu.
    pub fn all(&self) -> Vec<Tactic> {
        fn vary<T: Copy>(all: &mut Vec<Tactic>, values: &[T], set: impl Fn(Tactic, T) -> Tactic) {
            let each = |&tactic: &Tactic| Vec::from_iter(values.iter().map(|&it| set(tactic, it)));
            *all = all.iter().flat_map(each).collect();
        }
        let (mut all, chunks) = (vec![self.first], Vec::from_iter(self.chunks.clone()));
        vary(&mut all, &self.algorithms, |old, algorithm| Tactic { algorithm, ..old });
        vary(&mut all, &chunks, |old, chunk_log2| Tactic { chunk_log2, ..old });
        vary(&mut all, Stores::VARIANTS, |old, staging| Tactic { staging, ..old });
        vary(&mut all, Stores::VARIANTS, |old, output| Tactic { output, ..old });
        vary(&mut all, &[false, true], |old, zero_copy| Tactic { zero_copy, ..old });
        all.retain(|&tactic| self.nearest(tactic) == tactic);
        all
    }
}
