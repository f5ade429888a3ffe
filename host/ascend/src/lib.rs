//! The operator library for a card: every `Hccl<Op>`, in place of the vendor's `libhccl.so`.
//!
//! Communicators, streams and memory stay the vendor's, so it exports nothing of HCOMM or ACL. It
//! loads them by name when the first operator is called.

#![allow(unsafe_code, non_snake_case)]

use std::env::var_os;
use std::path::PathBuf;

use oxccl::ascend::Install;
use oxccl_operators::ascend::{Ascend, Installed};
use oxccl_operators::boundary::Outcome;
use oxccl_operators::types::HcclComm;

/// The toolkit that CANN's `set_env.sh` has named, or else the one in its usual place.
struct Toolkit;

impl Installed for Toolkit {
    fn install() -> Outcome<Install> {
        let home = var_os("ASCEND_HOME_PATH").unwrap_or("/usr/local/Ascend/cann".into());
        let aicpu = PathBuf::from(home).join("opp/vendors/oxccl/aicpu");
        Ok(Install { hcomm: "libhcomm.so".into(), acl: "libascendcl.so".into(), aicpu })
    }
}

type Card = Ascend<Toolkit>;

oxccl_operators::export_operators!(Card);

/// The vendor's would ask for streams that the kernel cannot run on.
mod sizing {
    oxccl_operators::export_sizing!(oxccl_operators::ascend::count_tasks);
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
