//! `HcclBatchSendRecv`.

use std::cmp::Reverse;

use oxccl_plan::raw::Call;
use oxccl_plan::{Operation, Result, Status};

use super::argument::{Buf, HcclDataType, Named};
use super::backend::{Backend, Handles, Invocation};
use super::even::call_on_one;
use crate::ffi::{Array, In};

const MAX_ITEMS: u32 = 1 << 16;

/// One send or receive. `hccl_types.h` describes the fields.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HcclSendRecvItem {
    pub sendRecvType: u32,
    pub buf: Buf,
    pub count: u64,
    pub dataType: HcclDataType,
    pub remoteRank: u32,
}

/// A batch's list, which the header declares as `HcclSendRecvItem *`.
pub type Items<'a> = In<'a, HcclSendRecvItem>;

/// Makes the checks in HCCL's order, and gives the calls in the order in which they pair up.
pub(super) fn calls<B: Backend>(
    at: &Invocation<'_, B>,
    Named(name, items): Named<Array<'_, HcclSendRecvItem>>,
    count: Named<u32>,
) -> Result<(Handles<B>, Vec<Call<'static>>)> {
    let (stream, comm) = (at.stream()?, at.comm()?);
    if count.1 > MAX_ITEMS && !items.is_null() {
        return Err(count.refused(Status::Parameter, format_args!("at most {MAX_ITEMS}")));
    }
    let send = |item: &HcclSendRecvItem| {
        let (count, data_type) = (Named("count", item.count), Named("dataType", item.dataType));
        Ok((*item, call_on_one(Operation::Send, Named("buf", item.buf), count, data_type)?))
    };
    let mut calls = items.get(name)?.iter().map(send).collect::<Result<Vec<_>>>()?;
    for (item, call) in &mut calls {
        call.root = Named("remoteRank", item.remoteRank).check(B::size(comm))?;
    }
    calls.retain(|(item, _)| item.count > 0);
    for (item, call) in &mut calls {
        Named("buf", item.buf).check(true)?;
        call.operation = match Named("sendRecvType", item.sendRecvType) {
            Named(_, 0) => Operation::Send,
            Named(_, 1) => Operation::Receive,
            other => return Err(other.refused(Status::Parameter, "HCCL_SEND, HCCL_RECV")),
        };
    }

    // Both ends sort alike, so the order of the list only breaks ties.
    let kind = |(item, _): &(HcclSendRecvItem, _)| Reverse((item.count, item.dataType.0));
    calls.sort_by_key(kind);
    let own = |operation| {
        let own = (B::rank(comm) as usize, operation);
        calls.iter().filter(move |(_, call)| (call.root, call.operation) == own).map(kind)
    };
    if !own(Operation::Send).eq(own(Operation::Receive)) {
        let expected = "sends to this rank that pair up with its receives, in count and type";
        return Err(Named(name, "unpaired items").refused(Status::Parameter, expected));
    }
    Ok(((comm, stream), calls.into_iter().map(|(_, call)| call).collect()))
}
