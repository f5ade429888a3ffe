//! The shapes of a batch: a ring, or messages between pairs that are drawn.

use oxccl_shared::{Block, Direction, Item, Rank};

use super::Case;

impl Case {
    /// Whether it is a batch whose pairs are drawn.
    pub(super) fn is_scattered(&self) -> bool {
        self.operation == oxccl_shared::Operation::BatchSendReceive && self.density > 0
    }

    /// A generator that gives both ends of a pair the same numbers.
    fn random(&self, from: Rank, to: Rank) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.seed ^ (u64::from(from) << 32 | u64::from(to)) << 8)
    }

    /// The elements that a batch of drawn pairs sends from one rank to another.
    pub(super) fn pair_count(&self, from: Rank, to: Rank) -> u64 {
        let (mut random, count) = (self.random(from, to), self.count as u64);
        if random.u32(..100) < self.density { random.u64(count / 3..=count + 1) } else { 0 }
    }

    /// The batch of `rank`, whose two memories start at `bases`. A pair that is drawn has up to
    /// three messages, and no two ranks list their peers in the same order.
    pub fn items(&self, rank: Rank, bases: [u64; 2]) -> Vec<Item> {
        let (size, unit) = (self.size, self.data_type.size());
        let item = |memory: usize, peer, block: Block| Item {
            address: bases[memory] + block.displacement * unit,
            bytes: block.count * unit,
            direction: [Direction::Send, Direction::Receive][memory],
            peer,
        };
        let blocks = self.divisions(rank);
        if !self.is_scattered() {
            let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
            return vec![item(1, previous, blocks[1][0]), item(0, next, blocks[0][0])];
        }
        let mut lines: Vec<_> = (0..size).flat_map(|peer| [(0, peer), (1, peer)]).collect();
        self.random(rank, size).shuffle(&mut lines);
        let messages = |(memory, peer): (usize, Rank)| {
            let Block { count, displacement } = blocks[memory][peer as usize];
            let [from, to] = if memory == 0 { [rank, peer] } else { [peer, rank] };
            let mut random = self.random(from, to).fork();
            let mut cuts = [0, random.u64(..=count), count * random.u64(..2), count];
            cuts.sort_unstable();
            let message = move |index: usize| {
                let (start, count) = (cuts[index], cuts[index + 1] - cuts[index]);
                item(memory, peer, Block { count, displacement: displacement + start })
            };
            (0..3).map(message).filter(|item| item.bytes > 0)
        };
        lines.into_iter().flat_map(messages).collect()
    }
}
