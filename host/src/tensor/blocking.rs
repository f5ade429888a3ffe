//! Blocking calls that borrow their tensors, since they have ended when they return.
//!
//! Each runs `check` after every `slice` of time. An error from that aborts the communicator.

#![allow(unsafe_code)]

use std::time::Duration;

use oxccl_plan::refuse;

use super::call::BlockRoom;
use super::{ContiguousCall, Operand, View};
use crate::scan::{Prefix, Scan};
use crate::{DataType, Error, Operation, OwnedQueue, ReduceOp, Result, raw};

/// The longest buffer of a call that begins with its caller's [`InterpreterLock`] held. To let go of
/// Python's and take it again costs a third of a short call, and far more if another thread takes it.
const LOCKED_BYTES: usize = 16 << 10;

/// A lock that a binding's caller holds, and that no wait or long copy may hold.
pub trait InterpreterLock {
    /// Runs `work` without it.
    fn unlocked<T: Send>(self, work: impl FnOnce() -> T + Send) -> T;
}

/// A call whose input and output are one tensor each.
#[derive(Debug)]
pub struct ViewCall<'a, O> {
    /// What it does, with equal blocks.
    pub operation: Operation,
    /// `None` if this rank has none. A broadcast has only an output.
    pub input: Option<&'a View<O>>,
    /// `None` if this rank has none. It may be the input.
    pub output: Option<&'a View<O>>,
    /// Ignored unless the operation reduces.
    pub op: ReduceOp,
    /// The root or peer.
    pub root: usize,
    /// What a send and its receive have in common.
    pub tag: u32,
}

/// Takes a call's views back from it if its caller's lock panics.
struct AbortUnlessEnded<'a>(&'a OwnedQueue);

impl Drop for AbortUnlessEnded<'_> {
    fn drop(&mut self) {
        self.0.abort("a blocking call panicked");
    }
}

impl OwnedQueue {
    /// As [`run_contiguous`](Self::run_contiguous), and gives `None` too if a view needs packing. A
    /// short call keeps `lock` for a few microseconds, which is all it needs if its peers are ready.
    #[inline(always)]
    pub fn run_on_views<O, E: From<Error> + Send>(
        &self,
        call: ViewCall<'_, O>,
        lock: impl InterpreterLock,
        slice: Duration,
        check: impl FnMut() -> Result<(), E> + Send,
    ) -> Option<Result<(), E>> {
        let ViewCall { operation, input, output, op, root, tag } = call;
        let scalar_type = input.or(output).map_or(DataType::Uint8.into(), View::scalar_type);
        let is_written = operation != Operation::Broadcast || root != self.rank();
        if output.is_some_and(|it| it.scalar_type != scalar_type || (is_written && !it.is_writable))
        {
            return None;
        }
        let memory = |view: Option<&View<O>>| view.map_or(Some(raw::NONE), View::contiguous);
        let (input, output) = (memory(input)?, memory(output)?);
        let call = ContiguousCall { operation, scalar_type, input, output, op, root, tag };
        let mut blocks = BlockRoom::new();
        // SAFETY: the views are borrowed until the call has ended, and only a writable one is written.
        let call = unsafe { self.borrow_contiguous(&call, &mut blocks) }?;
        let is_short = input.len().max(output.len()) <= LOCKED_BYTES;
        Some(match is_short.then(|| self.requests.try_start(&call)).flatten().transpose() {
            Ok(Some(None)) => Ok(()),
            Ok(started) => {
                let guard = AbortUnlessEnded(self);
                let outcome =
                    lock.unlocked(move || self.run(&call, started.flatten(), slice, check));
                std::mem::forget(guard);
                outcome
            }
            Err(error) => Err(self.identity.failed(&error).into()),
        })
    }

    /// As [`Communicator::scan`](crate::Communicator::scan), on tensors of any layout. They may
    /// overlap in any way.
    pub fn scan_tensors<O, E: From<Error>>(
        &self,
        prefix: Prefix,
        [input, output]: [&mut Operand<O>; 2],
        op: ReduceOp,
        slice: Duration,
        mut check: impl FnMut() -> Result<(), E>,
    ) -> Result<(), E> {
        assert!(output.is_written());
        let mut prepare = || {
            let scalar_type = input.scalar_type().unwrap_or(DataType::Uint8.into());
            if let Some(other) = output.scalar_type().filter(|&other| other != scalar_type) {
                refuse!("output", "holds {other}, but `input` holds {scalar_type}");
            }
            let (bytes, place) = ([input.bytes, output.bytes], (self.rank(), self.size()));
            let travels_as = (scalar_type.data_type(), scalar_type.intent(prefix.purpose()));
            scalar_type.check_operator(op)?;
            Ok((
                Scan::new(prefix, travels_as, op, bytes, place)?,
                input.memory()?,
                output.memory()?,
            ))
        };
        let (mut scan, from, to) =
            prepare().map_err(|error| self.identity.refused(prefix.name(), error))?;
        // A queued collective may be about to write the input.
        self.requests.wait_for_collectives(slice, self.aborting(&mut check))?;
        input.pack();
        // SAFETY: the operands keep their memory, which is null only if it is empty. No collective is
        // unfinished, and the input's borrow has ended before the output's begins.
        unsafe {
            let input = if from.is_empty() { &[] } else { &*from };
            scan.read(input, |call| self.launch(call, slice, &mut check))?;
            let output = if to.is_empty() { &mut [] } else { &mut *to };
            scan.write(output, |call| self.launch(call, slice, &mut check))?;
        }
        if prefix == Prefix::Inclusive || self.rank() > 0 {
            output.finish();
        }
        Ok(())
    }
}
