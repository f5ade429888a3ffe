//! The keeper's work: it starts the ranks, and stops them all when one fails.

use std::collections::HashMap;
use std::io::{BufReader, ErrorKind, PipeReader, Read};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use oxccl::env;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::witness::Witness;
use super::{Orphans, Run, status, system};
use crate::exit::{SUCCESS, UNREAD, complain};

/// What the other ranks get after one fails, and how long after the step before. The first delay
/// lets them report the failure in their own words.
const ESCALATION: [(Duration, Signal); 2] =
    [(Duration::from_millis(500), Signal::TERM), (Duration::from_secs(3), Signal::KILL)];

enum JobEvent {
    /// The keeper had a signal at this time.
    Own(Signal, Instant),
    /// The launcher had a signal.
    Relayed(Signal),
}

struct Job {
    /// The process that the user started.
    launcher: Pid,
    /// The launcher's process group, in which the ranks start.
    group: Pid,
    witness: Witness,
    /// The ranks that are running.
    ranks: HashMap<Pid, u32>,
    /// Where ranks say that their failure is another's fault.
    victims: UnixDatagram,
}

/// Runs the job until its ranks or its `launcher` have ended, and returns its status. The
/// launcher's signals are `relayed` as a byte each.
pub fn keep(run: &Run, launcher: Pid, relayed: PipeReader) -> Result<u8> {
    // With another name, this process outlives `killall oxccl` and cleans up.
    rustix::thread::set_name(c"rank-keeper")?;
    let (_orphans, witness) = (Orphans::adopt()?, Witness::start()?);
    let (sender, events) = channel();
    let own = sender.clone();
    system::listen(move |signal| _ = own.send(JobEvent::Own(signal, Instant::now())))?;
    std::thread::Builder::new().spawn(move || {
        let numbers = BufReader::new(relayed).bytes().map_while(Result::ok);
        let signals = numbers.filter_map(|number| Signal::from_named_raw(number.into()));
        signals.for_each(|signal| _ = sender.send(JobEvent::Relayed(signal)));
    })?;
    system::follow(launcher, Signal::CHILD)?;
    let id = format!("oxccl/job/{}", uuid::Uuid::new_v4());
    let victims = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&id)?)?;
    victims.set_nonblocking(true)?;
    let group = process::getpgrp();
    let mut job = Job { launcher, group, witness, ranks: HashMap::new(), victims };
    for rank in 0..run.ranks {
        match command(run, rank, &id).spawn() {
            Ok(child) => _ = job.ranks.insert(Pid::from_child(&child), rank),
            Err(error) => {
                let program = &run.command[0];
                complain(format_args!("could not start {program:?} as rank {rank}: {error}"));
                return Ok(if error.kind() == ErrorKind::NotFound { 127 } else { 126 });
            }
        }
    }
    // The keeper leaves the ranks' process group, so that it outlives a kill of that group.
    process::setsid()?;
    job.supervise(&events)
}

fn command(run: &Run, rank: u32, job: &str) -> Command {
    let mut command = Command::new(&run.command[0]);
    command.args(&run.command[1..]).env(env::JOB, job).env(env::LAUNCHER, job);
    command.env(env::RANK, rank.to_string()).env(env::SIZE, run.ranks.to_string());
    if rank > 0 {
        command.stdin(Stdio::null());
    }
    system::tie(&mut command);
    command
}

impl Job {
    /// Waits for all ranks, and returns the status of the first that failed by its own fault, or
    /// else of the first.
    fn supervise(&mut self, events: &Receiver<JobEvent>) -> Result<u8> {
        let (mut steps, mut next, mut is_stopping) = (ESCALATION.into_iter(), None, false);
        let mut schedule = || steps.next().map(|(delay, signal)| (Instant::now() + delay, signal));
        let (mut failures, mut victims, started) = (Vec::new(), Vec::new(), Instant::now());
        while !self.ranks.is_empty() {
            let patience =
                next.map_or(Duration::MAX, |(due, _): (Instant, _)| due - Instant::now());
            match (events.recv_timeout(patience), next) {
                (Ok(JobEvent::Own(Signal::CHILD, _)), _) | (Err(_), None) => {}
                // Ranks that started after this signal missed it, even if their group had it.
                (Ok(JobEvent::Own(signal, time)), _) if time < started => self.signal(signal),
                (Ok(JobEvent::Own(signal, _) | JobEvent::Relayed(signal)), _) => {
                    self.pass_on(signal)
                }
                (Err(_), Some((_, signal))) => {
                    self.signal(signal);
                    (next, is_stopping) = (schedule(), true);
                }
            }
            ensure!(process::getppid() == Some(self.launcher), "the launcher was killed");
            while let Ok(Some((pid, ending))) = process::wait(WaitOptions::NOHANG) {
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
        Ok(cause.or(failures.first()).map_or(SUCCESS, |&(_, status)| status))
    }

    /// Sends a signal of the launcher's or the keeper's to the ranks that have not had it.
    fn pass_on(&mut self, signal: Signal) {
        let group = self.witness.has_had(signal).then_some(self.group);
        let has_missed =
            |&&pid: &&Pid| group.is_none() || process::getpgid(Some(pid)).ok() != group;
        self.ranks
            .keys()
            .filter(has_missed)
            .for_each(|&pid| _ = process::kill_process(pid, signal));
    }

    fn signal(&self, signal: Signal) {
        // None has been reaped, so each id is still that rank's.
        self.ranks.keys().for_each(|&pid| _ = process::kill_process(pid, signal));
    }
}

/// Says how a rank failed, if it did, and returns its status.
fn report(rank: u32, ending: WaitStatus) -> u8 {
    let status = status(ending);
    if let Some(signal) = ending.terminating_signal() {
        let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
        complain(format_args!("rank {rank} was ended by {name}"));
    } else if status != SUCCESS && status != UNREAD {
        complain(format_args!("rank {rank} exited with status {status}"));
    }
    status
}
