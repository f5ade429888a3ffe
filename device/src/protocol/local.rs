//! A round's copies within one rank.

use super::Round;
use crate::fabric::Fabric;
use crate::program::{Area, Role};
use crate::schedule::{Part, Slices};
use crate::tasks::{Flow, Tasks};

impl Round<'_> {
    /// The slices that this member has before the phase, and those that it wants after.
    fn before_and_after(&self) -> [Slices; 2] {
        let group = self.tier.group;
        let (all, own) = (Slices::run(0, self.grid.slices), Slices::run(group.rank, 1));
        let at_root = if group.rank == group.root { all } else { Slices::default() };
        let [before, after] = match self.phase.role {
            Role::ReduceScatter | Role::Halving => [all, own],
            Role::Scatter => [at_root, own],
            Role::Reduce => [all, at_root],
            Role::AllReduce | Role::AllToAll | Role::Message => [all, all],
        };
        if self.phase.is_mirror { [after, before] } else { [before, after] }
    }

    /// Brings the phase's source into the work bank.
    pub(super) fn load(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        let [held, _] = self.before_and_after();
        self.copy(tasks, held, self.phase.source, self.source)
    }

    /// Copies the result from the work bank to the phase's target, except slices that a step has
    /// already put there.
    pub(super) fn unload(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        let ([_, wanted], size) = (self.before_and_after(), self.grid.slices);
        let arrived =
            self.exchange.receives[0].iter().next().filter(|_| self.target != self.source);
        let rest = match arrived {
            _ if self.phase.role == Role::AllToAll => return Ok(()),
            Some(_) if wanted.count() < size => return Ok(()),
            Some(last) => Slices::cycle(size, last.slices.first() + 1, size - 1, 1),
            None => wanted,
        };
        self.copy(tasks, rest, self.source, self.phase.target)
    }

    /// Copies the slice that this member sends to itself.
    #[inline]
    pub(super) fn keep(&self, tasks: &mut Tasks<'_, impl Fabric>) -> Flow {
        let own = self.tier.group.rank;
        for (sends, receives) in self.exchange.sends.iter().zip(&self.exchange.receives) {
            if let Some(transfer) = sends.with(own).and(receives.with(own)) {
                self.check(transfer)?;
                self.copy(tasks, self.slices(transfer), self.source, self.target)?;
            }
        }
        Ok(())
    }

    /// Copies `slices`, unless they are there already or are not wanted.
    fn copy(
        &self,
        tasks: &mut Tasks<'_, impl Fabric>,
        slices: Slices,
        source: Area,
        target: Area,
    ) -> Flow {
        let is_in_place = self.plan.in_place && (source, target) == (Area::Input, Area::Output);
        let is_wanted = target != Area::Output || self.program.audience.has(self.rank());
        if source == target || is_in_place || !is_wanted {
            return Ok(());
        }
        let areas = if target == Area::Output { [target, source] } else { [source, target] };
        self.grid.each(slices, Part::Whole, areas, |stretch, _| {
            let (source, target) =
                (self.grid.place(source, stretch)?, self.grid.place(target, stretch)?);
            self.transfer(tasks, self.lane, &[source], &[target], stretch.bytes)
        })
    }
}
