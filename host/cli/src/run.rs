//! `oxccl run`: starts ranks, and sees that none outlives the job.
//!
//! Ranks stay in this process's group, so that a terminal treats the job as one program. This
//! process adopts what they orphan, so it can find everything that they started.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// What the other ranks get after one fails, and how long after the step before. The first delay
/// lets them report the failure in their own words.
const ESCALATION: [(Duration, Signal); 2] =
    [(Duration::from_millis(500), Signal::TERM), (Duration::from_secs(3), Signal::KILL)];

/// Starts ranks of a program on this host.
///
/// Each gets OXCCL_RANK, OXCCL_SIZE and OXCCL_JOB, and rank 0 gets standard input. Signals are
/// passed on. When one rank fails the others are stopped, and its status becomes this command's
/// (128 + N for signal N). Processes that the ranks leave behind are killed.
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  oxccl run -n 4 -- ./train --epochs 3")]
pub struct Run {
    /// The number of ranks
    #[arg(short = 'n', long, value_parser = crate::ranks())]
    pub ranks: u32,
    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    pub command: Vec<OsString>,
}

/// Dropping it kills and reaps every process that the ranks have left.
struct Job {
    /// The ranks that are running.
    ranks: HashMap<Pid, u32>,
    /// Children from before this program was run, such as a shell's process substitution.
    inherited: Vec<Pid>,
    /// Where ranks say that their failure is another's fault.
    victims: UnixDatagram,
}

impl Run {
    pub fn run(&self) -> Result<ExitCode> {
        process::set_child_subreaper(Some(process::getpid())).context("could not adopt orphans")?;
        let (signals, id) = (listen()?, format!("oxccl/job/{}", uuid::Uuid::new_v4()));
        let victims = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&id)?)?;
        victims.set_nonblocking(true)?;
        let mut job = Job { ranks: HashMap::new(), inherited: children().collect(), victims };
        for rank in 0..self.ranks {
            match self.command(rank, &id).spawn() {
                Ok(child) => _ = job.ranks.insert(Pid::from_child(&child), rank),
                Err(error) => {
                    eprintln!(
                        "oxccl: could not start {:?} as rank {rank}: {error}",
                        self.command[0]
                    );
                    return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 }.into());
                }
            }
        }
        Ok(job.supervise(&signals).into())
    }

    #[allow(unsafe_code)]
    fn command(&self, rank: u32, job: &str) -> Command {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).env(oxccl::env::JOB, job).env(oxccl::env::LAUNCHER, job);
        command
            .env(oxccl::env::RANK, rank.to_string())
            .env(oxccl::env::SIZE, self.ranks.to_string());
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        // So that ranks end even if this process is killed outright.
        let launcher = process::getpid();
        let follow_launcher = move || {
            process::set_parent_process_death_signal(Some(Signal::KILL))?;
            if process::getppid() == Some(launcher) {
                Ok(())
            } else {
                Err(ErrorKind::Interrupted.into())
            }
        };
        // SAFETY: the closure makes two system calls, and neither allocates nor locks.
        unsafe { command.pre_exec(follow_launcher) };
        command
    }
}

/// Each signal that this process gets, and whether the ranks got it too.
#[allow(unsafe_code)]
fn listen() -> Result<Receiver<(Signal, bool)>> {
    // One that is ignored, as under nohup, stays so for the ranks.
    let ignored = procfs::process::Process::myself()?.status()?.sigign;
    let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let wanted = passed_on.into_iter().filter(|signal| ignored & 1 << (signal - 1) == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.chain([SIGCHLD]))?;
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        // SAFETY: zeros are the empty set. This process may have been started with signals blocked.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut())
        };
        for info in &mut signals {
            // A terminal sends its keys' signals to the whole group.
            let is_key =
                info.si_code == libc::SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT);
            Signal::from_named_raw(info.si_signo).map(|signal| sender.send((signal, is_key)));
        }
    });
    Ok(receiver)
}

impl Job {
    /// Waits for all ranks, and returns the status of the first that failed by its own fault, or
    /// else of the first.
    fn supervise(&mut self, signals: &Receiver<(Signal, bool)>) -> u8 {
        let (mut steps, mut next, mut is_stopping) = (ESCALATION.into_iter(), None, false);
        let mut schedule = || steps.next().map(|(delay, signal)| (Instant::now() + delay, signal));
        let (mut failures, mut victims) = (Vec::new(), Vec::new());
        while !self.ranks.is_empty() {
            let patience =
                next.map_or(Duration::MAX, |(due, _): (Instant, _)| due - Instant::now());
            match (signals.recv_timeout(patience), next) {
                (Ok((Signal::CHILD, _) | (_, true)), _) | (Err(_), None) => {}
                (Ok((signal, false)), _) => self.signal(signal),
                (Err(_), Some((_, signal))) => {
                    self.signal(signal);
                    (next, is_stopping) = (schedule(), true);
                }
            }
            while let Ok(Some((pid, ending))) = process::wait(WaitOptions::NOHANG) {
                self.inherited.retain(|&child| child != pid);
                if let Some(rank) = self.ranks.remove(&pid).filter(|_| !is_stopping)
                    && let status @ 1.. = report(rank, ending)
                {
                    next = next.or_else(&mut schedule);
                    failures.push((rank, status));
                }
            }
            let mut message = [0; 16];
            while let Ok(length) = self.victims.recv(&mut message) {
                victims.extend(String::from_utf8_lossy(&message[..length]).parse::<u32>());
            }
        }
        let cause = failures.iter().find(|(rank, _)| !victims.contains(rank));
        cause.or(failures.first()).map_or(0, |&(_, status)| status)
    }

    fn signal(&self, signal: Signal) {
        // None has been reaped, so each id is still that rank's.
        self.ranks.keys().for_each(|&pid| _ = process::kill_process(pid, signal));
    }
}

/// Says how a rank failed, if it did, and returns its status as a shell would.
fn report(rank: u32, ending: WaitStatus) -> u8 {
    if let Some(signal) = ending.terminating_signal() {
        let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
        eprintln!("oxccl: rank {rank} was ended by {name}");
        return 128 + signal as u8;
    }
    let status = ending.exit_status().unwrap_or(1) as u8;
    if status != 0 {
        eprintln!("oxccl: rank {rank} exited with status {status}");
    }
    status
}

fn children() -> impl Iterator<Item = Pid> {
    let (own, all) = (process::getpid().as_raw_pid(), procfs::process::all_processes());
    let stats = all.into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    stats.filter(move |stat| stat.ppid == own).filter_map(|stat| Pid::from_raw(stat.pid))
}

impl Drop for Job {
    fn drop(&mut self) {
        // Each child's own children become ours when it dies, so this goes on until there are none.
        loop {
            let ours = children().filter(|pid| !self.inherited.contains(pid));
            let killed: Vec<Pid> =
                ours.filter(|&pid| process::kill_process(pid, Signal::KILL).is_ok()).collect();
            if killed.is_empty() {
                break;
            }
            killed
                .into_iter()
                .for_each(|pid| _ = process::waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}
