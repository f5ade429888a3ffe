//! A connection manager's connections. Nothing in this file blocks, and its ranks are those of the
//! job.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind::*};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use oxccl_shared::Rank;
use rustix::event::epoll::EventFlags;
use rustix::io::Errno;
use uuid::Uuid;

use self::ConnectionRole::*;

use super::communicators::{CommunicatorTable, DataSocket};
use super::liveness::Liveness;
use super::protocol::{ControlMessage, GREETING_BYTES, Greeting, MESSAGE_BYTES};
use super::{JobAddresses, shutdown, socket};
use crate::health::{Fate, Flow, StatusTable};
use crate::os::connection::{Connection, MAX_STRANGERS, is_shortage};
use crate::os::{Descriptor, EVERY_CHANGE, Poller};
use crate::transport::{SHORT_BYTES, SHORT_MESSAGES};

/// How long a goodbye may trail the end of another connection from the same rank.
const GRACE: Duration = Duration::from_millis(100);

/// A listener that has too many strangers drops some, so a dial that is cut off is made again.
const DIALS: u32 = 4;

/// The pause before a data connection to a host that could not be reached is dialed again.
const REDIAL_PAUSE: Duration = Duration::from_millis(500);

/// How often, and for how long, a listener that is out of descriptors is tried again.
const SHORTAGE_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_SHORTAGE: Duration = Duration::from_secs(1);

/// Nothing more is queued for a peer that has left this much unread.
const MAX_BACKLOG: usize = 64 << 10;

/// Room for the short messages that may be sent before any receive, and for their headers.
const UNREAD_BYTES: usize = SHORT_MESSAGES * SHORT_BYTES * 3 / 2;

/// The poller's tokens for the manager's alarm, for any data connection that a transport has, and
/// for the listener. Those of the loop's own connections count up from there.
pub(super) const ALARM: u64 = 0;
pub(super) const DATA: u64 = 1;
const LISTENER: u64 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum ConnectionRole {
    /// It was accepted, and has not shown the token.
    Stranger,
    /// It was dialed, and has had no answer. `data` is as in a [`Greeting`].
    Dialing {
        peer: Rank,
        data: Option<(Uuid, Flow)>,
        dials: u32,
    },
    Control(Rank),
}

impl ConnectionRole {
    /// The peer, if this is a control connection or will become one.
    fn control_peer(self) -> Option<Rank> {
        match self {
            Self::Control(peer) | Self::Dialing { peer, data: None, .. } => Some(peer),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Timer {
    /// The rank's connection manager has gone.
    Gone(Rank, Fate),
    /// The rank has closed a data connection of this communicator.
    HungUp(Rank, Uuid),
    /// The listener is tried again.
    Accept,
    /// This data connection is dialed again, if it is still wanted.
    Redial(Rank, Uuid, Flow),
    CheckHosts,
}

#[derive(Debug)]
pub(super) struct EventLoop {
    job: Arc<JobAddresses>,
    listener: Option<Descriptor>,
    poller: Arc<Poller>,
    connections: BTreeMap<u64, (Connection, ConnectionRole)>,
    last: u64,
    timers: Vec<(Instant, Timer)>,
    /// Since when the listener has had no descriptor to accept with.
    starved: Option<Instant>,
    /// Closed when a shutdown notice needs a descriptor and there is no other.
    pub spare: Option<Descriptor>,
    pub communicators: CommunicatorTable,
    pub liveness: Liveness,
    /// Threads that wait for their reports to go out.
    pub senders_waiting: u32,
    pub is_closed: bool,
}

impl EventLoop {
    pub fn new(
        job: Arc<JobAddresses>,
        listener: Descriptor,
        poller: Arc<Poller>,
    ) -> io::Result<Self> {
        poller.add(&listener, LISTENER, EventFlags::IN | EventFlags::ONESHOT)?;
        Ok(Self {
            listener: Some(listener),
            poller,
            connections: BTreeMap::new(),
            last: LISTENER,
            timers: Vec::new(),
            starved: None,
            spare: Some(shutdown::spare()?),
            communicators: CommunicatorTable::default(),
            liveness: Liveness::new(job.settings.host_timeout),
            job,
            senders_waiting: 0,
            is_closed: false,
        })
    }

    pub fn address(&self, rank: Rank) -> SocketAddr {
        self.job.addresses[rank as usize]
    }

    /// The control connection to `peer`, if there is one or it has been dialed.
    pub fn control(&mut self, peer: Rank) -> Option<&mut Connection> {
        let mut all = self.connections.values_mut();
        all.find(|(_, role)| role.control_peer() == Some(peer)).map(|(connection, _)| connection)
    }

    /// All control connections, each with its peer.
    pub fn controls(&self) -> impl Iterator<Item = (Rank, &Connection)> {
        self.connections.values().filter_map(|(one, role)| Some((role.control_peer()?, one)))
    }

    /// Sends `message` on each control connection.
    pub fn tell_all(&mut self, message: &ControlMessage) {
        let controls = self.connections.values_mut().filter(|one| one.1.control_peer().is_some());
        controls.for_each(|(connection, _)| connection.send(message));
    }

    /// Drops the control connections to `peer`.
    pub fn disconnect(&mut self, peer: Rank) {
        self.connections.retain(|_, (_, role)| role.control_peer() != Some(peer));
    }

    /// Ends the thread, and tells peers that this is no death.
    pub fn close(&mut self) {
        self.tell_all(&ControlMessage::Closing);
        self.is_closed = true;
    }

    /// Opens a control connection to `peer`, unless there is one.
    pub fn reach(&mut self, peer: Rank) {
        if self.control(peer).is_none() {
            self.dial(peer, None, 1);
        }
    }

    pub fn send(&mut self, peer: Rank, message: &ControlMessage) {
        self.reach(peer);
        if let Some(connection) = self.control(peer).filter(|one| one.backlog() < MAX_BACKLOG) {
            connection.send(message);
        }
    }

    /// This rank's status in communicator `id`, with its send log for `asker`.
    pub fn status(&self, id: Uuid, asker: Option<Rank>) -> ControlMessage {
        let log = self.communicators.table(id).and_then(|table| table.send_log(asker?));
        ControlMessage::Status(id, self.communicators.report(id).into(), log)
    }

    /// Runs `action` if communicator `id` is open.
    fn with_table(&self, id: Uuid, action: impl FnOnce(&StatusTable)) {
        if let Some(table) = self.communicators.table(id) {
            action(table);
        }
    }

    pub fn dial(&mut self, peer: Rank, data: Option<(Uuid, Flow)>, dials: u32) {
        if self.communicators.is_gone(peer) {
            return;
        }
        if data.is_none() {
            self.liveness.note_dial(peer);
        }
        let role = Dialing { peer, data, dials };
        let dialed = self.connect(peer, data).and_then(|connection| self.add(connection, role));
        dialed.unwrap_or_else(|error| self.end(role, error));
    }

    pub fn connect(&self, peer: Rank, data: Option<(Uuid, Flow)>) -> io::Result<Connection> {
        let mut connection = Connection::dial(&self.address(peer))?;
        if data.is_none() {
            self.liveness.keep_alive(&connection);
        }
        connection.send(&Greeting { token: self.job.token, from: self.job.rank, to: peer, data });
        Ok(connection)
    }

    fn add(&mut self, connection: Connection, role: ConnectionRole) -> io::Result<()> {
        self.last += 1;
        self.poller.add(&connection, self.last, EVERY_CHANGE)?;
        self.connections.insert(self.last, (connection, role));
        Ok(())
    }

    pub fn set_timer(&mut self, delay: Duration, timer: Timer) {
        self.timers.push((Instant::now() + delay, timer));
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.iter().map(|timer| timer.0).min()
    }

    pub fn run_timers(&mut self) {
        let now = Instant::now();
        let due: Vec<Timer> =
            self.timers.extract_if(.., |timer| timer.0 <= now).map(|timer| timer.1).collect();
        if due.is_empty() {
            return;
        }
        // This thread may have been kept from running, so first it reads all that has come.
        self.accept();
        let tokens: Vec<u64> = self.connections.keys().copied().collect();
        tokens.into_iter().for_each(|token| self.serve(token));
        for timer in due {
            match timer {
                Timer::Gone(rank, fate) => self.lose(rank, fate),
                Timer::HungUp(rank, id) => {
                    self.with_table(id, |it| it.set_gone(rank, Fate::Closed))
                }
                Timer::Accept => {}
                Timer::Redial(peer, id, flow) => {
                    let state = self.communicators.sockets(id).map(|all| all.get(&(peer, flow)));
                    if let Some(Some(DataSocket::Dialing)) = state {
                        self.dial(peer, Some((id, flow)), 1);
                    }
                }
                Timer::CheckHosts => self.check_hosts(),
            }
        }
    }

    pub fn handle(&mut self, token: u64) {
        match token {
            ALARM => {}
            DATA => self.communicators.tables().for_each(|table| table.wake()),
            LISTENER => self.accept(),
            _ => self.serve(token),
        }
    }

    /// Accepts the connections that wait at the listener.
    fn accept(&mut self) {
        let starved = self.starved.take().unwrap_or_else(Instant::now);
        let accepted_before = self.last;
        for _ in 0..MAX_STRANGERS {
            match self.listener.as_ref().map_or(Ok(None), Connection::accept) {
                Ok(None) => break,
                Ok(Some(connection)) => {
                    self.drop_stranger(MAX_STRANGERS - 1);
                    if self.add(connection, Stranger).is_ok() {
                        self.serve(self.last);
                    }
                }
                // The connection that took the last descriptor gets time to greet. A peer whose
                // dials were all cut off would take this rank to be dead.
                Err(_) if self.strangers().next().is_some_and(|token| token > accepted_before) => {
                    return self.set_timer(SHORTAGE_PAUSE, Timer::Accept);
                }
                Err(_) if self.drop_stranger(0) => {}
                Err(_) if starved.elapsed() < LONGEST_SHORTAGE => {
                    self.starved = Some(starved);
                    return self.set_timer(SHORTAGE_PAUSE, Timer::Accept);
                }
                // The listener is closed last, since peers then take this rank to be dead.
                Err(error) => {
                    self.give_up(&error);
                    self.listener = None;
                    return;
                }
            }
        }
        let again = EventFlags::IN | EventFlags::ONESHOT;
        (self.listener.iter()).for_each(|one| _ = self.poller.modify(one, LISTENER, again));
    }

    /// The tokens of the connections that have not greeted, from the oldest.
    fn strangers(&self) -> impl Iterator<Item = u64> {
        self.connections.iter().filter(|(_, (_, role))| *role == Stranger).map(|(&token, _)| token)
    }

    /// Drops the oldest stranger if there are more than `most`, and says whether it did.
    fn drop_stranger(&mut self, most: usize) -> bool {
        let oldest = self.strangers().next().filter(|_| self.strangers().nth(most).is_some());
        oldest.and_then(|token| self.connections.remove(&token)).is_some()
    }

    /// Writes what waits, and acts on all that has come.
    fn serve(&mut self, token: u64) {
        while let Some((mut connection, role)) = self.connections.remove(&token) {
            connection.flush();
            let kept = match role {
                Stranger => match connection.receive(GREETING_BYTES) {
                    Ok(None) => return self.connections.extend([(token, (connection, role))]),
                    Ok(Some(greeting)) => self.greet(connection, greeting),
                    Err(_) => None,
                },
                _ => match connection.receive(MESSAGE_BYTES) {
                    Ok(None) => return self.connections.extend([(token, (connection, role))]),
                    Ok(Some(message)) => self.hear(connection, role, message),
                    Err(error) => return self.end(role, error),
                },
            };
            self.connections.extend(kept.map(|kept| (token, kept)));
        }
    }

    fn greet(
        &mut self,
        mut connection: Connection,
        greeting: Greeting,
    ) -> Option<(Connection, ConnectionRole)> {
        let Greeting { token, from, to, data } = greeting;
        // One comparison of whole words, whose time does not tell how much of a guess was right.
        let is_ours = token.as_u128() ^ self.job.token.as_u128() == 0;
        if !is_ours || to != self.job.rank || from as usize >= self.job.addresses.len() {
            return None;
        }
        let Some((id, flow)) = data else {
            self.liveness.keep_alive(&connection);
            connection.send(&ControlMessage::Accepted);
            return Some((connection, Control(from)));
        };
        // If two ranks have dialed each other, the connection of the lower one is used.
        let is_wanted = self.communicators.sockets(id).is_some_and(|sockets| {
            match sockets.get(&(from, flow.opposite())) {
                None | Some(DataSocket::Done(Err(_))) => true,
                Some(DataSocket::Dialing) => from < to,
                Some(DataSocket::Done(Ok(_)) | DataSocket::Taken) => false,
            }
        });
        let answer = if is_wanted { ControlMessage::Accepted } else { ControlMessage::Declined };
        connection.send(&answer);
        if is_wanted {
            self.hand_over(from, (id, flow.opposite()), Ok(connection));
        }
        None
    }

    fn hear(
        &mut self,
        mut connection: Connection,
        role: ConnectionRole,
        message: ControlMessage,
    ) -> Option<(Connection, ConnectionRole)> {
        let peer = match (role, &message) {
            (Control(peer), _) => peer,
            (Dialing { peer, data: None, .. }, ControlMessage::Accepted) => {
                self.liveness.forget_dials(peer);
                return Some((connection, Control(peer)));
            }
            (Dialing { peer, data: Some(data), .. }, ControlMessage::Accepted) => {
                self.hand_over(peer, data, Ok(connection));
                return None;
            }
            _ => return None,
        };
        match message {
            ControlMessage::Ask(id) => {
                if connection.backlog() < MAX_BACKLOG {
                    connection.send(&self.status(id, Some(peer)));
                }
                // A blocked rank that is woken gives a heartbeat, which shows that it lives.
                self.with_table(id, StatusTable::wake);
            }
            ControlMessage::Status(id, report, log) => {
                log.inspect(|log| self.with_table(id, |table| table.apply_send_log(peer, log)));
                self.communicators.apply(id, peer, &report);
            }
            ControlMessage::Closing => self.liveness.note_closing(peer),
            ControlMessage::Lost(rank, fate) => {
                if rank != self.job.rank && (rank as usize) < self.job.addresses.len() {
                    self.hear_of_loss(rank, fate);
                }
            }
            // A goodbye, or a message that is out of place.
            _ => return None,
        }
        Some((connection, role))
    }

    /// Leaves a data connection for its transport, or the reason why there is none.
    fn hand_over(&mut self, peer: Rank, (id, flow): (Uuid, Flow), outcome: io::Result<Connection>) {
        let socket = outcome.and_then(|connection| {
            self.poller.modify(&connection, DATA, EventFlags::ONESHOT)?;
            if flow == Flow::Inbound {
                socket::reserve_receive_buffer(&connection, UNREAD_BYTES);
            }
            Ok(connection.into_socket())
        });
        if let Some(sockets) = self.communicators.sockets(id)
            && let state @ (DataSocket::Dialing | DataSocket::Done(Err(_))) =
                sockets.entry((peer, flow)).or_insert(DataSocket::Dialing)
        {
            *state = DataSocket::Done(socket);
        }
        self.with_table(id, StatusTable::wake);
    }

    /// Works out what the end of a connection says about its peer.
    fn end(&mut self, role: ConnectionRole, error: io::Error) {
        let is_cut =
            matches!(error.kind(), UnexpectedEof | ConnectionReset | BrokenPipe | InvalidData);
        match role {
            Dialing { peer, data, dials } if is_cut && dials < DIALS => {
                self.dial(peer, data, dials + 1)
            }
            Dialing { peer, .. } if is_cut || error.kind() == ConnectionRefused => {
                self.set_timer(GRACE, Timer::Gone(peer, Fate::Closed));
            }
            Control(peer) if is_cut => self.set_timer(GRACE, Timer::Gone(peer, Fate::Died)),
            // The system ends a connection in this way only after its probes have gone unanswered.
            Control(peer) if is_outage(&error) => self.lose(peer, Fate::Vanished),
            // The host may come back. The control connection decides when it is given up.
            Dialing { peer, data: Some((id, flow)), .. } if is_outage(&error) => {
                self.reach(peer);
                self.set_timer(REDIAL_PAUSE, Timer::Redial(peer, id, flow));
            }
            Dialing { peer, data: Some(data), .. } => self.hand_over(peer, data, Err(error)),
            Dialing { peer, .. } if is_shortage(&error) => self.liveness.forget_dials(peer),
            _ => {}
        }
    }
}

/// Whether `error` says that packets do not get through.
fn is_outage(error: &io::Error) -> bool {
    let kinds =
        [Errno::TIMEDOUT, Errno::HOSTUNREACH, Errno::HOSTDOWN, Errno::NETUNREACH, Errno::NETDOWN];
    Errno::from_io_error(error).is_some_and(|kind| kinds.contains(&kind))
}
