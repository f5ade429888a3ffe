//! Composes an operation from the schedules of its levels. This is the same on all ranks.
//!
//! | Operation | Phases, on three levels |
//! |---|---|
//! | Reduce-scatter | reduce-scatter 0, 1, 2 |
//! | Scatter | scatter 2, 1, 0 |
//! | All-to-all | all-to-all 0, 1, 2 |
//! | All-reduce | reduce-scatter 0, 1; all-reduce 2; all-gather 1, 0 |
//! | Reduce | reduce-scatter 0, 1; reduce 2; gather 1, 0 |
//!
//! All-gather, gather and broadcast are the mirror images. So a byte crosses each outer level as
//! seldom as it can.

use oxccl_shared::limits::{LEVELS, MAX_RANKS};
use oxccl_shared::{Operation, Status};

use super::levels::Level;
use crate::registry::Pattern;
use crate::schedule::Schedule;

/// Which of a template's schedules a phase runs.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Role {
    ReduceScatter,
    Halving,
    Scatter,
    Reduce,
    AllReduce,
    AllToAll,
    Message,
}

/// Where a phase finds its data, or leaves it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Area {
    Input,
    Output,
    /// The bank that peers read. Data moves to another *epoch*, in the other bank, where it would
    /// otherwise overwrite what they are reading.
    Work(u8),
    /// The bank that no peer reads.
    Scratch,
}

/// One schedule, run by the groups of one level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Phase {
    pub schedule: &'static dyn Schedule,
    pub role: Role,
    /// Whether it does the opposite of its role: all-gather, gather or broadcast.
    pub is_mirror: bool,
    /// Whether that means running the schedule backwards.
    pub is_reversed: bool,
    pub relays: bool,
    /// Its level's place among those that were composed.
    pub depth: u8,
    /// The epoch of the bank that its data crosses by.
    pub epoch: u8,
    pub source: Area,
    pub target: Area,
    /// Its rounds on every rank, some of which a rank may sit out. The program counts them.
    pub steps: u32,
}

pub(crate) type Phases = heapless::Vec<Phase, { 2 * LEVELS }>;

impl Phase {
    pub fn new(schedule: &'static dyn Schedule, role: Role, depth: usize) -> Self {
        Self {
            schedule,
            role,
            is_mirror: false,
            is_reversed: false,
            relays: schedule.relays(),
            depth: depth as u8,
            epoch: 0,
            source: Area::Input,
            target: Area::Output,
            steps: 1,
        }
    }

    pub fn folds(&self) -> bool {
        !self.is_mirror
            && matches!(
                self.role,
                Role::ReduceScatter | Role::Halving | Role::Reduce | Role::AllReduce
            )
    }

    /// Whether every transfer is the whole of the level's data.
    pub fn is_unsliced(&self) -> bool {
        matches!(self.role, Role::Reduce | Role::AllReduce)
    }
}

/// Collects phases. `levels` is in the order in which they cut the data.
struct Composer<'a> {
    levels: &'a [Level],
    phases: &'a mut Phases,
}

impl Composer<'_> {
    fn pattern(&self, role: Role, depth: usize) -> Pattern {
        let template = self.levels.get(depth)?.template;
        match role {
            Role::ReduceScatter => template.reduce_scatter,
            Role::Halving => template.halving,
            Role::Scatter => template.scatter,
            Role::Reduce => template.reduce,
            Role::AllReduce => template.all_reduce,
            Role::AllToAll => template.all_to_all,
            Role::Message => None,
        }
    }

    fn push(&mut self, role: Role, depth: usize, is_mirror: bool) -> Result<(), Status> {
        let level = self.levels.get(depth).ok_or(Status::Internal)?;
        let own = level.template.all_gather.filter(|_| is_mirror && role == Role::ReduceScatter);
        let schedule = own.or(self.pattern(role, depth)).ok_or(Status::NotSupported)?;
        let is_reversed = is_mirror && own.is_none();
        let phase = Phase { is_mirror, is_reversed, ..Phase::new(schedule, role, depth) };
        if phase.folds() && (if phase.relays { level.inner } else { level.size }) > MAX_RANKS {
            return Err(Status::NotSupported);
        }
        self.phases.push(phase).map_err(|_| Status::Internal)
    }

    /// `role` on the first `count` levels.
    fn inwards(&mut self, role: Role, count: usize) -> Result<(), Status> {
        (0..count).try_for_each(|depth| self.push(role, depth, false))
    }

    /// The mirror image of that.
    fn outwards(&mut self, role: Role, count: usize) -> Result<(), Status> {
        (0..count).rev().try_for_each(|depth| self.push(role, depth, true))
    }
}

/// Adds the phases of a collective to `phases`. Unequal groups cannot be cut by `halving`.
pub(crate) fn compose(
    operation: Operation,
    levels: &[Level],
    is_unequal: bool,
    phases: &mut Phases,
) -> Result<(), Status> {
    use Role::{AllReduce, AllToAll, Halving, Reduce, ReduceScatter, Scatter};
    let (all, top) = (levels.len(), levels.len().saturating_sub(1));
    let mut composer = Composer { levels, phases };
    let has = |composer: &Composer<'_>, role| composer.pattern(role, top).is_some();
    let is_whole = has(&composer, Reduce);
    let cut = if is_whole { top } else { all };
    match operation {
        Operation::ReduceScatter | Operation::ReduceScatterV => {
            composer.inwards(ReduceScatter, all)?
        }
        // A barrier is an all-gather of nothing.
        Operation::AllGather | Operation::AllGatherV | Operation::Barrier => {
            composer.outwards(ReduceScatter, all)?;
        }
        Operation::Scatter if !is_unequal => composer.inwards(Scatter, all)?,
        Operation::Gather if !is_unequal => composer.outwards(Scatter, all)?,
        Operation::AllToAll if !is_unequal => composer.inwards(AllToAll, all)?,
        Operation::AllToAllV if all == 1 => composer.inwards(AllToAll, all)?,
        Operation::AllReduce => {
            let role = [AllReduce, Halving, ReduceScatter, Reduce]
                .into_iter()
                .find(|&role| has(&composer, role) && !(role == Halving && is_unequal))
                .ok_or(Status::NotSupported)?;
            composer.inwards(ReduceScatter, top)?;
            composer.push(role, top, false)?;
            if role != AllReduce {
                composer.push(role, top, true)?;
            }
            composer.outwards(ReduceScatter, top)?;
        }
        Operation::Reduce | Operation::Broadcast => {
            let is_mirror = operation == Operation::Broadcast;
            let [first, last] =
                if is_mirror { [Scatter, ReduceScatter] } else { [ReduceScatter, Scatter] };
            composer.inwards(first, cut)?;
            if is_whole {
                composer.push(Reduce, top, is_mirror)?;
            }
            composer.outwards(last, cut)?;
        }
        _ => return Err(Status::NotSupported),
    }
    connect(phases, if operation == Operation::Broadcast { Area::Output } else { Area::Input });
    Ok(())
}

/// Has each phase leave its data where the next finds it.
fn connect(phases: &mut Phases, mut area: Area) {
    let (mut epoch, count) = (0, phases.len());
    for (index, phase) in phases.iter_mut().enumerate() {
        (phase.source, phase.epoch) = (area, epoch);
        epoch += u8::from(matches!(phase.role, Role::AllToAll | Role::AllReduce));
        area = match phase.role {
            _ if index + 1 == count => Area::Output,
            Role::AllToAll => Area::Scratch,
            _ => Area::Work(epoch),
        };
        phase.target = area;
    }
}
