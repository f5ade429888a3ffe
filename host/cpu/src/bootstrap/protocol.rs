//! What a master and its clients say to each other.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use oxccl_plan::Error;
use oxccl_shared::Rank;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::proof::Proof;
use super::{Address, Network};
use crate::os::Quota;

/// The longest message of a client, and of a master.
pub(super) const CLIENT_BYTES: usize = 2 << 10;
pub(super) const MASTER_BYTES: usize = 64 << 10;

/// The most of an error's message that is passed on.
const ERROR_BYTES: usize = 1 << 10;

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum FromMaster {
    /// This variant stays first, with the version as its first field, in every version.
    Challenge {
        version: u32,
        nonce: Uuid,
    },
    Refused(Refusal),
    /// This master is closing with nobody at fault. Another may open in its place.
    Closing,
    Welcome(Welcome),
    /// There are several hosts.
    Listen,
    Directory(Directory),
    Failed(Error),
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) enum FromClient {
    Hello(Hello, Proof),
    /// The client was interrupted, and may come again.
    Withdraw,
    Attached(Attachment),
    Listening(SocketAddr),
    Failed(Error),
}

/// Why a client was not let in.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) enum Refusal {
    Secret,
    Job,
    Whitelist,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Hello {
    /// The client's challenge to the master.
    pub nonce: Uuid,
    pub job: JobDigests,
    pub rank: Rank,
    pub size: u32,
    pub is_master: bool,
    /// The endpoint of its process.
    pub endpoint: Uuid,
    /// Its timeout, and how much of that is left.
    pub timeout: Duration,
    pub patience: Duration,
}

/// What tells a job from others of the same user, as digests.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct JobDigests {
    pub name: Uuid,
    /// Each launcher, and what it calls the job.
    launchers: Vec<[Uuid; 2]>,
}

impl JobDigests {
    pub fn new(network: &Network, address: Address<'_>) -> Self {
        let scope = if let Address::Local(id) = address { id } else { Uuid::nil() };
        let digest = |text: &str| Uuid::new_v5(&scope, text.as_bytes());
        let launchers = network.launchers.iter().map(|(one, job)| [digest(one), digest(job)]);
        Self { name: digest(&network.job), launchers: launchers.collect() }
    }

    /// Whether the two agree on the name, and on each launcher that started both. A rank that no
    /// launcher started may belong to any job, but two that different launchers started do not mix.
    pub fn is_same(&self, other: &Self) -> bool {
        let pairs = self.launchers.iter().flat_map(|a| other.launchers.iter().map(move |b| (a, b)));
        let mut common = pairs.clone().filter(|(a, b)| a[0] == b[0]).peekable();
        self.name == other.name
            && (common.peek().is_some() || pairs.count() == 0)
            && common.all(|(a, b)| a == b)
    }
}

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Welcome {
    pub proof: Proof,
    pub token: Uuid,
    pub master: Rank,
    /// The address by which other hosts reached the master's.
    pub outside: Option<IpAddr>,
}

/// A rank has its place in a segment.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Attachment {
    pub segment: Uuid,
    /// The cores of the ranks that had attached by then.
    pub cores: u32,
    pub quotas: Vec<Quota>,
}

/// Where all ranks are.
#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Directory {
    /// By rank.
    pub entries: Vec<DirectoryEntry>,
    /// The cores that a rank has under the tightest quota.
    pub quota_share: f64,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(super) struct DirectoryEntry {
    pub endpoint: Uuid,
    /// The lowest rank of its host, and the cores that the host's ranks have between them.
    pub host: Rank,
    pub cores: u32,
    /// Where it listens, if there are other hosts.
    pub address: Option<SocketAddr>,
    /// The address from which it reached the master, if it came by TCP.
    pub source: Option<IpAddr>,
}

/// `error`, with its message cut to what fits a message of the protocol.
pub(super) fn abridged(error: &Error) -> Error {
    let message = error.message();
    error.reworded(message[..message.floor_char_boundary(ERROR_BYTES)].into())
}
