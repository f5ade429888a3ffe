//! The operators by their C signatures. Each is written once, and has a plain form and, where HCCL
//! has one, a form for graph mode.
//!
//! # Safety
//!
//! The arguments of each are as `hccl.h` or `hccl_graph.h` says, and its buffers stay valid until
//! the stream has finished the call.

#![allow(unsafe_code, missing_docs, clippy::missing_safety_doc, clippy::too_many_arguments)]

use oxccl_plan::Operation::{AllGather, AllReduce, Receive, ReduceScatter, Send};
use oxccl_plan::Result;

use super::argument::Named;
use super::backend::no_vendor;
use super::log::{LogEntry, Logged};
use super::types::*;
use super::{Backend, GraphMode, Invocation, batch, even, uneven};
use crate::ffi::In;

/// A `const void *` that is null, or has a `uint64_t` for each rank of its operator's communicator.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Counts<'a>(In<'a, usize>);

/// As [`Counts`], with a row of those for each rank.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct CountMatrix<'a>(In<'a, usize>);

const _: () = assert!(size_of::<usize>() == size_of::<u64>());

impl<'a> Named<Counts<'a>> {
    #[inline(always)]
    pub(super) fn get<B: Backend>(self, comm: B::Comm) -> Result<Named<&'a [usize]>> {
        // SAFETY: an operator finds no communicator but its own.
        Ok(self.with(unsafe { self.1.0.with_len(B::size(comm) as usize) }.get(self.0)?))
    }
}

impl<'a> Named<CountMatrix<'a>> {
    pub(super) fn get<B: Backend>(self, comm: B::Comm) -> Result<Named<&'a [usize]>> {
        // SAFETY: an operator finds no communicator but its own.
        Ok(self.with(unsafe { self.1.0.with_len((B::size(comm) as usize).pow(2)) }.get(self.0)?))
    }
}

/// Exports every operator under its public name, to run on a [`Backend`].
#[macro_export]
macro_rules! export_operators {
    ($backend:ty) => {
        mod operators {
            use $crate::operators::types::*;

            use super::*;

            $crate::each_operator!($crate::export_operators, $backend);
        }
    };
    ($backend:ty; $([$($name:ident($($argument:ident: $type:ty),*) $body:block)*])*) => {
        $crate::exports! { HcclResult, "";
            $($(fn $name($($argument: $type),*) {
                // SAFETY: C has called this function by the same signature.
                unsafe { $crate::operators::entries::$name::<$backend>($($argument),*) }
            })*)*
        }
    };
}

/// Calls the macro `$then` with `$first;` and two lists in brackets: the plain operators, and those
/// of graph mode. An entry is `name(parameters) { body }`, and only this module can use the body.
#[macro_export]
macro_rules! each_operator {
    // A row has the leading parameters, by the names that HCCL reports. Then comes the method of
    // the invocation `at` that launches the call, and what makes the call from the `Named`
    // arguments.
    ($then:path, $first:tt) => {
        $crate::each_operator! { @rows $then, $first, |at|
        both {
            fn HcclAllReduce, HcclAllReduceGraphMode(
                sendBuf: Buf, recvBuf: Buf, count: u64, dataType: HcclDataType, op: HcclReduceOp
            ) => launch(even::unrooted(at, AllReduce, [sendBuf, recvBuf], count, dataType, Some(op)));

            fn HcclReduce, HcclReduceGraphMode(
                sendBuf: Buf, recvBuf: Buf, count: u64, dataType: HcclDataType, op: HcclReduceOp,
                root: u32
            ) => launch(even::reduce(at, [sendBuf, recvBuf], count, dataType, op, root));

            fn HcclBroadcast, HcclBroadcastGraphMode(
                buf: Buf, count: u64, dataType: HcclDataType, root: u32
            ) => launch(even::broadcast(at, buf, count, dataType, root));

            fn HcclAllGather, HcclAllGatherGraphMode(
                sendBuf: Buf, recvBuf: Buf, sendCount: u64, dataType: HcclDataType
            ) => launch(even::unrooted(at, AllGather, [sendBuf, recvBuf], sendCount, dataType, None));

            fn HcclReduceScatter, HcclReduceScatterGraphMode(
                sendBuf: Buf, recvBuf: Buf, recvCount: u64, dataType: HcclDataType, op: HcclReduceOp
            ) => launch(even::unrooted(
                at, ReduceScatter, [sendBuf, recvBuf], recvCount, dataType, Some(op)
            ));

            fn HcclReduceScatterV, HcclReduceScatterVGraphMode(
                sendBuf: Buf, sendCounts: Counts<'_>, sendDispls: Counts<'_>,
                recvBuf: Buf, recvCount: u64, dataType: HcclDataType, op: HcclReduceOp
            ) => launch(uneven::reduce_scatter_v(
                at, [sendBuf, recvBuf], recvCount, [sendCounts, sendDispls], dataType, op
            ));

            fn HcclAlltoAll, HcclAlltoAllGraphMode(
                sendBuf: ConstBuf, sendCount: u64, sendType: HcclDataType,
                recvBuf: ConstBuf, recvCount: u64, recvType: HcclDataType
            ) => launch(even::all_to_all(
                at, [sendBuf, recvBuf], [sendCount, recvCount], [sendType, recvType]
            ));

            fn HcclAlltoAllV, HcclAlltoAllVGraphMode(
                sendBuf: ConstBuf, sendCounts: Counts<'_>, sdispls: Counts<'_>, sendType: HcclDataType,
                recvBuf: ConstBuf, recvCounts: Counts<'_>, rdispls: Counts<'_>, recvType: HcclDataType
            ) => launch(uneven::all_to_all_v(
                at, [sendBuf, recvBuf], [[sendCounts, sdispls], [recvCounts, rdispls]],
                [sendType, recvType]
            ));

            fn HcclAlltoAllVC, HcclAlltoAllVCGraphMode(
                sendBuf: ConstBuf, sendCountMatrix: CountMatrix<'_>, sendType: HcclDataType,
                recvBuf: ConstBuf, recvType: HcclDataType
            ) => launch(uneven::all_to_all_vc(
                at, [sendBuf, recvBuf], sendCountMatrix, [sendType, recvType], &mut Vec::new()
            ));

            fn HcclSend, HcclSendGraphMode(
                sendBuf: Buf, count: u64, dataType: HcclDataType, destRank: u32
            ) => launch(even::message(at, Send, sendBuf, count, dataType, destRank));

            fn HcclRecv, HcclRecvGraphMode(
                recvBuf: Buf, count: u64, dataType: HcclDataType, srcRank: u32
            ) => launch(even::message(at, Receive, recvBuf, count, dataType, srcRank));
        }
        plain {
            fn HcclAllGatherV(
                sendBuf: Buf, sendCount: u64, recvBuf: Buf,
                recvCounts: Counts<'_>, recvDispls: Counts<'_>, dataType: HcclDataType
            ) => launch(uneven::all_gather_v(
                at, [sendBuf, recvBuf], sendCount, [recvCounts, recvDispls], dataType
            ));

            fn HcclScatter(
                sendBuf: Buf, recvBuf: Buf, recvCount: u64, dataType: HcclDataType, root: u32
            ) => launch(even::scatter(at, [sendBuf, recvBuf], recvCount, dataType, root));

            fn HcclBatchSendRecv(sendRecvInfo: Items<'_>, itemNum: u32) => launch_batch(batch::calls(
                at, sendRecvInfo.with(sendRecvInfo.1.with_len(itemNum.1 as usize)), itemNum
            ));

            fn HcclBarrier() => launch(even::barrier(at));
        }
        graph {
            // Its parameters are in another order than the plain form's.
            fn HcclAllGatherVGraphMode(
                sendBuf: Buf, recvBuf: Buf, sendCount: u64,
                recvCounts: Counts<'_>, recvDispls: Counts<'_>, dataType: HcclDataType
            ) => launch(uneven::all_gather_v(
                at, [sendBuf, recvBuf], sendCount, [recvCounts, recvDispls], dataType
            ));
        }
        }
    };
    (
        @rows $then:path, $first:tt, |$at:ident|
        both { $(fn $name:ident, $graph:ident $parameters:tt => $how:ident $call:tt;)* }
        plain { $(fn $lone:ident $lone_parameters:tt => $lone_how:ident $lone_call:tt;)* }
        graph { $(fn $only:ident $only_parameters:tt => $only_how:ident $only_call:tt;)* }
    ) => {
        $crate::each_operator! {
            @lists $then, $first, |$at|
            [$($name $parameters $how $call)* $($lone $lone_parameters $lone_how $lone_call)*]
            [$($graph $parameters $how $call)* $($only $only_parameters $only_how $only_call)*]
        }
    };
    (
        @lists $then:path, $first:tt, |$at:ident|
        [$($name:ident($($argument:ident: $type:ty),*) $how:ident($call:expr))*]
        [$($graph:ident($($graph_argument:ident: $graph_type:ty),*) launch($graph_call:expr))*]
    ) => {
        $then! {
            $first;
            [$($name($($argument: $type,)* comm: HcclComm, stream: aclrtStream) {
                type Operator = unsafe extern "C" fn($($type,)* HcclComm, aclrtStream) -> HcclResult;
                let forward = move |address| {
                    std::mem::transmute::<*const c_void, Operator>(address)($($argument,)* comm, stream)
                };
                let $at = &Invocation::<B>::new(stringify!($name), comm, stream)?;
                run!($at.$how($call, forward), $($argument)*)
            })*]
            [$($graph(
                $($graph_argument: $graph_type,)*
                group: Str<'_>,
                stream: aclrtStream,
                tag: Str<'_>,
                streams: *mut *mut c_void,
                streamCount: usize,
                scratchMemAddr: *mut c_void,
                scratchMemSize: u64
            ) {
                let streams = if streams.is_null() { 0 } else { streamCount };
                let scratch_bytes = if scratchMemAddr.is_null() { 0 } else { scratchMemSize };
                let graph = GraphMode { tag, streams, scratch_bytes };
                let $at = &Invocation::<B>::in_graph(stringify!($graph), group, stream, graph)?;
                run!($at.launch($graph_call, no_vendor), $($graph_argument)*)
            })*]
        }
    };
}

/// Names each argument, and launches what `$call` makes of them.
macro_rules! run {
    ($at:ident.$how:ident($call:expr, $forward:expr), $($argument:ident)*) => {{
        $(let $argument = Named(stringify!($argument), $argument);)*
        let describe = move |_comm, _entry: &mut LogEntry| { $($argument.log::<B>(_comm, _entry);)* };
        $at.$how($call?, describe, $forward)
    }};
}

macro_rules! define {
    ((); $([$($name:ident($($argument:ident: $type:ty),*) $body:block)*])*) => {$($(
        #[inline(always)]
        pub unsafe fn $name<B: Backend>($($argument: $type),*) -> Result<()> {
            // SAFETY: each call has the lengths that the header gives its buffers, and
            // `Invocation::forward` takes only a function with this signature.
            unsafe { $body }
        }
    )*)*};
}

each_operator!(define, ());
