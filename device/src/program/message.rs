//! The programs of sends and receives, which have no route.

use oxccl_shared::{Algorithm, Direction, OpParam, ParamView, Rank, Status};

use super::{Phase, Program, Role, SliceLayout, Tier, UserBuffer, levels};
use crate::fabric::Buffer;
use crate::schedule::{Group, Mesh, Receive, Schedule, Send};

impl<'a> Program<'a> {
    /// The program of item `index` of a checked batch.
    pub fn of_item(view: &ParamView<'a>, index: u32, chunk_bytes: u64) -> Result<Self, Status> {
        let item = view.items.get(index as usize).ok_or(Status::Internal)?;
        let bytes = item.bytes;
        let user_buffer = |index| UserBuffer {
            buffer: Buffer::Item(index),
            bytes,
            layout: SliceLayout::Whole(bytes),
        };
        let mut program = Self {
            input: user_buffer(index),
            output: user_buffer(index),
            ..Self::new(view, chunk_bytes)
        };
        if item.peer == view.param.rank {
            let pair = crate::batch::own_pairs(view).find(|&(send, _)| send == index);
            program.output = user_buffer(pair.ok_or(Status::Internal)?.1);
            program.single(Phase::new(&Mesh::FromRoot, Role::Scatter, 0), Group::new(0, 1, 0))?;
        } else {
            program.message(view.param, item.direction, item.peer)?;
        }
        Ok(program)
    }

    pub(super) fn message(
        &mut self,
        param: &OpParam,
        direction: Direction,
        peer: Rank,
    ) -> Result<(), Status> {
        let schedule: &dyn Schedule = match direction {
            Direction::Send => &Send,
            Direction::Receive => &Receive,
        };
        self.single(
            Phase::new(schedule, Role::Message, 0),
            Group::new(param.rank, param.rank_size, peer),
        )
    }

    /// Makes this a program of one step, in a group whose members' numbers are their ranks.
    fn single(&mut self, phase: Phase, group: Group) -> Result<(), Status> {
        let level = levels::flat(Algorithm::MESH, group.size)?;
        let tier =
            Tier { level, group, base: 0, first: 0, width: 1, has_root: true, is_cut_off: false };
        self.coordinates.tiers.push(tier).map_err(|_| Status::Internal)?;
        self.phases.push(phase).map_err(|_| Status::Internal)?;
        self.count_chunks(group.size);
        Ok(())
    }
}
