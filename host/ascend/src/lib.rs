//! The operator library for a card: every `Hccl<Op>`, in place of the vendor's `libhccl.so`.
//!
//! Communicators, streams and memory stay the vendor's, so of HCOMM and ACL it exports only the two
//! group functions. It loads those libraries by name when the first operator is called. The drop-in
//! `libhccl.so` is this library linked with `forward.c`.

#![allow(non_snake_case)]

mod cann;
mod vendor;

use std::ffi::c_char;

use oxccl_hccl::ascend::{end_group, start_group};
use oxccl_hccl::ffi::{HcclComm, HcclResult, Out, exports};
use oxccl_hccl::operators::ascend::{Ascend, count_tasks};

type Card = Ascend<vendor::Toolkit>;

oxccl_hccl::export_operators!(Card);

/// The vendor's sizing would ask for streams that the kernel cannot run on.
mod sizing {
    use super::{HcclResult, count_tasks};

    oxccl_hccl::export_sizing!(oxccl_hccl::exports, count_tasks);
}

exports! { HcclResult, "";
    // HCOMM is told too, since its own calls may be in the group.
    fn HcclGroupStart() {
        cann::groups()?.HcclGroupStart().map(|()| start_group())
    }

    fn HcclGroupEnd() {
        cann::groups().and_then(cann::Groups::HcclGroupEnd).and(end_group())
    }

    fn OxcclExplainKernel(comm: HcclComm, #[len(room)] text: Out<'_, c_char>, room: usize) {
        Card::explain(comm, text)
    }

    fn OxcclShowKernelLog(comm: HcclComm) {
        Card::show_log(comm)
    }
}

exports! { u64, "";
    fn OxcclKernelLaunches() {
        Ok(Card::launches())
    }
}
