//! The search for the fastest tactic for one kind of call.
//!
//! A *sweep* sets the best tactic so far against each of a few changes to it. A rival must beat the
//! best's median time, the *bar*. The best is then timed once more, in case it was the machine that
//! changed. Between sweeps the search rests, for longer each time.
//!
//! It uses only whole numbers, so ranks that are told the same times make the same choices.

use oxccl_plan::Stores::{Streaming, String, Vector};
use oxccl_plan::{Menu, Tactic};
use oxccl_shared::Algorithm;

/// The most times that a median is taken of.
pub(super) const MOST_SAMPLES: usize = 7;

/// Percentages of the bar. A rival wins under the first. Under the second it has won by enough to
/// call for another sweep.
const WINNING: u64 = 98;
const CLEARLY_WINNING: u64 = 94;

/// Stores may be five times slower than the best, so they are first *glimpsed*, on a part of each
/// move. They go on to whole calls once a glimpse is under this percentage of the bar.
const PROMISING: u64 = 105;

/// Calls between two sweeps.
const FIRST_REST: u32 = 512;
const LONGEST_REST: u32 = 32768;

/// Noise can make a winner in every sweep, so no more than this many come in a row.
const MOST_SWEEPS: u8 = 2;

/// The changes that a sweep tries. Some win only together, so those come first.
const CHANGES: [fn(Tactic) -> Tactic; 16] = [
    |old| strings(old),
    |old| Tactic { zero_copy: false, ..strings(old) },
    |old| Tactic { algorithm: Algorithm::MESH, zero_copy: false, ..strings(old) },
    |old| Tactic { output: Streaming, ..old },
    |old| Tactic { zero_copy: !old.zero_copy, ..old },
    |old| Tactic { chunk_log2: old.chunk_log2 - 1, ..old },
    |old| Tactic { chunk_log2: old.chunk_log2 + 1, ..old },
    |old| Tactic { algorithm: Algorithm::STAR, ..old },
    |old| Tactic { algorithm: Algorithm::MESH, ..old },
    |old| Tactic { algorithm: Algorithm::MESH_ONE_SHOT, ..old },
    |old| Tactic { staging: String, ..old },
    |old| Tactic { staging: Streaming, ..old },
    |old| Tactic { staging: Vector, ..old },
    |old| Tactic { output: String, ..old },
    |old| Tactic { output: Vector, ..old },
    |old| Tactic { staging: Vector, output: Vector, ..old },
];

fn strings(old: Tactic) -> Tactic {
    Tactic { staging: String, output: String, ..old }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
enum Phase {
    /// The best is timed, to set the bar.
    Bar,
    /// The next rival is to be chosen.
    Choose,
    /// The rival's stores are timed on a part of each move.
    Glimpse,
    /// The rival is timed.
    Duel,
    /// The best is timed again, since the rival has won with this time.
    Rematch(u32),
    /// So many calls are left before the next sweep.
    Rest(u32),
}

/// What a call is to do.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub tactic: Tactic,
    /// The tactic whose stores a part of each move takes.
    pub glimpse: Option<Tactic>,
    /// If the call is to be timed, the round that its time belongs to.
    pub round: Option<u8>,
}

#[derive(Clone, Debug)]
pub(super) struct Search {
    pub best: Tactic,
    rival: Tactic,
    phase: Phase,
    /// Counts the phases, so that a time that comes after its own has ended is dropped.
    pub round: u8,
    /// The index in [`CHANGES`] of the rival, or of the next to try.
    change: u8,
    /// The sweeps since the last rest, and whether this one has had a clear winner.
    sweeps: u8,
    has_gained: bool,
    rest: u32,
    bar: u32,
    /// This round's times, in order, and how many it needs.
    times: heapless::Vec<u32, MOST_SAMPLES, u8>,
    samples: u8,
}

impl Search {
    /// Starts from `best`, and takes medians of so many `samples`.
    pub fn new(best: Tactic, samples: usize) -> Self {
        Self {
            best,
            rival: best,
            phase: Phase::Bar,
            round: 0,
            change: 0,
            sweeps: 0,
            has_gained: false,
            rest: FIRST_REST,
            bar: 0,
            times: heapless::Vec::new(),
            samples: samples.clamp(3, MOST_SAMPLES) as u8,
        }
    }

    /// The step for a call with `menu`. Unless it is timed, it stands for that many `calls`.
    pub fn step(&mut self, menu: &Menu, calls: u32) -> Step {
        // The lengths of one class may differ in their menus.
        self.best = menu.nearest(self.best);
        match self.phase {
            Phase::Choose => self.choose(menu),
            Phase::Rest(0) => self.enter(Phase::Bar),
            Phase::Rest(left) => self.phase = Phase::Rest(left.saturating_sub(calls)),
            _ => {}
        }
        Step {
            tactic: if self.phase == Phase::Duel { menu.nearest(self.rival) } else { self.best },
            glimpse: (self.phase == Phase::Glimpse).then_some(self.rival),
            round: (!matches!(self.phase, Phase::Rest(_))).then_some(self.round),
        }
    }

    fn choose(&mut self, menu: &Menu) {
        let rival = |index: usize| menu.nearest(CHANGES[index](self.best));
        // A change may come to nothing, or to the same as one before it.
        let is_new = |&index: &usize| {
            rival(index) != self.best && (0..index).all(|earlier| rival(earlier) != rival(index))
        };
        if let Some(index) = (self.change.into()..CHANGES.len()).find(is_new) {
            (self.change, self.rival) = (index as u8, rival(index));
            let stores = |tactic: Tactic| (tactic.staging, tactic.output);
            let is_same = stores(self.rival) == stores(self.best);
            return self.enter(if is_same { Phase::Duel } else { Phase::Glimpse });
        }
        (self.change, self.sweeps) = (0, self.sweeps + 1);
        if std::mem::take(&mut self.has_gained) && self.sweeps < MOST_SWEEPS {
            return self.enter(Phase::Bar);
        }
        self.enter(Phase::Rest(self.rest));
        (self.sweeps, self.rest) = (0, LONGEST_REST.min(4 * self.rest));
    }

    fn enter(&mut self, phase: Phase) {
        (self.phase, self.round) = (phase, self.round.wrapping_add(1));
        self.times.clear();
    }

    /// Takes in the `time` of a call of the present round, for some fixed number of bytes.
    pub fn observe(&mut self, time: u32) {
        _ = self.times.insert(self.times.partition_point(|&other| other < time), time);
        let (count, middle) = (self.times.len(), usize::from(self.samples / 2));
        let median = (count == self.samples.into()).then(|| self.times[middle]);
        let is_under =
            |time: u32, percent, bar: u32| 100 * u64::from(time) < percent * u64::from(bar);
        let misses = self.times.iter().filter(|&&time| !is_under(time, WINNING, self.bar)).count();
        let next = match (self.phase, median) {
            (Phase::Bar, Some(median)) => {
                self.bar = median;
                Phase::Choose
            }
            (Phase::Glimpse, _) if is_under(time, PROMISING, self.bar) => Phase::Duel,
            (Phase::Glimpse, Some(_)) => self.drop_rival(),
            (Phase::Duel, _) if misses > middle => self.drop_rival(),
            (Phase::Duel, Some(own)) => Phase::Rematch(own),
            (Phase::Rematch(rival), Some(own)) if is_under(rival, WINNING, own) => {
                // The same change is tried again, since a chunk may take several steps.
                self.has_gained |= is_under(rival, CLEARLY_WINNING, own);
                (self.best, self.bar) = (self.rival, rival);
                Phase::Choose
            }
            (Phase::Rematch(_), Some(own)) => {
                self.bar = own;
                self.drop_rival()
            }
            _ => return,
        };
        self.enter(next);
    }

    fn drop_rival(&mut self) -> Phase {
        self.change += 1;
        Phase::Choose
    }
}
