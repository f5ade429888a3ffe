//! The operators by their C names. Each is written once, and has a plain form and, where HCCL has
//! one, a form for graph mode.

// `hccl.h` and `hccl_graph.h` describe each, and the crate says what is safe.
#![allow(missing_docs, clippy::missing_safety_doc, clippy::too_many_arguments)]

use std::ffi::CStr;
use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use oxccl_plan::Operation::{AllGather, AllReduce, Receive, ReduceScatter, Send};
use oxccl_plan::Status;

use crate::operators::boundary::{Outcome, Problem};
use crate::operators::even::{self, Even};
use crate::operators::types::*;
use crate::operators::{Graph, Platform, Road, Site, batch, uneven};

/// Exports every operator under its public name, to run on a [`Platform`].
#[macro_export]
macro_rules! export_operators {
    ($platform:ty) => {
        mod operators {
            use $crate::operators::types::*;

            use super::*;

            $crate::each_operator!($crate::export_operators, $platform);
        }
    };
    ($platform:ty; $([$($name:ident($($argument:ident: $type:ty),*) $body:block)*])*) => {
        $crate::exports! { $crate::ffi::HcclResult, "";
            $($(fn $name($($argument: $type),*) {
                // SAFETY: see the crate.
                unsafe { $crate::operators::entries::$name::<$platform>($($argument),*) }
            })*)*
        }
    };
}

/// Calls the macro `$then` with `$first;` and two lists in brackets: the plain operators, and those
/// of graph mode. An entry is `name(parameters) { body }`, and the body is of use only here.
#[macro_export]
macro_rules! each_operator {
    // Each row gives the leading parameters, and the call to make with `site`.
    ($then:path, $first:tt) => {
        $crate::each_operator! { @rows $then, $first, |site|
        both {
            fn HcclAllReduce, HcclAllReduceGraphMode(
                send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType,
                op: HcclReduceOp
            ) => even::unrooted(site, AllReduce, buffers(send, receive, count, of), op);

            fn HcclReduce, HcclReduceGraphMode(
                send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType,
                op: HcclReduceOp, root: u32
            ) => even::reduce(site, buffers(send, receive, count, of), op, root);

            fn HcclBroadcast, HcclBroadcastGraphMode(
                buffer: *mut c_void, count: u64, of: HcclDataType, root: u32
            ) => even::broadcast(site, buffer, count, of, root);

            fn HcclAllGather, HcclAllGatherGraphMode(
                send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType
            ) => even::unrooted(site, AllGather, buffers(send, receive, count, of), 0);

            fn HcclReduceScatter, HcclReduceScatterGraphMode(
                send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType,
                op: HcclReduceOp
            ) => even::unrooted(site, ReduceScatter, buffers(send, receive, count, of), op);

            fn HcclReduceScatterV, HcclReduceScatterVGraphMode(
                send: *mut c_void, counts: *const c_void, starts: *const c_void,
                receive: *mut c_void, count: u64, of: HcclDataType, op: HcclReduceOp
            ) => uneven::reduce_scatter_v(
                site, buffers(send, receive, count, of), [counts, starts], op
            );

            fn HcclAlltoAll, HcclAlltoAllGraphMode(
                send: *const c_void, count: u64, of: HcclDataType,
                receive: *const c_void, receive_count: u64, receive_of: HcclDataType
            ) => even::all_to_all(
                site, buffers(send, receive, count, of), receive_count, receive_of
            );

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
            ) => even::message(site, Send, buffer, count, of, peer);

            fn HcclRecv, HcclRecvGraphMode(
                buffer: *mut c_void, count: u64, of: HcclDataType, peer: u32
            ) => even::message(site, Receive, buffer, count, of, peer);
        }
        plain {
            fn HcclAllGatherV(
                send: *mut c_void, count: u64, receive: *mut c_void,
                counts: *const c_void, starts: *const c_void, of: HcclDataType
            ) => uneven::all_gather_v(site, buffers(send, receive, count, of), [counts, starts]);

            fn HcclScatter(
                send: *mut c_void, receive: *mut c_void, count: u64, of: HcclDataType, root: u32
            ) => even::scatter(site, buffers(send, receive, count, of), root);

            fn HcclBatchSendRecv(
                items: *mut HcclSendRecvItem, count: u32
            ) => batch::run(site, items, count);

            fn HcclBarrier() => even::barrier(site);
        }
        graph {
            // Its parameters are in another order than the plain form's.
            fn HcclAllGatherVGraphMode(
                send: *mut c_void, receive: *mut c_void, count: u64,
                counts: *const c_void, starts: *const c_void, of: HcclDataType
            ) => uneven::all_gather_v(site, buffers(send, receive, count, of), [counts, starts]);
        }
        }
    };
    (
        @rows $then:path, $first:tt, |$site:ident|
        both { $(fn $name:ident, $graph:ident($($argument:ident: $type:ty),*) => $call:expr;)* }
        plain { $(fn $lone:ident($($lone_argument:ident: $lone_type:ty),*) => $lone_call:expr;)* }
        graph { $(fn $only:ident($($only_argument:ident: $only_type:ty),*) => $only_call:expr;)* }
    ) => {
        $crate::each_operator! {
            @lists $then, $first, |$site|
            [
                $($name($($argument: $type),*) => $call;)*
                $($lone($($lone_argument: $lone_type),*) => $lone_call;)*
            ]
            [
                $($graph($($argument: $type),*) => $call;)*
                $($only($($only_argument: $only_type),*) => $only_call;)*
            ]
        }
    };
    (
        @lists $then:path, $first:tt, |$site:ident|
        [$($name:ident($($argument:ident: $type:ty),*) => $call:expr;)*]
        [$($graph:ident($($graph_argument:ident: $graph_type:ty),*) => $graph_call:expr;)*]
    ) => {
        $then! {
            $first;
            [$($name($($argument: $type,)* comm: HcclComm, stream: aclrtStream) {
                let $site = &Site::<P>::new(stringify!($name), comm, stream)?;
                $call
            })*]
            [$($graph(
                $($graph_argument: $graph_type,)*
                group: *const c_char,
                stream: aclrtStream,
                tag: *const c_char,
                streams: *mut *mut c_void,
                stream_count: usize,
                scratch: *mut c_void,
                scratch_bytes: u64
            ) {
                let streams = slice_from_raw_parts(streams, stream_count);
                let scratch = slice_from_raw_parts_mut(scratch.cast(), scratch_bytes as usize);
                let graph = Graph { tag, streams, scratch };
                let $site = &Site::<P>::in_graph(stringify!($graph), group, stream, graph)?;
                $graph_call
            })*]
        }
    };
}

macro_rules! define {
    (
        ();
        [$($name:ident($($argument:ident: $type:ty),*) $body:block)*]
        [$($graph:ident($($graph_argument:ident: $graph_type:ty),*) $graph_body:block)*]
    ) => {
        $(
            #[inline(always)]
            pub unsafe fn $name<P: Platform>($($argument: $type),*) -> Outcome {
                // SAFETY: see the crate.
                let road = unsafe { $body }?;
                if !P::HAS_VENDOR || road == Road::Queued {
                    return Ok(());
                }
                type Operator = unsafe extern "C" fn($($type),*) -> u32;
                let symbol = concat!(stringify!($name), "\0");
                let symbol = CStr::from_bytes_until_nul(symbol.as_bytes()).unwrap_or_default();
                let (.., comm, stream) = ($($argument),*);
                // SAFETY: each of the vendor's operators has the public one's parameters.
                P::pass_on(symbol, (comm, stream), |address| unsafe {
                    std::mem::transmute::<*const c_void, Operator>(address)($($argument),*)
                })
            }
        )*
        $(
            #[inline(always)]
            pub unsafe fn $graph<P: Platform>($($graph_argument: $graph_type),*) -> Outcome {
                // SAFETY: see the crate.
                match unsafe { $graph_body }? {
                    Road::Queued => Ok(()),
                    Road::Vendor => Err(no_other_way()),
                }
            }
        )*
    };
}

each_operator!(define, ());

#[cold]
fn no_other_way() -> oxccl_plan::Error {
    Problem::new(
        Status::NotSupported,
        "the kernel cannot run this call, and graph mode has no other way",
    )
}

#[inline(always)]
fn buffers(send: *const c_void, receive: *const c_void, count: u64, data_type: u32) -> Even {
    Even { send, receive, count, data_type }
}
