//! Seeded damage to valid messages, for the tests of what reads them.

use fastrand::Rng;
use serde::Serialize;

/// A generator for each round. `OXCCL_FUZZ_ROUNDS` asks for more than the usual few.
pub(crate) fn rounds() -> impl Iterator<Item = Rng> {
    let rounds = std::env::var("OXCCL_FUZZ_ROUNDS").map_or(300, |text| text.parse().unwrap());
    (0..rounds).map(Rng::with_seed)
}

/// Runs each of the [`rounds`], which says whether its damaged message got through. Some must, and
/// not all.
#[track_caller]
pub(crate) fn expect_some_through(round: impl FnMut(Rng) -> bool) {
    let (through, all) = (rounds().map(round).filter(|&it| it).count(), rounds().count());
    assert!((1..all).contains(&through), "{through} of {all} got through");
}

/// `bytes` with up to three changes, half of which fall near the start, where the structure is.
pub(crate) fn mutate(mut bytes: Vec<u8>, random: &mut Rng) -> Vec<u8> {
    for _ in 0..random.usize(..4) {
        let reach = if random.bool() { bytes.len().min(64) } else { bytes.len() };
        let Some(at) = random.choice(0..reach) else { break };
        match random.u8(..6) {
            0 => bytes.truncate(at),
            1 => _ = bytes.remove(at),
            2 => _ = bytes.splice(at..at, vec![0xff; random.usize(1..10)]),
            3 => bytes[at..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            4 => bytes[at] = random.u8(..4),
            _ => bytes[at] ^= 1 << random.u8(..8),
        }
    }
    bytes
}

/// `message` with its length, mutated. That length is mostly right.
pub(crate) fn mutant(message: &impl Serialize, random: &mut Rng) -> Vec<u8> {
    let body = mutate(postcard::to_allocvec(message).unwrap(), random);
    let framed = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
    if random.u8(..) < 32 { mutate(framed, random) } else { framed }
}
