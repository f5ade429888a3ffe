//! Composes an operation from the schedules of its levels. This is the same on all ranks.

use oxccl_shared::limits::{LEVELS, MAX_RANKS};
use oxccl_shared::{Operation, Status};

use super::levels::Level;
use crate::decomposition::{Decomposition, Pass, Role};
use crate::schedule::{Exchange, Group, Schedule};

/// Where a phase finds its data, or leaves it.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Area {
    Input,
    Output,
    /// The bank that peers read. Data moves to another *epoch*, in the other bank, where it would
    /// otherwise overwrite what peers are reading.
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
    /// Whether the schedule runs backwards: in a mirrored phase, unless the template has one
    /// written for it.
    pub is_reversed: bool,
    pub relays: bool,
    /// Its level's place among those that were composed.
    pub depth: u8,
    /// The epoch of the bank that its data crosses by.
    pub epoch: u8,
    pub source: Area,
    pub target: Area,
    /// Its rounds on every rank, some of which a rank may sit out. `Program::count_steps` sets
    /// this.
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

    /// One member's part in `step`, as the schedule numbers its steps.
    #[inline]
    pub fn exchange(&self, group: Group, step: u32) -> Exchange {
        let exchange = self.schedule.exchange(group, step);
        if self.is_reversed { exchange.mirrored() } else { exchange }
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

/// Adds the phases of a collective to `phases`. `levels` cut the data in their order.
pub(crate) fn compose(
    operation: Operation,
    levels: &[Level],
    is_unequal: bool,
    phases: &mut Phases,
) -> Result<(), Status> {
    use Operation::{AllToAll, Gather, Scatter};
    let (top, lower) = levels.split_last().ok_or(Status::Internal)?;
    let decomposition = Decomposition::of(operation).ok_or(Status::NotSupported)?;
    let passes = decomposition.top(top.template, is_unequal).ok_or(Status::NotSupported)?;
    let lacks_ahc = matches!(operation, Scatter | Gather | AllToAll);
    if (!decomposition.nests() && !lower.is_empty()) || (is_unequal && lacks_ahc) {
        return Err(Status::NotSupported);
    }
    let (inwards, outwards) = (lower.iter().enumerate(), lower.iter().enumerate().rev());
    let all = (inwards.filter_map(|level| Some((decomposition.before?, level))))
        .chain(passes.iter().map(|&pass| (pass, (lower.len(), top))))
        .chain(outwards.filter_map(|level| Some((decomposition.after?, level))));
    for (pass @ Pass { role, is_mirror }, (depth, level)) in all {
        let schedule = level.template.pattern(pass).ok_or(Status::NotSupported)?;
        let is_reversed = is_mirror && level.template.forwards(pass).is_none();
        let phase = Phase { is_mirror, is_reversed, ..Phase::new(schedule, role, depth) };
        if phase.folds() && (if phase.relays { level.inner } else { level.size }) > MAX_RANKS {
            return Err(Status::NotSupported);
        }
        phases.push(phase).map_err(|_| Status::Internal)?;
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
