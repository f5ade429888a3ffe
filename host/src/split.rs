//! Splitting a communicator by colour.

use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;

use crate::raw::Purpose;
use crate::typed::TypedCall;
use crate::{Communicator, Operation, Result};

impl Communicator {
    /// Splits the ranks into one new communicator for each `color`. In each, ranks are ordered by
    /// `key`, and then by their rank here. All ranks must call this.
    pub fn split(&mut self, color: u32, key: i64) -> Result<Self> {
        // Each rank brings an id, and a new communicator takes its first member's.
        let (high, low) = Uuid::new_v4().as_u64_pair();
        let mut all = vec![[0; 4]; self.size()];
        self.exchange(
            Purpose::Split,
            &[color.into(), key, high as i64, low as i64],
            all.as_flattened_mut(),
        )?;
        let mut members: Vec<usize> =
            (0..all.len()).filter(|&rank| all[rank][0] == i64::from(color)).collect();
        members.sort_by_key(|&rank| all[rank][1]);

        let [_, _, high, low] = all[members[0]];
        let suffix = format!("/{color}");
        let stem = &self.name()[..self.name().floor_char_boundary(NAME_BYTES - 1 - suffix.len())];
        let config = self.config.clone().name(format!("{stem}{suffix}"));
        let family = self.family();
        let parent = self.engine.get().map_err(|error| self.identity.failed(&error))?;
        let watch = |member: u32| parent.lost(members[member as usize] as u32, "the split");
        let id = Uuid::from_u64_pair(high as u64, low as u64);
        let child = config.join_watching(&family, id, &members, &watch).map_err(|error| {
            self.identity.failed(
                &parent.give_up("split", error.renumbered(|member| members.get(member).copied())),
            )
        })?;
        // Joining waits for no other host, whose ranks could then only see this one go.
        if self.hosts().iter().any(|&host| host != 0) {
            // If the barrier fails here, the child is failed too. Its other ranks then learn the
            // cause, and not only that this rank left.
            let member = |rank| members.iter().position(|&member| member == rank);
            self.launch(TypedCall::<u8>::one(Operation::Barrier, &mut []).step_of(Purpose::Split))
                .inspect_err(|error| child.monitor().fail(&error.renumbered(member)))?;
        }
        Ok(child)
    }
}
