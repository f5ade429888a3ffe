//! A rank's presence on the network: one listener and one thread, which all the communicators of a
//! job share.
//!
//! No data passes through a third rank, so any rank may leave at any time. A *data* connection
//! belongs to one communicator. It is opened on first use, and goes to the engine once both ends
//! have agreed on it. A *control* connection joins two stations, and carries bulletins and news of
//! deaths. The thread also rings the doorbell of a rank that sleeps while a socket becomes ready.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;
use std::time::Instant;

use oxccl_shared::Rank;
use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use uuid::Uuid;

use super::event_loop::{EventLoop, Token};
use crate::os::{self, Descriptor, Generation};

#[derive(Debug)]
pub(super) struct Core {
    event_loop: Mutex<EventLoop>,
    pub(super) poller: Arc<Descriptor>,
    /// Makes the thread look at its timers again.
    alarm: Descriptor,
    /// Signalled whenever the thread has worked, while a rank waits for its goodbye to go out.
    pub(super) progress: Condvar,
}

#[derive(Debug)]
pub(crate) struct ConnectionManager {
    pub(super) shared: Arc<Core>,
    pub(super) thread: Option<JoinHandle<()>>,
    generation: Generation,
}

impl ConnectionManager {
    /// Starts that of `rank`. Its ranks are those of the job, and listen at `addresses`.
    pub fn start(
        rank: Rank,
        token: Uuid,
        listener: Descriptor,
        addresses: Vec<SocketAddr>,
        host_timeout: Duration,
    ) -> io::Result<Arc<Self>> {
        let poller = Arc::new(Descriptor::new(|| epoll::create(epoll::CreateFlags::CLOEXEC))?);
        let alarm = Descriptor::new(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
        epoll::add(
            &poller,
            &alarm,
            Token::ALARM.into(),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )?;
        let event_loop =
            EventLoop::new(rank, token, listener, addresses, host_timeout, Arc::clone(&poller))?;
        let shared = Arc::new(Core {
            event_loop: event_loop.into(),
            poller,
            alarm,
            progress: Condvar::new(),
        });
        let served = Arc::clone(&shared);
        let thread = Some(os::spawn("oxccl-network", move || served.serve())?);
        Ok(Arc::new(Self { shared, thread, generation: Generation::current() }))
    }

    /// Whether it belongs to the parent of this process.
    pub fn is_inherited(&self) -> bool {
        !self.generation.is_current()
    }
}

impl Core {
    pub fn lock(&self) -> MutexGuard<'_, EventLoop> {
        self.event_loop.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `action` on a thread other than the station's.
    pub fn visit<T>(&self, action: impl FnOnce(&mut EventLoop) -> T) -> T {
        let mut event_loop = self.lock();
        let (before, result) = (event_loop.next_timer(), action(&mut event_loop));
        if event_loop.next_timer() != before || event_loop.is_closed {
            let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
        }
        result
    }

    fn serve(&self) {
        let mut events = Vec::<epoll::Event>::with_capacity(64);
        loop {
            let mut event_loop = self.lock();
            events.drain(..).for_each(|event| event_loop.handle(event.data.into()));
            event_loop.run_timers();
            if event_loop.is_closed {
                return;
            }
            let nap =
                event_loop.next_timer().map(|due| due.saturating_duration_since(Instant::now()));
            if event_loop.farewells > 0 {
                self.progress.notify_all();
            }
            drop(event_loop);
            let nap = nap.and_then(|nap| Timespec::try_from(nap).ok());
            let _ = epoll::wait(&self.poller, spare_capacity(&mut events), nap.as_ref());
        }
    }
}

impl Drop for ConnectionManager {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if !self.is_inherited() {
            self.shared.visit(EventLoop::close);
            thread.map(JoinHandle::join);
        } else {
            // A child has no such thread, and the lock may be held by it.
            std::mem::forget(thread);
        }
    }
}
