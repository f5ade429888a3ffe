//! What all communicators of a process share: library memory, and the control thread that hands it
//! to peers. A forked child starts again with neither.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, Once, PoisonError, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use uuid::Uuid;

use super::Server;
use super::arena::{Arena, Arenas};
use super::fork::Fork;
use super::inquiry::{self, INQUIRY};
use super::mapping::check_room;
use super::peer_memory::{self, SWEEP_INTERVAL};
use super::zero_copy::Exposures;

const STACK_BYTES: usize = 2 << 20;

/// The longest wait for a new thread to start. One cannot start at all while the library that
/// spawns it is still being loaded.
const LONGEST_START: Duration = Duration::from_secs(5);

pub(super) struct Process {
    pub arenas: Arenas,
    pub exposures: Exposures,
    /// The number of every [`Descriptor`](super::Descriptor), for a child to close.
    pub descriptors: Vec<RawFd>,
    endpoint: Option<(Uuid, Server)>,
}

static PROCESS: Mutex<Process> = Mutex::new(Process {
    arenas: Arenas::new(),
    exposures: Exposures::new(),
    descriptors: Vec::new(),
    endpoint: None,
});
static FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    /// The lock, held across a fork so that the child finds the state whole.
    static FORKING: Cell<Option<(MutexGuard<'static, Process>, Option<Fork>)>> = const { Cell::new(None) };
}

/// Which process of a line of forks made something. Only that one may use it or free it.
#[derive(Clone, Copy, Debug)]
pub struct Generation(u32);

impl Generation {
    /// The generation of this process.
    pub fn current() -> Self {
        watch_forks();
        Self(FORKS.load(Relaxed))
    }

    /// Forks since the first call of [`current`](Self::current) in this line.
    #[inline]
    pub fn forks() -> u32 {
        FORKS.load(Relaxed)
    }

    /// Whether this is the generation of the calling process.
    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

fn watch_forks() {
    extern "C" fn before() {
        let mut process = lock();
        let Process { arenas, exposures, .. } = &mut *process;
        let fork = Fork::prepare(arenas, exposures);
        FORKING.set(Some((process, fork)));
    }
    extern "C" fn in_parent() {
        if let Some((_process, Some(fork))) = FORKING.take() {
            fork.resume_parent();
        }
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
        if let Some((mut process, fork)) = FORKING.take() {
            // If the child kept the socket open, that would hide the parent's death from its peers.
            process.endpoint = None;
            for descriptor in process.descriptors.drain(..) {
                // SAFETY: in a child its owner neither uses nor closes it.
                unsafe { rustix::io::close(descriptor) };
            }
            process.exposures = Exposures::new();
            fork.into_iter().for_each(|fork| fork.resume_child(&mut process.arenas));
        }
    }
    static WATCH: Once = Once::new();
    WATCH.call_once(|| {
        // SAFETY: the handlers are functions of this library, and do not unwind.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

pub(super) fn lock() -> MutexGuard<'static, Process> {
    watch_forks();
    PROCESS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `action` on what `shared` guards, with forks held off so that no child finds it locked.
pub(crate) fn between_forks<S, T>(shared: &Mutex<S>, action: impl FnOnce(&mut S) -> T) -> T {
    let _process = lock();
    action(&mut shared.lock().unwrap_or_else(PoisonError::into_inner))
}

/// The id by which peers ask this process for its arenas, and see that it lives. The first call
/// starts the control thread.
pub(crate) fn endpoint() -> io::Result<Uuid> {
    let mut process = lock();
    if let Some((id, _)) = process.endpoint {
        return Ok(id);
    }
    let id = Uuid::new_v4();
    let owner = Server::bind(id)?;
    // SAFETY: the socket is stored below, and closed only in a child, which lacks the thread.
    let server = Server(unsafe { BorrowedFd::borrow_raw(owner.0.as_raw_fd()) });
    spawn("oxccl-control", move || {
        let mut swept = Instant::now();
        loop {
            if swept.elapsed() >= SWEEP_INTERVAL {
                peer_memory::sweep();
                lock().arenas.0.iter().for_each(Arena::punch_untouched);
                swept = Instant::now();
            }
            let Some(request) = server.accept(SWEEP_INTERVAL) else { continue };
            if request.number == INQUIRY {
                let answer = inquiry::answer();
                answer.iter().for_each(|file| server.answer(&request, file.as_fd()));
            } else if let Some(file) = lock().arenas.file(request.number) {
                server.answer(&request, file);
            }
        }
    })?;
    process.endpoint = Some((id, owner));
    Ok(id)
}

/// Starts a thread that leaves the program's signals to the program's own threads.
///
/// A thread that finds no memory as it starts ends the process. So this checks that there is
/// room, and waits until the thread has taken what it needs.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    check_room(STACK_BYTES)?;
    let (started, start) = mpsc::channel::<()>();
    let body = move || {
        drop(started);
        body()
    };
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read. The new thread inherits the mask.
    let thread = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let thread =
            std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(body);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        thread
    }?;
    let _ = start.recv_timeout(LONGEST_START);
    Ok(thread)
}

/// Has `hook` run as the process exits, after the program's own exit handlers and destructors,
/// which may still make calls. Only the first hook counts.
pub fn on_exit(hook: fn()) {
    static HOOK: std::sync::OnceLock<fn()> = std::sync::OnceLock::new();
    extern "C" fn run() {
        HOOK.get().inspect(|hook| hook());
    }
    // SAFETY: the section is an array of such functions.
    #[unsafe(link_section = ".fini_array")]
    #[used]
    static AT_EXIT: extern "C" fn() = run;
    HOOK.get_or_init(|| hook);
}
