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

    /// Writes a sentence that says whether a collective on `comm` would run the kernel, and if not
    /// why. With a null `comm` it uses no device, and answers for a communicator that has no
    /// settings of its own. 8 KiB is always enough `room`.
    fn OxcclExplainKernel(comm: HcclComm, #[len(room)] text: Out<'_, c_char>, room: usize) {
        Card::explain(comm, text)
    }

    /// Reads the communicator's kernel log back from the device, and writes it to standard error.
    fn OxcclShowKernelLog(comm: HcclComm) {
        Card::show_log(comm)
    }
}

exports! { u64, "";
    /// The kernels that this library's operators have launched. The vendor's operators add none.
    /// The drop-in libhccl.so, liboxccl_ascend and the SDK's libhccl.so each keep their own count.
    fn OxcclKernelLaunches() {
        Ok(Card::launches())
    }
}
