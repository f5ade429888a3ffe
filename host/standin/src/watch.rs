//! Waits that cannot end: the timeout has passed, the peer has gone, or there is a deadlock.
//!
//! A rank is *stuck* if none of its tasks can run, and every thread of the program that has given
//! it tasks is itself waiting for the same communicator. It then publishes its waits, and the ranks
//! that could end them. Ranks that are stuck on none but each other are in a deadlock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use crate::control::StandInControl;
use crate::machine::State;
use crate::rank::Rank;
use crate::stream::{Action, BlockedOn, QueuedTask};
use crate::task::Task;
use crate::{Mistake, RankId, StreamId, Violation};

/// How long a rank is stuck before it publishes that. A thread of the program that has given it no
/// task so far may still do so.
const PATIENCE: Duration = Duration::from_secs(2);

/// The most waits of one rank, and the most ranks, that a report lists.
const LISTED: usize = 8;

/// The first task of a thread.
struct Head {
    thread: usize,
    task: Task,
    since: Option<Instant>,
}

impl Rank {
    fn describe_wait(&self, head: &Head) -> String {
        let thread = head.thread;
        match head.task {
            Task::Wait(notify, _) => {
                format!("thread {thread} waits for {}", self.describe_notify(notify))
            }
            _ => format!("thread {thread} is about to run"),
        }
    }

    fn peer_of(&self, head: &Head) -> Option<u32> {
        head.task.channel().map(|channel| self.channels[channel].key.peer)
    }
}

impl State {
    fn heads(&self, rank: &Rank) -> Vec<Head> {
        let queued = rank.threads.iter().enumerate().filter_map(|(thread, state)| {
            Some(Head { thread, task: *state.queue.front()?, since: state.blocked_since })
        });
        let on_streams = self.pending.values().filter_map(|pending| match *pending {
            QueuedTask {
                action: Action::Task(id, thread, task), since: since @ Some(_), ..
            } if id == rank.id => Some(Head { thread, task, since }),
            _ => None,
        });
        queued.chain(on_streams).collect()
    }

    fn describe_waits(&self, rank: &Rank) -> String {
        let mut heads = self.heads(rank);
        heads.retain(|head| !rank.is_ready(&head.task));
        // Waits for a peer come first, as they are the likeliest cause.
        heads.sort_by_key(|head| rank.peer_of(head).is_none());
        let kernels = self.kernels.values().filter_map(|kernel| kernel.blocked.as_ref());
        let kernels =
            kernels.filter(|blocked| blocked.0 == rank.id).map(|blocked| blocked.1.clone());
        let waits = kernels.chain(heads.iter().map(|head| rank.describe_wait(head))).collect();
        list(waits, "; ").unwrap_or("has no task, and its program waits for another rank".into())
    }

    /// Reports that a wait of `id` has outlasted its timeout.
    pub fn timeout(&self, id: RankId, wait: &str, seconds: u64) -> Violation {
        let rank = &self.ranks[&id];
        let waits = self.describe_waits(rank);
        Mistake::Timeout
            .report(format_args!("after {seconds} s on {rank}, {wait}\n  all its waits: {waits}"))
    }

    /// Fails each communicator that has a wait which cannot end.
    pub fn watch(&mut self) {
        for id in self.ranks.keys().copied().collect::<Vec<_>>() {
            if self.ranks[&id].control.check().is_ok()
                && let Some(report) = self.failed_wait(id).or_else(|| self.deadlock(id))
            {
                self.ranks[&id].control.fail(report);
            }
        }
    }

    fn failed_wait(&self, id: RankId) -> Option<Violation> {
        let rank = &self.ranks[&id];
        let mut heads = self.heads(rank);
        // The wait for a peer is the cause, and the local ones that began with it only follow.
        heads.sort_by_key(|head| rank.peer_of(head).is_none());
        heads.iter().find_map(|head| {
            let waited = head.since?.elapsed();
            // Read before the notify, since a peer may record and then go.
            let departure =
                rank.peer_of(head).and_then(|peer| Some((peer, rank.control.departure(peer)?)));
            match (departure, head.task) {
                _ if rank.is_ready(&head.task) => None,
                (Some((peer, how)), _) => {
                    let wait = rank.describe_wait(head);
                    Some(
                        Mistake::LostPeer
                            .report(format_args!("on {rank}, {wait}, and rank {peer} {how}")),
                    )
                }
                (_, Task::Wait(_, seconds @ 1..)) if waited.as_secs() >= seconds.into() => {
                    Some(self.timeout(id, &rank.describe_wait(head), seconds.into()))
                }
                _ => None,
            }
        })
    }

    /// The rank whose tasks the first task of `stream` waits for, if the machine has that task.
    fn obstacle(&self, stream: StreamId) -> Option<RankId> {
        let is_first =
            |(_, pending): &(_, &QueuedTask)| pending.stream == stream && pending.since.is_some();
        let (ticket, first) = self.pending.iter().find(is_first)?;
        first.rank().or_else(|| Some(self.kernels.get(ticket)?.blocked.as_ref()?.0))
    }

    /// If `rank` is stuck, the ranks that could unblock it.
    fn needs(&self, rank: &Rank) -> Option<BTreeSet<u32>> {
        let (heads, hosts) =
            (self.heads(rank), rank.hosts.iter().filter_map(|host| host.upgrade()));
        let hosts: Vec<_> = hosts.map(|host| *host.awaited()).collect::<Option<_>>()?;
        if hosts.is_empty()
            || heads.iter().any(|head| rank.is_ready(&head.task))
            || rank.records_in_flight().next().is_some()
        {
            return None;
        }
        let streams = self.pending.values().filter(|pending| match pending.action {
            Action::Task(id, ..) => id == rank.id,
            Action::Launch { device, .. } => device == rank.device,
            Action::Ended(_) => false,
        });
        let streams: BTreeSet<_> = streams.map(|pending| pending.stream).collect();
        let awaited_rank = |awaited| {
            let id = match awaited {
                BlockedOn::Stream(stream) => self.obstacle(stream)?,
                BlockedOn::Rank(id) => id,
            };
            Some(self.ranks.get(&id).filter(|other| other.control.id == rank.control.id)?.number)
        };
        let awaited = streams.into_iter().map(BlockedOn::Stream).chain(hosts).map(awaited_rank);
        awaited.chain(heads.iter().filter_map(|head| rank.peer_of(head)).map(Some)).collect()
    }

    /// Publishes whether `id` is stuck, and reports the deadlock if it is in one.
    fn deadlock(&mut self, id: RankId) -> Option<Violation> {
        let rank = &self.ranks[&id];
        let changes = rank.control.status(rank.number).changes.load(SeqCst);
        let (needs, rank) = (self.needs(rank), self.ranks.get_mut(&id)?);
        let same = rank.stuck_since.filter(|since| since.1 == changes);
        rank.stuck_since = needs.is_some().then(|| same.unwrap_or((Instant::now(), changes)));

        let rank = &self.ranks[&id];
        let status = rank.control.status(rank.number);
        let is_old = rank.stuck_since.is_some_and(|since| since.0.elapsed() > PATIENCE);
        let Some(needs) = needs.filter(|_| is_old) else {
            status.stuck_at.store(0, SeqCst);
            return None;
        };
        for (word, cell) in (0..).zip(&status.needs) {
            cell.store(
                needs.range(64 * word..64 * (word + 1)).map(|rank| 1 << (rank % 64)).sum(),
                SeqCst,
            );
        }
        status.waits.write(&self.describe_waits(rank));
        status.stuck_at.store(changes + 1, SeqCst);

        // Two equal readings show that all these ranks were stuck at one moment.
        let stuck = stuck_ranks(&rank.control, rank.number)
            .filter(|first| Some(first) == stuck_ranks(&rank.control, rank.number).as_ref())?;
        let lines = stuck
            .keys()
            .map(|&one| format!("rank {one}: {}", rank.control.status(one).waits.read()));
        let lines = list(lines.collect(), "\n  ")?;
        Some(
            Mistake::Deadlock
                .report(format_args!("nothing can end these waits in {:?}\n  {lines}", rank.name)),
        )
    }
}

/// `first` and all that it depends on, each with its count of changes, if all of them are stuck.
fn stuck_ranks(control: &StandInControl, first: u32) -> Option<BTreeMap<u32, u64>> {
    let (mut found, mut next) = (BTreeMap::new(), vec![first]);
    while let Some(rank) = next.pop() {
        let status = control.status(rank);
        let changes = status.changes.load(SeqCst);
        if status.stuck_at.load(SeqCst) != changes + 1 {
            return None;
        }
        if found.insert(rank, changes).is_none() {
            let is_needed = |&other: &u32| {
                status.needs[other as usize / 64].load(SeqCst) >> (other % 64) & 1 == 1
            };
            next.extend((0..control.size).filter(is_needed));
        }
    }
    Some(found)
}

fn list(mut items: Vec<String>, separator: &str) -> Option<String> {
    if items.len() > LISTED {
        let rest = items.split_off(LISTED).len();
        items.push(format!("and {rest} more"));
    }
    (!items.is_empty()).then(|| items.join(separator))
}
