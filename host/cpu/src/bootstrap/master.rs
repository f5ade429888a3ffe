//! The thread that takes a communicator's ranks through the rounds of the bootstrap.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::Duration;

use oxccl_plan::{Error, ErrorKind};
use oxccl_shared::Rank;
use oxccl_shared::limits::MAX_RANKS;
use uuid::Uuid;

use super::admission::{Admission, Admitted, ClientEvent};
use super::deadline::{Deadline, SLICE};
use super::listeners::Listeners;
use super::protocol::{
    Attachment, CLIENT_BYTES, Directory, DirectoryEntry, FromClient, FromMaster, Welcome, abridged,
};
use super::{Address, Invitation, LINGER, Network, duplicate, interrupted};
use crate::os::{self, connection};

/// A running master. If this is dropped, it runs on until all have joined or their time is up.
#[derive(Debug)]
pub(super) struct Master {
    pub thread: JoinHandle<Option<Error>>,
    /// Why its own rank has given up.
    stop: Arc<OnceLock<Error>>,
}

impl Invitation {
    /// Starts a master that belongs to no rank, on a free port. The first rank has `timeout` to
    /// come. If the ranks run out of time, the first has as long again to make another try.
    #[doc(hidden)]
    pub fn issue(network: &Network, timeout: Duration) -> io::Result<Self> {
        Master::invite(None, network, timeout, true).map(|(_, invitation)| invitation)
    }
}

impl Master {
    /// As [`start`](Self::start), on a free port of the address by which this host reaches `store`.
    pub fn invite(
        store: Option<&str>,
        network: &Network,
        timeout: Duration,
        allows_retries: bool,
    ) -> io::Result<(Self, Invitation)> {
        let (listeners, invitation) = Listeners::invite(store, network)?;
        let address = Address::Invitation(&invitation);
        Ok((Self::start(listeners, network, address, timeout, allows_retries)?, invitation))
    }

    /// Starts a master's thread. If it `allows_retries`, ranks that run out of time may come again.
    /// If not, it belongs to a rank of this process, which then calls [`finish`](Self::finish).
    pub fn start(
        listeners: Listeners,
        network: &Network,
        address: Address<'_>,
        timeout: Duration,
        allows_retries: bool,
    ) -> io::Result<Self> {
        let (admission, stop) = (Admission::new(listeners, network, address)?, Arc::default());
        let rounds = Rounds {
            admission,
            members: Vec::new(),
            answers: 0,
            round: Awaiting::Hello,
            deadline: idle(timeout),
            timeout,
            stop: Arc::clone(&stop),
        };
        let thread = os::spawn("oxccl-master", move || rounds.run(allows_retries))?;
        Ok(Self { thread, stop })
    }

    /// Waits until it has told every rank how the bootstrap ended, and has freed its port. It gives
    /// up if its own rank has, with a `fault`. Returns its failure, if any.
    pub fn finish(self, fault: Option<&Error>) -> Option<Error> {
        fault.inspect(|&fault| _ = self.stop.set(fault.clone()));
        self.thread.join().ok()?
    }
}

/// The deadline of a master that has no rank yet. It is never very short, so that the first rank
/// can still come, and be told who has missed the timeout.
fn idle(timeout: Duration) -> Deadline {
    Deadline::after(timeout.max(LINGER), timeout)
}

/// What the master waits for from every rank.
#[derive(Clone, Copy, PartialEq)]
enum Awaiting {
    Hello,
    Attached,
    Listening,
}

struct Participant {
    client: Box<Admitted>,
    deadline: Deadline,
    /// The last round that it has answered.
    round: Awaiting,
    attachment: Attachment,
    address: Option<SocketAddr>,
}

struct Rounds {
    admission: Admission,
    /// By rank. It is empty while there are none, since the first brings the size.
    members: Vec<Option<Participant>>,
    round: Awaiting,
    /// The members that have answered this round.
    answers: usize,
    /// The earliest of the members' deadlines.
    deadline: Deadline,
    timeout: Duration,
    stop: Arc<OnceLock<Error>>,
}

impl Rounds {
    fn run(mut self, allows_retries: bool) -> Option<Error> {
        let fault = loop {
            let fault = self.bootstrap().err()?;
            let is_gathering = self.round == Awaiting::Hello && !self.members.is_empty();
            if !(allows_retries && is_gathering && fault.kind() == ErrorKind::Timeout) {
                break fault;
            }
            self.dismiss(&FromMaster::Failed(abridged(&fault)));
        };
        // The master stays a while, to tell the ranks that are still on their way. Its own rank
        // waits for that, and must learn of a death within a second.
        let stay = match fault.kind() {
            ErrorKind::Mismatch => LINGER,
            ErrorKind::PeerLost => LINGER / 2,
            _ => Duration::ZERO,
        };
        if stay.is_zero() {
            // Closed before any rank is told, so that one that tries again cannot find this master.
            self.admission.close();
        }
        let is_withdrawn = self.round == Awaiting::Hello && fault.kind() == ErrorKind::Aborted;
        let last = match is_withdrawn {
            true => FromMaster::Closing,
            false => FromMaster::Failed(abridged(&fault)),
        };
        self.dismiss(&last);
        let stay = Deadline::new(stay);
        while self.admission.is_open() && !stay.is_over() {
            let Ok(events) = self.admission.poll(stay.left(), MAX_RANKS as usize) else { break };
            for event in events {
                if let ClientEvent::Admitted(mut client) = event {
                    client.connection.send(&last);
                }
            }
        }
        self.admission.close();
        Some(fault)
    }

    fn bootstrap(&mut self) -> Result<(), Error> {
        self.collect()?;
        // Closed before any rank returns, so that the port is free for its next communicator.
        self.admission.close();
        let clients = || self.members.iter().flatten().map(|member| &member.client);
        let master = clients().find(|one| one.hello.is_master).map_or(0, |one| one.hello.rank);
        let reached = clients().filter_map(|one| connection::local_address(&one.connection));
        let outside = reached.map(|at| at.ip().to_canonical()).find(|at| !at.is_loopback());
        let token = Uuid::new_v4();
        self.ask(Awaiting::Attached, |client| {
            FromMaster::Welcome(Welcome { proof: client.proof, token, master, outside })
        })?;

        let segments = || self.members.iter().flatten().map(|member| member.attachment.segment);
        if segments().min() != segments().max() {
            self.ask(Awaiting::Listening, |_| FromMaster::Listen)?;
        }
        self.dismiss(&FromMaster::Directory(self.directory()));
        Ok(())
    }

    fn directory(&self) -> Directory {
        let members = || self.members.iter().flatten();
        let mut hosts = HashMap::new();
        for (rank, Participant { attachment, .. }) in (0..).zip(members()) {
            let (_, cores) = hosts.entry(attachment.segment).or_insert((rank, 1));
            // The last rank to attach saw the cores of all.
            *cores = attachment.cores.max(*cores);
        }
        let entry = |Participant { client, attachment, address, .. }: &Participant| {
            let (host, cores) = hosts[&attachment.segment];
            let (endpoint, source) = (client.hello.endpoint, client.source);
            DirectoryEntry { endpoint, host, cores, address: *address, source }
        };
        let quota_share = os::quota_share(members().map(|member| &member.attachment.quotas[..]));
        Directory { entries: members().map(entry).collect(), quota_share }
    }

    /// Starts a `round`, and waits for its answers.
    fn ask(
        &mut self,
        round: Awaiting,
        question: impl Fn(&Admitted) -> FromMaster,
    ) -> Result<(), Error> {
        (self.round, self.answers) = (round, 0);
        for Participant { client, .. } in self.members.iter_mut().flatten() {
            let question = question(client);
            client.connection.send(&question);
        }
        self.collect()
    }

    /// Works until every rank has answered this round.
    fn collect(&mut self) -> Result<(), Error> {
        while self.members.is_empty() || self.answers < self.members.len() {
            if let Some(fault) = self.stop.get() {
                return Err(fault.clone());
            } else if self.deadline.is_over() {
                return Err(self.timed_out());
            }
            let expected = self.members.len() - self.answers;
            let events = self.admission.poll(self.deadline.left().min(SLICE), expected);
            let mut outcome = Ok(());
            for event in events.map_err(|error| {
                let message = format!("the master could not accept a connection: {error}");
                Error::new(ErrorKind::System, None, message)
            })? {
                match (event, &outcome) {
                    (ClientEvent::Ready(rank), Ok(())) => outcome = self.hear(rank),
                    (ClientEvent::Admitted(client), Ok(())) => outcome = self.enrol(client),
                    (ClientEvent::Admitted(mut client), Err(fault)) => {
                        client.connection.send(&FromMaster::Failed(abridged(fault)))
                    }
                    (ClientEvent::Ready(_), Err(_)) => {}
                }
            }
            outcome?;
        }
        Ok(())
    }

    fn timed_out(&self) -> Error {
        let is_missing = |&rank: &Rank| {
            let member = self.members.get(rank as usize).and_then(Option::as_ref);
            member.is_none_or(|member| member.round != self.round)
        };
        let missing: Vec<Rank> =
            (0..self.members.len().max(1) as Rank).filter(is_missing).collect();
        let mut fault = self.deadline.missed_by(&missing);
        if let Some(reason) = &self.admission.last_refusal {
            fault = fault.reworded(format!("{fault}, and a client was refused: {reason}"));
        }
        fault
    }

    fn enrol(&mut self, mut client: Box<Admitted>) -> Result<(), Error> {
        let (rank, size) = (client.hello.rank, client.hello.size);
        // This rank may have withdrawn and come back before its withdrawal was read.
        let heard = self.hear(rank);
        if self.members.is_empty() {
            self.members.resize_with(size as usize, || None);
        }
        let clash = match self.members.get(rank as usize) {
            _ if self.members.len() != size as usize => {
                let first = self.members.iter().position(Option::is_some).unwrap_or(0) as Rank;
                let theirs = (first, self.members.len());
                Err(Error::mismatch("the communicator", "size", theirs, (rank, size)))
            }
            Some(Some(_)) => Err(duplicate(rank)),
            _ => Ok(()),
        };
        (heard.and(clash))
            .inspect_err(|fault| client.connection.send(&FromMaster::Failed(abridged(fault))))?;
        let deadline = Deadline::after(client.hello.patience, client.hello.timeout);
        if self.answers == 0 || deadline.left() < self.deadline.left() {
            self.deadline = deadline;
        }
        let (round, attachment) = (Awaiting::Hello, Attachment::default());
        self.members[rank as usize] =
            Some(Participant { client, deadline, round, attachment, address: None });
        self.answers += 1;
        self.hear(rank)
    }

    /// Acts on all that `rank` has sent, if it is a member.
    fn hear(&mut self, rank: Rank) -> Result<(), Error> {
        while let Some(Some(member)) = self.members.get_mut(rank as usize) {
            member.client.connection.flush();
            let is_asked = |round| self.round == round && member.round != round;
            let [is_attaching, is_listening] =
                [Awaiting::Attached, Awaiting::Listening].map(is_asked);
            match member.client.connection.receive(CLIENT_BYTES) {
                Ok(None) => break,
                Ok(Some(FromClient::Attached(one))) if is_attaching => member.attachment = one,
                Ok(Some(FromClient::Listening(at))) if is_listening => member.address = Some(at),
                Ok(Some(FromClient::Withdraw)) if self.round == Awaiting::Hello => {
                    self.withdraw(rank);
                    break;
                }
                Ok(Some(FromClient::Withdraw)) => return Err(interrupted(rank)),
                Ok(Some(FromClient::Failed(failure))) => return Err(failure),
                Ok(Some(_)) | Err(_) => {
                    let message = format!("rank {rank} exited or was killed before all had joined");
                    return Err(Error::new(ErrorKind::PeerLost, rank, message));
                }
            }
            member.round = self.round;
            self.answers += 1;
        }
        Ok(())
    }

    /// Goes on as if `rank` had never come.
    fn withdraw(&mut self, rank: Rank) {
        self.members[rank as usize] = None;
        self.answers -= 1;
        let deadlines = self.members.iter().flatten().map(|member| member.deadline);
        self.deadline =
            deadlines.min_by_key(|one| one.left()).unwrap_or_else(|| idle(self.timeout));
        if self.answers == 0 {
            self.members.clear();
        }
    }

    /// Sends all members their `last` message, and lets them go once it has left. This process's
    /// own ranks are told after the rest, since it may exit once they know.
    fn dismiss(&mut self, last: &FromMaster) {
        let (own, bytes) = (os::endpoint().ok(), connection::frame(last));
        let clients = self.members.drain(..).flatten().map(|member| member.client);
        let (ours, theirs): (Vec<_>, _) = clients.partition(|one| Some(one.hello.endpoint) == own);
        for mut clients in [theirs, ours] {
            clients.iter_mut().for_each(|client| client.connection.write(&[], &bytes));
            let deadline = Deadline::new(LINGER);
            clients.iter_mut().for_each(|client| client.connection.drain(deadline.left()));
        }
        (self.answers, self.deadline) = (0, idle(self.timeout));
    }
}
