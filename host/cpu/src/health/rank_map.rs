//! Who the ranks of a communicator are, in terms that hold outside it.

use oxccl_shared::Rank;
use uuid::Uuid;

/// Maps a communicator's ranks to those of its job, and to processes. Every rank has the same map.
#[derive(Debug)]
pub(crate) struct RankMap {
    /// Names the job: the communicator that a master formed, and all that were split from it.
    pub job: Uuid,
    /// By rank: its number in the job.
    pub job_ranks: Vec<Rank>,
    /// By rank: the endpoint of its process.
    pub processes: Vec<Uuid>,
}

impl RankMap {
    /// The map of a job's first communicator.
    pub fn new(job: Uuid, processes: Vec<Uuid>) -> Self {
        Self { job, job_ranks: (0..processes.len() as Rank).collect(), processes }
    }

    /// The map of a sub-communicator of `ranks`.
    pub fn subset(&self, ranks: &[Rank]) -> Self {
        let pick = |&rank: &Rank| (self.job_ranks[rank as usize], self.processes[rank as usize]);
        let (job_ranks, processes) = ranks.iter().map(pick).unzip();
        Self { job: self.job, job_ranks, processes }
    }

    /// The number here of the job's rank `job_rank`, if that is a member.
    pub fn rank_of(&self, job_rank: Rank) -> Option<Rank> {
        only(&self.job_ranks, &job_rank)
    }

    /// The number here of `rank` of `other`. Across jobs, a rank is known only by its process.
    pub fn translate(&self, other: &Self, rank: Rank) -> Option<Rank> {
        if self.job == other.job {
            return self.rank_of(*other.job_ranks.get(rank as usize)?);
        }
        let process = other.processes.get(rank as usize)?;
        only(&other.processes, process).and(only(&self.processes, process))
    }
}

/// The index of `wanted`, if `all` has it exactly once.
fn only<T: PartialEq>(all: &[T], wanted: &T) -> Option<Rank> {
    let mut places = (0..).zip(all).filter(|(_, one)| *one == wanted);
    places.next().filter(|_| places.next().is_none()).map(|(place, _)| place)
}
