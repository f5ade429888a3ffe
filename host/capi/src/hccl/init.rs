//! The ways to make a communicator.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use oxccl::rank_table::{RankTable, RankTableErrorKind};
use oxccl::{Communicator, Config, Invitation, Status, TableJoin};
use oxccl_hccl::ffi::{HcclResult, In, InOut, Out, Str, report};
use oxccl_hccl::operators::check;
use oxccl_hccl::operators::environment::environment;
use oxccl_plan::settings::Settings;
use oxccl_plan::{Error, Result};
use uuid::Uuid;

use super::config::HcclCommConfig;
use super::members::{all_devices, sub_communicator};
use super::names::WORLD;
use super::{HcclComm, algorithms, group};
use crate::comm::{self, Lifecycle};
use crate::exports::{exports, records};
use crate::handles::Handle;
use crate::identity::CommName;
use crate::{acl, device};

/// A rank that is not in a sub-communicator gives this as its id.
const NOT_A_MEMBER: u64 = 0xffff_ffff;

records! { () HcclRootInfo { internal: [u8; 4108] } }

pub(super) fn config(name: &str, settings: &Settings) -> Result<Config> {
    algorithms::warn_of(&settings.hccl_algo)?;
    let determinism = settings.determinism.unwrap_or(algorithms::determinism()?);
    Ok(Config::from(settings.clone()).name(name).determinism(determinism))
}

pub(super) fn generated_name(id: Uuid) -> String {
    format!("oxccl_{}", id.simple())
}

fn current_device() -> Result<u32> {
    acl::device::current().map_err(|error| error.with_status(Status::Runtime))
}

/// Makes a communicator, whose rank runs `join` in the background.
pub(super) fn begin(
    identity: CommName,
    join: impl FnOnce(Config) -> Result<Communicator> + Send + 'static,
) -> Result<Handle> {
    let config = config(&identity.name, &identity.settings)?;
    let failed = |error: Error| report::error(error.status(), format_args!("EI0006: {error}"));
    comm::create(identity, || {
        let thread = std::thread::Builder::new().name("oxccl-join".into());
        let thread = thread.spawn(move || join(config).map_err(failed));
        let refused = |error| report::error(Status::Syscall, format_args!("EI0007: {error}"));
        thread.map(Lifecycle::Joining).map_err(refused)
    })
}

/// Waits for the other ranks of `handle`, now or at the end of the group.
fn finish(handle: Handle) -> Result<Handle> {
    if group::is_open() {
        group::hold_join(handle);
    } else if let Err(error) = comm::find(handle)?.await_ranks() {
        return comm::destroy(handle).and(Err(error));
    }
    Ok(handle)
}

fn default_settings() -> Result<Settings> {
    environment().cloned()
}

/// A function that gives the environment's settings with those of `config` on top. Callers run it
/// after the checks that HCCL makes first.
///
/// # Safety
///
/// `config` is null, or is as long as its preamble says until that function has run.
unsafe fn settings_of(config: *const HcclCommConfig) -> impl FnOnce() -> Result<Settings> {
    move || {
        if config.is_null() {
            return Err(report::null("config").with_status(Status::Parameter));
        }
        // SAFETY: every version starts with the preamble, which gives the length of the whole.
        super::config::read(|length| unsafe { std::slice::from_raw_parts(config.cast(), length) })
    }
}

fn from_root(
    (rank, size): (u32, u32),
    root: In<'_, HcclRootInfo>,
    settings: impl FnOnce() -> Result<Settings>,
    result: Out<'_, HcclComm>,
) -> Result<()> {
    check::size(size.into(), "nRanks")?;
    check::rank(rank, "rank", size)?;
    let (root, result, settings) = (root.get("rootInfo")?, result.required("comm")?, settings()?);
    let invitation = Invitation::from_bytes(&root.internal).ok_or_else(|| {
        report::invalid(Status::Parameter, "rootInfo", "other bytes", "what HcclGetRootInfo wrote")
    })?;
    let id = invitation.id();
    let identity = CommName::new(generated_name(id), id, [rank, size, current_device()?], settings);
    let join =
        move |config: Config| config.join_invitation(&invitation, rank as usize, size as usize);
    result.write(finish(begin(identity, join)?)?);
    Ok(())
}

fn from_table(
    path: Str<'_>,
    rank: u32,
    settings: impl FnOnce() -> Result<Settings>,
    result: Out<'_, HcclComm>,
) -> Result<()> {
    let (path, result, settings) =
        (path.get("clusterInfo")?, result.required("comm")?, settings()?);
    let device = current_device()?;
    if settings.name.is_none() && comm::on_device(device, WORLD).is_some() {
        let text = format_args!("device {device} already has {WORLD}");
        return Err(report::error(Status::Unavailable, text));
    }
    let table = RankTable::load(OsStr::from_bytes(path.to_bytes()).as_ref()).map_err(|error| {
        let (status, code) = match error.kind() {
            RankTableErrorKind::Unreadable => (Status::Internal, "EI0004"),
            RankTableErrorKind::Syntax => (Status::Parameter, "EI0004"),
            RankTableErrorKind::MissingField => (Status::NotFound, "EI0017"),
            RankTableErrorKind::BadValue => (Status::Parameter, "EI0014"),
            RankTableErrorKind::UnsupportedVersion => (Status::NotSupported, "EI0014"),
        };
        report::error(status, format_args!("{code}: {error}"))
    })?;
    let size = table.ranks().len() as u32;
    check::size(size.into(), "clusterInfo")?;
    let listed = table.ranks()[check::rank(rank, "rank", size)?].device_id;
    if listed != device {
        let text = format!(
            "EI0014: {path:?} gives rank {rank} device_id {listed}, but this thread's device is {device}"
        );
        return Err(report::error(Status::Parameter, text));
    }

    let is_one_host = device::properties().simulates_servers;
    let way = TableJoin::new(&table, &format!("{:?}", settings.name), is_one_host);
    let identity = CommName::new(WORLD.into(), way.id(), [rank, size, device], settings);
    let identity = CommName { table: Some(table.into()), ..identity };
    result.write(finish(begin(identity, move |config| way.join(config, rank as usize))?)?);
    Ok(())
}

exports! { HcclResult, "";
    fn HcclGetRootInfo(result: Out<'_, HcclRootInfo>) {
        let result = result.required("rootInfo")?;
        let invitation = Config::from(default_settings()?).invite()?;
        let (mut internal, bytes) = ([0; _], invitation.to_bytes());
        internal[..bytes.len()].copy_from_slice(&bytes);
        result.write(HcclRootInfo { internal });
        Ok(())
    }

    fn HcclCommInitRootInfo(
        size: u32,
        root: In<'_, HcclRootInfo>,
        rank: u32,
        result: Out<'_, HcclComm>,
    ) {
        from_root((rank, size), root, default_settings, result)
    }

    fn HcclCommInitRootInfoConfig(
        size: u32,
        root: In<'_, HcclRootInfo>,
        rank: u32,
        config: *const HcclCommConfig,
        result: Out<'_, HcclComm>,
    ) {
        // SAFETY: the header asks for a config from `HcclCommConfigInit`.
        from_root((rank, size), root, unsafe { settings_of(config) }, result)
    }

    fn HcclCommInitClusterInfo(path: Str<'_>, rank: u32, result: Out<'_, HcclComm>) {
        from_table(path, rank, default_settings, result)
    }

    fn HcclCommInitClusterInfoConfig(
        path: Str<'_>,
        rank: u32,
        config: *mut HcclCommConfig,
        result: Out<'_, HcclComm>,
    ) {
        // SAFETY: the header asks for a config from `HcclCommConfigInit`.
        from_table(path, rank, unsafe { settings_of(config) }, result)
    }

    fn HcclCommInitAll(
        size: u32,
        #[len(size)] devices: InOut<'_, i32>,
        #[len(size)] results: Out<'_, HcclComm>,
    ) {
        check::size(size.into(), "ndev")?;
        let (devices, results) = (devices.get("devices")?, results.required("comms")?);
        results.write(&all_devices(devices)?);
        Ok(())
    }

    // It exchanges nothing and never blocks: the communicator's first call waits for its ranks.
    fn HcclCreateSubCommConfig(
        parent: InOut<'_, HcclComm>,
        size: u32,
        #[len(size)] ranks: InOut<'_, u32>,
        number: u64,
        rank: u32,
        config: *mut HcclCommConfig,
        result: Out<'_, HcclComm>,
    ) {
        let parent = comm::find(parent.read("comm")?)?;
        let is_outside = number == NOT_A_MEMBER;
        if ranks.is_null() != is_outside {
            let expect = "0xFFFFFFFF exactly when rankIds is null";
            return Err(report::invalid(Status::Parameter, "subCommId", number, expect));
        } else if is_outside {
            return Ok(());
        }
        check::size(size.into(), "rankNum")?;
        check::rank(rank, "subCommRankId", size)?;
        check::non_null(config, "config")?;
        // SAFETY: the header asks for a config from `HcclCommConfigInit`.
        let (result, settings) = (result.required("subComm")?, unsafe { settings_of(config) }()?);
        result.write(sub_communicator(parent, ranks.get("rankIds")?, number, rank, settings)?);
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
