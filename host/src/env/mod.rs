//! The environment variables by which a process learns its place.
//!
//! Beside oxccl's own, those of `torchrun`, Open MPI, MPICH's Hydra and Slurm are understood.

mod hydra;
pub(crate) mod launchers;

use std::fmt::Display;
use std::net::{self, IpAddr};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::str::FromStr;

use oxccl_plan::refuse;
use oxccl_plan::settings::variable;

use crate::Result;
pub use launchers::is_launched;

/// The process's rank.
pub const RANK: &str = "OXCCL_RANK";
/// The number of ranks.
pub const SIZE: &str = "OXCCL_SIZE";
/// Any text that a job's ranks share, and no other running job does. It is the default of
/// [`Config::job`](crate::Config::job). With it, a job on one host needs no master's address.
pub const JOB: &str = "OXCCL_JOB";
/// Optional: a datagram socket in the abstract namespace. A process whose call fails through
/// another rank's fault sends its own rank there, so that the launcher can tell cause from effect.
pub const LAUNCHER: &str = "OXCCL_LAUNCHER";
/// For a job on several hosts: the name or address of rank 0's host.
pub const MASTER_ADDR: &str = "MASTER_ADDR";
/// The port at which rank 0 listens there.
pub const MASTER_PORT: &str = "MASTER_PORT";
/// Optional: the default of [`Config::secret`](crate::Config::secret).
pub const SECRET: &str = "OXCCL_SECRET";
/// Optional: the default of [`Config::pretend_hosts`](crate::Config::pretend_hosts), as numbers
/// joined by commas.
pub const PRETEND_HOSTS: &str = "OXCCL_PRETEND_HOSTS";

/// Tells the [`LAUNCHER`] that this rank's failure is another's fault.
#[cold]
pub(crate) fn tell_launcher() -> Option<usize> {
    let address = SocketAddr::from_abstract_name(text(LAUNCHER)?).ok()?;
    let socket = oxccl_cpu::guarded(UnixDatagram::unbound).ok()?;
    socket.set_nonblocking(true).ok()?;
    socket.send_to_addr(text(RANK)?.as_bytes(), &address).ok()
}

/// The variable without the spaces around it. An empty variable counts as unset.
pub(crate) fn text(name: &str) -> Option<String> {
    Some(variable(name)?.trim().to_owned()).filter(|text| !text.is_empty())
}

fn optional<T: FromStr<Err: Display>>(name: &'static str) -> Result<Option<T>> {
    let parse = |text: String| text.parse().or_else(|error| refuse!(name, "is {text:?}: {error}"));
    text(name).map(parse).transpose()
}

fn required<T: FromStr<Err: Display>>(name: &'static str, hint: &str) -> Result<T> {
    optional(name)?.map_or_else(|| refuse!(name, "is not set; {hint}"), Ok)
}

/// Refuses an address or port at which ranks cannot meet, calling them by these names.
pub(crate) fn check_master(
    address: &str,
    port: u16,
    [address_name, port_name]: [&'static str; 2],
) -> Result<()> {
    let literal = address.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
    let is_name = |text: &str| text.chars().all(|c| c.is_alphanumeric() || ".-_".contains(c));
    // A link-local address comes with its interface.
    let is_scoped = address.contains('%') && address.contains(':');
    if address.parse::<net::SocketAddr>().is_ok() {
        refuse!(address_name, "is {address:?}, but the port goes in `{port_name}`");
    } else if literal
        .as_ref()
        .map_or(address.is_empty() || !is_name(address) && !is_scoped, IpAddr::is_unspecified)
    {
        refuse!(
            address_name,
            "is {address:?}, but must be a name or address that all ranks can reach"
        );
    } else if port == 0 {
        refuse!(port_name, "is 0, but must be 1 to 65535");
    }
    Ok(())
}
