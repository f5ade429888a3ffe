//! A rank's presence on the network: one listener and one thread, which all the communicators of a
//! job share.
//!
//! No data passes through a third rank, so any rank may leave at any time. A *data* connection
//! belongs to one communicator. It is opened on first use, and goes to the engine once both ends
//! have agreed on it. A *control* connection joins two stations, and carries bulletins and news of
//! deaths. The thread also rings the bell of a rank that sleeps while a socket becomes ready.

mod farewell;
#[cfg(test)]
mod fuzz;
mod group;
mod ledger;
mod liveness;
mod protocol;
mod switchboard;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Instant;

pub(crate) use farewell::Audience;
pub(crate) use group::Group;
use oxccl_shared::Rank;
pub(crate) use protocol::{Fate, Line};
use rustix::buffer::spare_capacity;
use rustix::event::{EventfdFlags, Timespec, epoll, eventfd};
use switchboard::{Switchboard, Token};
use uuid::Uuid;

use crate::os::{self, Descriptor, Generation};

#[derive(Debug)]
struct Shared {
    switchboard: Mutex<Switchboard>,
    poller: Arc<Descriptor>,
    /// Makes the thread look at its timers again.
    alarm: Descriptor,
    /// Signalled whenever the thread has worked, while a rank waits for its goodbye to go out.
    progress: Condvar,
}

#[derive(Debug)]
pub(crate) struct Station {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
    generation: Generation,
}

impl Station {
    /// Starts that of `rank`. Its ranks are those of the job, and listen at `addresses`.
    pub fn start(
        rank: Rank,
        token: Uuid,
        listener: Descriptor,
        addresses: Vec<SocketAddr>,
    ) -> io::Result<Arc<Self>> {
        let poller = Arc::new(Descriptor::new(|| epoll::create(epoll::CreateFlags::CLOEXEC))?);
        let alarm = Descriptor::new(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))?;
        epoll::add(
            &poller,
            &alarm,
            Token::ALARM.into(),
            epoll::EventFlags::IN | epoll::EventFlags::ET,
        )?;
        let switchboard = Switchboard::new(rank, token, listener, addresses, Arc::clone(&poller))?;
        let shared = Arc::new(Shared {
            switchboard: switchboard.into(),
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

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Switchboard> {
        self.switchboard.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `action` on a thread other than the station's.
    fn visit<T>(&self, action: impl FnOnce(&mut Switchboard) -> T) -> T {
        let mut switchboard = self.lock();
        let (before, result) = (switchboard.next_timer(), action(&mut switchboard));
        if switchboard.next_timer() != before || switchboard.is_closed {
            let _ = rustix::io::write(&self.alarm, &1u64.to_ne_bytes());
        }
        result
    }

    fn serve(&self) {
        let mut events = Vec::<epoll::Event>::with_capacity(64);
        loop {
            let mut switchboard = self.lock();
            events.drain(..).for_each(|event| switchboard.handle(event.data.into()));
            switchboard.run_timers();
            if switchboard.is_closed {
                return;
            }
            let nap =
                switchboard.next_timer().map(|due| due.saturating_duration_since(Instant::now()));
            if switchboard.farewells > 0 {
                self.progress.notify_all();
            }
            drop(switchboard);
            let nap = nap.and_then(|nap| Timespec::try_from(nap).ok());
            let _ = epoll::wait(&self.poller, spare_capacity(&mut events), nap.as_ref());
        }
    }
}

impl Drop for Station {
    fn drop(&mut self) {
        let thread = self.thread.take();
        if !self.is_inherited() {
            self.shared.visit(Switchboard::close);
            thread.map(JoinHandle::join);
        } else {
            // A child has no such thread, and the lock may be held by it.
            std::mem::forget(thread);
        }
    }
}
