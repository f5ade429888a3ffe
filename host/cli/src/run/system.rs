//! Forks and signals.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

use anyhow::Result;
use rustix::process::{self, Pid, Signal};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

/// Runs `child` in a new process, which exits with its result. In both, signals are held back until
/// [`listen`].
pub fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    set_mask(libc::sigfillset);
    // SAFETY: the command has started no thread, so the child inherits no lock that is held.
    match unsafe {
        // If it came ignored, the child's status would be lost.
        libc::signal(SIGCHLD, libc::SIG_DFL);
        libc::fork()
    } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: it only ends the process. What the caller does at its exit is the parent's to do.
        0 => unsafe { libc::_exit(child().into()) },
        pid => Ok(Pid::from_raw(pid).expect("it is not 0")),
    }
}

/// SIGCHLD, and each signal that this process gets and the ranks should.
pub fn listen() -> Result<Receiver<Signal>> {
    // One that is ignored, as under nohup, stays so for the ranks.
    let ignored = procfs::process::Process::myself()?.status()?.sigign;
    let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let wanted = passed_on.into_iter().filter(|signal| ignored & 1 << (signal - 1) == 0);
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted.chain([SIGCHLD]))?;
    let (sender, receiver) = channel();
    std::thread::Builder::new().spawn(move || {
        for info in &mut signals {
            // A terminal sends its keys' signals to the whole group, so the ranks have had them.
            if !(info.si_code == libc::SI_KERNEL && matches!(info.si_signo, SIGINT | SIGQUIT)) {
                Signal::from_named_raw(info.si_signo).map(|signal| sender.send(signal));
            }
        }
    })?;
    set_mask(libc::sigemptyset);
    Ok(receiver)
}

fn set_mask(fill: unsafe extern "C" fn(*mut libc::sigset_t) -> libc::c_int) {
    // SAFETY: zeros are a set, and both calls only use that.
    unsafe {
        let mut set = std::mem::zeroed();
        fill(&mut set);
        libc::pthread_sigmask(libc::SIG_SETMASK, &set, std::ptr::null_mut());
    }
}

/// Has this process get `signal` when `parent` dies, or fails if that has happened.
pub fn follow(parent: Pid, signal: Signal) -> io::Result<()> {
    process::set_parent_process_death_signal(Some(signal))?;
    if process::getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::Interrupted.into()) }
}

/// Has the processes of `command` die with this one.
pub fn tie(command: &mut Command) {
    let parent = process::getpid();
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(move || follow(parent, Signal::KILL)) };
}
