//! Cuts a batch of any size into launches that the kernel can take.
//!
//! A *line* is the items with one peer and direction. A launch has a lane for each line, and must
//! not fill a lane's queue. All ranks take their messages in one order: by *turn*, which counts the
//! rounds that a line has had, and then by the distance from sender to receiver. The first
//! unfinished message in that order is then under way at both of its ends, wherever each has made
//! its cuts.

use oxccl_shared::limits::MAX_ITEMS;
use oxccl_shared::{Direction, Item, Rank};

/// The rounds of a line in one turn. A part that starts in the turn may run past its end, to twice
/// this. At seven tasks a round, that leaves the main lane's queue room to fork and join every
/// other lane.
const TURN_ROUNDS: u64 = 96;

/// The rank that has a batch, and what a launch may use.
#[derive(Clone, Copy, Debug)]
pub struct Cutter {
    /// The rank.
    pub rank: Rank,
    /// The number of ranks.
    pub size: u32,
    /// Lanes of one launch: at least 2.
    pub lanes: u32,
    /// What a round moves, which is not 0: [`Plan::chunk_bytes`](crate::Plan::chunk_bytes).
    pub chunk_bytes: u64,
}

impl Cutter {
    /// The key by which a batch's items must be sorted, with a stable sort.
    pub fn order(&self, item: &Item) -> (u32, u32) {
        let (from, to) = match item.direction {
            Direction::Send => (self.rank, item.peer),
            Direction::Receive => (item.peer, self.rank),
        };
        ((to + self.size - from) % self.size, item.direction as u32)
    }

    /// Calls `launch` with each launch's items. `items` are in [`order`](Self::order).
    pub fn cut(&self, items: &[Item], mut launch: impl FnMut(&[Item])) {
        let is_line = |a: &Item, b: &Item| self.order(a) == self.order(b);
        let is_distance = |a: &Item, b: &Item| self.order(a).0 == self.order(b).0;
        let last_turn = |line| self.parts(line).last().map_or(0, |(turn, _)| turn);
        for turn in 0..=items.chunk_by(is_line).map(last_turn).max().unwrap_or(0) {
            let (mut gathered, mut lanes) = (heapless::Vec::<Item, MAX_ITEMS>::new(), 0);
            let of_turn = |line| {
                let parts = self.parts(line).skip_while(move |part| part.0 < turn);
                parts.take_while(move |part| part.0 == turn).map(|part| part.1)
            };
            // A send and a receive of one distance stay together, or all ranks might send first.
            for lines in items.chunk_by(is_distance).map(|pair| pair.chunk_by(is_line)) {
                let counts = lines.clone().map(|line| of_turn(line).count());
                let more_lanes = counts.clone().filter(|&count| count > 0).count() as u32;
                if lanes + more_lanes > self.lanes
                    || gathered.len() + counts.sum::<usize>() > MAX_ITEMS
                {
                    launch(&gathered);
                    gathered.clear();
                    lanes = 0;
                }
                gathered.extend(lines.flat_map(of_turn));
                lanes += more_lanes;
            }
            if !gathered.is_empty() {
                launch(&gathered);
            }
        }
    }

    /// The parts of a line's items, each with its turn. An item's parts depend on its length alone,
    /// so the peer cuts it alike, whatever else its batch holds.
    fn parts<'a>(&self, line: &'a [Item]) -> impl Iterator<Item = (u64, Item)> + Clone + use<'a> {
        let (chunk, longest) = (self.chunk_bytes, TURN_ROUNDS.saturating_mul(self.chunk_bytes));
        let parts = line.iter().flat_map(move |&item| {
            (0..item.bytes.div_ceil(longest).max(1)).map(move |index| {
                let start = index * longest;
                Item {
                    address: item.address + start,
                    bytes: longest.min(item.bytes - start),
                    ..item
                }
            })
        });
        parts.scan(0, move |rounds, part| {
            let turn = *rounds / TURN_ROUNDS;
            *rounds += part.bytes.div_ceil(chunk).max(1);
            Some((turn, part))
        })
    }
}
