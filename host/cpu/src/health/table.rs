//! Where one rank finds the status of each rank of its communicator.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_plan::Error;
use oxccl_shared::Rank;

use super::mirror::RemoteStatus;
use super::{ControlBlock, Fate, Presence, RankMap, RankStatus, Snapshot, StatusReport};

/// The control block for the ranks of this host, and a mirror for each of the others. A control
/// plane's thread writes to it, and names peers by their ranks in the job.
#[derive(Debug)]
pub(crate) struct StatusTable {
    pub control: ControlBlock,
    pub rank: Rank,
    pub rank_map: Arc<RankMap>,
    /// By rank. No other rank shares them, so each has one writer.
    mirrors: Box<[Option<Box<RemoteStatus>>]>,
    /// Whether the first failure came from a failed rank on another host, which itself tells all.
    pub(super) was_told: AtomicBool,
}

impl StatusTable {
    /// The table of `rank`, given each rank's host.
    pub fn new(control: ControlBlock, rank: Rank, rank_map: Arc<RankMap>, hosts: &[u32]) -> Self {
        let mirrors =
            hosts.iter().map(|&host| (host != hosts[rank as usize]).then(RemoteStatus::new));
        Self { control, rank, rank_map, mirrors: mirrors.collect(), was_told: false.into() }
    }

    #[inline(always)]
    pub fn own(&self) -> &RankStatus {
        self.control.status(self.rank)
    }

    pub fn status(&self, rank: Rank) -> &RankStatus {
        self.mirror(rank).map_or_else(|| self.control.status(rank), |mirror| &mirror.status)
    }

    /// `None` if `rank` is on this host.
    pub fn mirror(&self, rank: Rank) -> Option<&RemoteStatus> {
        self.mirrors[rank as usize].as_deref()
    }

    pub fn is_remote(&self, rank: Rank) -> bool {
        self.mirror(rank).is_some()
    }

    /// Whether `rank` is on another host, and is not known to have failed or gone.
    pub fn may_answer(&self, rank: Rank) -> bool {
        self.mirror(rank).is_some_and(|mirror| mirror.status.presence() == Presence::Joined)
    }

    /// The job's ranks for all that [may answer](Self::may_answer), from the next rank round to the
    /// one before this.
    pub fn remote_job_ranks(&self) -> impl DoubleEndedIterator<Item = Rank> {
        let size = self.control.size();
        let peers = (1..size).map(move |step| (self.rank + step) % size);
        peers.filter(|&peer| self.may_answer(peer)).map(|peer| self.job_rank(peer))
    }

    pub fn job_rank(&self, rank: Rank) -> Rank {
        self.rank_map.job_ranks[rank as usize]
    }

    fn mirror_of(&self, job_rank: Rank) -> Option<&RemoteStatus> {
        self.mirror(self.rank_map.rank_of(job_rank)?)
    }

    /// Wakes this rank, if it sleeps.
    pub fn wake(&self) {
        self.own().doorbell.ring();
    }

    /// This rank's report.
    pub fn report(&self) -> StatusReport {
        StatusReport::new(&self.control, self.own())
    }

    /// Takes in the `report` of `job_rank`, and wakes the ranks that it may concern.
    pub fn apply(&self, job_rank: Rank, report: &StatusReport) {
        let Some(mirror) = self.mirror_of(job_rank) else { return };
        let before = self.control.failed_at();
        mirror.apply(report, &self.control);
        if self.control.failed_at() != before {
            self.was_told.fetch_or(mirror.status.presence() == Presence::Failed, Relaxed);
            self.control.ring_all();
        }
        self.wake();
    }

    /// The log of this rank's messages to `job_rank`, if there have been any.
    pub fn send_log(&self, job_rank: Rank) -> Option<Box<Snapshot>> {
        let log = self.control.send_log(self.rank, self.rank_map.rank_of(job_rank)?).load();
        (log != Snapshot::default()).then(|| log.into())
    }

    /// Takes in the `log` of the messages that `job_rank` has sent this rank.
    pub fn apply_send_log(&self, job_rank: Rank, log: &Snapshot) {
        if let Some(peer) = self.rank_map.rank_of(job_rank).filter(|&peer| self.is_remote(peer)) {
            self.control.send_log(peer, self.rank).store(log);
        }
    }

    /// Marks `job_rank` as dead, unless a report has said that it failed or left.
    pub fn set_gone(&self, job_rank: Rank, fate: Fate) {
        if let Some(mirror) = self.mirror_of(job_rank) {
            if fate != Fate::Closed {
                mirror.fate.get_or_init(|| fate);
            }
            mirror.status.withdraw(Presence::Dead);
        }
        self.wake();
    }

    /// Ends this rank's part, unless something else has, and wakes the ranks of this host.
    pub fn withdraw(&self, presence: Presence) {
        if self.own().withdraw(presence) {
            self.control.ring_all();
        }
    }

    /// Fails this rank's unfinished and later collectives with `error`, for all ranks of this host.
    pub fn report_failure(&self, error: &Error) {
        self.control.report(error, self.own().finished() + 1);
    }
}
