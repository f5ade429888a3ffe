//! A communicator from a rank table.

use std::ffi::{CStr, OsStr, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;

use oxccl::rank_table::{RankTable, RankTableErrorKind};
use oxccl::{Config, Status};
use uuid::Uuid;

use super::{WORLD, begin, current_device, finish, settings};
use crate::boundary::{Outcome, Problem, environment, variable};
use crate::hccl::comm::{self, Identity};
use crate::hccl::config::HcclCommConfig;
use crate::hccl::{HcclComm, check, non_null, out};

/// Where rank 0 of a table listens, unless the table or `HCCL_IF_BASE_PORT` says.
const BASE_PORT: u16 = 60000;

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
    environment()?;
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

    // Two jobs with one table would clash over its ports on a card. A launcher's job id keeps them
    // apart.
    let mut hasher = DefaultHasher::new();
    (&table, &settings.name, variable(oxccl::env::JOB)).hash(&mut hasher);
    let mut identity = Identity::new(WORLD.into(), device, Uuid::from_u64_pair(0, hasher.finish()));
    let (id, master) = (identity.id.to_string(), master_of(&table));
    let own = table.ranks()[rank as usize].host_ip.filter(|_| variable("HCCL_IF_IP").is_none());
    identity.fitting.table = Some(table.into());
    let join = move |config: Config, rank, size| match master {
        Some((address, port)) => {
            config.job(id).local_address(own).join_master(&address, port, rank == 0, rank, size)
        }
        None => config.join(&id, rank, size),
    };
    result.write(finish(begin(identity, (rank, size), &settings, join)?)?);
    Ok(())
}

/// Where rank 0 of `table` listens, unless all its ranks are on this host, as the stand-in's are.
fn master_of(table: &RankTable) -> Option<(String, u16)> {
    let first = &table.ranks()[0];
    let is_all_here = variable(oxccl::env::JOB).is_some()
        && variable(oxccl::env::SIZE) == Some(table.ranks().len().to_string());
    if table.servers().len() == 1 || is_all_here || crate::standin::settings::is_on() {
        return None;
    }
    let address =
        first.host_ip.map(|ip| ip.to_string()).or_else(|| variable(oxccl::env::MASTER_ADDR))?;
    let base = variable("HCCL_IF_BASE_PORT").and_then(|port| port.trim().parse().ok());
    Some((address, first.host_port.or(base).unwrap_or(BASE_PORT)))
}
