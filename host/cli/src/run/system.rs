//! Forks and signals.

#![allow(unsafe_code)]

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use rustix::process::{self, Pid, Signal};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

/// Runs `child` in a new process, which exits with its result. In both, signals are held back until
/// [`listen`].
pub fn fork(child: impl FnOnce() -> u8) -> io::Result<Pid> {
    set_mask(libc::sigfillset);
    // SAFETY: the command has started no thread, so the child inherits no lock that is held.
    match unsafe {
        // If this process inherited SIGCHLD as ignored, the child's status would be lost.
        libc::signal(SIGCHLD, libc::SIG_DFL);
        libc::fork()
    } {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: it only ends the process. What the caller does at its exit is the parent's to do.
        0 => unsafe { libc::_exit(child().into()) },
        pid => Ok(Pid::from_raw(pid).expect("it is not 0")),
    }
}

/// Has a thread `tell` of SIGCHLD, and of each signal that this process gets and the ranks should.
pub fn listen(tell: impl Fn(Signal) + Send + 'static) -> Result<()> {
    // A signal that is ignored, as under nohup, stays ignored for the ranks.
    let ignored = procfs::process::Process::myself()?.status()?.sigign;
    let passed_on = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
    let wanted = passed_on.into_iter().filter(|signal| ignored & 1 << (signal - 1) == 0);
    let mut signals = Signals::new(wanted.chain([SIGCHLD]))?;
    std::thread::Builder::new()
        .spawn(move || signals.forever().filter_map(Signal::from_named_raw).for_each(tell))?;
    set_mask(libc::sigemptyset);
    Ok(())
}

/// Takes the blocked `signal` if it has come or comes within `patience`, and says whether it did.
pub fn take(signal: libc::c_int, patience: Duration) -> bool {
    // SAFETY: zeros are a set and a time, and the calls only use those.
    unsafe {
        let (mut set, mut time): (_, libc::timespec) = std::mem::zeroed();
        (time.tv_sec, time.tv_nsec) = (patience.as_secs() as _, patience.subsec_nanos().into());
        libc::sigaddset(&mut set, signal);
        libc::sigtimedwait(&set, std::ptr::null_mut(), &time) == signal
    }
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
