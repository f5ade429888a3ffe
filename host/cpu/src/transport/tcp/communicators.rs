//! What a connection manager knows of each communicator. Ranks make and drop a communicator without
//! telling each other, so a peer may speak of one before it is open here, or after it has closed.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use oxccl_shared::Rank;
use uuid::Uuid;

use crate::health::{Fate, Flow, StatusReport, StatusTable};
use crate::os::Descriptor;

/// Communicators that are remembered while they are not open.
const MAX_REMEMBERED: usize = 128;

/// How far a data connection has come.
#[derive(Debug)]
pub(super) enum DataSocket {
    Dialing,
    /// The dial has ended, and the transport has not yet asked how.
    Done(io::Result<Descriptor>),
    Taken,
}

#[derive(Debug)]
enum JoinStage {
    /// Not yet open here. It holds the last report of each peer that has sent one.
    Expected(HashMap<Rank, StatusReport>),
    Open(Arc<StatusTable>),
    /// It holds this rank's last report.
    Closed(Box<StatusReport>),
}

#[derive(Debug)]
struct TableEntry {
    stage: JoinStage,
    sockets: HashMap<(Rank, Flow), DataSocket>,
}

impl TableEntry {
    fn table(&self) -> Option<&StatusTable> {
        if let JoinStage::Open(table) = &self.stage { Some(table) } else { None }
    }
}

/// The communicators of a job, by id. Ranks are numbered as in the job.
#[derive(Debug, Default)]
pub(super) struct CommunicatorTable {
    /// Not a hash table, which would grow as entries come and go although it held no more.
    entries: BTreeMap<Uuid, TableEntry>,
    /// The ids of entries that may be dropped to make room, oldest first.
    remembered: VecDeque<Uuid>,
    /// The ranks whose connection managers have gone.
    gone: BTreeMap<Rank, Fate>,
}

impl CommunicatorTable {
    fn entry(&mut self, id: Uuid) -> &mut TableEntry {
        if !self.entries.contains_key(&id) {
            self.remember(id);
        }
        let expected =
            || TableEntry { stage: JoinStage::Expected(HashMap::new()), sockets: HashMap::new() };
        self.entries.entry(id).or_insert_with(expected)
    }

    fn remember(&mut self, id: Uuid) {
        self.remembered.retain(|&listed| listed != id);
        // An entry with connections is kept, since they hold data that the sender takes to be
        // delivered.
        if self.remembered.len() >= MAX_REMEMBERED
            && let Some(oldest) = self.remembered.pop_front()
            && (self.entries.get(&oldest)).is_some_and(|entry| {
                entry.sockets.is_empty() && !matches!(entry.stage, JoinStage::Open(_))
            })
        {
            self.entries.remove(&oldest);
        }
        self.remembered.push_back(id);
    }

    pub fn open(&mut self, id: Uuid, table: &Arc<StatusTable>) {
        let before =
            std::mem::replace(&mut self.entry(id).stage, JoinStage::Open(Arc::clone(table)));
        if let JoinStage::Expected(reports) = before {
            reports.iter().for_each(|(&from, report)| table.apply(from, report));
        }
        self.gone.iter().for_each(|(&rank, &fate)| table.set_gone(rank, fate));
    }

    pub fn close(&mut self, id: Uuid) {
        let stage = JoinStage::Closed(Box::new(self.report(id)));
        self.entries.insert(id, TableEntry { stage, sockets: HashMap::new() });
        self.remember(id);
    }

    pub fn tables(&self) -> impl Iterator<Item = &StatusTable> {
        self.entries.values().filter_map(TableEntry::table)
    }

    pub fn open_ids(&self) -> Vec<Uuid> {
        self.entries.iter().filter_map(|(&id, entry)| entry.table().map(|_| id)).collect()
    }

    pub fn table(&self, id: Uuid) -> Option<&StatusTable> {
        self.entries.get(&id)?.table()
    }

    /// The data connections of `id`, unless it has closed.
    pub fn sockets(&mut self, id: Uuid) -> Option<&mut HashMap<(Rank, Flow), DataSocket>> {
        let entry = self.entry(id);
        (!matches!(entry.stage, JoinStage::Closed(_))).then_some(&mut entry.sockets)
    }

    /// This rank's report for `id`.
    pub fn report(&self, id: Uuid) -> StatusReport {
        match self.entries.get(&id).map(|entry| &entry.stage) {
            Some(JoinStage::Open(table)) => table.report(),
            Some(JoinStage::Closed(last)) => (**last).clone(),
            Some(JoinStage::Expected(_)) | None => StatusReport::default(),
        }
    }

    /// Takes in a peer's `report`, or keeps it until the communicator is open.
    pub fn apply(&mut self, id: Uuid, from: Rank, report: &StatusReport) {
        match &mut self.entry(id).stage {
            JoinStage::Expected(reports) => {
                if reports.get(&from).is_none_or(|known| known.serial <= report.serial) {
                    reports.insert(from, report.clone());
                }
            }
            JoinStage::Open(table) => table.apply(from, report),
            JoinStage::Closed(_) => {}
        }
    }

    pub fn is_gone(&self, rank: Rank) -> bool {
        self.gone.contains_key(&rank)
    }

    /// Notes that `rank` has gone, and says whether that is news. A rank that seemed to have closed
    /// may turn out to have died.
    pub fn set_gone(&mut self, rank: Rank, fate: Fate) -> bool {
        let is_news =
            self.gone.get(&rank).is_none_or(|&known| known == Fate::Closed && fate != known);
        if is_news {
            self.gone.insert(rank, fate);
            self.tables().for_each(|table| table.set_gone(rank, fate));
        }
        is_news
    }
}
