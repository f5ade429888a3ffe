//! Everything that a user can ask of a communicator, and the one parser of the `HCCL_*` and
//! `OXCCL_*` variables.
//!
//! A new setting is a field of [`Settings`] and a line of [`Settings::parse`]. Every interface
//! starts from [`Settings::from_env`], and overwrites the fields that the program gives itself. A
//! line of [`Settings::set`] makes the setting an argument in Rust and Python too.
//! A launcher's variables, such as `RANK`, say how to join and are not settings.

#![forbid(unsafe_code)]

mod forced;
mod reader;
mod syntax;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

pub use forced::{Forced, RouteSpec, check_registered};
use oxccl_shared::chip::{self, Assumption, Chip, FULL_QUEUE_SECONDS};
use oxccl_shared::limits::MAX_RANKS;
use oxccl_shared::{Algorithm, Operation};
use reader::Reader;
pub use reader::{BadVariable, Scope, variable};
use syntax::{Syntax, parsed};
pub use syntax::{chip_named, device_named};

use crate::configurator::{Determinism, HcclAlgo};
use crate::network::{Interfaces, Ports, Secret};
use crate::topology::Topology;
use crate::{Result, refuse};

/// What the environment and the program ask of a communicator.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// What errors call the communicator, unless the interface is to choose a name.
    pub name: Option<String>,
    /// `HCCL_EXEC_TIMEOUT`: how long a call may go without progress. [`Duration::MAX`] is for ever.
    pub timeout: Option<Duration>,
    /// `HCCL_CONNECT_TIMEOUT`: how long to wait for the other ranks to join.
    pub join_timeout: Option<Duration>,

    /// `HCCL_DETERMINISTIC`. In a reduction, strict mode beats the next three.
    pub determinism: Option<Determinism>,
    /// The routes that single operations must take. These beat the next two.
    pub forced: Vec<(Operation, Forced)>,
    /// `OXCCL_ALGORITHM`: a template for every operation that it serves. It beats `hccl_algo`.
    pub algorithm: Option<Algorithm>,
    /// `HCCL_ALGO`: algorithms for the levels between servers.
    pub hccl_algo: HcclAlgo,

    /// The name that the program gives its job, in place of the launcher's.
    pub job: Option<String>,
    /// `OXCCL_SECRET`: what a rank must know to join. With none, that is the user's key file.
    pub secret: Option<Secret>,
    /// `HCCL_IF_IP`: the address at which other hosts reach this rank.
    pub local_address: Option<IpAddr>,
    /// `HCCL_SOCKET_IFNAME`, or else `GLOO_SOCKET_IFNAME`: where to look for a local address.
    pub interfaces: Option<Interfaces>,
    /// `HCCL_SOCKET_FAMILY`: whether an interface's IPv6 address goes before its IPv4 address.
    pub prefers_ipv6: bool,
    /// `HCCL_HOST_SOCKET_PORT_RANGE`: the only ports at which a rank may listen.
    pub ports: Option<Ports>,
    /// `HCCL_IF_BASE_PORT`: where rank 0 of a rank table listens, unless the table or `ports` says.
    pub base_port: u16,
    /// `HCCL_WHITELIST_FILE`, if the whitelist is on: the list of other hosts that may join.
    pub whitelist: Option<PathBuf>,
    /// `OXCCL_PRETEND_HOSTS`: cuts the ranks into runs of these lengths, which share no memory.
    pub pretend_hosts: Vec<u32>,
    /// `OXCCL_HOST_TIMEOUT`: how long a host may be silent before it is given up.
    pub host_timeout: Duration,

    /// `HCCL_ENTRY_LOG_ENABLE`: whether each operator logs its arguments.
    pub logs_entries: bool,
    /// `HCCL_OP_EXPANSION_MODE`, numbered as `HcclOpExpansionMode`.
    pub expansion_mode: Option<u32>,
    /// `HCCL_BUFFSIZE`: half of a card's staging buffer, in MiB.
    pub buffer_mib: u32,
    /// The `hcclAlgo` of a C program's config as it was written, for `HcclConfigGetInfo` to give.
    pub comm_algo: String,
    /// `OXCCL_REDUCE_IN_TRANSIT`: whether a read on a card may reduce as it goes.
    pub reduces_in_transit: bool,
    /// `OXCCL_FORCE_KERNEL`: whether the kernel runs in any expansion mode.
    pub forces_kernel: bool,
    /// `OXCCL_KERNEL_MESSAGES`: whether sends and receives go to the kernel.
    pub kernel_messages: Option<bool>,
    /// What HCCL's variables ask of a card's links.
    pub links: chip::LinkSettings,

    /// `OXCCL_DEVICE_COUNT`: the devices that ACL has, visible or not.
    pub device_count: u32,
    /// `ASCEND_RT_VISIBLE_DEVICES`: the only devices that the program can use.
    pub visible_devices: Option<Vec<u32>>,
    /// The chip that the stand-in plays, if `OXCCL_SOC` turns it on.
    pub stand_in: Option<StandIn>,

    /// The variables whose values are wrong. Their fields have the defaults.
    pub refused: Vec<BadVariable>,
}

/// The part of the [`Settings`] that is read only when the stand-in is on.
#[derive(Clone, Debug, PartialEq)]
pub struct StandIn {
    /// `OXCCL_SOC`.
    pub chip: Chip,
    /// `OXCCL_TOPOLOGY`.
    pub topology: Topology,
    /// `OXCCL_SEED`: seeds the order of tasks.
    pub seed: u64,
    /// `OXCCL_HCOMM_VERSION`, as `aclsysGetVersionNum` gives it.
    pub hcomm_version: i32,
    /// `OXCCL_FULL_QUEUE_SECONDS`: how long an A2 or A3 waits for room in a queue.
    pub full_queue_seconds: u32,
    /// `OXCCL_BREAK`: the assumption that is made false.
    pub broken: Option<Assumption>,
}

impl StandIn {
    /// The default `hcomm_version`: 9.2.0.
    pub const HCOMM_VERSION: i32 = 90_200_000;
}

impl Settings {
    /// What this process's environment now asks. See [`check`](Self::check) for wrong values.
    pub fn from_env() -> Self {
        Self::parse(variable)
    }

    /// Reads every variable through `lookup`. Surrounding spaces are dropped, and empty is unset.
    pub fn parse(lookup: impl Fn(&str) -> Option<String>) -> Self {
        // Each reader says which interfaces fail on a wrong value of the variables that it reads.
        let refused = Default::default();
        let reader = |scopes| Reader { lookup: &lookup, scopes, refused: &refused };
        let every = reader(&[Scope::Communicator, Scope::Hccl]);
        let (join, network) = (reader(&[Scope::Join]), reader(&[Scope::Join, Scope::Hccl]));
        let (hccl, acl, vendor) = (reader(&[Scope::Hccl]), reader(&[Scope::Acl]), reader(&[]));

        let stand_in = acl.read("OXCCL_SOC", syntax::CHIP).map(|chip| StandIn {
            chip,
            topology: acl.read("OXCCL_TOPOLOGY", syntax::SHAPE).unwrap_or_else(syntax::one_server),
            seed: acl.read("OXCCL_SEED", ("a whole number", parsed)).unwrap_or(0),
            hcomm_version: acl
                .read("OXCCL_HCOMM_VERSION", ("a number such as 90200000", parsed))
                .unwrap_or(StandIn::HCOMM_VERSION),
            full_queue_seconds: acl
                .number("OXCCL_FULL_QUEUE_SECONDS", "whole seconds", 1..=u32::MAX)
                .unwrap_or(FULL_QUEUE_SECONDS),
            broken: acl.read("OXCCL_BREAK", syntax::PROBE),
        });
        let device_count = acl
            .number("OXCCL_DEVICE_COUNT", "a whole number", 1..=MAX_RANKS)
            .unwrap_or_else(|| stand_in.as_ref().map_or(16, |it| it.topology.size()));
        let seconds = Duration::from_secs;
        // It has no effect, but a value that a card would refuse should fail here too.
        hccl.read("HCCL_DFS_CONFIG", syntax::DIAGNOSES);

        Self {
            name: None,
            timeout: every.read("HCCL_EXEC_TIMEOUT", syntax::TIMEOUT),
            join_timeout: every
                .number("HCCL_CONNECT_TIMEOUT", "whole seconds", 1..=7200)
                .map(seconds),

            determinism: every.read("HCCL_DETERMINISTIC", syntax::DETERMINISM),
            forced: Vec::new(),
            algorithm: every.read("OXCCL_ALGORITHM", syntax::TEMPLATE),
            // HCCL's new selector has a second grammar, which is not documented.
            hccl_algo: match every.switch("HCCL_USE_NEW_SELECTOR") {
                Some(true) => vendor.convert("HCCL_ALGO", HcclAlgo::read).unwrap_or_default(),
                _ => every.convert("HCCL_ALGO", HcclAlgo::read).unwrap_or_default(),
            },

            job: None,
            secret: join.text("OXCCL_SECRET").map(Secret),
            local_address: network.read("HCCL_IF_IP", ("one IPv4 or IPv6 address", parsed)),
            interfaces: network
                .read("HCCL_SOCKET_IFNAME", syntax::HCCL_INTERFACES)
                .or_else(|| join.read("GLOO_SOCKET_IFNAME", syntax::GLOO_INTERFACES)),
            prefers_ipv6: network.read("HCCL_SOCKET_FAMILY", syntax::IS_IPV6).unwrap_or(false),
            ports: network.read("HCCL_HOST_SOCKET_PORT_RANGE", syntax::PORTS).flatten(),
            base_port: hccl
                .number("HCCL_IF_BASE_PORT", "the first of 32 ports,", 1024..=65504)
                .unwrap_or(60000),
            whitelist: (network.switch("HCCL_WHITELIST_DISABLE") == Some(false))
                .then(|| network.require("HCCL_WHITELIST_FILE", syntax::WHITELIST))
                .flatten(),
            pretend_hosts: every.read("OXCCL_PRETEND_HOSTS", syntax::LENGTHS).unwrap_or_default(),
            // TCP doubles its pause after each loss, so getting over a 30 s outage may take a minute.
            host_timeout: seconds(
                join.number("OXCCL_HOST_TIMEOUT", "whole seconds", 3..=86_400).unwrap_or(75),
            ),

            logs_entries: hccl.switch("HCCL_ENTRY_LOG_ENABLE").unwrap_or(false),
            expansion_mode: hccl.convert("HCCL_OP_EXPANSION_MODE", |text| {
                syntax::expansion_mode(text, stand_in.as_ref().map(|it| it.chip))
            }),
            buffer_mib: hccl.number("HCCL_BUFFSIZE", "whole MiB", 1..=u32::MAX).unwrap_or(200),
            comm_algo: String::new(),
            reduces_in_transit: hccl.switch("OXCCL_REDUCE_IN_TRANSIT").unwrap_or(false),
            forces_kernel: hccl.switch("OXCCL_FORCE_KERNEL").unwrap_or(false),
            kernel_messages: hccl.switch("OXCCL_KERNEL_MESSAGES"),
            links: chip::LinkSettings {
                has_roce_between_modules: vendor.value("HCCL_INTRA_ROCE_ENABLE") == Some(1),
                lacks_hccs_between_servers: vendor
                    .text("HCCL_INTER_HCCS_DISABLE")
                    .is_some_and(|text| text.eq_ignore_ascii_case("true")),
                longest_ordered_write: (vendor.value("HCCL_RDMA_QPS_PER_CONNECTION") > Some(1))
                    .then(|| vendor.value("HCCL_MULTI_QP_THRESHOLD").unwrap_or(512))
                    .map(|kib| kib.saturating_mul(1024)),
            },

            device_count,
            visible_devices: acl.even_if_empty("ASCEND_RT_VISIBLE_DEVICES", |text| {
                syntax::devices(text, device_count)
            }),
            stand_in,
            refused: refused.take(),
        }
    }

    /// Sets the field `name` from `text`, for interfaces that pass their arguments on by name.
    pub fn set(&mut self, name: &str, text: &str) -> Result<()> {
        match name {
            "name" => self.name = Some(text.into()),
            "timeout" => self.timeout = argument("timeout", text, syntax::SECONDS)?,
            "join_timeout" => self.join_timeout = argument("join_timeout", text, syntax::SECONDS)?,
            "determinism" => self.determinism = argument("determinism", text, syntax::DETERMINISM)?,
            "algorithm" => self.algorithm = argument("algorithm", text, syntax::TEMPLATE)?,
            "hccl_algo" => self.hccl_algo = text.parse::<HcclAlgo>()?.or(self.hccl_algo.clone()),
            _ => refuse!("setting", "is {name:?}, which is not known"),
        }
        Ok(())
    }

    /// The first wrong variable that makes `scope` fail.
    pub fn check(&self, scope: Scope) -> Result<(), &BadVariable> {
        self.refused.iter().find(|bad| bad.scopes.contains(&scope)).map_or(Ok(()), Err)
    }

    /// The communicator's name, which is by default "world".
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or("world")
    }

    /// The timeout of calls, which is by default 30 minutes.
    pub fn timeout(&self) -> Duration {
        self.timeout.unwrap_or(Duration::from_secs(30 * 60))
    }

    /// The timeout for joining, which is by default 2 minutes.
    pub fn join_timeout(&self) -> Duration {
        self.join_timeout.unwrap_or(Duration::from_secs(120))
    }
}

fn argument<T>(name: &'static str, text: &str, (expected, parse): Syntax<T>) -> Result<Option<T>> {
    let Some(value) = parse(text) else { refuse!(name, "is {text:?}, not {expected}") };
    Ok(Some(value))
}

/// The settings of an empty environment.
impl Default for Settings {
    fn default() -> Self {
        Self::parse(|_| None)
    }
}
