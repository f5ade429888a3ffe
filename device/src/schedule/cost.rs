//! What a schedule costs.

use oxccl_shared::Route;

use super::{Exchange, Group, Part, Schedule, Strand};

/// Totals over all steps, for the busiest member and its busier direction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Latencies in sequence.
    pub steps: u32,
    /// Transfers with peers.
    pub transfers: u32,
    /// Slices over the busiest link of each step: the time, where each peer has a link of its own.
    pub link: f64,
    /// Slices over all links: the time, where one port serves them all.
    pub port: f64,
}

impl Cost {
    /// Whether each total is a number from 0 to 2²⁴, which no real schedule passes.
    pub fn is_possible(&self) -> bool {
        let totals = [self.steps.into(), self.transfers.into(), self.link, self.port];
        totals.iter().all(|total| (0.0..=f64::from(1 << 24)).contains(total))
    }

    /// Walks the root's steps.
    pub fn of_root(schedule: &(impl Schedule + ?Sized), group: Group) -> Self {
        let group = Group { rank: group.root, ..group };
        let mut total = Self { steps: schedule.steps(group), ..Self::default() };
        for step in 0..total.steps {
            let Exchange { sends, receives, .. } = schedule.exchange(group, step);
            let [sent, received] = [sends, receives].map(|strands| Self::of_step(strands, group));
            total.transfers += sent.transfers.max(received.transfers);
            total.link += sent.link.max(received.link);
            total.port += sent.port.max(received.port);
        }
        total
    }

    fn of_step(strands: [Strand; 2], group: Group) -> Self {
        let mut step = Self::default();
        for strand in strands {
            let peers = strand.count - u32::from(strand.with(group.rank).is_some());
            let share = match strand.part {
                Part::Whole => 1.0,
                Part::FirstHalf | Part::SecondHalf => 0.5,
                // The split is chosen so that the slower fabric finishes with the faster.
                Part::FirstFabric => f64::from(Route::PERCENT) / 100.0,
                Part::SecondFabric => 0.0,
            };
            let slices =
                if peers > 0 { f64::from(strand.first.slices.count()) * share } else { 0.0 };
            step.transfers += peers;
            step.link = step.link.max(slices);
            step.port += slices * f64::from(peers);
        }
        step
    }
}
