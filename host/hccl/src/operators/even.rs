//! The operators with one count. Each makes its checks in HCCL's order, and gives its call.

use oxccl_plan::raw::{Buffers, Call, NONE};
use oxccl_plan::{DataType, Operation, ReduceOp, Result, Status};
use oxccl_shared::Extent;

use super::argument::{Buf, HcclDataType, HcclReduceOp, Named};
use super::backend::{Backend, Handles, Invocation};

/// The call of an `operation` whose blocks have `count` elements, among `size` ranks.
#[inline(always)]
fn call(
    operation: Operation,
    [send, receive]: [Named<Buf>; 2],
    count: Named<u64>,
    data_type: Named<HcclDataType>,
    size: u32,
) -> Result<Call<'static>> {
    let (count, data_type, shape) =
        (count.check()?, data_type.check(operation)?, operation.shape());
    let total = |extent| if extent == Extent::PerRank { count * u64::from(size) } else { count };
    let input = send.memory(total(shape.input.extent), data_type);
    let output = receive.memory(total(shape.output.extent), data_type);
    Ok(Call::new(operation, data_type, Buffers::Two(input, output)))
}

/// The call of an `operation` with one buffer.
#[inline(always)]
pub(super) fn call_on_one(
    operation: Operation,
    buffer: Named<Buf>,
    count: Named<u64>,
    data_type: Named<HcclDataType>,
) -> Result<Call<'static>> {
    let (count, data_type) = (count.check()?, data_type.check(operation)?);
    Ok(Call::new(operation, data_type, Buffers::One(buffer.memory(count, data_type))))
}

/// All-reduce, reduce-scatter and all-gather, which make the same checks.
#[inline(always)]
pub(super) fn unrooted<B: Backend>(
    at: &Invocation<'_, B>,
    operation: Operation,
    buffers @ [send, receive]: [Named<Buf>; 2],
    count: Named<u64>,
    data_type: Named<HcclDataType>,
    op: Option<Named<HcclReduceOp>>,
) -> Result<(Handles<B>, Call<'static>)> {
    let (stream, comm) = (at.stream()?, at.comm()?);
    send.check(count.1 > 0)?;
    receive.check(count.1 > 0)?;
    at.tag()?;
    let call = call(operation, buffers, count, data_type, B::size(comm))?;
    Ok(((comm, stream), Call { op: op.map_or(Ok(ReduceOp::Sum), |op| op.check())?, ..call }))
}

#[inline(always)]
pub(super) fn reduce<B: Backend>(
    at: &Invocation<'_, B>,
    buffers @ [send, receive]: [Named<Buf>; 2],
    count: Named<u64>,
    data_type: Named<HcclDataType>,
    op: Named<HcclReduceOp>,
    root: Named<u32>,
) -> Result<(Handles<B>, Call<'static>)> {
    let comm = at.comm()?;
    send.check(count.1 > 0)?;
    receive.check(count.1 > 0)?;
    let (stream, _) = (at.stream()?, at.tag()?);
    let call = call(Operation::Reduce, buffers, count, data_type, B::size(comm))?;
    Ok(((comm, stream), Call { op: op.check()?, root: root.check(B::size(comm))?, ..call }))
}

#[inline(always)]
pub(super) fn scatter<B: Backend>(
    at: &Invocation<'_, B>,
    buffers @ [send, receive]: [Named<Buf>; 2],
    count: Named<u64>,
    data_type: Named<HcclDataType>,
    root: Named<u32>,
) -> Result<(Handles<B>, Call<'static>)> {
    let comm = at.comm()?;
    receive.check(count.1 > 0)?;
    send.check(count.1 > 0 && root.1 == B::rank(comm))?;
    let (stream, root) = (at.stream()?, root.check(B::size(comm))?);
    let call = call(Operation::Scatter, buffers, count, data_type, B::size(comm))?;
    Ok(((comm, stream), Call { root, ..call }))
}

#[inline(always)]
pub(super) fn all_to_all<B: Backend>(
    at: &Invocation<'_, B>,
    buffers @ [send, receive]: [Named<Buf>; 2],
    [count, receive_count]: [Named<u64>; 2],
    [data_type, receive_type]: [Named<HcclDataType>; 2],
) -> Result<(Handles<B>, Call<'static>)> {
    let comm = at.comm()?;
    send.check(count.1 > 0)?;
    receive.check(receive_count.1 > 0)?;
    receive_count.check_equal(count)?;
    receive_type.check_equal(data_type)?;
    let stream = at.stream()?;
    receive.check_apart(send)?;
    at.tag()?;
    Ok(((comm, stream), call(Operation::AllToAll, buffers, count, data_type, B::size(comm))?))
}

#[inline(always)]
pub(super) fn broadcast<B: Backend>(
    at: &Invocation<'_, B>,
    buffer: Named<Buf>,
    count: Named<u64>,
    data_type: Named<HcclDataType>,
    root: Named<u32>,
) -> Result<(Handles<B>, Call<'static>)> {
    let comm = at.comm()?;
    buffer.check(count.1 > 0)?;
    let (stream, root, _) = (at.stream()?, root.check(B::size(comm))?, at.tag()?);
    let call = call_on_one(Operation::Broadcast, buffer, count, data_type)?;
    Ok(((comm, stream), Call { root, ..call }))
}

#[inline(always)]
pub(super) fn message<B: Backend>(
    at: &Invocation<'_, B>,
    operation: Operation,
    buffer: Named<Buf>,
    count: Named<u64>,
    data_type: Named<HcclDataType>,
    peer: Named<u32>,
) -> Result<(Handles<B>, Call<'static>)> {
    let comm = at.comm()?;
    buffer.check(count.1 > 0)?;
    let (stream, _) = (at.stream()?, at.tag()?);
    let call = call_on_one(operation, buffer, count, data_type)?;
    if peer.1 == B::rank(comm) {
        return Err(peer.refused(Status::NotSupported, "another rank"));
    }
    Ok(((comm, stream), Call { root: peer.check(B::size(comm))?, ..call }))
}

#[inline(always)]
pub(super) fn barrier<B: Backend>(at: &Invocation<'_, B>) -> Result<(Handles<B>, Call<'static>)> {
    let (stream, comm) = (at.stream()?, at.comm()?);
    Ok(((comm, stream), Call::new(Operation::Barrier, DataType::Uint8, Buffers::One(NONE))))
}
