//! Communicators by name. A name belongs to one device, and graph mode calls it a group.

use std::ffi::c_char;

use oxccl::Status;
use oxccl_hccl::ffi::{HcclResult, Out, Str, report};
use oxccl_plan::Result;
use oxccl_shared::limits::NAME_BYTES;

use super::HcclComm;
use crate::acl::device;
use crate::comm;
use crate::exports::exports;

/// The name of a communicator that is made from a rank table, unless its config gives one.
pub(super) const WORLD: &str = "hccl_world_group";

const EXPECT: &str = "a communicator on this thread's device";

/// The communicator called `name` on the calling thread's device.
pub(crate) fn named(name: &str) -> Option<HcclComm> {
    comm::on_device(device::current().ok()?, name)
}

/// As [`named`], with graph mode's statuses.
pub(super) fn find_group(group: &str) -> Result<HcclComm> {
    let status = if group == WORLD { Status::Pointer } else { Status::NotFound };
    named(group).ok_or_else(|| report::invalid(status, "group", group.escape_debug(), EXPECT))
}

exports! { HcclResult, "";
    fn HcclGetCommName(handle: HcclComm, #[len(NAME_BYTES)] result: Out<'_, c_char>) {
        let name = comm::find(handle)?.identity().name;
        result.required("commName").map(|result| result.write_str(&name))
    }

    fn HcclCommGetHandleWithName(name: Str<'_>, result: Out<'_, HcclComm>) {
        let (name, result) = (name.name("commName", NAME_BYTES)?, result.required("comm")?);
        let unknown = || report::invalid(Status::Parameter, "commName", name.escape_debug(), EXPECT);
        result.write(named(name).ok_or_else(unknown)?);
        Ok(())
    }

    fn HcomGetCommHandleByGroup(group: Str<'_>, result: Out<'_, HcclComm>) {
        result.required("commHandle")?.write(find_group(group.name("group", NAME_BYTES)?)?);
        Ok(())
    }
}
