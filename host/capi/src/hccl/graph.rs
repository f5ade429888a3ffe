//! Graph mode names its communicator by group.

use std::ffi::c_char;

use oxccl::Status;
use oxccl_shared::limits::NAME_BYTES;

use super::init::WORLD;
use super::{HcclComm, comm, name, out};
use crate::boundary::{Outcome, Problem, exports};

/// The communicator called `group` on the calling thread's device.
pub(super) fn find(group: &str) -> Outcome<HcclComm> {
    comm::named(group).ok_or_else(|| {
        let status = if group == WORLD { Status::Pointer } else { Status::NotFound };
        Problem::argument(
            status,
            "group",
            group.escape_debug(),
            "a communicator on this thread's device",
        )
    })
}

exports! { HcclResult, "";
    fn HcomGetCommHandleByGroup(group: *const c_char, result: *mut HcclComm) {
        // SAFETY: see the crate.
        unsafe { out(result, "commHandle")?.write(find(name(group, "group", NAME_BYTES)?)?) };
        Ok(())
    }
}
