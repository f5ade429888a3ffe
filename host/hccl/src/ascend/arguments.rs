//! The arguments of a kernel launch.

use oxccl_device::Cutter;
use oxccl_plan::BorrowedCall;
use oxccl_plan::select::Choice;
use oxccl_shared::limits::TAG_BYTES;
use oxccl_shared::{
    Algorithm, Block, DataType, Item, Modes, OpMode, OpParam, Operation, Rank, Route, Window,
};
use zerocopy::{IntoBytes, TryFromBytes};

use super::abi::Thread;
use super::acl::DeviceMemory;
use super::communicator::BatchItem;

/// An [`OpParam`] and its tail. Every address in it comes from a validated call or a
/// [`DeviceMemory`].
#[derive(Debug)]
pub(super) struct KernelArgs(Vec<u64>);

impl KernelArgs {
    /// The record of a collective `call` by `rank`, with these `modes` added.
    pub fn collective(
        choice: &Choice<'_>,
        call: &BorrowedCall<'_>,
        comm_name: &str,
        rank: Rank,
        modes: Modes,
    ) -> Self {
        let param = call.op_param(rank).named(comm_name);
        Self::write(choice, OpParam { modes: param.modes | modes, ..param }, call.blocks(), &[])
    }

    /// The record of a batch with no messages.
    pub fn empty_batch(choice: &Choice<'_>, rank: Rank) -> Self {
        Self::write(choice, OpParam::new(rank, 0, DataType::Uint8), &[], &[])
    }

    /// The records that a batch of any size is cut into.
    pub fn batch(
        choice: &Choice<'_>,
        messages: &[BatchItem],
        comm_name: &str,
        cutter: Cutter,
    ) -> Vec<Self> {
        let item = |&BatchItem { buffer, direction, peer }: &BatchItem| Item {
            address: buffer.address(),
            bytes: buffer.bytes(),
            direction,
            peer,
        };
        let (mut items, mut records) = (Vec::from_iter(messages.iter().map(item)), Vec::new());
        let param = OpParam::new(cutter.rank, 0, DataType::Uint8).named(comm_name);
        items.sort_by_key(|item| cutter.order(item));
        cutter.cut(&items, |items| records.push(Self::write(choice, param, &[], items)));
        records
    }

    fn write(choice: &Choice<'_>, mut param: OpParam, blocks: &[Block], items: &[Item]) -> Self {
        let mut words = Vec::new();
        param.modes |= Modes::SIGNED;
        choice.write_with(&param, blocks, items, &mut words);
        Self(words)
    }

    /// The record of launch number `sequence`, which only compares this launch's signatures.
    pub fn comparison(&self, sequence: u64) -> Self {
        let param = OpParam {
            header: OpParam::header(0),
            operation: Operation::Barrier,
            modes: Modes::SIGNED | Modes::COMPARE_ONLY,
            route: Route::flat(self.param().rank_size, Algorithm::MESH),
            sequence,
            window: Window::default(),
            ..*self.param()
        };
        let mut words = vec![0; size_of::<OpParam>() / 8];
        words.as_mut_bytes().copy_from_slice(param.as_bytes());
        Self(words)
    }

    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    pub fn param(&self) -> &OpParam {
        OpParam::try_ref_from_prefix(self.as_bytes()).expect("it starts with an OpParam").0
    }

    fn param_mut(&mut self) -> &mut OpParam {
        OpParam::try_mut_from_prefix(self.0.as_mut_bytes()).expect("it starts with an OpParam").0
    }

    /// Makes it a call of graph mode.
    pub fn set_tag(&mut self, tag: &str) {
        let (param, tag) = (self.param_mut(), &tag.as_bytes()[..tag.len().min(TAG_BYTES - 1)]);
        (param.op_mode, param.tag) = (OpMode::Graph, [0; TAG_BYTES]);
        param.tag[..tag.len()].copy_from_slice(tag);
    }

    /// Names the resource `context`, and the `window` of the call's tasks that is to be queued.
    pub fn set_work(&mut self, context: DeviceMemory, window: Window) {
        let param = self.param_mut();
        (param.resources, param.resources_bytes) = (context.address(), context.bytes());
        param.window = window;
    }

    /// Names the thread of the caller's `stream`, and the launch's number.
    pub fn set_order(&mut self, stream: Thread, sequence: u64) {
        let param = self.param_mut();
        (param.stream, param.sequence) = (stream.number(), sequence);
    }
}
