//! The processes of a job: copies of the test program that run only the calling test.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};

/// A rank that takes this long has hung, unless its test says otherwise.
const HANG: Duration = Duration::from_secs(120);

/// The processes of one job. Dropping it kills those that are left.
#[derive(Debug)]
pub struct Crew {
    ranks: Vec<(Child, File)>,
    /// When a rank that still runs counts as hung.
    pub deadline: Instant,
    label: String,
}

impl Crew {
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
        Self { ranks, deadline: Instant::now() + HANG, label }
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

    /// Waits for `rank`, which must have been killed.
    #[track_caller]
    pub fn expect_killed(&mut self, rank: usize) {
        self.expect(rank, |status| status.signal() == Some(Signal::KILL.as_raw()));
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        for (child, _) in &mut self.ranks {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
