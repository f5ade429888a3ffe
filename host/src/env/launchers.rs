//! What launchers say of a process: its rank, how to find the others, and which job it is in.

use std::net::IpAddr;

use oxccl_plan::refuse;

use super::{
    JOB, LAUNCHER, MASTER_ADDR, MASTER_PORT, RANK, SIZE, check_master, hydra, optional, required,
    text,
};
use crate::Result;

struct Launcher {
    name: &'static str,
    /// The variables that hold the rank and the size.
    rank: &'static str,
    size: &'static str,
    /// Whether this launcher started the process, given that its rank and size are set.
    is_in_charge: fn() -> bool,
    /// Whether the launcher says that the job has only this host.
    has_one_host: fn() -> bool,
    /// The values that tell the job from others, and are the same on all its hosts.
    job: fn() -> Vec<String>,
    /// More variables that tell the job from others, but may differ between its hosts.
    job_here: &'static [&'static str],
}

const OXCCL_RUN: Launcher = Launcher {
    name: "oxccl run",
    rank: RANK,
    size: SIZE,
    is_in_charge: || text(JOB).is_some() && named_job().is_none(),
    // A `MASTER_ADDR` that its ranks inherit belongs to some other job.
    has_one_host: || true,
    job: || values(&[JOB]),
    job_here: &[],
};

/// oxccl's variables, set by some other script.
const SCRIPT: Launcher = Launcher {
    name: "a script",
    is_in_charge: || !(OXCCL_RUN.is_in_charge)(),
    has_one_host: || text(JOB).is_some() && !has_outside_master(),
    job: Vec::new,
    ..OXCCL_RUN
};

/// PyTorch's variables, which scripts often set themselves.
const BY_HAND: Launcher = Launcher {
    name: "PyTorch's variables",
    rank: "RANK",
    size: "WORLD_SIZE",
    is_in_charge: || true,
    has_one_host: || false,
    job: || values(&[MASTER_PORT]),
    job_here: &[],
};

const TORCHRUN: Launcher = Launcher {
    name: "torchrun",
    is_in_charge: || text("TORCHELASTIC_RUN_ID").is_some(),
    has_one_host: || text("LOCAL_WORLD_SIZE") == text("WORLD_SIZE"),
    // The run's id is "none" unless the user gives one. Hosts may spell the address differently.
    job: || values(&["TORCHELASTIC_RUN_ID", MASTER_PORT]),
    job_here: &[MASTER_ADDR],
    ..BY_HAND
};

const OPEN_MPI: Launcher = Launcher {
    name: "Open MPI",
    rank: "OMPI_COMM_WORLD_RANK",
    size: "OMPI_COMM_WORLD_SIZE",
    is_in_charge: || true,
    has_one_host: || text("OMPI_COMM_WORLD_LOCAL_SIZE") == text("OMPI_COMM_WORLD_SIZE"),
    // The namespace is a host name and a process id, both of which repeat in containers. Version 4
    // has a random key too, and the port in the server's address is this job's alone.
    job: || values(&["PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports"]),
    job_here: &["PMIX_SERVER_URI2", "PMIX_SERVER_URI21", "PMIX_SERVER_URI4"],
};

const HYDRA: Launcher = Launcher {
    name: "Hydra",
    rank: "PMI_RANK",
    size: "PMI_SIZE",
    // Slurm's PMI-2 sets `PMI_RANK` and `PMI_SIZE` too, but not this.
    is_in_charge: || text(hydra::LOCAL_SIZE).is_some(),
    has_one_host: || text(hydra::LOCAL_SIZE) == text("PMI_SIZE"),
    job: || hydra::job().into_iter().collect(),
    job_here: &[],
};

/// With `-pmi-port` only the proxy knows the size. The ranks of this host are a lower bound.
const HYDRA_PORT: Launcher = Launcher {
    name: "Hydra's port",
    rank: "PMI_ID",
    size: hydra::LOCAL_SIZE,
    is_in_charge: || text(hydra::PORT).is_some(),
    has_one_host: || hydra::known_size().map(|size| size.to_string()) == text(hydra::LOCAL_SIZE),
    ..HYDRA
};

const SLURM: Launcher = Launcher {
    name: "Slurm",
    rank: "SLURM_PROCID",
    size: "SLURM_STEP_NUM_TASKS",
    // The highest ids are those of the shells that `salloc` and `sbatch` start.
    is_in_charge: || {
        optional::<u32>("SLURM_STEP_ID").is_ok_and(|id| id.is_some_and(|id| id < 0xffff_fff0))
    },
    has_one_host: || text("SLURM_STEP_NUM_NODES").is_some_and(|nodes| nodes == "1"),
    job: || values(&["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_STEP_ID"]),
    job_here: &[],
};

/// The first that is present counts, so each comes before the launchers that may have started it.
const LAUNCHERS: [Launcher; 8] =
    [OXCCL_RUN, SCRIPT, TORCHRUN, OPEN_MPI, HYDRA, BY_HAND, HYDRA_PORT, SLURM];

fn values(names: &[&str]) -> Vec<String> {
    names.iter().filter_map(|name| text(name)).collect()
}

/// Whether the environment names a master that other hosts could reach.
fn has_outside_master() -> bool {
    let is_loopback = |host: &str| {
        host == "localhost"
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    text(MASTER_PORT).is_some() && text(MASTER_ADDR).is_some_and(|host| !is_loopback(&host))
}

impl Launcher {
    fn is_present(&self) -> bool {
        // `OXCCL_RANK` is enough, so that a missing `OXCCL_SIZE` gets an error that names it.
        let is_set = text(self.rank).is_some() && (self.rank == RANK || text(self.size).is_some());
        is_set && (self.is_in_charge)()
    }

    /// The number of ranks that it started, as far as that is known without asking Hydra.
    fn ranks(&self) -> Option<usize> {
        let asked = hydra::known_size().filter(|_| self.name == HYDRA_PORT.name);
        asked.or_else(|| text(self.size)?.parse().ok())
    }

    /// Whether it started only one process, which has given its children a `RANK` each.
    fn is_overruled(&self) -> bool {
        let has_children = BY_HAND.is_present() && BY_HAND.ranks().is_some_and(|ranks| ranks > 1);
        has_children && self.ranks() == Some(1) && self.name != SCRIPT.name
    }
}

fn launcher() -> Option<&'static Launcher> {
    LAUNCHERS.iter().find(|one| one.is_present() && !one.is_overruled())
}

/// Whether a launcher has given this process a rank.
pub fn is_launched() -> bool {
    launcher().is_some()
}

/// Whether `oxccl run` started this process as one of `size`, which are then all on this host.
pub(crate) fn has_run_all(size: usize) -> bool {
    OXCCL_RUN.is_present() && OXCCL_RUN.ranks() == Some(size)
}

/// The name that the user gave the job. `oxccl run` sets that variable too, but to the same text as
/// [`LAUNCHER`].
pub(crate) fn named_job() -> Option<String> {
    text(JOB).filter(|job| text(LAUNCHER).as_ref() != Some(job))
}

/// What each launcher calls this process's job, for a group of `size` ranks that `is_local` to this
/// host or may not be.
pub(crate) fn jobs(size: usize, is_local: bool) -> Vec<(&'static str, String)> {
    let counts = |one: &&Launcher| match one.ranks() {
        // Programs set `RANK` for other purposes too, so it counts only in a group of `WORLD_SIZE`.
        ranks if one.name == BY_HAND.name => ranks == Some(size),
        // A group that is larger than a launcher's job may join several jobs, such as one a host.
        ranks => is_local || ranks.is_some_and(|ranks| ranks >= size),
    };
    let job = |one: &Launcher| {
        let here = if is_local || (one.has_one_host)() { one.job_here } else { &[] };
        let parts = [(one.job)(), values(here)].concat();
        (!parts.is_empty()).then(|| (one.name, format!("{parts:?}")))
    };
    LAUNCHERS.iter().filter(|one| one.is_present()).filter(counts).filter_map(job).collect()
}

/// How a job's ranks find their master.
pub(crate) enum Rendezvous {
    /// By an id, on this host.
    Local,
    /// At this address and port, where rank 0 listens.
    Master(String, u16),
    /// Through the store that torchrun keeps at this address and port.
    Torchrun(String, u16),
}

/// This process's place in its job, as its launcher gives it.
pub(crate) struct Assignment {
    pub rank: usize,
    pub size: usize,
    /// The variables that gave the size and the rank.
    pub names: [&'static str; 2],
    pub rendezvous: Rendezvous,
}

impl Assignment {
    pub(crate) fn read() -> Result<Self> {
        let launcher = launcher().unwrap_or(&SCRIPT);
        let start = "start the program with `oxccl run -n RANKS -- PROGRAM`, torchrun, mpirun, mpiexec or srun";
        let rank = required(launcher.rank, start)?;
        let size = match launcher.name == HYDRA_PORT.name {
            true => hydra::ask_size(rank)?,
            false => required(launcher.size, start)?,
        };
        let is_ours = launcher.rank == RANK;
        let rendezvous = if (launcher.has_one_host)() && (is_ours || text(MASTER_ADDR).is_none()) {
            Rendezvous::Local
        } else {
            if is_ours && text(MASTER_ADDR).is_none() {
                refuse!(JOB, "is not set, nor is {MASTER_ADDR}; {start}");
            }
            let hint = "set it to the name or address of rank 0's host";
            let address: String = required(MASTER_ADDR, hint)?;
            let port = required(MASTER_PORT, "set it to a port that is free on rank 0's host")?;
            check_master(&address, port, [MASTER_ADDR, MASTER_PORT])?;
            match text("TORCHELASTIC_USE_AGENT_STORE").as_deref() {
                Some("True") => Rendezvous::Torchrun(address, port),
                _ => Rendezvous::Master(address, port),
            }
        };
        Ok(Self { rank, size, names: [launcher.size, launcher.rank], rendezvous })
    }
}
