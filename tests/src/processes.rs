//! Ranks as real processes: copies of the test program that run only the calling test.

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};

use oxccl::{Communicator, env};
use rustix::process::{Signal, getpid, kill_process};

/// The processes of one test. Dropping it kills those that are left.
#[derive(Debug)]
pub struct Job(Vec<Option<Child>>);

impl Job {
    /// Starts `size` ranks, which run `body` and exit. A test calls this first, and once.
    pub fn start(size: usize, body: impl FnOnce(Communicator)) -> Self {
        if std::env::var_os(env::RANK).is_some() {
            body(crate::config().from_env().unwrap());
            std::process::exit(0);
        }
        let (test, job) =
            (std::thread::current().name().unwrap().to_owned(), uuid::Uuid::new_v4().to_string());
        let spawn = |rank: usize| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command
                .args(["--exact", &test, "--nocapture"])
                .stdout(Stdio::null())
                .stderr(Stdio::piped());
            command
                .env(env::JOB, &job)
                .env(env::SIZE, size.to_string())
                .env(env::RANK, rank.to_string());
            Some(command.spawn().unwrap())
        };
        // Rank 0 last, so that the others have to wait for it.
        let mut ranks: Vec<_> = (0..size).rev().map(spawn).collect();
        ranks.reverse();
        Self(ranks)
    }

    /// Waits for `ranks`, which must pass.
    pub fn expect_success(&mut self, ranks: impl IntoIterator<Item = usize>) {
        for rank in ranks {
            let output = self.0[rank].take().unwrap().wait_with_output().unwrap();
            assert!(
                output.status.success(),
                "rank {rank}: {}\n{}",
                output.status,
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }

    /// Waits for `rank`, which must have reached its [`kill_self`].
    pub fn expect_killed(&mut self, rank: usize) {
        let status = self.0[rank].take().unwrap().wait().unwrap();
        assert_eq!(status.signal(), Some(Signal::KILL.as_raw()), "rank {rank}: {status}");
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        for child in self.0.iter_mut().flatten() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Ends this process with no chance to tidy up.
pub fn kill_self() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}
