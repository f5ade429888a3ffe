//! The ring in which launches leave signatures for later ones to compare.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use oxccl_device::lowering::Signatures;
use oxccl_shared::{Comparison, Signature, SignatureLog};

fn signature(count: u64) -> Signature {
    Signature { count, ..Signature::default() }
}

/// Each launch runs two ahead of the one that is compared, round a ring of every odd length.
#[test]
fn a_mismatch_shows_only_once_its_launch_is_compared() {
    for capacity in (61..90).step_by(2) {
        let length = size_of::<SignatureLog>() / 8 + capacity;
        let words = Vec::from_iter((0..length).map(|_| AtomicU64::new(0)));
        let word = |address: u64| &words[(address as usize - words.as_ptr().addr()) / 8];
        let launch = |sequence| Signatures::new(&words, sequence).unwrap();
        let found = (1..100).find_map(|sequence| {
            let log = launch(sequence);
            let kept = log.keep([signature(1), signature(sequence)].into_iter()).unwrap();
            let theirs = log.expect(7, signature(sequence.min(50))).unwrap();
            // As a task would, fetch the second signature's count.
            word(theirs).store(word(kept + 16).load(Relaxed), Relaxed);
            launch(sequence.saturating_sub(1).max(1)).compare();
            let Comparison { own, theirs, peer, .. } = log.mismatch()?;
            Some((sequence, own.count, theirs.count, peer))
        });
        assert_eq!(found, Some((53, 50, 51, 7)), "{capacity}");
    }
}
