//! The communicators that one rank is in.
//!
//! A program that meets a failure on one usually drops the others, aborts them or exits. Its peers
//! there would then blame it, so it first leaves an root_cause on each.

use std::sync::{Arc, Mutex, Once, OnceLock, PoisonError};
use std::time::Instant;

use oxccl_plan::Error;
use oxccl_shared::Rank;
use uuid::Uuid;

use super::monitor::Monitor;
use crate::os;

/// Those of this process, and some that have gone.
static MONITORS: Mutex<Vec<Monitor>> = Mutex::new(Vec::new());

/// Who the ranks of a communicator are. Every rank has the same.
#[derive(Debug)]
pub(crate) struct RankMap {
    /// Tells the job that first met from all others.
    pub job: Uuid,
    /// By rank: its number in that job, which is what a station goes by.
    pub members: Vec<Rank>,
    /// By rank: the endpoint of its process.
    pub processes: Vec<Uuid>,
}

impl RankMap {
    pub fn new(job: Uuid, processes: Vec<Uuid>) -> Self {
        Self { job, members: (0..processes.len() as Rank).collect(), processes }
    }

    pub fn subset(&self, ranks: &[Rank]) -> Self {
        let pick = |&rank: &Rank| (self.members[rank as usize], self.processes[rank as usize]);
        let (members, processes) = ranks.iter().map(pick).unzip();
        Self { job: self.job, members, processes }
    }

    /// The number here of `rank` of `other`. Across jobs, a rank is known only by its process.
    fn find(&self, other: &Self, rank: Rank) -> Option<Rank> {
        if self.job == other.job {
            return only(&self.members, other.members.get(rank as usize)?);
        }
        let process = other.processes.get(rank as usize)?;
        only(&other.processes, process).and(only(&self.processes, process))
    }
}

/// Where `wanted` is, if it is there just once.
fn only<T: PartialEq>(all: &[T], wanted: &T) -> Option<Rank> {
    let mut places = (0..).zip(all).filter(|(_, one)| *one == wanted);
    places.next().filter(|_| places.next().is_none()).map(|(place, _)| place)
}

/// One rank of one communicator, as its relatives see it.
#[derive(Debug)]
pub(crate) struct Relative {
    rank_map: Arc<RankMap>,
    rank: Rank,
    pub(crate) name: OnceLock<Box<str>>,
    excused: Once,
}

impl Relative {
    pub fn new(rank_map: Arc<RankMap>, rank: Rank) -> Arc<Self> {
        Arc::new(Self { rank_map, rank, name: OnceLock::new(), excused: Once::new() })
    }

    /// Excuses this rank on its other communicators, because this one has failed with `cause`.
    /// Whichever thread does so, none returns before their peers have been told.
    pub fn root_cause(&self, cause: &Error) {
        self.excused.call_once(|| {
            let is_related =
                |other: &Self| other.rank_map.find(&self.rank_map, self.rank) == Some(other.rank);
            let others: Vec<Monitor> = with_monitors(|all| {
                all.iter().filter(|one| is_related(&one.relative)).cloned().collect()
            });
            let began = Instant::now();
            for other in others {
                let root_cause = self.as_seen_by(&other.relative, cause);
                other.visit(|roster| roster.publish_root_cause(&root_cause, began));
            }
        });
    }

    fn as_seen_by(&self, other: &Self, cause: &Error) -> Error {
        let rank = cause.culprit().and_then(|rank| other.rank_map.find(&self.rank_map, rank));
        let subject = self.name.get().map_or("a join".into(), |name| format!("{name:?}"));
        let numbers = match (cause.culprit(), rank) {
            (Some(there), Some(here)) if there != here => {
                format!(", whose rank {there} is rank {here} here,")
            }
            (Some(there), None) => format!(", whose rank {there} has no number here,"),
            _ => String::new(),
        };
        Error::new(
            cause.kind(),
            rank,
            format!("{subject}{numbers} had failed: {}", cause.message()),
        )
    }
}

pub(crate) fn enrol(monitor: Monitor) {
    with_monitors(|all| {
        all.retain(|one| one.segment.strong_count() > 0 && one.generation.is_current());
        all.push(monitor);
    });
}

/// The flight record of each communicator of this process.
pub(crate) fn own_flight_records() -> String {
    let all = with_monitors(|all| all.clone());
    all.iter().filter_map(Monitor::flight_record).collect::<Vec<_>>().join("\n\n")
}

fn with_monitors<T>(action: impl FnOnce(&mut Vec<Monitor>) -> T) -> T {
    os::between_forks(|| action(&mut MONITORS.lock().unwrap_or_else(PoisonError::into_inner)))
}
