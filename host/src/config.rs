//! A communicator's settings.

use std::time::Duration;

use oxccl_cpu::Network;

use crate::Algorithm;
use crate::configurator::{Determinism, HcclAlgo};
use crate::select;
use crate::settings::{BadVariable, Settings, Variables, variable};

/// The settings of a communicator. Its sub-communicators inherit them. Each starts as
/// [the environment](crate::settings) has it.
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
    pub(crate) selection: select::Settings,
    pub(crate) network: Network,
    /// What the environment asks.
    settings: Settings,
    /// Joining fails with this.
    pub(crate) bad_variable: Option<BadVariable>,
}

impl Default for Config {
    fn default() -> Self {
        let parsed = Settings::parse(&Variables(variable));
        let settings = parsed.clone().unwrap_or_default();
        Self {
            name: "world".into(),
            timeout: settings.exec_timeout.unwrap_or(Duration::from_secs(30 * 60)),
            join_timeout: settings.connect_timeout.unwrap_or(Duration::from_secs(120)),
            selection: settings.selection(None, HcclAlgo::default()),
            network: Network::default(),
            settings,
            bad_variable: parsed.err(),
        }
    }
}

impl Config {
    /// The defaults, and what the environment now says in their place.
    pub fn new() -> Self {
        Self::default()
    }

    /// What errors call the communicator: 1 to 127 bytes. By default "world".
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How long a collective, or a wait for a send or receive, may go without progress. By default
    /// 30 minutes. A rank that dies is noticed at once whatever this is.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How long to wait for the other ranks to join. By default 2 minutes.
    pub fn join_timeout(self, join_timeout: Duration) -> Self {
        Self { join_timeout, ..self }
    }

    /// Sets those of the two timeouts that the environment does not. This is for an interface that
    /// has a default of its own.
    pub fn default_timeouts(self, default: Duration) -> Self {
        let Settings { exec_timeout, connect_timeout, .. } = self.settings;
        self.timeout(exec_timeout.unwrap_or(default))
            .join_timeout(connect_timeout.unwrap_or(default))
    }

    /// Forces an algorithm on the operations that it serves. All ranks must force the same. By
    /// default `OXCCL_ALGORITHM`, or else each call gets the cheapest.
    pub fn algorithm(mut self, algorithm: impl Into<Option<Algorithm>>) -> Self {
        self.selection.algorithm = algorithm.into().or(self.settings.algorithm);
        self
    }

    /// Asks for algorithms between hosts, as `HCCL_ALGO` does for the operations that this leaves
    /// out. All ranks must ask the same.
    pub fn hccl_algo(mut self, hccl_algo: HcclAlgo) -> Self {
        self.selection.hccl_algo = hccl_algo.or(self.settings.hccl_algo.clone());
        self
    }

    /// With [`Determinism::Strict`], elements are reduced in rank order across hosts too, whatever
    /// else is asked. All ranks must ask the same. By default `HCCL_DETERMINISTIC`.
    pub fn determinism(mut self, determinism: Determinism) -> Self {
        self.selection.determinism = determinism;
        self
    }
}
