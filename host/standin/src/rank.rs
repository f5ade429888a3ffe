//! One rank of a communicator, and what it has acquired.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use oxccl_shared::chip::Abilities;

use crate::control::{ChannelEnd, ChannelKey, StandInControl};
use crate::report::broken;
use crate::stream::HostThread;
use crate::task::{AdmittedMove, Notify, Task};
use crate::{EngineKind, Graph, RankId, Region, Result, StreamId, Way};

/// Who gives a thread its tasks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Feeder {
    Kernel,
    Host,
    /// The host, through this stream, in whose order the tasks run.
    Stream(StreamId),
}

#[derive(Debug)]
pub(crate) struct Thread {
    /// The feed that it was acquired with. A later request for that feed may reuse the thread.
    pub pool: Feeder,
    /// Its feed now, which differs once a host's thread has been given a stream.
    pub feed: Feeder,
    pub notifies: u32,
    pub set: BTreeSet<u32>,
    pub queue: VecDeque<Task>,
    /// Since when its first task could not run.
    pub blocked_since: Option<Instant>,
    /// How many more passes of the scheduler skip it, so that other threads get ahead.
    pub rest: u32,
}

#[derive(Debug)]
pub(crate) struct ChannelState {
    pub key: ChannelKey,
    pub abilities: Abilities,
    /// Transfers and records that have left their threads, and not yet happened.
    pub in_flight: VecDeque<Task>,
    /// The thread of each request in its ring, and whether the last to enter was a transfer.
    pub ring: VecDeque<usize>,
    pub ends_in_transfer: bool,
}

impl ChannelState {
    pub fn new(key: ChannelKey, abilities: Abilities) -> Self {
        let (in_flight, ring) = Default::default();
        Self { key, abilities, in_flight, ring, ends_in_transfer: false }
    }
}

#[derive(Debug)]
pub(crate) struct Rank {
    pub id: RankId,
    pub number: oxccl_shared::Rank,
    pub device: u32,
    pub name: String,
    pub control: StandInControl,
    pub graph: Arc<Graph>,
    pub threads: Vec<Thread>,
    pub channels: Vec<ChannelState>,
    /// The channel that each handle stands for.
    pub channel_handles: Vec<usize>,
    pub has_vendors_channels: bool,
    /// If its latest launch left a transfer in flight: the launch's stream, and the report to give.
    pub unanswered: Option<(StreamId, crate::Violation)>,
    /// How long it waits for a peer to acquire a channel.
    pub connect_timeout: Duration,
    /// The channels that have anything in flight.
    pub flying: BTreeSet<usize>,
    pub contexts: BTreeMap<(String, EngineKind), Region>,
    /// The program's threads that have given it tasks.
    pub hosts: Vec<Weak<HostThread>>,
    /// When it was first seen stuck, and its count of changes then.
    pub stuck_since: Option<(Instant, u64)>,
}

/// What a handle stands for.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[repr(u8)]
pub(crate) enum HandleKind {
    Thread = 0x71,
    /// A host's thread exported to kernels, or a kernel's exported to the host.
    Exported = 0x72,
    Channel = 0x73,
}

/// The rank that `handle` belongs to. A handle is a kind, a rank's id and a number, and ids are not
/// used again.
pub(crate) fn owner(handle: u64) -> RankId {
    RankId((handle >> 24) as u32)
}

impl Rank {
    pub fn handle(&self, kind: HandleKind, number: usize) -> u64 {
        (kind as u64) << 56 | u64::from(self.id.0) << 24 | number as u64
    }

    /// The number in `handle`, if that is one of this rank's of that kind.
    pub fn number_of(&self, kind: HandleKind, handle: u64) -> Option<usize> {
        let count = if kind == HandleKind::Channel {
            self.channel_handles.len()
        } else {
            self.threads.len()
        };
        let number = handle as usize & 0xff_ffff;
        (number < count && self.handle(kind, number) == handle).then_some(number)
    }

    pub fn thread(&self, handle: u64) -> Result<usize> {
        match self.number_of(HandleKind::Thread, handle) {
            Some(thread) => Ok(thread),
            None => broken!(BadArgument, "{handle:#x} is not a thread that {self} has acquired"),
        }
    }

    pub fn channel(&self, handle: u64) -> Result<usize> {
        match self.number_of(HandleKind::Channel, handle) {
            Some(number) => Ok(self.channel_handles[number]),
            None => broken!(BadArgument, "{handle:#x} is not a channel that {self} has acquired"),
        }
    }

    pub fn near_end(&self, channel: usize) -> &ChannelEnd {
        self.control.end(self.number, self.channels[channel].key)
    }

    pub fn far_end(&self, channel: usize) -> &ChannelEnd {
        let key = self.channels[channel].key;
        self.control.end(key.peer, ChannelKey { peer: self.number, ..key })
    }

    /// The made-up address of the peer's staging buffer on `channel`. Each channel has its own, and
    /// on x86-64 nothing can be mapped there, so a kernel that reads it directly faults.
    pub fn remote_address(channel: usize) -> usize {
        (1 << 47) + channel * Self::MAX_STAGING_BYTES
    }

    pub const MAX_STAGING_BYTES: usize = 1 << 34;

    pub fn has_tasks(&self) -> bool {
        self.threads.iter().any(|thread| !thread.queue.is_empty())
    }

    pub fn describe_channel(&self, channel: usize) -> String {
        let ChannelKey { peer, protocol, .. } = self.channels[channel].key;
        format!("the {protocol} channel with rank {peer}")
    }

    pub fn describe_notify(&self, notify: Notify) -> String {
        match notify {
            Notify::Thread(thread, index) => format!("notify {index} of thread {thread}"),
            Notify::Channel(channel, index) => {
                format!("notify {index} of {}", self.describe_channel(channel))
            }
        }
    }

    pub fn describe_transfer(&self, transfer: &AdmittedMove) -> String {
        let AdmittedMove { way, target, source, bytes, .. } = *transfer;
        let over = |channel| self.describe_channel(channel);
        match way {
            Way::Local => {
                format!("a local transfer of {bytes} bytes from {source:#x} to {target:#x}")
            }
            Way::Read(channel) => {
                format!("a read of {bytes} bytes to {target:#x} on {}", over(channel))
            }
            Way::Write(channel) => {
                format!("a write of {bytes} bytes from {source:#x} on {}", over(channel))
            }
        }
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {:?}", self.number, self.name)
    }
}
