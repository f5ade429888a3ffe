//! A communicator's settings.

use std::time::Duration;

use oxccl_cpu::Network;

use crate::Algorithm;
use crate::configurator::{Determinism, HcclAlgo};
use crate::select::Settings;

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
    pub(crate) network: Network,
}

impl Default for Config {
    fn default() -> Self {
        let (timeout, join_timeout) = (Duration::from_secs(30 * 60), Duration::from_secs(120));
        Self {
            name: "world".into(),
            timeout,
            join_timeout,
            selection: Settings::default(),
            network: Network::default(),
        }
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

    /// How long a collective, or a wait for a send or receive, may go without progress. By default
    /// 30 minutes. A rank that dies is noticed at once whatever this is.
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
}
