//! A communicator's settings.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use oxccl_plan::configurator::{Determinism, HcclAlgo};
use oxccl_plan::network::Secret;
use oxccl_plan::settings::Settings;

use crate::{Algorithm, Result};

/// The settings of a communicator. Its sub-communicators inherit them. Each starts as the
/// environment has it.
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
    pub(crate) settings: Settings,
    /// The settings before the program gave its own, to which `None` and empty values go back.
    pub(crate) environment: Arc<Settings>,
}

impl Default for Config {
    fn default() -> Self {
        Settings::from_env().into()
    }
}

/// For an interface that has read the environment already.
impl From<Settings> for Config {
    fn from(settings: Settings) -> Self {
        Self { environment: Arc::new(settings.clone()), settings }
    }
}

impl Config {
    /// The defaults, and what the environment now says in their place. A wrong variable is reported
    /// when a rank joins.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the setting `name` a value as text, as an argument of Python's does: one of `name`,
    /// `timeout` and `join_timeout` in seconds, `determinism`, `algorithm` and `hccl_algo`.
    pub fn set(mut self, name: &str, text: &str) -> Result<Self> {
        self.settings.set(name, text).map(|()| self)
    }

    /// What errors call the communicator: 1 to 127 bytes. By default "world".
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings.name = Some(name.into());
        self
    }

    /// How long a collective, or a wait for a send or receive, may go without progress. By default
    /// `HCCL_EXEC_TIMEOUT`, or else 30 minutes. A rank that dies is noticed at once whatever this is.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = Some(timeout);
        self
    }

    /// How long to wait for the other ranks to join. By default `HCCL_CONNECT_TIMEOUT`, or else 2
    /// minutes.
    pub fn join_timeout(mut self, join_timeout: Duration) -> Self {
        self.settings.join_timeout = Some(join_timeout);
        self
    }

    /// Sets those of the two timeouts that the environment does not. This is for an interface that
    /// has a default of its own.
    pub fn default_timeouts(self, default: Duration) -> Self {
        let Settings { timeout, join_timeout, .. } = *self.environment;
        self.timeout(timeout.unwrap_or(default)).join_timeout(join_timeout.unwrap_or(default))
    }

    /// Forces an algorithm on the operations that it serves. All ranks must force the same. By
    /// default `OXCCL_ALGORITHM`, or else each call gets the cheapest.
    pub fn algorithm(mut self, algorithm: impl Into<Option<Algorithm>>) -> Self {
        self.settings.algorithm = algorithm.into().or(self.environment.algorithm);
        self
    }

    /// Asks for algorithms between hosts. The operations that this leaves out follow `HCCL_ALGO`.
    /// All ranks must ask the same.
    pub fn hccl_algo(mut self, hccl_algo: HcclAlgo) -> Self {
        self.settings.hccl_algo = hccl_algo.or(self.environment.hccl_algo.clone());
        self
    }

    /// With [`Determinism::Strict`], elements are reduced in rank order across hosts too, whatever
    /// else is asked. All ranks must ask the same. By default `HCCL_DETERMINISTIC`.
    pub fn determinism(mut self, determinism: Determinism) -> Self {
        self.settings.determinism = Some(determinism);
        self
    }

    /// The address at which ranks on other hosts reach this one. By default `HCCL_IF_IP`, or that
    /// of the interface in `HCCL_SOCKET_IFNAME` or `GLOO_SOCKET_IFNAME`, or else the one by which
    /// this rank reaches the master.
    pub fn local_address(mut self, address: impl Into<Option<IpAddr>>) -> Self {
        let address = address.into();
        self.settings.refused.retain(|bad| address.is_none() || bad.name != "HCCL_IF_IP");
        self.settings.local_address = address.or(self.environment.local_address);
        self
    }

    /// What a rank must know to be let in. By default `OXCCL_SECRET`. With neither, ranks of other
    /// hosts or users must have the same key file, `oxccl/key` in the user's configuration folder.
    pub fn secret(mut self, secret: impl Into<String>) -> Self {
        let secret = Some(Secret(secret.into())).filter(|secret| !secret.0.is_empty());
        self.settings.secret = secret.or(self.environment.secret.clone());
        self
    }

    /// Tells this job from others that are given the same id, address or store, whose ranks then
    /// never join its groups. By default `OXCCL_JOB`, or else whatever its launchers call it.
    pub fn job(mut self, job: impl Into<String>) -> Self {
        self.settings.job = Some(job.into()).filter(|job| !job.is_empty());
        self
    }

    /// Cuts the ranks into runs of these lengths, over and over, and joins the runs by TCP as if
    /// they were hosts. So `&[1]` forces TCP between all ranks. By default `OXCCL_PRETEND_HOSTS`.
    pub fn pretend_hosts(mut self, lengths: &[usize]) -> Self {
        self.settings.refused.retain(|bad| lengths.is_empty() || bad.name != "OXCCL_PRETEND_HOSTS");
        self.settings.pretend_hosts = match lengths {
            [] => self.environment.pretend_hosts.clone(),
            _ => lengths.iter().map(|&length| length.try_into().unwrap_or(u32::MAX)).collect(),
        };
        self
    }
}
