//! Where one rank is on each level, and which blocks of the data its group works on.
//!
//! The data is a block a rank. Blocks are numbered like positions, but with the digit of the level
//! that cuts first as the most significant. So every slice of every level is one run of blocks.

use oxccl_shared::limits::LEVELS;
use oxccl_shared::{GroupRange, ParamView, Rank, RankMapEntry, Status};

use super::levels::Level;
use crate::require::require;
use crate::schedule::Group;

/// A rank's group on one level.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tier {
    pub level: Level,
    pub group: Group,
    /// The position of member 0.
    pub base: u32,
    /// The group's first block, and the blocks in each of its slices.
    pub first: u32,
    pub width: u32,
    /// Whether the root's data is in this group when a scatter reaches this level.
    pub has_root: bool,
    /// Whether the rank lacks the NIC that this level needs.
    pub is_cut_off: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Coordinates<'a> {
    /// In the order in which they cut the data.
    pub tiers: heapless::Vec<Tier, LEVELS>,
    rank_map: &'a [RankMapEntry],
    pub groups: &'a [GroupRange],
}

impl<'a> Coordinates<'a> {
    /// Finds the caller on `levels`, which cover all ranks.
    pub fn locate(&mut self, view: &ParamView<'a>, levels: &[Level]) -> Result<(), Status> {
        let (param, rank_map) = (view.param, view.rank_map);
        let is_inverse = |(position, entry): (u32, &RankMapEntry)| {
            rank_map.get(entry.rank as usize).is_some_and(|own| own.position == position)
        };
        require(rank_map.is_empty() || rank_map.len() == param.rank_size as usize)?;
        require((0..).zip(rank_map).all(is_inverse))?;
        (self.rank_map, self.groups) = (rank_map, view.groups);

        let position =
            |rank: Rank| rank_map.get(rank as usize).map_or(rank, |entry| entry.position);
        let own = position(param.rank);
        let root = param.operation.shape().rooted.then(|| position(param.root));
        let tiers = match levels {
            &[inside, between] if !self.groups.is_empty() => {
                return self.locate_in_groups([inside, between], own, root);
            }
            _ => &mut self.tiers,
        };
        let nics = param.route.nics;
        let lacks_nic = nics != 0 && nics >> (own % param.route.sizes[0]) & 1 == 0;
        let (mut first, mut width) = (0, param.rank_size);
        for &level in levels {
            let Level { size, stride, inner, .. } = level;
            let digit =
                |position| if levels.len() == 1 { position } else { position / stride % size };
            let group = Group { rank: digit(own), size, root: root.map_or(0, digit), inner };
            width /= size;
            tiers.iter_mut().for_each(|earlier| earlier.has_root &= group.rank == group.root);
            let (base, is_cut_off) = (own - group.rank * stride, lacks_nic && level.number > 0);
            let tier = Tier { level, group, base, first, width, has_root: true, is_cut_off };
            tiers.push(tier).map_err(|_| Status::Internal)?;
            first += group.rank * width;
        }
        Ok(())
    }

    fn locate_in_groups(
        &mut self,
        levels: [Level; 2],
        own: u32,
        root: Option<u32>,
    ) -> Result<(), Status> {
        let groups = self.groups;
        let index = |position| groups.partition_point(|range| range.first + range.size <= position);
        let range = groups.get(index(own)).ok_or(Status::Internal)?;
        let local_root = root.filter(|&root| index(root) == index(own));
        let inside = Group::new(
            own - range.first,
            range.size,
            local_root.map_or(0, |root| root - range.first),
        );
        let between =
            Group::new(index(own) as u32, groups.len() as u32, root.map_or(0, index) as u32);
        let both = [(inside, local_root.is_some()), (between, true)];
        for (level, (group, has_root)) in levels.into_iter().zip(both) {
            let (base, is_cut_off) = (range.first, false);
            let tier = Tier { level, group, base, first: 0, width: 0, has_root, is_cut_off };
            self.tiers.push(tier).map_err(|_| Status::Internal)?;
        }
        Ok(())
    }

    /// The rank at `position`.
    #[inline]
    pub fn rank(&self, position: u32) -> Rank {
        self.rank_map.get(position as usize).map_or(position, |entry| entry.rank)
    }

    /// The position that `block` belongs to.
    #[inline]
    pub fn position(&self, block: u32) -> u32 {
        let ([outer @ .., last], []) = (self.tiers.as_slice(), self.groups) else { return block };
        let (mut position, mut rest) = (0, block);
        for tier in outer {
            position += rest / tier.width * tier.level.stride;
            rest %= tier.width;
        }
        position + rest * last.level.stride
    }
}
