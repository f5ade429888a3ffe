//! Settings, and the ways to form a communicator.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use oxccl_cpu::{Membership, Watch};
use oxccl_shared::limits::NAME_BYTES;
use uuid::Uuid;

use crate::configurator::{Determinism, HcclAlgo};
use crate::error::refuse;
use crate::select::{Hosts, Settings};
use crate::{Algorithm, Communicator, Error, Result, validate};

/// The environment variables by which a launcher tells a process its place.
pub mod env {
    /// The process's rank.
    pub const RANK: &str = "OXCCL_RANK";
    /// The number of ranks.
    pub const SIZE: &str = "OXCCL_SIZE";
    /// Any text that the job's ranks share, and no other running job does.
    pub const JOB: &str = "OXCCL_JOB";
    /// Optional: a datagram socket in the abstract namespace. A process whose call fails through
    /// another rank's fault sends its own rank there, so that the launcher can tell cause from
    /// effect.
    pub const LAUNCHER: &str = "OXCCL_LAUNCHER";
}

/// The settings of a communicator. Its sub-communicators inherit them.
///
/// ```
/// use std::time::Duration;
///
/// let ranks = oxccl::Config::new().name("shards").timeout(Duration::from_secs(60)).local(2)?;
/// assert_eq!(ranks[1].name(), "shards");
/// # Ok::<(), oxccl::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub(crate) name: String,
    pub(crate) timeout: Duration,
    pub(crate) join_timeout: Duration,
    pub(crate) selection: Settings,
}

impl Default for Config {
    fn default() -> Self {
        let (timeout, join_timeout) = (Duration::from_secs(30 * 60), Duration::from_secs(120));
        Self { name: "world".into(), timeout, join_timeout, selection: Settings::default() }
    }
}

impl Config {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// What errors call the communicator: 1 to 127 bytes. By default "world".
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How long a call may go without progress. By default 30 minutes. A rank that dies is noticed
    /// at once whatever this is.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long to wait for the other ranks to join. By default 2 minutes.
    pub fn join_timeout(self, join_timeout: Duration) -> Self {
        Self { join_timeout, ..self }
    }

    /// Forces an algorithm on the operations that it serves. All ranks must force the same. By
    /// default each call gets the cheapest.
    pub fn algorithm(mut self, algorithm: impl Into<Option<Algorithm>>) -> Self {
        self.selection.algorithm = algorithm.into();
        self
    }

    /// Asks for algorithms between hosts, as `HCCL_ALGO` does. All ranks must ask the same.
    pub fn hccl_algo(mut self, hccl_algo: HcclAlgo) -> Self {
        self.selection.hccl_algo = hccl_algo;
        self
    }

    /// With [`Determinism::Strict`], elements are reduced in rank order across hosts too, whatever
    /// else is asked. All ranks must ask the same.
    pub fn determinism(mut self, determinism: Determinism) -> Self {
        self.selection.determinism = determinism;
        self
    }

    /// As [`Communicator::from_env`].
    pub fn from_env(&self) -> Result<Communicator> {
        /// Ranks make their communicators in the same order, so this keeps those apart.
        static MADE: AtomicU64 = AtomicU64::new(0);
        let (rank, size, job) =
            (variable(env::RANK)?, variable(env::SIZE)?, variable::<String>(env::JOB)?);
        self.check(size, rank, [env::SIZE, env::RANK])?;
        self.join(&format!("{job}/{}", MADE.fetch_add(1, Relaxed)), rank, size)
    }

    /// As [`Communicator::join`].
    pub fn join(&self, id: &str, rank: usize, size: usize) -> Result<Communicator> {
        self.check(size, rank, ["size", "rank"])?;
        self.meet(Uuid::new_v5(&Uuid::nil(), id.as_bytes()), rank, size, None, &|_| None)
    }

    /// As [`Communicator::local`].
    pub fn local(&self, size: usize) -> Result<Vec<Communicator>> {
        self.check(size, 0, ["size", "rank"])?;
        let memberships = Membership::all(size as u32).map_err(|fault| Error::fault(&fault))?;
        Ok(memberships.into_iter().map(|one| Communicator::new(one, self.clone(), None)).collect())
    }

    pub(crate) fn meet(
        &self,
        id: Uuid,
        rank: usize,
        size: usize,
        parent: Option<&Hosts>,
        watch: Watch<'_>,
    ) -> Result<Communicator> {
        match Membership::join(id, rank as u32, size as u32, self.join_timeout, watch) {
            Ok(membership) => Ok(Communicator::new(membership, self.clone(), parent)),
            Err(fault) => Err(Error::fault(&fault)
                .within(format_args!("rank {rank} could not join {:?}", self.name))),
        }
    }

    fn check(
        &self,
        size: usize,
        rank: usize,
        [size_name, rank_name]: [&'static str; 2],
    ) -> Result<()> {
        if !(1..NAME_BYTES).contains(&self.name.len()) || self.name.contains('\0') {
            refuse!("name", "must be 1 to {} bytes, none of them NUL", NAME_BYTES - 1);
        }
        validate::size(size, size_name)?;
        validate::rank(rank, rank_name, size)
    }
}

/// See [`env::LAUNCHER`].
#[cold]
pub(crate) fn tell_launcher() -> Option<usize> {
    let address = SocketAddr::from_abstract_name(std::env::var(env::LAUNCHER).ok()?).ok()?;
    let socket = UnixDatagram::unbound().ok()?;
    socket.set_nonblocking(true).ok()?;
    socket.send_to_addr(std::env::var(env::RANK).ok()?.as_bytes(), &address).ok()
}

fn variable<T: std::str::FromStr<Err: std::fmt::Display>>(name: &'static str) -> Result<T> {
    let value = std::env::var_os(name).unwrap_or_default();
    match value.to_string_lossy().trim() {
        "" => refuse!(name, "is not set; start the program with `oxccl run -n RANKS -- PROGRAM`"),
        text => text.parse().or_else(|error| refuse!(name, "is {text:?}: {error}")),
    }
}
