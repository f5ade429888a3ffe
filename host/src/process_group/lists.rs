//! A process group's operations, on a list of equal tensors. A list of one is a single call on the tensor itself.

#![allow(unsafe_code)]

use std::fmt::Display;
use std::ptr::slice_from_raw_parts_mut;

use oxccl_plan::refuse;
use oxccl_plan::validate::overlap;

use crate::raw::{Buffers, Call, Purpose};
use crate::tensor::{Operand, ScalarType};
use crate::typed::bytes;
use crate::{Communicator, Element, Error, ErrorKind, Operation, ProcessGroup, ReduceOp, Result};

/// The most that a reduction of a list gathers at a time.
const GATHERED_BYTES: usize = 1 << 20;

impl ProcessGroup {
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
        // SAFETY: as above.
        self.with_list("inputs", inputs, |list| unsafe {
            list.all_gather(scalar_type.into(), output)
        })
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
        // SAFETY: as above.
        self.with_list("tensors", tensors, |list| unsafe {
            list.all_reduce(scalar_type.into(), op)
        })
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
        // SAFETY: as above.
        self.with_list("tensors", tensors, |list| unsafe {
            list.broadcast(scalar_type.into(), self.master)
        })
    }

    /// [`all_gather_into`](Self::all_gather_into) on tensors of any layout, an operand each.
    pub fn all_gather_tensors<O>(
        &self,
        inputs: &mut [Operand<O>],
        output: &mut Operand<O>,
    ) -> Result<()> {
        let (output_type, to) = (output.scalar_type(), output.memory()?);
        packed("inputs", inputs, |scalar_type, from| {
            if let Some(other) = output_type.filter(|&other| other != scalar_type) {
                refuse!("output", "holds {other}, but `inputs` holds {scalar_type}");
            }
            assert!(output.is_written());
            // SAFETY: the operands keep their memory, and the output's may be written.
            unsafe { self.all_gather_raw(scalar_type, from, to) }
        })?;
        output.finish();
        Ok(())
    }

    /// With an `op`, [`all_reduce`](Self::all_reduce), and otherwise [`broadcast`](Self::broadcast),
    /// on tensors of any layout, an operand each.
    pub fn update_tensors<O>(
        &self,
        tensors: &mut [Operand<O>],
        op: Option<ReduceOp>,
    ) -> Result<()> {
        assert!(tensors.iter().all(Operand::is_written));
        // SAFETY: the operands keep their memory, which may be written.
        packed("tensors", tensors, |scalar_type, all| unsafe {
            match op {
                Some(op) => self.all_reduce_raw(scalar_type, all, op),
                None => self.broadcast_raw(scalar_type, all),
            }
        })
    }

    /// Waits for other threads' calls, and runs `call` with the argument `name` as its list.
    fn with_list(
        &self,
        name: &'static str,
        tensors: impl IntoIterator<Item = *mut [u8]>,
        call: impl FnOnce(&mut Lists) -> Result<()>,
    ) -> Result<()> {
        let closed = || Error::new(ErrorKind::Aborted, None, "the process group is closed".into());
        self.in_turn(|lists| {
            let lists = lists.as_mut().ok_or_else(closed)?;
            lists.take(name, tensors).and_then(|()| call(lists))
        })
    }
}

/// Runs `call` on the memory of the argument `name`, whose tensors are packed where they need it.
fn packed<O>(
    name: &'static str,
    tensors: &mut [Operand<O>],
    call: impl FnOnce(ScalarType, Vec<*mut [u8]>) -> Result<()>,
) -> Result<()> {
    let mut types = tensors.iter().filter_map(Operand::scalar_type);
    let Some(first) = types.next() else { refuse!(name, "is empty") };
    if let Some(other) = types.find(|&other| other != first) {
        refuse!(name, "holds both {first} and {other}");
    }
    let memory = tensors.iter_mut().map(Operand::memory).collect::<Result<_>>()?;
    tensors.iter_mut().for_each(Operand::pack);
    call(first, memory).map(|()| tensors.iter_mut().for_each(Operand::finish))
}

/// A group's communicator, and what its calls on lists reuse.
#[derive(Debug)]
pub(super) struct Lists {
    world: Communicator,
    /// The current call's: at least one, and all of one length.
    tensors: Vec<*mut [u8]>,
    name: &'static str,
    gathered: Vec<u8>,
}

// SAFETY: the pointers are used only by the call that brought them.
unsafe impl Send for Lists {}

#[inline(always)]
fn call(
    operation: Operation,
    scalar_type: ScalarType,
    purpose: Purpose,
    buffers: Buffers,
) -> Call<'static> {
    Call {
        intent: scalar_type.intent(purpose),
        ..Call::new(operation, scalar_type.data_type(), buffers)
    }
}

fn part(memory: *mut [u8], start: usize, bytes: usize) -> *mut [u8] {
    slice_from_raw_parts_mut(memory.cast::<u8>().wrapping_add(start), bytes)
}

/// # Safety
///
/// As [`std::ptr::copy`], and the two have one length.
unsafe fn copy(from: *mut [u8], to: *mut [u8]) {
    if !from.is_empty() {
        // SAFETY: as above.
        unsafe { to.cast::<u8>().copy_from(from.cast(), from.len()) };
    }
}

impl Lists {
    pub fn new(world: Communicator) -> Self {
        Self { world, tensors: Vec::new(), name: "", gathered: Vec::new() }
    }

    pub fn close(self) -> Result<()> {
        self.world.close()
    }

    /// Takes the argument `name` as the next call's list.
    fn take(
        &mut self,
        name: &'static str,
        tensors: impl IntoIterator<Item = *mut [u8]>,
    ) -> Result<()> {
        self.name = name;
        self.tensors.clear();
        self.tensors.extend(tensors);
        let Some(first) = self.tensors.first().map(|first| first.len()) else {
            refuse!(name, "is empty, but a call needs at least one tensor");
        };
        for (index, tensor) in self.tensors.iter().enumerate() {
            let bytes = tensor.len();
            if bytes != first {
                refuse!(
                    name,
                    "differ in shape: tensor 0 has {first} bytes, tensor {index} {bytes}"
                );
            } else if tensor.is_null() && bytes > 0 {
                refuse!(name, "has a null pointer for tensor {index}");
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As [`ProcessGroup::all_gather_raw`].
    unsafe fn all_gather(&mut self, scalar_type: ScalarType, output: *mut [u8]) -> Result<()> {
        let gather = |purpose, buffers| call(Operation::AllGather, scalar_type, purpose, buffers);
        if let [input] = self.tensors[..] {
            // SAFETY: the tensors are valid until this returns.
            return unsafe { self.world.call(&gather(Purpose::User, Buffers::Two(input, output))) };
        }
        let (entries, bytes) = (self.tensors.len() * self.world.size(), self.tensors[0].len());
        if entries.checked_mul(bytes) != Some(output.len()) {
            let found = output.len();
            refuse!("output", "holds {found} bytes, but gets {entries} tensors of {bytes}");
        } else if self.tensors.iter().any(|&input| overlap(input, output)) {
            refuse!("output", "overlaps an input");
        }
        let gather = gather(Purpose::List, Buffers::One(output));
        self.check(&gather)?;
        self.agree(scalar_type, "a gather")?;
        // SAFETY: the tensors are valid, and the lengths have been checked.
        unsafe {
            self.pack(0, bytes, output);
            self.world.call(&gather)
        }
    }

    /// A list is gathered and then reduced by each rank, so that its elements are combined in one
    /// order and rounded once, as those of a single tensor are.
    ///
    /// # Safety
    ///
    /// As [`ProcessGroup::all_reduce_raw`].
    unsafe fn all_reduce(&mut self, scalar_type: ScalarType, op: ReduceOp) -> Result<()> {
        scalar_type.check_operator(op)?;
        let (first, data_type) = (self.tensors[0], scalar_type.data_type());
        let single = call(Operation::AllReduce, scalar_type, Purpose::User, Buffers::One(first));
        let single = Call { op, ..single };
        if self.tensors.len() == 1 {
            // SAFETY: the tensors are valid until this returns.
            return unsafe { self.world.call(&single) };
        }
        self.check(&single)?;
        self.check_apart()?;
        self.agree(scalar_type, format_args!("the {op}"))?;
        let (entries, unit) = (self.tensors.len() * self.world.size(), data_type.size() as usize);
        let stride = (GATHERED_BYTES / entries / unit).max(1) * unit;
        for start in (0..first.len()).step_by(stride) {
            let bytes = stride.min(first.len() - start);
            self.gathered.resize(entries * bytes, 0);
            let gathered = &raw mut self.gathered[..];
            let sources = (0..entries).map(|entry| part(gathered, entry * bytes, bytes));
            let sources: Vec<_> = sources.map(|source| source.cast_const().cast()).collect();
            let targets = self.tensors.iter().map(|&tensor| part(tensor, start, bytes).cast());
            let targets: Vec<_> = targets.collect();
            // SAFETY: the tensors are valid, and they and the operator have been checked.
            unsafe {
                self.pack(start, bytes, gathered);
                let buffers = Buffers::One(gathered);
                self.world.call(&call(
                    Operation::AllGather,
                    scalar_type,
                    Purpose::List,
                    buffers,
                ))?;
                oxccl_cpu::fold(data_type, op, &sources, &targets, bytes);
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As [`ProcessGroup::broadcast_raw`].
    unsafe fn broadcast(&mut self, scalar_type: ScalarType, root: usize) -> Result<()> {
        self.check_apart()?;
        let first = self.tensors[0];
        let call = call(Operation::Broadcast, scalar_type, Purpose::User, Buffers::One(first));
        // SAFETY: the tensors are valid, and have one length.
        unsafe {
            self.world.call(&Call { root, ..call })?;
            self.tensors[1..].iter().for_each(|&tensor| copy(first, tensor));
        }
        Ok(())
    }

    /// Copies `bytes` from `start` of each tensor to this rank's place in `gathered`.
    ///
    /// # Safety
    ///
    /// The tensors can be read there, and `gathered` has room for as much from every rank.
    unsafe fn pack(&self, start: usize, bytes: usize, gathered: *mut [u8]) {
        for (entry, &tensor) in (self.world.rank() * self.tensors.len()..).zip(&self.tensors) {
            // SAFETY: as above.
            unsafe { copy(part(tensor, start, bytes), part(gathered, entry * bytes, bytes)) };
        }
    }

    /// Refuses what `call` would, before the first of several calls is made.
    fn check(&self, call: &Call<'_>) -> Result<()> {
        let (bytes, data_type) = (self.tensors[0].len(), call.data_type);
        if !(bytes as u64).is_multiple_of(data_type.size()) {
            refuse!(self.name, "have {bytes} bytes each, which is no number of {data_type}");
        }
        call.check(self.world.rank(), self.world.size())
    }

    /// Tensors that are written may be one and the same, but not overlap in part.
    fn check_apart(&self) -> Result<()> {
        if self.tensors.len() > 1 {
            let mut sorted = self.tensors.clone();
            sorted.sort_unstable_by_key(|tensor| tensor.addr());
            if sorted
                .windows(2)
                .any(|two| two[0].addr() != two[1].addr() && overlap(two[0], two[1]))
            {
                refuse!(self.name, "overlap in part");
            }
        }
        Ok(())
    }

    /// Compares what the calls that follow would not: two tensors of three have the length of
    /// three of two. Ranks that differ fail the group.
    fn agree(&mut self, scalar_type: ScalarType, purpose: impl Display) -> Result<()> {
        let (tensors, count) = (self.tensors.len(), self.tensors[0].len() / scalar_type.size());
        let text = format!("{purpose} of {tensors} tensors of {count} {scalar_type}");
        let mut own = [0u8; 96];
        own.iter_mut().zip(text.bytes()).for_each(|(to, from)| *to = from);
        let mut all = vec![[0u8; 96]; self.world.size()];
        self.world.exchange(Purpose::List, &own, all.as_flattened_mut())?;
        let Some(odd) = all.iter().position(|theirs| *theirs != all[0]) else { return Ok(()) };
        let text = |rank: usize| String::from_utf8_lossy(&all[rank]).replace('\0', "");
        let error = Error::mismatch("a call", "list", (0, text(0)), (odd as u32, text(odd)));
        self.world.monitor().fail(&error);
        Err(self.world.identity.failed(&error))
    }
}
