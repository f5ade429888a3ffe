//! Chooses each long call's [`Tactic`], by timing the calls that the program makes anyway.
//!
//! | Search | Is for | Times | Changes |
//! |---|---|---|---|
//! | Joint | Collectives of the flat mesh on one host | The whole call, over all ranks | Anything |
//! | Solo | Messages, uneven calls, forced routes, and several hosts | This rank's own moves | Stores |
//!
//! In a joint search every rank keeps the same [`Table`], and changes it only by the findings in
//! the host's trial log. Between two check points a call takes the best tactic, and reads no clock
//! and nothing shared.

mod search;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use heapless::Deque;
use oxccl_plan::{CheckedCall, Error, Menu, PerOperation, Placement, Planner, Tactic};
use oxccl_shared::{Modes, Operation};
use rustix::time::{ClockId, clock_gettime};
use search::{MOST_SAMPLES, Search, Step};
use strum::VariantArray;
use table::{ClassKey, Situation, Table};

use super::in_default_float_mode;
use crate::bootstrap::Membership;
use crate::health::{Finding, TRIALS};

/// While a search rests, a check point comes after this many bytes or calls, whichever is sooner.
/// It costs about as much as moving 8 KiB.
const BYTES_A_CHECK: u64 = 2 << 20;
const CALLS_A_CHECK: u64 = 128;

/// A call with shorter blocks is so brief that a check point would distort its time. So the call
/// after that is timed, and more often.
const BRIEF_BYTES: u64 = 256 << 10;

/// What a call is to do.
#[derive(Clone, Copy, Debug)]
pub(super) struct Advice {
    pub tactic: Tactic,
    /// Whether all ranks have its algorithm and chunks. If not, those two do not count.
    pub is_joint: bool,
    /// The tactic whose stores a part of each move takes.
    pub glimpse: Option<Tactic>,
    pub trial: Option<Trial>,
}

/// A call that is being timed.
#[derive(Clone, Copy, Debug)]
pub(super) enum Trial {
    Joint { number: u64, start: u64 },
    Solo(Sample),
}

/// Says which search a call's time is for.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    key: ClassKey,
    situation: Situation,
    round: u8,
    bytes: u64,
}

impl Sample {
    /// The search, unless it has gone on to another round.
    fn search(self, table: &mut Table) -> Option<&mut Search> {
        let search = table.class(self.key).search(self.situation).as_mut();
        search.filter(|search| search.round == self.round)
    }

    fn report(self, table: &mut Table, nanoseconds: u64) {
        if let Some(search) = self.search(table) {
            let for_a_mib = nanoseconds.saturating_mul(1 << 20) / self.bytes;
            search.observe(for_a_mib.try_into().unwrap_or(u32::MAX));
        }
    }
}

#[derive(Debug)]
pub(super) struct Tuner {
    is_joint: PerOperation<bool>,
    /// The solo searches, and the joint ones.
    tables: [Table; 2],
    check_points: u64,
    /// Counts the joint trials. The last few are `outstanding`, until a finding gives their times.
    trials: u64,
    outstanding: Deque<Sample, TRIALS>,
}

impl Tuner {
    pub fn new(planner: &dyn Planner, membership: &Membership) -> Self {
        let mut tuner = Self {
            is_joint: PerOperation::default(),
            tables: [Table::new(), Table::new()],
            check_points: 0,
            trials: 0,
            outstanding: Deque::new(),
        };
        tuner.follow(planner, membership);
        tuner
    }

    /// Takes note of a new planner. The tables stay, since ranks need not change it at one time.
    pub fn follow(&mut self, planner: &dyn Planner, membership: &Membership) {
        let is_local = !membership.roster().has_several_hosts();
        for &operation in Operation::VARIANTS {
            self.is_joint[operation] = is_local && planner.is_free(operation);
        }
    }

    /// What `call` is to do, if it has tactics. Every such call must ask, and then be made.
    #[inline(always)]
    pub fn advise(
        &mut self,
        planner: &dyn Planner,
        membership: &Membership,
        call: &CheckedCall,
        placement: Placement,
    ) -> Result<Option<Advice>, Error> {
        let Some((key, bytes)) = ClassKey::of(call) else { return Ok(None) };
        let (is_joint, own) = (self.is_joint[call.operation], Situation::of(placement));
        let class = self.tables[usize::from(is_joint)].class(key);
        let is_due = class.countdown == 0 || !is_joint && class.situation != own;
        let tactic = match (class.pinned, class.best(class.situation)) {
            (Some(pinned), _) => pinned,
            (_, Some(best)) if !is_due => {
                class.countdown -= 1;
                // This rank's memory may be of the other kind, but only in what is its own business.
                let own = class.best(Situation { is_mapped: own.is_mapped, ..class.situation });
                Tactic {
                    algorithm: best.algorithm,
                    chunk_log2: best.chunk_log2,
                    ..own.unwrap_or(best)
                }
            }
            _ => return self.check(planner, membership, call, (key, bytes), own),
        };
        Ok(Some(Advice { tactic, is_joint, glimpse: None, trial: None }))
    }

    /// Takes the next step of the search for a call at a check point.
    #[inline(never)]
    fn check(
        &mut self,
        planner: &dyn Planner,
        membership: &Membership,
        call: &CheckedCall,
        (key, bytes): (ClassKey, u64),
        own: Situation,
    ) -> Result<Option<Advice>, Error> {
        let is_joint = self.is_joint[call.operation];
        let class = self.tables[usize::from(is_joint)].class(key);
        if let Some(step) = class.prepared.take() {
            let situation = class.situation;
            return Ok(Some(self.begin(step, is_joint, (key, bytes), situation)));
        }
        let situation = if is_joint { self.agree(membership, own)? } else { own };
        let Some(menu) = menu(planner, call, situation, is_joint) else { return Ok(None) };
        let table = &mut self.tables[usize::from(is_joint)];
        let (best, is_brief) = (table.best(key, situation, &menu), bytes < BRIEF_BYTES);
        let class = table.class(key);
        let new = || Search::new(best, if is_brief { MOST_SAMPLES } else { 0 });
        let calls = (BYTES_A_CHECK / bytes).clamp(1, CALLS_A_CHECK) as u32;
        let mut step = class.search(situation).get_or_insert_with(new).step(&menu, calls);
        class.situation = situation;
        class.countdown = if step.round.is_some() { 0 } else { calls - 1 };
        if step.round.is_some() && is_joint && is_brief {
            class.prepared = Some(step);
            step.round = None;
        }
        Ok(Some(self.begin(step, is_joint, (key, bytes), situation)))
    }

    /// Begins to time the call that takes `step`, if it is to be timed and can be.
    fn begin(
        &mut self,
        Step { tactic, glimpse, round }: Step,
        is_joint: bool,
        (key, bytes): (ClassKey, u64),
        situation: Situation,
    ) -> Advice {
        let trial = match round.map(|round| Sample { key, situation, round, bytes }) {
            Some(sample) if !is_joint => Some(Trial::Solo(sample)),
            Some(sample) if self.outstanding.push_back(sample).is_ok() => {
                self.trials += 1;
                Some(Trial::Joint { number: self.trials, start: now() })
            }
            _ => None,
        };
        Advice { tactic, is_joint, glimpse, trial }
    }

    /// Takes in the finding of this check point, and gives the situation that all ranks assume.
    fn agree(&mut self, membership: &Membership, own: Situation) -> Result<Situation, Error> {
        let (log, [_, table]) = (membership.segment.control.trial_log(), &mut self.tables);
        while self.outstanding.front().is_some_and(|sample| sample.search(table).is_none()) {
            self.outstanding.pop_front();
        }
        let oldest = (self.trials + 1 - self.outstanding.len() as u64..=self.trials).next();
        self.check_points += 1;
        let finding = log.agree(self.check_points, || Finding {
            is_near: own.is_near,
            is_mapped: own.is_mapped,
            nanoseconds: oldest.and_then(|number| log.nanoseconds(number, now())),
        });
        let lost =
            || Error::system(membership.rank, "choose a tactic", "the trial log was overrun");
        let Finding { is_near, is_mapped, nanoseconds } = finding.ok_or_else(lost)?;
        if let Some(time) = nanoseconds {
            self.outstanding.pop_front().inspect(|sample| sample.report(table, time.into()));
        }
        Ok(Situation { is_near, is_mapped })
    }

    /// Ends a `trial`, whose moves took `spent` if it is a solo one.
    pub fn finish(&mut self, trial: Trial, spent: Duration, membership: &Membership) {
        match trial {
            Trial::Joint { number, start } => membership.segment.control.trial_log().stamp(
                membership.rank,
                number,
                [start, now()],
            ),
            Trial::Solo(sample) => sample.report(&mut self.tables[0], spent.as_nanos() as u64),
        }
    }

    /// The tactics for `call`, and the one that it would take if it were not timed.
    pub fn tactics(
        &self,
        planner: &dyn Planner,
        call: &CheckedCall,
        placement: Placement,
    ) -> Option<(Menu, Tactic)> {
        let ((key, _), situation) = (ClassKey::of(call)?, Situation::of(placement));
        let is_joint = self.is_joint[call.operation];
        let (menu, table) =
            (menu(planner, call, situation, is_joint)?, &self.tables[usize::from(is_joint)]);
        let pinned = table.get(key).and_then(|class| class.pinned);
        let tactic = pinned.unwrap_or_else(|| table.best(key, situation, &menu));
        Some((menu, tactic))
    }

    /// Has the class of `call` take `tactic`, or with `None` search again.
    pub fn pin(&mut self, call: &CheckedCall, tactic: Option<Tactic>) {
        if let Some((key, _)) = ClassKey::of(call) {
            self.tables[usize::from(self.is_joint[call.operation])].class(key).pinned = tactic;
        }
    }
}

fn menu(
    planner: &dyn Planner,
    call: &CheckedCall,
    situation: Situation,
    is_joint: bool,
) -> Option<Menu> {
    let modes = if situation.is_mapped { Modes::INPUT_MAPPED } else { Modes::empty() };
    let placement = Placement { modes, is_near: situation.is_near };
    in_default_float_mode(|| planner.menu(call, placement, is_joint))
}

/// Nanoseconds on a clock that the host's processes share.
fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
