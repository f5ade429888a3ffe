//! Waiting for many sockets at once.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, Event, EventData, EventFlags};

use super::Descriptor;

/// Each change in what a socket can read or write.
pub(crate) const EVERY_CHANGE: EventFlags =
    EventFlags::IN.union(EventFlags::OUT).union(EventFlags::ET);

/// An epoll instance. It reports each socket by the token that it was given with.
#[derive(Debug)]
pub(crate) struct Poller(Descriptor);

impl Poller {
    pub fn new() -> io::Result<Self> {
        Descriptor::new(|| epoll::create(epoll::CreateFlags::CLOEXEC)).map(Self)
    }

    pub fn add(&self, socket: impl AsFd, token: u64, events: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.0, socket, EventData::new_u64(token), events)?)
    }

    pub fn modify(&self, socket: impl AsFd, token: u64, events: EventFlags) -> io::Result<()> {
        Ok(epoll::modify(&self.0, socket, EventData::new_u64(token), events)?)
    }

    pub fn remove(&self, socket: impl AsFd) {
        let _ = epoll::delete(&self.0, socket);
    }

    /// The tokens of the sockets that become ready within `patience`. It may return early with
    /// none.
    pub fn wait(&self, patience: Option<Duration>) -> impl Iterator<Item = u64> + use<> {
        let mut events = Vec::<Event>::with_capacity(64);
        let patience = patience.and_then(|patience| Timespec::try_from(patience).ok());
        let _ = epoll::wait(&self.0, spare_capacity(&mut events), patience.as_ref());
        events.into_iter().map(|event| event.data.u64())
    }
}
