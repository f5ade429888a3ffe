//! What a station knows of each communicator. Its ranks make and drop theirs with no word to each
//! other, so peers may speak of one before it is open here, or after it has closed.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use oxccl_shared::Rank;
use uuid::Uuid;
use zerocopy::FromZeros;

use super::connector::StatusTable;
use super::protocol::{Fate, Flow};
use crate::health::StatusReport;
use crate::os::Descriptor;

/// Communicators that are remembered while they are not open.
const MAX_REMEMBERED: usize = 128;

/// How far a data connection has come.
#[derive(Debug)]
pub(super) enum DataSocket {
    Dialing,
    Ready(Descriptor),
    Failed(io::Error),
    Taken,
}

#[derive(Debug)]
enum State {
    /// With the last bulletin of each peer that has sent one.
    Expected(HashMap<Rank, StatusReport>),
    Open(Arc<StatusTable>),
    Closed(Box<StatusReport>),
}

#[derive(Debug)]
struct Entry {
    state: State,
    slots: HashMap<(Rank, Flow), DataSocket>,
}

impl Entry {
    fn view(&self) -> Option<&StatusTable> {
        if let State::Open(view) = &self.state { Some(view) } else { None }
    }
}

/// Its ranks are those of the job.
#[derive(Debug, Default)]
pub(super) struct CommunicatorTable {
    /// A hash table would double under the endless turnover, though it holds no more.
    entries: BTreeMap<Uuid, Entry>,
    /// Those that were not open when last listed, oldest first.
    remembered: VecDeque<Uuid>,
    /// The ranks whose stations have gone.
    gone: BTreeMap<Rank, Fate>,
}

impl CommunicatorTable {
    fn entry(&mut self, id: Uuid) -> &mut Entry {
        if !self.entries.contains_key(&id) {
            self.remember(id);
        }
        let expected = || Entry { state: State::Expected(HashMap::new()), slots: HashMap::new() };
        self.entries.entry(id).or_insert_with(expected)
    }

    fn remember(&mut self, id: Uuid) {
        self.remembered.retain(|&listed| listed != id);
        // One with connections holds data that its sender takes to be delivered.
        if self.remembered.len() >= MAX_REMEMBERED
            && let Some(oldest) = self.remembered.pop_front()
            && (self.entries.get(&oldest)).is_some_and(|entry| {
                entry.slots.is_empty() && !matches!(entry.state, State::Open(_))
            })
        {
            self.entries.remove(&oldest);
        }
        self.remembered.push_back(id);
    }

    pub fn open(&mut self, id: Uuid, view: &Arc<StatusTable>) {
        let before = std::mem::replace(&mut self.entry(id).state, State::Open(Arc::clone(view)));
        if let State::Expected(bulletins) = before {
            bulletins.iter().for_each(|(&from, bulletin)| view.post(from, bulletin));
        }
        self.gone.iter().for_each(|(&rank, &fate)| view.set_gone(rank, fate));
    }

    pub fn close(&mut self, id: Uuid) {
        let state = State::Closed(Box::new(self.bulletin(id)));
        self.entries.insert(id, Entry { state, slots: HashMap::new() });
        self.remember(id);
    }

    pub fn views(&self) -> impl Iterator<Item = &StatusTable> {
        self.entries.values().filter_map(Entry::view)
    }

    pub fn open_ids(&self) -> Vec<Uuid> {
        self.entries.iter().filter_map(|(&id, entry)| entry.view().map(|_| id)).collect()
    }

    pub fn view(&self, id: Uuid) -> Option<&StatusTable> {
        self.entries.get(&id)?.view()
    }

    /// The data connections of `id`, unless it has closed.
    pub fn slots(&mut self, id: Uuid) -> Option<&mut HashMap<(Rank, Flow), DataSocket>> {
        let entry = self.entry(id);
        (!matches!(entry.state, State::Closed(_))).then_some(&mut entry.slots)
    }

    /// This rank's own.
    pub fn bulletin(&self, id: Uuid) -> StatusReport {
        match self.entries.get(&id).map(|entry| &entry.state) {
            Some(State::Open(view)) => view.bulletin(),
            Some(State::Closed(last)) => **last,
            Some(State::Expected(_)) | None => StatusReport::new_zeroed(),
        }
    }

    pub fn post(&mut self, id: Uuid, from: Rank, bulletin: &StatusReport) {
        match &mut self.entry(id).state {
            State::Expected(bulletins) => {
                if bulletins.get(&from).is_none_or(|known| known.serial <= bulletin.serial) {
                    bulletins.insert(from, *bulletin);
                }
            }
            State::Open(view) => view.post(from, bulletin),
            State::Closed(_) => {}
        }
    }

    pub fn is_gone(&self, rank: Rank) -> bool {
        self.gone.contains_key(&rank)
    }

    /// Says whether this is news. A rank that seemed to have closed may turn out to have died.
    pub fn set_gone(&mut self, rank: Rank, fate: Fate) -> bool {
        let is_news =
            self.gone.get(&rank).is_none_or(|&known| known == Fate::Closed && fate != known);
        if is_news {
            self.gone.insert(rank, fate);
            self.views().for_each(|view| view.set_gone(rank, fate));
        }
        is_news
    }
}
