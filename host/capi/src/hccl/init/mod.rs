//! The ways to make a communicator.

mod listed;
mod table;

use std::ffi::c_char;

use listed::{all_devices, sub_communicator};
use oxccl::{Communicator, Config, Invitation, Status};
use table::from_table;
use uuid::Uuid;

use super::comm::{self, Identity, Link};
use super::config::HcclCommConfig;
use super::{HcclComm, algorithms, check, group, non_null, out};
use crate::acl::device;
use crate::boundary::{Outcome, Problem, environment, exports};
use crate::handles::Handle;
use oxccl_plan::settings::Settings;

pub(super) const WORLD: &str = "hccl_world_group";

/// A rank that is not in a sub-communicator gives this as its id.
const NOT_A_MEMBER: u64 = 0xffff_ffff;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(crate) struct HcclRootInfo {
    pub internal: [u8; 4108],
}

fn config(name: &str, settings: &Settings) -> Outcome<Config> {
    algorithms::warn_of(&settings.hccl_algo)?;
    let determinism = settings.determinism.unwrap_or(algorithms::determinism()?);
    Ok(Config::from(settings.clone()).name(name).determinism(determinism))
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

/// The settings of a new communicator: the environment's, with its `config` on top.
///
/// # Safety
///
/// `config` is null, or is as long as its preamble says.
unsafe fn settings(config: Option<*const HcclCommConfig>) -> Outcome<Settings> {
    let Some(config) = config else { return environment().cloned() };
    if config.is_null() {
        return Err(Problem::null(Status::Parameter, "config"));
    }
    // SAFETY: every version starts with the preamble, which gives the length of the whole.
    let bytes = |length| unsafe { std::slice::from_raw_parts(config.cast::<u8>(), length) };
    super::config::read(bytes)
}

exports! { HcclResult, "";
    fn HcclGetRootInfo(result: *mut HcclRootInfo) {
        // SAFETY: see the crate.
        let result = unsafe { out(result, "rootInfo") }?;
        let invitation = Config::from(environment()?.clone()).invite()?;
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
        let (result, settings) = unsafe { (out(result, "subComm")?, settings(Some(config))?) };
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
