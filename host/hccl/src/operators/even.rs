//! The operators with one count. Each makes its checks in HCCL's order, which decides the status
//! when several arguments are wrong, and then launches.
//!
//! # Safety
//!
//! For every function here: as the crate, with buffers valid until the stream has finished the
//! call.

use std::ffi::c_void;

use oxccl_plan::raw::{Buffers, Call, NONE};
use oxccl_plan::{DataType, Operation, Status};

use crate::operators::boundary::{Outcome, Problem};
use crate::operators::check::{self, memory};
use crate::operators::{Member, Platform, Road, Site, Target};

pub(super) type Pointer = *const c_void;

/// The arguments of an operator with one count, as C gave them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Even {
    pub send: Pointer,
    pub receive: Pointer,
    pub count: u64,
    pub data_type: u32,
}

impl Even {
    #[inline(always)]
    fn check_buffers(&self) -> Outcome {
        check::buffer(self.send, "sendBuf", self.count > 0)?;
        check::buffer(self.receive, "recvBuf", self.count > 0)
    }

    #[inline(always)]
    fn check_elements(&self, name: &'static str, operation: Operation) -> Outcome<DataType> {
        check::count(self.count, name)?;
        check::data_type(self.data_type, "dataType", operation.shape().reduces)
    }

    /// The call, whose buffers have these numbers of blocks.
    #[inline(always)]
    fn call(&self, operation: Operation, data_type: DataType, blocks: [u32; 2]) -> Call<'static> {
        let side = |pointer, blocks| memory(pointer, self.count * u64::from(blocks), data_type);
        Call::new(
            operation,
            data_type,
            Buffers::Two(side(self.send, blocks[0]), side(self.receive, blocks[1])),
        )
    }

    #[inline(always)]
    unsafe fn launch<P: Platform>(
        self,
        site: &Site<P>,
        target: Target<P>,
        count: &'static str,
        call: Call<'_>,
    ) -> Outcome<Road> {
        let Call { operation, data_type, op, root, .. } = call;
        // SAFETY: see the module.
        unsafe {
            site.launch(target, call, move |log| {
                log.pointer("sendBuf", self.send).pointer("recvBuf", self.receive);
                log.field(count, self.count).data_type("dataType", data_type);
                operation.shape().reduces.then(|| log.field("reduceOp", op));
                operation.shape().rooted.then(|| log.field("root", root));
            })
        }
    }
}

#[inline(always)]
pub(super) unsafe fn reduce<P: Platform>(
    site: &Site<P>,
    even: Even,
    op: u32,
    root: u32,
) -> Outcome<Road> {
    let comm = site.comm()?;
    even.check_buffers()?;
    let stream = site.stream()?;
    site.tag()?;
    let data_type = even.check_elements("count", Operation::Reduce)?;
    let (op, root) = (check::reduce_op(op)?, check::rank(root, "root", comm.size())?);
    let call = Call { op, root, ..even.call(Operation::Reduce, data_type, [1, 1]) };
    // SAFETY: see the module.
    unsafe { even.launch(site, (comm, stream), "count", call) }
}

/// All-reduce, reduce-scatter and all-gather, which make the same checks.
#[inline(always)]
pub(super) unsafe fn unrooted<P: Platform>(
    site: &Site<P>,
    operation: Operation,
    even: Even,
    op: u32,
) -> Outcome<Road> {
    let (stream, comm) = (site.stream()?, site.comm()?);
    even.check_buffers()?;
    let (count, blocks) = match operation {
        Operation::ReduceScatter => ("recvCount", [comm.size(), 1]),
        Operation::AllGather => ("sendCount", [1, comm.size()]),
        _ => ("count", [1, 1]),
    };
    site.tag()?;
    let data_type = even.check_elements(count, operation)?;
    let call = Call { op: check::reduce_op(op)?, ..even.call(operation, data_type, blocks) };
    // SAFETY: see the module.
    unsafe { even.launch(site, (comm, stream), count, call) }
}

#[inline(always)]
pub(super) unsafe fn scatter<P: Platform>(site: &Site<P>, even: Even, root: u32) -> Outcome<Road> {
    let comm = site.comm()?;
    check::buffer(even.receive, "recvBuf", even.count > 0)?;
    check::buffer(even.send, "sendBuf", even.count > 0 && root == comm.rank())?;
    let (stream, root) = (site.stream()?, check::rank(root, "root", comm.size())?);
    let data_type = even.check_elements("recvCount", Operation::Scatter)?;
    let call = Call { root, ..even.call(Operation::Scatter, data_type, [comm.size(), 1]) };
    // SAFETY: see the module.
    unsafe { even.launch(site, (comm, stream), "recvCount", call) }
}

#[inline(always)]
pub(super) unsafe fn broadcast<P: Platform>(
    site: &Site<P>,
    buffer: Pointer,
    count: u64,
    data_type: u32,
    root: u32,
) -> Outcome<Road> {
    let comm = site.comm()?;
    check::buffer(buffer, "buf", count > 0)?;
    let (stream, root) = (site.stream()?, check::rank(root, "root", comm.size())?);
    site.tag()?;
    check::count(count, "count")?;
    let data_type = check::data_type(data_type, "dataType", false)?;
    let call = Call {
        root,
        ..Call::new(Operation::Broadcast, data_type, Buffers::One(memory(buffer, count, data_type)))
    };
    // SAFETY: see the module.
    unsafe {
        site.launch((comm, stream), call, move |log| {
            log.pointer("buf", buffer)
                .field("count", count)
                .data_type("dataType", data_type)
                .field("root", root);
        })
    }
}

#[inline(always)]
pub(super) unsafe fn message<P: Platform>(
    site: &Site<P>,
    operation: Operation,
    buffer: Pointer,
    count: u64,
    data_type: u32,
    peer: u32,
) -> Outcome<Road> {
    let [buffer_name, peer_name] =
        if operation == Operation::Send { ["sendBuf", "destRank"] } else { ["recvBuf", "srcRank"] };
    let comm = site.comm()?;
    check::buffer(buffer, buffer_name, count > 0)?;
    let stream = site.stream()?;
    site.tag()?;
    check::count(count, "count")?;
    let data_type = check::data_type(data_type, "dataType", false)?;
    if peer == comm.rank() {
        return Err(Problem::argument(Status::NotSupported, peer_name, peer, "another rank"));
    }
    let root = check::rank(peer, peer_name, comm.size())?;
    let buffers = Buffers::One(memory(buffer, count, data_type));
    let describe = |log: &mut crate::operators::log::Entry| {
        log.pointer(buffer_name, buffer)
            .field("count", count)
            .data_type("dataType", data_type)
            .field(peer_name, peer);
    };
    // SAFETY: see the module.
    unsafe {
        if count == 0 {
            return site.launch_all((comm, stream), &[], &describe);
        }
        site.launch(
            (comm, stream),
            Call { root, ..Call::new(operation, data_type, buffers) },
            describe,
        )
    }
}

#[inline(always)]
pub(super) unsafe fn barrier<P: Platform>(site: &Site<P>) -> Outcome<Road> {
    let (stream, comm) = (site.stream()?, site.comm()?);
    let call = Call::new(Operation::Barrier, DataType::Uint8, Buffers::One(NONE));
    // SAFETY: the call has no buffers.
    unsafe { site.launch((comm, stream), call, |_| ()) }
}

#[inline]
pub(super) fn equal(name: &'static str, value: u64, other: &str, expected: u64) -> Outcome {
    if value != expected {
        return Err(Problem::argument(
            Status::Parameter,
            name,
            value,
            format_args!("{other}, which is {expected}"),
        ));
    }
    Ok(())
}

#[inline]
pub(super) fn apart(send: Pointer, receive: Pointer) -> Outcome {
    if send == receive && !send.is_null() {
        return Err(Problem::argument(
            Status::Parameter,
            "recvBuf",
            format_args!("{receive:p}"),
            "a buffer other than sendBuf",
        ));
    }
    Ok(())
}

#[inline(always)]
pub(super) unsafe fn all_to_all<P: Platform>(
    site: &Site<P>,
    even: Even,
    receive_count: u64,
    receive_type: u32,
) -> Outcome<Road> {
    let comm = site.comm()?;
    check::buffer(even.send, "sendBuf", even.count > 0)?;
    check::buffer(even.receive, "recvBuf", receive_count > 0)?;
    equal("recvCount", receive_count, "sendCount", even.count)?;
    equal("recvType", receive_type.into(), "sendType", even.data_type.into())?;
    let stream = site.stream()?;
    apart(even.send, even.receive)?;
    site.tag()?;
    check::count(even.count, "sendCount")?;
    let data_type = check::data_type(even.data_type, "sendType", false)?;
    // SAFETY: see the module.
    unsafe {
        site.launch(
            (comm, stream),
            even.call(Operation::AllToAll, data_type, [comm.size(); 2]),
            move |log| {
                log.pointer("sendBuf", even.send).pointer("recvBuf", even.receive);
                log.field("sendCount", even.count).field("recvCount", even.count);
                log.data_type("sendType", data_type).data_type("recvType", data_type);
            },
        )
    }
}
