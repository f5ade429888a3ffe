//! The ways to make a communicator.

use std::ffi::{CStr, OsStr, c_char};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::ffi::OsStrExt;

use oxccl::rank_table::{RankTable, RankTableErrorKind};
use oxccl::{Communicator, Config, Invitation, Status};
use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;
use zerocopy::IntoBytes;

use super::comm::{self, Fitting, Identity, Link};
use super::config::{HcclCommConfig, Settings};
use super::{HcclComm, check, group, non_null, out};
use crate::acl::device;
use crate::boundary::{Outcome, Problem, environment, exports, lock, variable};
use crate::handles::Handle;

pub(super) const WORLD: &str = "hccl_world_group";

/// Where rank 0 of a table listens, unless the table or `HCCL_IF_BASE_PORT` says.
const BASE_PORT: u16 = 60000;

/// A rank that is not in a sub-communicator gives this as its id.
const NOT_A_MEMBER: u64 = 0xffff_ffff;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct HcclRootInfo {
    pub internal: [u8; 4108],
}

fn config(name: &str, settings: &Settings) -> Outcome<Config> {
    let environment = environment()?;
    let timeout = settings.timeout.unwrap_or(environment.exec_timeout);
    let config =
        Config::new().name(name).timeout(timeout).join_timeout(environment.connect_timeout);
    super::algorithms::configure(config, settings)
}

fn current_device() -> Outcome<u32> {
    device::current().map_err(|problem| problem.with_status(Status::Runtime))
}

/// Makes a communicator whose rank joins in the background, by `join` with those two numbers.
fn begin(
    identity: Identity,
    (rank, size): (u32, u32),
    settings: &Settings,
    join: impl FnOnce(Config, usize, usize) -> oxccl::Result<Communicator> + Send + 'static,
) -> Outcome<Handle> {
    let name = settings.name.clone().unwrap_or(identity.name);
    let identity = Identity { name, fitting: identity.fitting.with(settings), ..identity };
    let config = config(&identity.name, settings)?;
    let join = move || {
        let failed =
            |error: oxccl::Error| Problem::new(error.status(), format_args!("EI0006: {error}"));
        join(config, rank as usize, size as usize).map_err(failed)
    };
    comm::create(identity, rank, size, || {
        let thread = std::thread::Builder::new().name("oxccl-join".into()).spawn(join);
        thread
            .map(Link::Joining)
            .map_err(|error| Problem::new(Status::Syscall, format_args!("EI0007: {error}")))
    })
}

/// Waits for the other ranks of `handle`, now or at the end of the group.
fn finish(handle: Handle) -> Outcome<Handle> {
    if group::is_open() {
        group::hold_join(handle);
    } else if let Err(problem) = comm::find(handle)?.await_ranks() {
        return comm::destroy(handle).and(Err(problem));
    }
    Ok(handle)
}

/// # Safety
///
/// As the crate.
unsafe fn from_root(
    size: u32,
    root: *const HcclRootInfo,
    rank: u32,
    config: Option<*const HcclCommConfig>,
    result: *mut HcclComm,
) -> Outcome {
    check::size(size.into(), "nRanks")?;
    check::rank(rank, "rank", size)?;
    non_null(root, "rootInfo")?;
    // SAFETY: the caller's promise.
    let (result, settings, root) =
        unsafe { (out(result, "comm")?, settings(config)?, &(*root).internal) };
    let invitation = Invitation::from_bytes(root).ok_or_else(|| {
        Problem::argument(
            Status::Parameter,
            "rootInfo",
            "other bytes",
            "what HcclGetRootInfo wrote",
        )
    })?;
    let identity =
        Identity::new(generated_name(invitation.id()), current_device()?, invitation.id());
    let join = move |config: Config, rank, size| config.join_invitation(&invitation, rank, size);
    result.write(finish(begin(identity, (rank, size), &settings, join)?)?);
    Ok(())
}

fn generated_name(id: Uuid) -> String {
    format!("oxccl_{}", id.simple())
}

/// # Safety
///
/// As [`Settings::read`].
unsafe fn settings(config: Option<*const HcclCommConfig>) -> Outcome<Settings> {
    // SAFETY: the caller's promise.
    config.map_or(Ok(Settings::default()), |config| unsafe { Settings::read(config) })
}

/// # Safety
///
/// As the crate.
unsafe fn from_table(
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
    let identity = Identity::new(WORLD.into(), device, Uuid::from_u64_pair(0, hasher.finish()));
    let (id, master) = (identity.id.to_string(), master_of(&table));
    let own = table.ranks()[rank as usize].host_ip.filter(|_| variable("HCCL_IF_IP").is_none());
    let join = move |config: Config, rank, size| match master {
        Some((address, port)) => {
            config.job(id).local_address(own).join_master(&address, port, rank == 0, rank, size)
        }
        None => config.join(&id, rank, size),
    };
    result.write(finish(begin(identity, (rank, size), &settings, join)?)?);
    Ok(())
}

/// Where rank 0 of `table` listens, unless all its ranks are on this host.
fn master_of(table: &RankTable) -> Option<(String, u16)> {
    let first = &table.ranks()[0];
    let is_all_here = variable(oxccl::env::JOB).is_some()
        && variable(oxccl::env::SIZE) == Some(table.ranks().len().to_string());
    if table.servers().len() == 1 || is_all_here {
        return None;
    }
    let address =
        first.host_ip.map(|ip| ip.to_string()).or_else(|| variable(oxccl::env::MASTER_ADDR))?;
    let base = variable("HCCL_IF_BASE_PORT").and_then(|port| port.trim().parse().ok());
    Some((address, first.host_port.or(base).unwrap_or(BASE_PORT)))
}

/// Checks that `values` are all different.
fn check_distinct(values: &[u32], name: &'static str) -> Outcome {
    match (1..values.len()).find(|&index| values[..index].contains(&values[index])) {
        Some(index) => {
            Err(Problem::argument(Status::Parameter, name, values[index], "no value twice"))
        }
        None => Ok(()),
    }
}

fn all_devices(devices: &[i32]) -> Outcome<Vec<Handle>> {
    let check = |&device| {
        device::check(device, "devices").map_err(|problem| problem.with_status(Status::Parameter))
    };
    let devices = devices.iter().map(check).collect::<Outcome<Vec<_>>>()?;
    check_distinct(&devices, "devices")?;
    let id = Uuid::new_v4();
    let (name, mut handles) = (generated_name(id), Vec::new());
    for (communicator, &device) in
        config(&name, &Settings::default())?.local(devices.len())?.into_iter().zip(&devices)
    {
        let (rank, size) = (communicator.rank() as u32, communicator.size() as u32);
        let identity = Identity { name: name.clone(), device, id, fitting: Fitting::at(&devices) };
        match comm::create(identity, rank, size, || Ok(Link::Open(Box::new(communicator)))) {
            Ok(handle) => handles.push(handle),
            Err(problem) => {
                return handles.into_iter().try_for_each(comm::destroy).and(Err(problem));
            }
        }
    }
    Ok(handles)
}

fn sub_communicator(
    parent: &comm::Comm,
    ranks: &[u32],
    number: u64,
    rank: u32,
    settings: &Settings,
) -> Outcome<Handle> {
    ranks.iter().try_for_each(|&member| check::rank(member, "rankIds", parent.size()).map(drop))?;
    check_distinct(ranks, "rankIds")?;
    if ranks[rank as usize] != parent.rank() {
        let expect = format_args!("the place of rank {} in rankIds", parent.rank());
        return Err(Problem::argument(Status::Parameter, "subCommRankId", rank, expect));
    }
    if !group::is_open() {
        parent.await_ranks()?;
    }
    let family = parent.visit(|parent| parent.family())?;
    let Identity { name, device, id, fitting } = parent.identity();
    let suffix = format!("_sub_{number}");
    let name =
        format!("{}{suffix}", &name[..name.floor_char_boundary(NAME_BYTES - 1 - suffix.len())]);
    let (kind, mut children) = (
        Uuid::new_v5(&id, &[number.as_bytes(), ranks.as_bytes()].concat()),
        lock(&parent.children),
    );
    let made = children.entry(kind).or_default();
    let id = Uuid::new_v5(&kind, made.as_bytes());
    let identity = Identity { name, device, id, fitting: fitting.among(ranks) };
    let members: Vec<usize> = ranks.iter().map(|&member| member as usize).collect();
    let join = move |config: Config, _, _| config.join_within(&family, &id.to_string(), &members);
    begin(identity, (rank, ranks.len() as u32), settings, join).inspect(|_| *made += 1)
}

exports! { HcclResult, "";
    fn HcclGetRootInfo(result: *mut HcclRootInfo) {
        // SAFETY: see the crate.
        let result = unsafe { out(result, "rootInfo") }?;
        let invitation = Config::new().join_timeout(environment()?.connect_timeout).invite()?;
        let (mut internal, bytes) = ([0; _], invitation.to_bytes());
        internal[..bytes.len()].copy_from_slice(&bytes);
        result.write(HcclRootInfo { internal });
        Ok(())
    }

    fn HcclCommInitRootInfo(
        size: u32,
        root: *const HcclRootInfo,
        rank: u32,
        result: *mut HcclComm,
    ) {
        // SAFETY: see the crate.
        unsafe { from_root(size, root, rank, None, result) }
    }

    fn HcclCommInitRootInfoConfig(
        size: u32,
        root: *const HcclRootInfo,
        rank: u32,
        config: *const HcclCommConfig,
        result: *mut HcclComm,
    ) {
        // SAFETY: see the crate.
        unsafe { from_root(size, root, rank, Some(config), result) }
    }

    fn HcclCommInitClusterInfo(path: *const c_char, rank: u32, result: *mut HcclComm) {
        // SAFETY: see the crate.
        unsafe { from_table(path, rank, None, result) }
    }

    fn HcclCommInitClusterInfoConfig(
        path: *const c_char,
        rank: u32,
        config: *mut HcclCommConfig,
        result: *mut HcclComm,
    ) {
        // SAFETY: see the crate.
        unsafe { from_table(path, rank, Some(config), result) }
    }

    fn HcclCommInitAll(size: u32, devices: *mut i32, results: *mut HcclComm) {
        check::size(size.into(), "ndev")?;
        non_null(devices, "devices")?;
        non_null(results, "comms")?;
        // SAFETY: see the crate.
        let handles = all_devices(unsafe { std::slice::from_raw_parts(devices, size as usize) })?;
        // SAFETY: see the crate.
        unsafe { results.copy_from_nonoverlapping(handles.as_ptr(), handles.len()) };
        Ok(())
    }

    // It exchanges nothing and never blocks: its first call waits for the other ranks.
    fn HcclCreateSubCommConfig(
        parent: *mut HcclComm,
        size: u32,
        ranks: *mut u32,
        number: u64,
        rank: u32,
        config: *mut HcclCommConfig,
        result: *mut HcclComm,
    ) {
        non_null(parent, "comm")?;
        // SAFETY: see the crate.
        let parent = comm::find(unsafe { *parent })?;
        let is_outside = number == NOT_A_MEMBER;
        if ranks.is_null() != is_outside {
            let expect = "0xFFFFFFFF exactly when rankIds is null";
            return Err(Problem::argument(Status::Parameter, "subCommId", number, expect));
        } else if is_outside {
            return Ok(());
        }
        check::size(size.into(), "rankNum")?;
        check::rank(rank, "subCommRankId", size)?;
        non_null(config, "config")?;
        // SAFETY: see the crate.
        let (result, settings) = unsafe { (out(result, "subComm")?, Settings::read(config)?) };
        // SAFETY: see the crate.
        let ranks = unsafe { std::slice::from_raw_parts(ranks, size as usize) };
        result.write(sub_communicator(parent, ranks, number, rank, &settings)?);
        Ok(())
    }

    fn HcclCommDestroy(handle: HcclComm) {
        match handle {
            Handle::NULL => Ok(()),
            _ if group::is_open() => comm::find(handle).map(|_| group::hold_destroy(handle)),
            _ => comm::destroy(handle),
        }
    }
}
