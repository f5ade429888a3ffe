//! Ranks as real processes: copies of the test program that run only the calling test.

use std::fs::File;
use std::io::{PipeWriter, Read, Seek, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use oxccl::{Communicator, env};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process,
    set_parent_process_death_signal, setrlimit,
};

use crate::Hosts;

/// A rank that takes this long has hung, unless its test says otherwise.
const HANG: Duration = Duration::from_secs(120);

/// The processes of one job. Dropping it kills those that are left.
#[derive(Debug)]
pub struct Job {
    ranks: Vec<(Child, File)>,
    /// When a rank that still runs counts as hung.
    pub deadline: Instant,
    label: String,
    hosts: Option<Hosts>,
}

impl Job {
    /// The port at which the ranks of [`on`](Self::on) join.
    pub const PORT: u16 = 29500;

    /// Runs `body` in each of `size` processes on this host, with its rank. All must pass.
    #[track_caller]
    pub fn run(size: usize, body: impl FnOnce(usize)) {
        Self::act(body);
        Self::here(size, |_, _| ()).expect_success(0..size);
    }

    /// Starts ranks that join, run `body` and exit, on [`Hosts`] with these numbers of ranks. A test
    /// calls this first, and once.
    pub fn across(layout: &[usize], body: impl FnOnce(Communicator)) -> Self {
        Self::act(|_| body(crate::config().from_env().unwrap()));
        Self::on(Hosts::new(layout.len()), layout, |_, _| ())
    }

    /// In a rank's process, runs `body` with its rank and exits. In the test's, does nothing.
    pub fn act(body: impl FnOnce(usize)) {
        if let Ok(rank) = std::env::var(env::RANK) {
            body(rank.parse().unwrap());
            std::process::exit(0);
        }
    }

    /// Starts `size` ranks on this host, for [`act`](Self::act). `adjust` sees each one's command.
    pub fn here(size: usize, adjust: impl Fn(usize, &mut Command)) -> Self {
        let job = uuid::Uuid::new_v4().to_string();
        Self::launch(size, |rank| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            adjust(rank, command.env(env::JOB, &job));
            command
        })
    }

    /// As [`here`](Self::here), with these numbers of ranks on `hosts`. The first has the master.
    pub fn on(hosts: Hosts, layout: &[usize], adjust: impl Fn(usize, &mut Command)) -> Self {
        let homes: Vec<_> = (0..layout.len()).flat_map(|host| vec![host; layout[host]]).collect();
        let mut job = Self::launch(homes.len(), |rank| {
            let mut command = hosts.command(homes[rank], std::env::current_exe().unwrap());
            command.env(env::MASTER_ADDR, Hosts::address(0).to_string());
            adjust(rank, command.env(env::MASTER_PORT, Self::PORT.to_string()));
            command
        });
        job.hosts = Some(hosts);
        job
    }

    /// Starts each rank's `command` with its rank and size, as a launcher does.
    fn launch(size: usize, command: impl Fn(usize) -> Command) -> Self {
        let commands = (0..size).map(|rank| {
            let mut command = command(rank);
            command.env(env::SIZE, size.to_string()).env(env::RANK, rank.to_string());
            command
        });
        let mut job = Self::start(commands, size.to_string());
        // These jobs sit through outages and host timeouts.
        job.deadline += Duration::from_secs(600);
        job
    }

    /// Runs the calling test in each of `commands`, which start the test program. The calling
    /// thread has its test's name, and outlives the ranks.
    pub fn start(commands: impl DoubleEndedIterator<Item = Command>, label: String) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let spawn = |mut command: Command| {
            let output = tempfile::tempfile().unwrap();
            command.args(["--exact", &test, "--nocapture", "--include-ignored", "--format=terse"]);
            command.stdout(output.try_clone().unwrap()).stderr(output.try_clone().unwrap());
            // SAFETY: it makes one system call.
            unsafe {
                command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?))
            };
            (command.spawn().unwrap(), output)
        };
        // Rank 0 last, so that the others have to wait for it.
        let mut ranks: Vec<_> = commands.rev().map(spawn).collect();
        ranks.reverse();
        Self { ranks, deadline: Instant::now() + HANG, label, hosts: None }
    }

    /// The hosts of a job that [`on`](Self::on) started.
    pub fn hosts(&self) -> &Hosts {
        self.hosts.as_ref().expect("the job has no hosts of its own")
    }

    /// The process id of `rank`.
    pub fn process(&self, rank: usize) -> u32 {
        self.ranks[rank].0.id()
    }

    /// Sends `signal` to `rank`, and says whether it was still there.
    pub fn signal(&mut self, rank: usize, signal: Signal) -> bool {
        let child = &mut self.ranks[rank].0;
        child.try_wait().unwrap().is_none() && kill_process(Pid::from_child(child), signal).is_ok()
    }

    /// What `rank` has printed. It has ended.
    pub fn output(&mut self, rank: usize) -> String {
        let (file, mut output) = (&mut self.ranks[rank].1, String::new());
        file.rewind().and_then(|()| file.read_to_string(&mut output)).unwrap();
        output
    }

    /// What `rank` printed after `key` on its lines that have it.
    pub fn said(&mut self, rank: usize, key: &str) -> Vec<String> {
        self.output(rank).lines().filter_map(|line| Some(line.split_once(key)?.1.into())).collect()
    }

    #[track_caller]
    fn expect(&mut self, rank: usize, is_right: impl Fn(ExitStatus) -> bool) {
        let status = loop {
            match self.ranks[rank].0.try_wait().unwrap() {
                None if Instant::now() < self.deadline => {
                    std::thread::sleep(Duration::from_millis(2))
                }
                status => break status,
            }
        };
        if !status.is_some_and(is_right) {
            let outcome = status.map_or("hung".into(), |status| status.to_string());
            let outputs: String = (0..self.ranks.len())
                .map(|r| format!("--- rank {r}\n{}", self.output(r)))
                .collect();
            panic!("rank {rank} of {}: {outcome}\n{outputs}", self.label);
        }
    }

    /// Waits for `ranks`, which must pass.
    #[track_caller]
    pub fn expect_success(&mut self, ranks: impl IntoIterator<Item = usize>) {
        for rank in ranks {
            self.expect(rank, |status| status.success());
        }
    }

    /// Waits for all ranks. The `victim` must have been killed, and the others must pass.
    #[track_caller]
    pub fn expect_survivors(&mut self, victim: usize) {
        self.expect_killed(victim);
        self.expect_success((0..self.ranks.len()).filter(|&rank| rank != victim));
    }

    /// Waits for `rank`, which must have been killed.
    #[track_caller]
    pub fn expect_killed(&mut self, rank: usize) {
        self.expect(rank, |status| status.signal() == Some(Signal::KILL.as_raw()));
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        for (child, _) in &mut self.ranks {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Ends this process with no chance to tidy up.
pub fn kill_self() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}

/// Sets this process's soft limit on `resource`.
pub fn limit(resource: Resource, current: Option<u64>) {
    setrlimit(resource, Rlimit { current, ..getrlimit(resource) }).unwrap();
}

/// A forked child that waits to be told to make its checks. Otherwise it ends with its parent.
#[derive(Debug)]
pub struct Fork(libc::pid_t, PipeWriter);

impl Fork {
    /// Forks a rank's process. None of the test's other threads may hold a lock.
    pub fn new(check: impl FnOnce()) -> Self {
        let (mut reader, writer) = std::io::pipe().unwrap();
        // SAFETY: the library and the allocator are safe after a fork, and the child ends in `_exit`.
        unsafe {
            match libc::fork() {
                0 => {
                    drop(writer);
                    let is_told = reader.read_exact(&mut [0]).is_ok();
                    libc::_exit((!is_told || catch_unwind(AssertUnwindSafe(check)).is_err()).into())
                }
                child => Self(child, writer),
            }
        }
    }

    /// Has the child make its checks, which must pass.
    pub fn check(mut self) {
        let mut status = -1;
        self.1.write_all(&[0]).unwrap();
        // SAFETY: the child is this process's.
        unsafe { libc::waitpid(self.0, &mut status, 0) };
        assert_eq!(status, 0);
    }
}
