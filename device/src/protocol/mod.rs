//! How one step crosses the channels.
//!
//! In a round the sender *offers* its piece, and the receiver pulls it. Over RoCE the sender
//! [`push`]es it instead.
//!
//! | [`Protocol`] | The offer's data is | The sender learns that it was read |
//! |---|---|---|
//! | Inline | in the header | never: the channel holds the copy |
//! | Staged | in the sender's staging buffer | by a release |
//! | Direct | where the header says: in the sender's mapped buffer, or staged | by a release |
//! | Framed | behind the header, on the wire | by a release, from its own end of the channel |
//! | Pushed | in the receiver's staging buffer | by an answer |
//!
//! Rounds alternate between two banks, so a sender stages one chunk while its peers read the one
//! before. On a CPU, it *reclaims* a bank only when it needs it again, or at the end. With HCOMM's
//! three notifies, it reclaims each round before it makes the next one's offers. Each notify is
//! answered before it is recorded again, which is what lets it be a single bit, and a call leaves
//! none set.
//!
//! Within a chunk, a slice in a work bank is overwritten without waiting for its release. That is
//! safe because the new data was computed from the old, and so arrives after the old data's last
//! reader has finished.

mod grid;
mod local;
mod piece;
mod push;
mod receive;
mod round_trip;
mod send;
mod signing;

use grid::{Cut, Grid, Stretch};
use oxccl_shared::{Capabilities, Rank, Status};
use piece::{Piece, Protocol};

use crate::fabric::{Bank, Buffer, Fabric, Lane, Move, Place, Rail, Slot};
use crate::plan::Plan;
use crate::program::{Area, Fraction, Mark, Passage, Phase, Program, Role, Tier};
use crate::schedule::{Exchange, Group, Receive, Schedule, Slices, Transfer};
use crate::tasks::{Flow, Tasks};

/// One step of one chunk, on one rank.
#[derive(Debug)]
pub(crate) struct Round<'a> {
    plan: &'a Plan<'a>,
    program: &'a Program<'a>,
    phase: &'a Phase,
    tier: &'a Tier,
    grid: Grid<'a>,
    /// The schedule's own number for the step, and this member's part in it.
    step: u32,
    exchange: Exchange,
    /// What this step reads and writes.
    source: Area,
    target: Area,
    /// Whether the phase's data comes into the work bank here, and whether it leaves here.
    is_first: bool,
    is_last: bool,
    /// Whether it is the program's first round, and whether any of its pieces is signed.
    is_opening: bool,
    is_signed: bool,
    bank: Bank,
    /// The lane of every task, except receives that are spread over side lanes.
    lane: Lane,
}

impl<'a> Round<'a> {
    #[inline]
    pub fn new(
        plan: &'a Plan<'a>,
        program: &'a Program<'a>,
        mark: Mark,
        lane: Lane,
    ) -> Result<Self, Status> {
        let phase = program.phases.get(usize::from(mark.phase)).ok_or(Status::Internal)?;
        let tier =
            program.coordinates.tiers.get(usize::from(phase.depth)).ok_or(Status::Internal)?;
        let (schedule, group) = (phase.schedule, tier.group);
        let (cut, slices, is_owner) = cut(program, phase, tier, mark.piece);
        let takes_part =
            is_owner && !tier.is_cut_off && (tier.has_root || phase.role != Role::Scatter);

        let steps = if phase.relays { schedule.steps(group) } else { 1 };
        let later = steps.checked_sub(mark.step + 1);
        let step = later.filter(|_| phase.is_reversed).unwrap_or(mark.step);
        let exchange = match later {
            Some(_) if takes_part => phase.exchange(group, step),
            _ => Exchange::default(),
        };
        let work = Area::Work(phase.epoch);
        // If an all-gather's target is the work bank, the slice that it sends is copied there once,
        // before any peer reads.
        let keeps_sent =
            phase.is_mirror && phase.role == Role::ReduceScatter && phase.target == work;
        let loads = phase.relays || keeps_sent;
        let is_first = loads && takes_part && mark.step == 0;
        let is_last = phase.relays && takes_part && mark.step + 1 == steps.max(1);
        let goes_straight = phase.role == Role::AllToAll
            || (is_last && tier.level.template.is_direct && phase.target == Area::Output);
        let mut round = Self {
            plan,
            program,
            phase,
            tier,
            grid: Grid::new(plan, program, mark.chunk, cut, slices),
            step,
            exchange,
            source: if loads { work } else { phase.source },
            target: if phase.relays && !goes_straight { work } else { phase.target },
            is_first,
            is_last,
            is_opening: mark.is_first(),
            is_signed: false,
            bank: mark.bank(),
            lane,
        };
        round.is_signed = round.is_signed_round(mark);
        Ok(round)
    }

    /// Gives the round's tasks, in an order in which they could run one by one. A fabric with
    /// one-bit notifies has yet to reclaim the `previous` round.
    pub fn run(&self, tasks: &mut Tasks<'_, impl Fabric>, previous: Option<&Self>) -> Flow {
        if self.is_opening && self.plan.is_signed {
            self.publish(tasks)?;
        }
        if self.is_first {
            self.load(tasks)?;
        }
        match previous.filter(|_| !self.plan.can(Capabilities::FUSED)) {
            Some(previous) => {
                self.stage_all(tasks)?;
                previous.reclaim(tasks)?;
                self.offer(tasks, true)?;
            }
            None => self.offer(tasks, false)?,
        }
        self.receive(tasks)?;
        if self.is_round_trip() {
            self.collect(tasks)?;
        }
        if self.is_last { self.unload(tasks) } else { Ok(()) }
    }

    /// Waits until no peer reads what this round staged, or offered by zero-copy.
    pub fn reclaim(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        if self.is_round_trip() { self.await_returns(tasks) } else { self.await_releases(tasks) }
    }

    #[inline]
    fn rank(&self) -> Rank {
        self.plan.view.param.rank
    }

    /// The part of another `member` in this step.
    fn exchange_of(&self, member: u32) -> Exchange {
        let group = self.tier.group;
        match self.phase.role {
            Role::Message => Receive.exchange(Group::new(member, group.size, group.rank), 0),
            _ => self.phase.exchange(Group { rank: member, ..group }, self.step),
        }
    }

    #[inline]
    fn is_round_trip(&self) -> bool {
        self.program.passage == Passage::RoundTrip
    }

    /// Whether `rank` wants what this step would give it.
    #[inline]
    fn is_wanted_by(&self, rank: Rank) -> bool {
        self.target != Area::Output || self.program.audience.has(rank)
    }

    /// Whether a transfer with `member` is a local one. A send or receive may name its own rank,
    /// and then has a channel to it.
    #[inline]
    fn is_own(&self, member: u32) -> bool {
        member == self.tier.group.rank && self.phase.role != Role::Message
    }

    /// The slices that `transfer` stands for.
    #[inline]
    fn slices(&self, transfer: Transfer) -> Slices {
        let is_whole = self.phase.is_unsliced() && self.program.passage == Passage::Work;
        if is_whole { Slices::run(0, self.grid.slices) } else { transfer.slices }
    }

    /// The place in `sender`'s staging buffer that `stretch` crosses by.
    #[inline]
    fn staged(&self, sender: Rank, rail: Rail, stretch: Stretch) -> Place {
        let slot = |bank| {
            Buffer::Staging(Slot { owner: sender, bank, number: stretch.block as u16 }).at(0)
        };
        match self.program.passage {
            Passage::Slots => slot(self.bank),
            // A round trip has its slots back when it ends, so it always uses one bank, which stays
            // in the cache.
            Passage::RoundTrip => slot(Bank::Even),
            Passage::Work => {
                let bank = self.grid.bank(self.phase.epoch);
                Buffer::Work { owner: sender, bank, rail }.at(self.grid.start(stretch))
            }
        }
    }

    #[inline]
    fn transfer(
        &self,
        tasks: &mut Tasks<'_, impl Fabric>,
        lane: Lane,
        sources: &[Place],
        targets: &[Place],
        bytes: u64,
    ) -> Flow {
        tasks.transfer(lane, &self.movement(sources, targets, bytes))
    }

    #[inline]
    fn movement<'m>(&self, sources: &'m [Place], targets: &'m [Place], bytes: u64) -> Move<'m> {
        let param = self.plan.view.param;
        Move { sources, targets, bytes, data_type: param.data_type, reduce_op: param.reduce_op }
    }
}

/// How `phase` cuts its data and into how many slices, and whether this rank is in charge of
/// `piece`.
#[inline]
fn cut(program: &Program<'_>, phase: &Phase, tier: &Tier, piece: Fraction) -> (Cut, u32, bool) {
    let (&Tier { group, first, width, .. }, coordinates) = (tier, &program.coordinates);
    let earlier = coordinates.tiers.iter().take(phase.depth.into()).map(|tier| tier.group);
    let slices =
        if phase.role == Role::Halving { phase.schedule.slices(group) } else { group.size };
    let cut = if program.is_between_groups(phase) {
        let is_owner = earlier.into_iter().all(|inside| piece.owner(inside.size) == inside.rank);
        return (Cut::Piece(piece, piece.next(coordinates.groups)), slices, is_owner);
    } else if !coordinates.groups.is_empty() {
        Cut::Shares
    } else if phase.role == Role::AllToAll {
        // Nothing is reduced or left behind, so every level works on all blocks.
        Cut::Blocks { first: 0, width, repeats: earlier.map(|group| group.size).product() }
    } else if slices == group.size {
        Cut::Blocks { first, width, repeats: 1 }
    } else {
        Cut::Parts { first, blocks: width * group.size }
    };
    (cut, slices, true)
}
