//! A group that threads share, for a server whose ranks exchange a few numbers on every step.

mod lists;
mod options;

use std::sync::{Mutex, OnceLock, PoisonError};

use lists::Lists;
pub use options::GroupOptions;
use oxccl_cpu::Generation;

use crate::{Communicator, Error, Monitor, Result};
use oxccl_plan::refuse;

static INSTANCE: OnceLock<ProcessGroup> = OnceLock::new();

/// A [`Communicator`] that any thread can call, with operations on lists of equal tensors.
///
/// Calls block, and take turns. All ranks must make them in the same order, so threads that do not
/// keep one order need a group each.
///
/// ```
/// use oxccl::{GroupOptions, ProcessGroup};
///
/// # let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
/// # let (rank, size) = (0, 1);
/// let group = ProcessGroup::new(&GroupOptions::new("127.0.0.1", port, rank, size, rank == 0))?;
/// let lists = group.all_gather(&[&[7i64, 8, 9]])?;
/// assert_eq!(lists[0][rank], [7, 8, 9]);
/// # Ok::<(), oxccl::Error>(())
/// ```
#[derive(Debug)]
pub struct ProcessGroup {
    /// `None` once it is closed.
    lists: Mutex<Option<Lists>>,
    rank: usize,
    size: usize,
    master: usize,
    monitor: Monitor,
    generation: Generation,
}

impl From<Communicator> for ProcessGroup {
    fn from(world: Communicator) -> Self {
        Self {
            rank: world.rank(),
            size: world.size(),
            master: world.master(),
            monitor: world.monitor(),
            generation: Generation::current(),
            lists: Mutex::new(Some(Lists::new(world))),
        }
    }
}

impl ProcessGroup {
    /// Joins a group, and waits for its other ranks. A process can be in many.
    pub fn new(options: &GroupOptions) -> Result<Self> {
        options.join().map(Self::from)
    }

    /// The process's own group. The first call that succeeds joins it, and later calls' `options`
    /// are ignored. Until then, giving none is an error. It is left as the process exits.
    pub fn instance(options: Option<&GroupOptions>) -> Result<&'static Self> {
        static JOINING: Mutex<()> = Mutex::new(());
        if let Some(group) = INSTANCE.get() {
            return Ok(group);
        }
        oxccl_cpu::on_exit(leave_instance);
        let _turn = JOINING.lock().unwrap_or_else(PoisonError::into_inner);
        match (INSTANCE.get(), options) {
            (Some(group), _) => Ok(group),
            (None, Some(options)) => Self::new(options).map(|group| INSTANCE.get_or_init(|| group)),
            (None, None) => refuse!("options", "are needed, since the group has not been joined"),
        }
    }

    /// The process's own group, if it has been joined. This never waits.
    pub fn joined_instance() -> Option<&'static Self> {
        INSTANCE.get()
    }

    /// The first of `nodes`, the addresses of a job's hosts, that is among this host's `own`.
    /// Addresses are compared as text.
    pub fn local_host_ip<'a>(
        nodes: &'a [impl AsRef<str>],
        own: &[impl AsRef<str>],
    ) -> Result<&'a str> {
        let nodes: Vec<&str> = nodes.iter().map(AsRef::as_ref).collect();
        let own: Vec<&str> = own.iter().map(AsRef::as_ref).collect();
        match nodes.iter().find(|node| own.contains(node)) {
            Some(node) => Ok(node),
            None => refuse!("nodes", "are {nodes:?}, none of which is among this host's {own:?}"),
        }
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The master's rank.
    pub fn master(&self) -> usize {
        self.master
    }

    /// Aborts the group, or shows where its ranks are, without waiting for its turn.
    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    /// As [`Communicator::close`]: leaves, and reports a failure that no call has. It waits for
    /// other threads' calls, and later ones fail.
    pub fn close(&self) -> Result<()> {
        // In a forked child there is nothing to leave.
        self.in_turn(|lists| Ok(lists.take())).unwrap_or(None).map_or(Ok(()), Lists::close)
    }

    /// Waits for other threads' calls, and then runs `action`.
    fn in_turn<T>(&self, action: impl FnOnce(&mut Option<Lists>) -> Result<T>) -> Result<T> {
        // In a child the lock may be held by a thread that is not there.
        if !self.generation.is_current() {
            return Err(Error::forked());
        }
        action(&mut self.lists.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// Nothing drops the process's own group, and only leaving waits until other hosts have its data.
fn leave_instance() {
    let group = INSTANCE.get().filter(|group| group.generation.is_current());
    // Another thread may be in a call, which the exit must not wait for.
    drop(group.and_then(|group| group.lists.try_lock().ok()?.take()));
}
