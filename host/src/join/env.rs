//! The environment variables by which a process learns its place.
//!
//! Beside oxccl's own, those of `torchrun`, Open MPI, MPICH's Hydra and Slurm are understood.

use std::fmt::Display;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::str::FromStr;

use super::network::check_master;
use crate::Result;
use crate::error::refuse;

/// The process's rank.
pub const RANK: &str = "OXCCL_RANK";
/// The number of ranks.
pub const SIZE: &str = "OXCCL_SIZE";
/// For a job on one host: any text that its ranks share, and no other running job does.
pub const JOB: &str = "OXCCL_JOB";
/// Optional: a datagram socket in the abstract namespace. A process whose call fails through
/// another rank's fault sends its own rank there, so that the launcher can tell cause from effect.
pub const LAUNCHER: &str = "OXCCL_LAUNCHER";
/// For a job on several hosts: the name or address of rank 0's.
pub const MASTER_ADDR: &str = "MASTER_ADDR";
/// The port at which rank 0 listens there.
pub const MASTER_PORT: &str = "MASTER_PORT";
/// Optional: the default of [`Config::secret`](crate::Config::secret).
pub const SECRET: &str = "OXCCL_SECRET";
/// Optional: the default of [`Config::pretend_hosts`](crate::Config::pretend_hosts), as numbers
/// joined by commas.
pub const PRETEND_HOSTS: &str = "OXCCL_PRETEND_HOSTS";

struct Launcher {
    rank: &'static str,
    size: &'static str,
    /// Whether it started this process, given that those two are set.
    is_in_charge: fn() -> bool,
    /// What tells the job from others, on all its hosts.
    job: &'static [&'static str],
    /// The same on one host, if the launcher says that the job has only that.
    local_job: fn() -> Option<String>,
}

/// Each goes before those that may have started it.
const LAUNCHERS: [Launcher; 6] = [
    Launcher { rank: RANK, size: SIZE, is_in_charge: || true, job: &[], local_job: || text(JOB) },
    Launcher { is_in_charge: || text("TORCHELASTIC_RUN_ID").is_some(), ..BY_HAND },
    Launcher {
        rank: "OMPI_COMM_WORLD_RANK",
        size: "OMPI_COMM_WORLD_SIZE",
        is_in_charge: || true,
        job: &["PMIX_NAMESPACE"],
        local_job: || {
            text("PMIX_NAMESPACE")
                .filter(|_| text("OMPI_COMM_WORLD_LOCAL_SIZE") == text("OMPI_COMM_WORLD_SIZE"))
        },
    },
    Launcher {
        rank: "PMI_RANK",
        size: "PMI_SIZE",
        // Slurm's PMI-2 sets the first two as well.
        is_in_charge: || text("MPI_LOCALNRANKS").is_some(),
        job: &[],
        // Hydra names no job, but has one proxy a host, at the other end of this socket.
        local_job: || {
            let proxy = oxccl_cpu::peer_process(text("PMI_FD")?.parse().ok()?)?;
            (text("MPI_LOCALNRANKS") == text("PMI_SIZE")).then(|| format!("hydra/{proxy}"))
        },
    },
    BY_HAND,
    Launcher {
        rank: "SLURM_PROCID",
        size: "SLURM_STEP_NUM_TASKS",
        // The highest ids are those of the shells that `salloc` and `sbatch` start.
        is_in_charge: || {
            optional::<u32>("SLURM_STEP_ID").is_ok_and(|id| id.is_some_and(|id| id < 0xffff_fff0))
        },
        job: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
        local_job: || (text("SLURM_STEP_NUM_NODES")? == "1").then(|| "slurm".into()),
    },
];

/// PyTorch's variables, which scripts often set themselves.
const BY_HAND: Launcher = Launcher {
    rank: "RANK",
    size: "WORLD_SIZE",
    is_in_charge: || true,
    job: &[],
    local_job: || None,
};

fn launcher() -> Option<&'static Launcher> {
    // One of oxccl's own is enough, so that an error names the other.
    let is_set =
        |one: &Launcher| text(one.rank).is_some() && (one.rank == RANK || text(one.size).is_some());
    LAUNCHERS.iter().find(|one| is_set(one) && (one.is_in_charge)())
}

/// Whether a launcher has given this process a rank.
pub fn is_launched() -> bool {
    launcher().is_some()
}

/// How a job's ranks find each other.
pub(super) enum Meeting {
    Local,
    Master(String, u16),
    /// Through the store that the launcher keeps at that port.
    Torchrun(String, u16),
}

/// What the launcher says.
pub(super) struct Launch {
    pub rank: usize,
    pub size: usize,
    /// The variables that gave the size and the rank.
    pub names: [&'static str; 2],
    pub job: String,
    pub meeting: Meeting,
}

impl Launch {
    pub(super) fn read() -> Result<Self> {
        let launcher = launcher().unwrap_or(&LAUNCHERS[0]);
        let start = "start the program with `oxccl run -n RANKS -- PROGRAM`, torchrun, mpirun, mpiexec or srun";
        let (rank, size) = (required(launcher.rank, start)?, required(launcher.size, start)?);
        let mut job: Vec<String> = launcher.job.iter().filter_map(|name| text(name)).collect();
        // `oxccl run` passes on its own environment, in which a master would be another job's.
        let wants_master = text(MASTER_ADDR).is_some() && launcher.rank != RANK;
        let meeting = if let Some(local) = (launcher.local_job)().filter(|_| !wants_master) {
            job.push(local);
            Meeting::Local
        } else {
            if launcher.rank == RANK && text(MASTER_ADDR).is_none() {
                refuse!(JOB, "is not set, nor is {MASTER_ADDR}; {start}");
            }
            let hint = "set it to the name or address of rank 0's host";
            let address: String = required(MASTER_ADDR, hint)?;
            let port = required(MASTER_PORT, "set it to a port that is free on rank 0's host")?;
            check_master(&address, port, [MASTER_ADDR, MASTER_PORT])?;
            match text("TORCHELASTIC_USE_AGENT_STORE").as_deref() {
                Some("True") => Meeting::Torchrun(address, port),
                _ => Meeting::Master(address, port),
            }
        };
        Ok(Self { rank, size, names: [launcher.size, launcher.rank], job: job.join("/"), meeting })
    }
}

/// See [`LAUNCHER`].
#[cold]
pub(crate) fn tell_launcher() -> Option<usize> {
    let address = SocketAddr::from_abstract_name(text(LAUNCHER)?).ok()?;
    let socket = UnixDatagram::unbound().ok()?;
    socket.set_nonblocking(true).ok()?;
    socket.send_to_addr(text(RANK)?.as_bytes(), &address).ok()
}

/// Without the spaces around it. Empty is unset.
pub(super) fn text(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned())
        .filter(|text| !text.is_empty())
}

pub(super) fn optional<T: FromStr<Err: Display>>(name: &'static str) -> Result<Option<T>> {
    let parse = |text: String| text.parse().or_else(|error| refuse!(name, "is {text:?}: {error}"));
    text(name).map(parse).transpose()
}

fn required<T: FromStr<Err: Display>>(name: &'static str, hint: &str) -> Result<T> {
    optional(name)?.map_or_else(|| refuse!(name, "is not set; {hint}"), Ok)
}
