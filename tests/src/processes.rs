//! Ranks as real processes: copies of the test program that run only the calling test.

use std::ops::{Deref, DerefMut};
use std::process::Command;
use std::time::Duration;

use oxccl::{Communicator, env};
use rustix::process::{Signal, getpid, kill_process};

use crate::{Crew, Hosts};

/// The processes of one test. Dropping it kills those that are left.
#[derive(Debug)]
pub struct Job(Crew, Option<Hosts>);

impl Job {
    /// The port at which the ranks of [`on`](Self::on) join.
    pub const PORT: u16 = 29500;

    /// Starts `size` ranks, which run `body` and exit. A test calls this first, and once.
    pub fn start(size: usize, body: impl FnOnce(Communicator)) -> Self {
        Self::act(|_| body(crate::config().from_env().unwrap()));
        Self::here(size, |_, _| ())
    }

    /// As [`start`](Self::start), on [`Hosts`] with these numbers of ranks.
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
        let command = |rank| {
            let mut command = Command::new(std::env::current_exe().unwrap());
            adjust(rank, command.env(env::JOB, &job));
            command
        };
        Self(spawn(size, command), None)
    }

    /// As [`here`](Self::here), with these numbers of ranks on `hosts`. The first has the master.
    pub fn on(hosts: Hosts, layout: &[usize], adjust: impl Fn(usize, &mut Command)) -> Self {
        let homes: Vec<_> = (0..layout.len()).flat_map(|host| vec![host; layout[host]]).collect();
        let command = |rank: usize| {
            let mut command = hosts.command(homes[rank], std::env::current_exe().unwrap());
            command.env(env::MASTER_ADDR, Hosts::address(0).to_string());
            adjust(rank, command.env(env::MASTER_PORT, Self::PORT.to_string()));
            command
        };
        Self(spawn(homes.len(), command), Some(hosts))
    }

    /// The hosts that the ranks are on, if they are real.
    pub fn hosts(&self) -> Option<&Hosts> {
        self.1.as_ref()
    }
}

impl Deref for Job {
    type Target = Crew;

    fn deref(&self) -> &Crew {
        &self.0
    }
}

impl DerefMut for Job {
    fn deref_mut(&mut self) -> &mut Crew {
        &mut self.0
    }
}

fn spawn(size: usize, command: impl Fn(usize) -> Command) -> Crew {
    let commands = (0..size).map(|rank| {
        let mut command = command(rank);
        command.env(env::SIZE, size.to_string()).env(env::RANK, rank.to_string());
        command
    });
    let mut crew = Crew::start(commands, size.to_string());
    // These jobs sit through outages and host timeouts.
    crew.deadline += Duration::from_secs(600);
    crew
}

/// Ends this process with no chance to tidy up.
pub fn kill_self() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    unreachable!()
}
