//! Finds and kills all that a process's descendants have left running.

use anyhow::{Context, Result};
use rustix::process::{self, Pid, Signal, WaitOptions};

/// Dropping it kills and reaps every descendant that came after it.
#[derive(Debug)]
pub struct Orphans {
    /// Children from before this program was run, such as a shell's process substitution.
    inherited: Vec<Pid>,
}

impl Orphans {
    /// Makes this process the parent of each descendant whose own has died.
    pub fn adopt() -> Result<Self> {
        process::set_child_subreaper(Some(process::getpid())).context("could not adopt orphans")?;
        Ok(Self { inherited: children().collect() })
    }
}

fn children() -> impl Iterator<Item = Pid> {
    let (own, all) = (process::getpid().as_raw_pid(), procfs::process::all_processes());
    let stats = all.into_iter().flatten().filter_map(|process| process.ok()?.stat().ok());
    stats.filter(move |stat| stat.ppid == own).filter_map(|stat| Pid::from_raw(stat.pid))
}

impl Drop for Orphans {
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
