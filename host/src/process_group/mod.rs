//! A group that threads share, for a server whose ranks exchange a few numbers on every step.

#![allow(unsafe_code)]

mod lists;
mod options;

use std::ptr::slice_from_raw_parts_mut;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use lists::Lists;
pub use options::GroupOptions;
use oxccl_cpu::Generation;

use crate::tensor::ScalarType;
use crate::{Communicator, Element, Error, Monitor, ReduceOp, Result};
use oxccl_plan::refuse;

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
    lists: Mutex<Lists>,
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
            lists: Mutex::new(Lists::new(world)),
        }
    }
}

impl ProcessGroup {
    /// Joins a group, and waits for its other ranks. A process can be in many.
    pub fn new(options: &GroupOptions) -> Result<Self> {
        options.join().map(Self::from)
    }

    /// The process's own group. The first call that succeeds joins it, and later calls' `options`
    /// are ignored. Until then, giving none is an error.
    pub fn instance(options: Option<&GroupOptions>) -> Result<&'static Self> {
        static INSTANCE: OnceLock<ProcessGroup> = OnceLock::new();
        static JOINING: Mutex<()> = Mutex::new(());
        if let Some(group) = INSTANCE.get() {
            return Ok(group);
        }
        let _turn = JOINING.lock().unwrap_or_else(PoisonError::into_inner);
        match (INSTANCE.get(), options) {
            (Some(group), _) => Ok(group),
            (None, Some(options)) => Self::new(options).map(|group| INSTANCE.get_or_init(|| group)),
            (None, None) => refuse!("options", "are needed, since the group has not been joined"),
        }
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

    /// As [`Communicator::close`]: leaves, and reports a failure that no call has.
    pub fn close(self) -> Result<()> {
        self.lists.into_inner().unwrap_or_else(PoisonError::into_inner).close()
    }

    /// Gathers all ranks' k `inputs` into k equal lists. Entry `r * k + j` of each is input `j` of
    /// rank `r`.
    pub fn all_gather<T: Element>(&self, inputs: &[&[T]]) -> Result<Vec<Vec<Vec<T>>>> {
        // Any elements of the right number will do.
        let mut all = inputs.concat().repeat(self.size);
        self.all_gather_into(inputs, &mut all)?;
        let entry = |index| all[index * inputs[0].len()..][..inputs[0].len()].to_vec();
        Ok(vec![(0..inputs.len() * self.size).map(entry).collect(); inputs.len()])
    }

    /// As [`all_gather`](Self::all_gather), with one list's entries back to back in `output`.
    pub fn all_gather_into<T: Element>(&self, inputs: &[&[T]], output: &mut [T]) -> Result<()> {
        let inputs = inputs.iter().map(|&input| bytes(input));
        // SAFETY: the slices are borrowed for the call.
        unsafe { self.all_gather_raw(T::DATA_TYPE, inputs, bytes(&raw mut *output)) }
    }

    /// Replaces each of `tensors` with the reduction of all tensors of all ranks.
    pub fn all_reduce<T: Element>(&self, tensors: &mut [&mut [T]], op: ReduceOp) -> Result<()> {
        let tensors = tensors.iter_mut().map(|tensor| bytes(&raw mut **tensor));
        // SAFETY: the slices are borrowed for the call.
        unsafe { self.all_reduce_raw(T::DATA_TYPE, tensors, op) }
    }

    /// Replaces each of `tensors` with the master's first.
    pub fn broadcast<T: Element>(&self, tensors: &mut [&mut [T]]) -> Result<()> {
        let tensors = tensors.iter_mut().map(|tensor| bytes(&raw mut **tensor));
        // SAFETY: the slices are borrowed for the call.
        unsafe { self.broadcast_raw(T::DATA_TYPE, tensors) }
    }

    /// [`all_gather_into`](Self::all_gather_into) on bytes of any alignment.
    ///
    /// # Safety
    ///
    /// Until this returns, the inputs are valid for reads and the output for writes, and nothing
    /// else writes the one or touches the other.
    pub unsafe fn all_gather_raw(
        &self,
        scalar_type: impl Into<ScalarType>,
        inputs: impl IntoIterator<Item = *mut [u8]>,
        output: *mut [u8],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.turn("inputs", inputs)?.all_gather(scalar_type.into(), output) }
    }

    /// [`all_reduce`](Self::all_reduce) on bytes of any alignment.
    ///
    /// # Safety
    ///
    /// Until this returns, the tensors are valid for reads and writes, and nothing else touches
    /// them.
    pub unsafe fn all_reduce_raw(
        &self,
        scalar_type: impl Into<ScalarType>,
        tensors: impl IntoIterator<Item = *mut [u8]>,
        op: ReduceOp,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.turn("tensors", tensors)?.all_reduce(scalar_type.into(), op) }
    }

    /// [`broadcast`](Self::broadcast) on bytes of any alignment.
    ///
    /// # Safety
    ///
    /// As [`all_reduce_raw`](Self::all_reduce_raw).
    pub unsafe fn broadcast_raw(
        &self,
        scalar_type: impl Into<ScalarType>,
        tensors: impl IntoIterator<Item = *mut [u8]>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.turn("tensors", tensors)?.broadcast(scalar_type.into(), self.master) }
    }

    /// Waits for other threads' calls, and takes the list `name` for this one's.
    fn turn(
        &self,
        name: &'static str,
        tensors: impl IntoIterator<Item = *mut [u8]>,
    ) -> Result<MutexGuard<'_, Lists>> {
        // In a child the lock may be held by a thread that is not there.
        if !self.generation.is_current() {
            return Err(Error::forked());
        }
        let mut lists = self.lists.lock().unwrap_or_else(PoisonError::into_inner);
        lists.take(name, tensors)?;
        Ok(lists)
    }
}

fn bytes<T>(elements: *const [T]) -> *mut [u8] {
    slice_from_raw_parts_mut(elements.cast::<u8>().cast_mut(), elements.len() * size_of::<T>())
}
