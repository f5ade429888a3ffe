//! A communicator from a rank table.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use oxccl::rank_table::{RankTable, RankTableErrorKind};
use oxccl::{Config, Status, TableJoin};

use super::{WORLD, begin, current_device, finish, settings};
use crate::boundary::{Outcome, Problem};
use crate::hccl::comm::{self, Identity};
use crate::hccl::config::HcclCommConfig;
use crate::hccl::{HcclComm, check, non_null, out};

/// # Safety
///
/// As the crate.
pub(super) unsafe fn from_table(
    path: *const c_char,
    rank: u32,
    config: Option<*const HcclCommConfig>,
    result: *mut HcclComm,
) -> Outcome {
    non_null(path, "clusterInfo")?;
    // SAFETY: the caller's promise.
    let (result, settings, path) =
        unsafe { (out(result, "comm")?, settings(config)?, CStr::from_ptr(path)) };
    let device = current_device()?;
    if settings.name.is_none() && comm::on_device(device, WORLD).is_some() {
        return Err(Problem::new(
            Status::Unavailable,
            format_args!("device {device} already has {WORLD}"),
        ));
    }
    let table = RankTable::load(OsStr::from_bytes(path.to_bytes()).as_ref()).map_err(|error| {
        let (status, code) = match error.kind() {
            RankTableErrorKind::Unreadable => (Status::Internal, "EI0004"),
            RankTableErrorKind::Syntax => (Status::Parameter, "EI0004"),
            RankTableErrorKind::MissingField => (Status::NotFound, "EI0017"),
            RankTableErrorKind::BadValue => (Status::Parameter, "EI0014"),
            RankTableErrorKind::UnsupportedVersion => (Status::NotSupported, "EI0014"),
        };
        Problem::new(status, format_args!("{code}: {error}"))
    })?;
    let size = table.ranks().len() as u32;
    check::size(size.into(), "clusterInfo")?;
    check::rank(rank, "rank", size)?;
    let listed = table.ranks()[rank as usize].device_id;
    if listed != device {
        let text = format!(
            "EI0014: {path:?} gives rank {rank} device_id {listed}, but this thread's device is {device}"
        );
        return Err(Problem::new(Status::Parameter, text));
    }

    // The stand-in's servers are all on this host.
    let way =
        TableJoin::new(&table, &format!("{:?}", settings.name), crate::standin::settings::is_on());
    let mut identity = Identity::new(WORLD.into(), device, way.id());
    identity.fitting.table = Some(table.into());
    let join = move |config: Config, rank, _| way.join(config, rank);
    result.write(finish(begin(identity, (rank, size), &settings, join)?)?);
    Ok(())
}
