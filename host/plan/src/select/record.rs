//! Builds a call's [`OpParam`]: the call gives its buffers, and the [`Choice`] gives its route.

use oxccl_shared::limits::{MAX_BYTES, NAME_BYTES, TAG_BYTES};
use oxccl_shared::{Block, Item, OpParam, ParamView, Rank};

use super::{Choice, tuning};
use crate::CheckedCall;

/// An [`OpParam`] that has no route yet, as [`Choice::write`] takes it.
pub type Arguments = OpParam;

// The longest operation's name and an underscore fit before any communicator's name.
const _: () = assert!(TAG_BYTES >= NAME_BYTES + 32);

impl CheckedCall {
    /// The record of this call by `rank`, with no route yet.
    pub fn op_param(&self, rank: Rank) -> OpParam {
        OpParam {
            reduce_op: self.reduce_op,
            root: self.root,
            input: self.input.addr() as u64,
            input_bytes: self.input.len() as u64,
            output: self.output.addr() as u64,
            output_bytes: self.output.len() as u64,
            ..OpParam::new(rank, self.count, self.data_type)
        }
    }
}

impl Choice<'_> {
    /// The most bytes of one transfer that move at a time. A card takes all that fits its slots.
    pub fn chunk_bytes(&self) -> u64 {
        if self.selector.platform().is_cpu() { tuning::chunk_bytes(self) } else { MAX_BYTES }
    }

    /// Puts `call`, completed with this route, and its tail in `record`, as words so that they are
    /// aligned. It allocates only if `record` is too short.
    pub fn write(&self, call: &OpParam, record: &mut Vec<u64>) {
        self.write_with(call, &[], &[], record);
    }

    /// As [`write`](Self::write), for a call with lists: an uneven call's `blocks`, which are the
    /// input's and then the output's, or a batch's `items`.
    pub fn write_with(
        &self,
        call: &OpParam,
        blocks: &[Block],
        items: &[Item],
        record: &mut Vec<u64>,
    ) {
        let Self { operation, route, slices, rank_map, groups, selector, .. } = *self;
        let (mut tag, mut end) = ([0; TAG_BYTES], 0);
        for part in [<&str>::from(operation).as_bytes(), b"_", &call.comm_name] {
            tag[end..end + part.len()].copy_from_slice(part);
            end += part.len();
        }
        let param = OpParam {
            tag,
            operation,
            op_mode: selector.platform().hardware.op_mode,
            device_type: selector.platform().hardware.device_type,
            rank_size: selector.topology.size(),
            route,
            chunk_bytes: self.chunk_bytes(),
            direct_bytes: tuning::direct_bytes(self),
            ..*call
        };
        record.clear();
        // The two sides' blocks lie end to end in the tail, so they can be written as one list.
        ParamView {
            input_blocks: blocks,
            slices,
            rank_map,
            groups,
            items,
            ..ParamView::of(&param)
        }
        .write_words(record);
    }
}
