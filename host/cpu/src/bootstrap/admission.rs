//! A master's connections until they have shown that they belong to the job.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use oxccl_shared::Rank;
use oxccl_shared::limits::MAX_RANKS;
use rustix::event::epoll::EventFlags;
use rustix::net::sockopt::set_socket_passcred;
use uuid::Uuid;

use super::listeners::Listeners;
use super::proof::{Proof, Prover, Secrets};
use super::protocol::{CLIENT_BYTES, FromClient, FromMaster, Hello, JobDigests, Refusal};
use super::{Address, Network, key_file};
use crate::health::VERSION;
use crate::os::connection::{Connection, MAX_STRANGERS};
use crate::os::{self, EVERY_CHANGE, Poller};

/// The poller's token for every listener. Lower tokens are ranks, and higher ones strangers.
const LISTENERS: u64 = MAX_RANKS as u64;

/// A client that has proved the secret, and is of this job.
pub(super) struct Admitted {
    pub connection: Connection,
    pub hello: Hello,
    /// The master's answer to the client's challenge.
    pub proof: Proof,
    pub source: Option<IpAddr>,
}

pub(super) enum ClientEvent {
    Admitted(Box<Admitted>),
    /// The connection of a rank that was admitted is ready.
    Ready(Rank),
}

struct Stranger {
    connection: Connection,
    challenge: Uuid,
    source: Option<IpAddr>,
    /// Whether the system says that it is of this user. That is known once it has sent something.
    is_own_user: Option<bool>,
}

pub(super) struct Admission {
    listeners: Listeners,
    poller: Poller,
    network: Network,
    secrets: Secrets,
    job: JobDigests,
    /// By token, and so oldest first.
    strangers: BTreeMap<u64, Stranger>,
    last_token: u64,
    /// Why the last client to be refused was, which may be why a rank is missing.
    pub last_refusal: Option<String>,
}

impl Admission {
    pub fn new(listeners: Listeners, network: &Network, address: Address<'_>) -> io::Result<Self> {
        let poller = Poller::new()?;
        for listener in listeners.iter() {
            poller.add(listener, LISTENERS, EventFlags::IN)?;
        }
        Ok(Self {
            listeners,
            poller,
            network: network.clone(),
            secrets: Secrets::new(network, address),
            job: JobDigests::new(network, address),
            strangers: BTreeMap::new(),
            last_token: LISTENERS,
            last_refusal: None,
        })
    }

    pub fn is_open(&self) -> bool {
        self.listeners.iter().next().is_some()
    }

    /// Lets nobody else in, and frees the port.
    pub fn close(&mut self) {
        let listeners = std::mem::take(&mut self.listeners);
        // A child that is just starting has copies, which would keep them in the poller.
        listeners.iter().for_each(|listener| self.poller.remove(listener));
        drop(listeners);
        for mut stranger in std::mem::take(&mut self.strangers).into_values() {
            stranger.connection.send(&FromMaster::Closing);
        }
    }

    /// Waits up to `patience` for events. There is room for the `expected` ranks beside strangers.
    /// It fails if it has no descriptor with which to accept, and no stranger to drop for one.
    pub fn poll(&mut self, patience: Duration, expected: usize) -> io::Result<Vec<ClientEvent>> {
        let (mut events, mut is_dialed) = (Vec::new(), false);
        for token in self.poller.wait(Some(patience)) {
            match token {
                ..LISTENERS => events.push(ClientEvent::Ready(token as Rank)),
                LISTENERS => is_dialed = true,
                _ => events.extend(self.hear(token).map(ClientEvent::Admitted)),
            }
        }
        // The listeners stay ready, so the ranks that were admitted are served first.
        if is_dialed && events.is_empty() {
            self.accept(MAX_STRANGERS + expected)?;
        }
        Ok(events)
    }

    fn accept(&mut self, most: usize) -> io::Result<()> {
        let accepted: Vec<_> = self.listeners.iter().map(Connection::accept).collect();
        for outcome in accepted {
            match outcome {
                Ok(Some(connection)) => _ = self.challenge(connection),
                Err(error) if self.strangers.pop_first().is_none() => return Err(error),
                Ok(None) | Err(_) => {}
            }
        }
        while self.strangers.len() > most {
            self.strangers.pop_first();
        }
        Ok(())
    }

    fn challenge(&mut self, mut connection: Connection) -> io::Result<()> {
        let source = connection.peer_address().map(|peer| peer.ip().to_canonical());
        match source {
            Some(source) if !self.network.admits(source) => {
                self.last_refusal = Some(format!("{source} is not in HCCL_WHITELIST_FILE"));
                connection.send(&FromMaster::Refused(Refusal::Whitelist));
                return Ok(());
            }
            Some(_) => {}
            // Linux passes this option on from the listener, but does not promise to.
            None => set_socket_passcred(&connection, true)?,
        }
        let challenge = Uuid::new_v4();
        connection.send(&FromMaster::Challenge { version: VERSION, nonce: challenge });
        self.last_token += 1;
        self.poller.add(&connection, self.last_token, EVERY_CHANGE)?;
        let is_own_user = source.map(|_| false);
        self.strangers
            .insert(self.last_token, Stranger { connection, challenge, source, is_own_user });
        Ok(())
    }

    fn hear(&mut self, token: u64) -> Option<Box<Admitted>> {
        let mut stranger = self.strangers.remove(&token)?;
        let Stranger { connection, is_own_user, .. } = &mut stranger;
        if is_own_user.is_none() {
            *is_own_user = os::is_from_own_user(&*connection).ok()?;
        }
        // Nothing is read before its sender is known.
        let message = is_own_user.map_or(Ok(None), |_| connection.receive(CLIENT_BYTES));
        match message {
            Ok(None) => self.strangers.insert(token, stranger).and(None),
            Ok(Some(FromClient::Hello(hello, proof)))
                if hello.rank < hello.size && hello.size <= MAX_RANKS =>
            {
                self.admit(stranger, hello, proof)
            }
            Ok(Some(_)) | Err(_) => None,
        }
    }

    fn admit(&mut self, stranger: Stranger, hello: Hello, proof: Proof) -> Option<Box<Admitted>> {
        let Stranger { mut connection, challenge, source, is_own_user } = stranger;
        let (refusal, reason) = match self.secrets.key(is_own_user == Some(true)) {
            Err(error) => (Refusal::Secret, format!("the master has no key: {error}")),
            Ok(key) if !key.accepts(Prover::Client, challenge, &hello, &proof) => {
                (Refusal::Secret, "it has another secret".into())
            }
            Ok(_) if !self.job.is_same(&hello.job) => {
                (Refusal::Job, "it belongs to another job".into())
            }
            Ok(key) => {
                self.poller.modify(&connection, hello.rank.into(), EVERY_CHANGE).ok()?;
                let proof = key.prove(Prover::Master, hello.nonce, &hello);
                return Some(Box::new(Admitted { connection, hello, proof, source }));
            }
        };
        self.last_refusal = Some(match refusal {
            Refusal::Secret => format!("{reason}; {}", key_file::advice()),
            _ => reason,
        });
        connection.send(&FromMaster::Refused(refusal));
        None
    }
}
