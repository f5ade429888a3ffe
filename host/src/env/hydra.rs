//! What MPICH's launcher, Hydra, does not put in the environment.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::OnceLock;
use std::time::Duration;

use oxccl_cpu::guarded;
use procfs::process::Process;

use super::text;
use crate::{Error, Result};

/// The ranks on this host.
pub(super) const LOCAL_SIZE: &str = "MPI_LOCALNRANKS";
/// With `-pmi-port`: the host and port of this host's proxy.
pub(super) const PORT: &str = "PMI_PORT";

const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);

static SIZE: OnceLock<usize> = OnceLock::new();

/// Hydra names no job. But the proxy that started this process is told where `mpiexec` listens,
/// which is the same on all hosts. Intel MPI's Hydra does name the job, in a variable.
pub(super) fn job() -> Option<String> {
    let parent = |process: &Process| Process::new(process.stat().ok()?.ppid).ok();
    let control_port = |process: Process| {
        let arguments = process.cmdline().ok()?;
        arguments.first().filter(|program| program.ends_with("pmi_proxy"))?;
        arguments.into_iter().skip_while(|argument| argument != "--control-port").nth(1)
    };
    let mut ancestors = std::iter::successors(Process::myself().ok(), parent);
    text("I_MPI_HYDRA_UUID").or_else(|| ancestors.find_map(control_port))
}

/// The job's size, if [`ask_size`] has learnt it.
pub(super) fn known_size() -> Option<usize> {
    SIZE.get().copied()
}

/// Asks the proxy for the job's size, once, in version 1 of the PMI protocol.
pub(super) fn ask_size(rank: usize) -> Result<usize> {
    let failed =
        |error| Error::system(None, &format!("ask Hydra at {PORT} for the number of ranks"), error);
    let ask = || ask_proxy(rank).map(|size| *SIZE.get_or_init(|| size)).map_err(failed);
    known_size().map_or_else(ask, Ok)
}

fn has_mpi() -> bool {
    std::fs::read_to_string("/proc/self/maps").is_ok_and(|maps| maps.contains("/libmpi"))
}

fn ask_proxy(rank: usize) -> io::Result<usize> {
    // The proxy takes a second client of one rank for the first, and then fails MPI's own calls.
    if has_mpi() {
        return Err(io::Error::other(
            "that would disturb this program's MPI; leave out -pmi-port, or set RANK and WORLD_SIZE",
        ));
    }
    // The proxy is on this host, and listens at all its addresses.
    let port = text(PORT).and_then(|place| place.rsplit_once(':')?.1.parse().ok());
    let address = (Ipv4Addr::LOCALHOST, port.ok_or(io::ErrorKind::InvalidInput)?);
    let proxy = guarded(|| TcpStream::connect(address))?;
    proxy.set_read_timeout(Some(ANSWER_TIMEOUT))?;
    let mut lines = BufReader::new(&proxy).lines();
    let mut ask = |request: &str, answer: &str| {
        (&proxy).write_all(format!("{request}\n").as_bytes())?;
        loop {
            let line = lines.next().ok_or(io::ErrorKind::UnexpectedEof)??;
            if let Some(rest) = line.strip_prefix(answer) {
                return io::Result::Ok(rest.to_owned());
            }
        }
    };
    let size = ask(&format!("cmd=initack pmiid={rank}"), "cmd=set size=")?;
    ask("cmd=init pmi_version=1 pmi_subversion=1", "cmd=response_to_init")?;
    // Hydra kills the job if a client leaves without this.
    ask("cmd=finalize", "cmd=finalize_ack")?;
    size.trim().parse().map_err(io::Error::other)
}
