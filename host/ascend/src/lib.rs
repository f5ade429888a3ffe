//! The operator library for a card: every `Hccl<Op>`, in place of the vendor's `libhccl.so`.
//!
//! Communicators, streams and memory stay the vendor's, so it exports nothing of HCOMM or ACL. It
//! loads them by name when the first operator is called. The drop-in `libhccl.so` is this library
//! linked with `forward.c`.

#![allow(unsafe_code, non_snake_case)]

mod vendor;

use oxccl::ascend::Install;
use oxccl_operators::ascend::{Ascend, Installed};
use oxccl_operators::boundary::Outcome;
use oxccl_operators::types::HcclComm;

struct Toolkit;

impl Installed for Toolkit {
    fn install() -> Outcome<Install> {
        Ok(Install::toolkit())
    }
}

type Card = Ascend<Toolkit>;

oxccl_operators::export_operators!(Card);

/// The vendor's would ask for streams that the kernel cannot run on.
mod sizing {
    oxccl_operators::export_sizing!(oxccl_operators::exports, oxccl_operators::ascend::count_tasks);
}

oxccl_operators::exports! { HcclResult, "";
    fn OxcclShowKernelLog(comm: HcclComm) {
        Card::show_log(comm)
    }
}

#[unsafe(no_mangle)]
extern "C" fn OxcclKernelLaunches() -> u64 {
    Card::launches()
}
