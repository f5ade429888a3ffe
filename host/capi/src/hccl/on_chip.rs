//! oxccl's Ascend backend, running on this library as it would on a card's HCOMM and ACL.

use std::ffi::c_void;

use oxccl::Status;
use oxccl_hccl::ascend::Install;
use oxccl_hccl::ffi::report;
use oxccl_hccl::operators::ascend::{Ascend, Installed};
use oxccl_plan::Result;
use procfs::process::{MMapPath, Process};

/// The operators of a device that runs kernels.
pub(super) type OnChip = Ascend<Sdk>;

/// The SDK that this library was loaded from, in the place of a card's software.
#[derive(Debug)]
pub(super) struct Sdk;

// SAFETY: `current` has each operator by the signature of the public one.
unsafe impl Installed for Sdk {
    /// `AI_CPU`, even under a release that has no `HcclConfigGetInfo` to say so.
    const MODE: Option<u32> = Some(0);

    fn sees_groups() -> bool {
        true
    }

    fn vendors_operator(name: &str) -> Result<*const c_void> {
        super::entries::current(name).ok_or_else(|| report::missing(name))
    }

    fn install() -> Result<Install> {
        let here = (Self::install as *const ()).addr() as u64;
        let maps = Process::myself().and_then(|process| process.maps());
        let maps = maps.map_err(|error| report::error(Status::Syscall, error))?;
        let own = maps.into_iter().find(|map| (map.address.0..map.address.1).contains(&here));
        let Some(MMapPath::Path(path)) = own.map(|map| map.pathname) else {
            return Err(report::error(Status::NotFound, "the SDK's folder cannot be found"));
        };
        Ok(Install::sdk(path.with_file_name("..")))
    }
}
