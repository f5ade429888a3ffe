//! An error in memory that other processes read.

use std::sync::atomic::Ordering::Relaxed;

use oxccl_plan::Error;
use zerocopy::{FromZeros, IntoBytes, transmute};

use super::sync::AtomicU64;

/// Room for 512 bytes of an error's message.
const WORDS: usize = 66;

/// Holds one encoded [`Error`], or none. It orders no memory: a load that races with a store may
/// give a garbled error.
#[derive(Debug, FromZeros)]
#[repr(C)]
pub(super) struct SharedError {
    /// How many of the words are in use.
    length: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl SharedError {
    pub fn store(&self, error: &Error) {
        let words: [u64; WORDS] = transmute!(error.encode::<{ 8 * WORDS }>());
        let length = words.iter().rposition(|&word| word != 0).map_or(1, |last| last + 1);
        self.words.iter().zip(&words[..length]).for_each(|(cell, &word)| cell.store(word, Relaxed));
        self.length.store(length as u64, Relaxed);
    }

    pub fn load(&self) -> Option<Error> {
        let (length, mut words) = (self.length.load(Relaxed) as usize, [0; WORDS]);
        let used = words.iter_mut().zip(&self.words).take(length);
        used.for_each(|(word, cell)| *word = cell.load(Relaxed));
        (length > 0).then(|| Error::decode(words.as_bytes()))?
    }
}
