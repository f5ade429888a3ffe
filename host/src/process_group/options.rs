//! How a rank finds its process group.

use std::net::IpAddr;
use std::time::Duration;

use crate::{Communicator, Config, Result};
use oxccl_plan::refuse;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

/// What a rank needs in order to join a [`ProcessGroup`](crate::ProcessGroup).
#[derive(Clone, Debug)]
pub struct GroupOptions {
    /// Where the master listens: a host name, or an IPv4 or IPv6 address.
    pub master_address: String,
    /// The port there.
    pub master_port: u16,
    /// The address at which ranks on other hosts reach this one. If it is empty, that is the one by
    /// which this rank reaches the master.
    pub local_address: String,
    /// This rank's number, from 0.
    pub rank: usize,
    /// The number of ranks.
    pub world_size: usize,
    /// Whether this rank is the master. One is, whatever its number.
    pub is_master: bool,
    /// How long joining may take, and how long a call may go without progress. Left at its
    /// default, it gives way to `HCCL_CONNECT_TIMEOUT` and `HCCL_EXEC_TIMEOUT`.
    pub timeout: Duration,
}

impl GroupOptions {
    /// Options with no local address, and a timeout of 120 s.
    pub fn new(
        master_address: impl Into<String>,
        master_port: u16,
        rank: usize,
        world_size: usize,
        is_master: bool,
    ) -> Self {
        let (master_address, local_address) = (master_address.into(), String::new());
        let timeout = DEFAULT_TIMEOUT;
        Self { master_address, master_port, local_address, rank, world_size, is_master, timeout }
    }

    pub(super) fn join(&self) -> Result<Communicator> {
        let Self { ref master_address, master_port, rank, world_size, is_master, timeout, .. } =
            *self;
        if timeout.is_zero() {
            refuse!("timeout", "is 0, which no call could meet");
        }
        let config = match Config::new().name("process group") {
            config if timeout == DEFAULT_TIMEOUT => config.default_timeouts(timeout),
            config => config.timeout(timeout).join_timeout(timeout),
        };
        let config = config.local_address(self.local_address()?);
        config.join_master(master_address, master_port, is_master, rank, world_size)
    }

    fn local_address(&self) -> Result<Option<IpAddr>> {
        let text = &self.local_address;
        if text.is_empty() {
            return Ok(None);
        }
        let bare = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
        match bare.parse() {
            Ok(address) => Ok(Some(address)),
            Err(_) => refuse!("local_address", "is {text:?}, which is no IPv4 or IPv6 address"),
        }
    }
}
