//! `HcclBatchSendRecv`.

use std::cmp::Reverse;
use std::ffi::c_void;

use oxccl_plan::raw::{Buffers, Call};
use oxccl_plan::{Operation, Status};

use crate::operators::boundary::{Outcome, Problem};
use crate::operators::check::{self, memory};
use crate::operators::{Member, Platform, Road, Site};

const MAX_ITEMS: u32 = 1 << 16;

/// One send or receive. `hccl_types.h` describes the fields.
#[allow(missing_docs)]
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct HcclSendRecvItem {
    pub sendRecvType: u32,
    pub buf: *mut c_void,
    pub count: u64,
    pub dataType: u32,
    pub remoteRank: u32,
}

/// # Safety
///
/// As the other operators.
pub(super) unsafe fn run<P: Platform>(
    site: &Site<P>,
    items: *const HcclSendRecvItem,
    count: u32,
) -> Outcome<Road> {
    let (stream, comm) = (site.stream()?, site.comm()?);
    check::buffer(items.cast(), "sendRecvInfo", count > 0)?;
    if count > MAX_ITEMS {
        return Err(Problem::argument(
            Status::Parameter,
            "itemNum",
            count,
            format_args!("at most {MAX_ITEMS}"),
        ));
    }
    let items = match count as usize {
        0 => &[],
        // SAFETY: the caller's promise.
        count => unsafe { std::slice::from_raw_parts(items, count) },
    };
    let data_type = |item: &HcclSendRecvItem| check::data_type(item.dataType, "dataType", false);
    items.iter().try_for_each(|item| {
        check::count(item.count, "count").and_then(|()| data_type(item).map(drop))
    })?;
    items
        .iter()
        .try_for_each(|item| check::rank(item.remoteRank, "remoteRank", comm.size()).map(drop))?;

    let mut calls = Vec::with_capacity(items.len());
    for item in items.iter().filter(|item| item.count > 0) {
        check::buffer(item.buf, "buf", true)?;
        let operation = match item.sendRecvType {
            0 => Operation::Send,
            1 => Operation::Receive,
            other => {
                return Err(Problem::argument(
                    Status::Parameter,
                    "sendRecvType",
                    other,
                    "HCCL_SEND, HCCL_RECV",
                ));
            }
        };
        let buffers = Buffers::One(memory(item.buf, item.count, data_type(item)?));
        let call = Call {
            root: item.remoteRank as usize,
            ..Call::new(operation, data_type(item)?, buffers)
        };
        calls.push(((item.count, item.dataType), call));
    }
    // Both ends sort alike, so the order of the list only breaks ties.
    calls.sort_by_key(|&(kind, _)| Reverse(kind));
    let own = |operation| {
        let is_own =
            move |call: &Call<'_>| call.root == comm.rank() as usize && call.operation == operation;
        calls.iter().filter(move |(_, call)| is_own(call)).map(|&(kind, _)| kind)
    };
    if !own(Operation::Send).eq(own(Operation::Receive)) {
        let expect = "sends to this rank that pair up with its receives, in count and type";
        return Err(Problem::argument(Status::Parameter, "sendRecvInfo", "unpaired items", expect));
    }
    let calls: Vec<_> = calls.into_iter().map(|(_, call)| call).collect();
    // SAFETY: the caller's promise.
    unsafe { site.launch_all((comm, stream), &calls, &|log| _ = log.field("itemNum", count)) }
}
