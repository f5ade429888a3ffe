//! The operators' C entries. Each is written once, and exported in its plain form and, where HCCL
//! has one, in graph mode.

use std::ffi::{c_char, c_void};

use oxccl::Operation::{AllGather, AllReduce, Receive, ReduceScatter, Send};

use super::batch::{self, HcclSendRecvItem};
use super::launch::Site;
use super::operators::{self, Even};
use super::{HcclComm, HcclDataType, HcclReduceOp, graph, uneven};
use crate::acl::aclrtStream;
use crate::boundary::exports;

/// Each row gives the leading parameters, and the call to make with `$site`.
macro_rules! entries {
    (
        |$site:ident|
        both { $(fn $name:ident, $graph:ident($($argument:ident: $type:ty),*) => $call:expr;)* }
        plain { $(fn $lone:ident($($lone_argument:ident: $lone_type:ty),*) => $lone_call:expr;)* }
        graph { $(fn $only:ident($($only_argument:ident: $only_type:ty),*) => $only_call:expr;)* }
    ) => {
        entries!(@export |$site|
            [
                $($name($($argument: $type),*) => $call;)*
                $($lone($($lone_argument: $lone_type),*) => $lone_call;)*
            ]
            [
                $($graph($($argument: $type),*) => $call;)*
                $($only($($only_argument: $only_type),*) => $only_call;)*
            ]
        );
    };
    (
        @export |$site:ident|
        [$($name:ident($($argument:ident: $type:ty),*) => $call:expr;)*]
        [$($graph:ident($($graph_argument:ident: $graph_type:ty),*) => $graph_call:expr;)*]
    ) => {
        exports! { HcclResult, "oxccl_";
            $(fn $name($($argument: $type,)* comm: HcclComm, stream: aclrtStream) {
                let $site = &Site::new(stringify!($name), comm, stream)?;
                // SAFETY: see the crate.
                unsafe { $call }
            })*

            // The CPU's algorithms need no other stream, and no scratch memory.
            $(fn $graph(
                $($graph_argument: $graph_type,)*
                group: *const c_char,
                stream: aclrtStream,
                tag: *const c_char,
                _streams: *mut *mut c_void,
                _stream_count: usize,
                _scratch: *mut c_void,
                _scratch_bytes: u64,
            ) {
                let site = Site::new(stringify!($graph), HcclComm::NULL, stream)?;
                // SAFETY: see the crate.
                let $site = &unsafe { site.tagged(graph::find(group)?, tag) };
                // SAFETY: see the crate.
                unsafe { $graph_call }
            })*
        }
    };
}

#[inline(always)]
fn even(send: *const c_void, receive: *const c_void, count: u64, data_type: u32) -> Even {
    Even { send, receive, count, data_type }
}

entries! {
    |site|
    both {
        fn HcclAllReduce, HcclAllReduceGraphMode(
            send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType, op: HcclReduceOp
        ) => operators::unrooted(site, AllReduce, even(send, receive, count, of), op);

        fn HcclReduce, HcclReduceGraphMode(
            send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType, op: HcclReduceOp,
            root: u32
        ) => operators::reduce(site, even(send, receive, count, of), op, root);

        fn HcclBroadcast, HcclBroadcastGraphMode(
            buffer: *mut c_void, count: u64, of: HcclDataType, root: u32
        ) => operators::broadcast(site, buffer, count, of, root);

        fn HcclAllGather, HcclAllGatherGraphMode(
            send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType
        ) => operators::unrooted(site, AllGather, even(send, receive, count, of), 0);

        fn HcclReduceScatter, HcclReduceScatterGraphMode(
            send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType, op: HcclReduceOp
        ) => operators::unrooted(site, ReduceScatter, even(send, receive, count, of), op);

        fn HcclReduceScatterV, HcclReduceScatterVGraphMode(
            send: *mut c_void, counts: *const c_void, starts: *const c_void, receive: *mut c_void,
            count: u64, of: HcclDataType, op: HcclReduceOp
        ) => uneven::reduce_scatter_v(site, even(send, receive, count, of), [counts, starts], op);

        fn HcclAlltoAll, HcclAlltoAllGraphMode(
            send: *const c_void, count: u64, of: HcclDataType,
            receive: *const c_void, receive_count: u64, receive_of: HcclDataType
        ) => operators::all_to_all(site, even(send, receive, count, of), receive_count, receive_of);

        fn HcclAlltoAllV, HcclAlltoAllVGraphMode(
            send: *const c_void, sent: *const c_void, from: *const c_void, of: HcclDataType,
            receive: *const c_void, got: *const c_void, to: *const c_void, into: HcclDataType
        ) => uneven::all_to_all_v(site, [send, receive], [[sent, from], [got, to]], [of, into]);

        fn HcclAlltoAllVC, HcclAlltoAllVCGraphMode(
            send: *const c_void, matrix: *const c_void, of: HcclDataType,
            receive: *const c_void, into: HcclDataType
        ) => uneven::all_to_all_vc(site, [send, receive], matrix, [of, into]);

        fn HcclSend, HcclSendGraphMode(
            buffer: *mut c_void, count: u64, of: HcclDataType, peer: u32
        ) => operators::message(site, Send, buffer, count, of, peer);

        fn HcclRecv, HcclRecvGraphMode(
            buffer: *mut c_void, count: u64, of: HcclDataType, peer: u32
        ) => operators::message(site, Receive, buffer, count, of, peer);
    }
    plain {
        fn HcclAllGatherV(
            send: *mut c_void, count: u64, receive: *mut c_void,
            counts: *const c_void, starts: *const c_void, of: HcclDataType
        ) => uneven::all_gather_v(site, even(send, receive, count, of), [counts, starts]);

        fn HcclScatter(
            send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType, root: u32
        ) => operators::scatter(site, even(send, receive, count, of), root);

        fn HcclBatchSendRecv(
            items: *mut HcclSendRecvItem, count: u32
        ) => batch::run(site, items, count);

        fn HcclBarrier() => operators::barrier(site);
    }
    graph {
        // Its parameters are in another order than the plain form's.
        fn HcclAllGatherVGraphMode(
            send: *mut c_void, receive: *mut c_void, count: u64,
            counts: *const c_void, starts: *const c_void, of: HcclDataType
        ) => uneven::all_gather_v(site, even(send, receive, count, of), [counts, starts]);
    }
}
