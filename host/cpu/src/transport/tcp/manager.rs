//! The thread that runs a rank's event loop, and the way in for other threads.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use oxccl_plan::settings::Settings;
use oxccl_shared::Rank;
use rustix::event::epoll::EventFlags;
use rustix::event::{EventfdFlags, eventfd};
use uuid::Uuid;

use super::event_loop::{ALARM, EventLoop};
use crate::os::{self, Descriptor, Generation, Poller};

/// What a rank needs to reach the others of its job.
#[derive(Debug)]
pub(crate) struct JobAddresses {
    /// This rank's number in the job.
    pub rank: Rank,
    /// The secret by which connections show that they belong to the job.
    pub token: Uuid,
    /// By rank: where it listens.
    pub addresses: Vec<SocketAddr>,
    /// Those with which this rank joined the job.
    pub settings: Settings,
}

#[derive(Debug)]
struct Core {
    job: Arc<JobAddresses>,
    event_loop: Mutex<EventLoop>,
    poller: Arc<Poller>,
    /// Makes the thread look at its timers again.
    alarm: Descriptor,
    /// Signalled whenever the thread has worked, while another waits for a report to go out.
    progress: Condvar,
}

/// One rank's listener and connections, for all the communicators of a job.
#[derive(Debug)]
pub(crate) struct ConnectionManager {
    shared: Arc<Core>,
    pub(super) thread: Option<JoinHandle<()>>,
    generation: Generation,
}

impl ConnectionManager {
    pub fn start(job: JobAddresses, listener: Descriptor) -> io::Result<Arc<Self>> {
        let (job, poller) = (Arc::new(job), Arc::new(Poller::new()?));
        let alarm = Descriptor::new(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
        poller.add(&alarm, ALARM, EventFlags::IN | EventFlags::ET)?;
        let event_loop = EventLoop::new(Arc::clone(&job), listener, Arc::clone(&poller))?.into();
        let shared = Arc::new(Core { job, event_loop, poller, alarm, progress: Condvar::new() });
        let served = Arc::clone(&shared);
        let thread = Some(os::spawn("oxccl-network", move || served.serve())?);
        Ok(Arc::new(Self { shared, thread, generation: Generation::current() }))
    }

    /// Whether the manager belongs to the process that this one was forked from.
    pub fn is_inherited(&self) -> bool {
        !self.generation.is_current()
    }

    pub(in crate::transport) fn job(&self) -> &JobAddresses {
        &self.shared.job
    }

    pub(super) fn poller(&self) -> &Poller {
        &self.shared.poller
    }

    /// Runs `action` on the calling thread, and has the manager's thread see what it changed.
    pub(super) fn visit<T>(&self, action: impl FnOnce(&mut EventLoop) -> T) -> T {
        let mut event_loop = self.shared.lock();
        let (before, result) = (event_loop.next_timer(), action(&mut event_loop));
        if event_loop.next_timer() != before || event_loop.is_closed {
            let _ = rustix::io::write(&self.shared.alarm, &1u64.to_ne_bytes());
        }
        result
    }

    /// Waits up to `patience` until the sockets have taken all control messages for `peers`.
    pub(super) fn await_sent(&self, peers: &[Rank], patience: Duration) {
        let is_unsent = |event_loop: &mut EventLoop| {
            peers.iter().any(|&peer| event_loop.control(peer).is_some_and(|one| one.backlog() > 0))
        };
        let mut event_loop = self.shared.lock();
        event_loop.senders_waiting += 1;
        let waited = self.shared.progress.wait_timeout_while(event_loop, patience, is_unsent);
        waited.unwrap_or_else(PoisonError::into_inner).0.senders_waiting -= 1;
    }
}

impl Core {
    fn lock(&self) -> MutexGuard<'_, EventLoop> {
        self.event_loop.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        let mut nap = Some(Duration::ZERO);
        loop {
            let ready = self.poller.wait(nap);
            let mut event_loop = self.lock();
            ready.for_each(|token| event_loop.handle(token));
            event_loop.run_timers();
            if event_loop.is_closed {
                return;
            }
            nap = event_loop.next_timer().map(|due| due.saturating_duration_since(Instant::now()));
            if event_loop.senders_waiting > 0 {
                self.progress.notify_all();
            }
        }
    }
}

impl Drop for ConnectionManager {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if !self.is_inherited() {
            self.visit(EventLoop::close);
            thread.map(JoinHandle::join);
        } else {
            // A child has no such thread, and the lock may be held by it.
            std::mem::forget(thread);
        }
    }
}
