//! One rank of a process group.

use std::ops::Deref;
use std::sync::Arc;

use oxccl::Communicator;
use oxccl::tensor::TensorCall;
use pyo3::prelude::*;

use super::records::{Keeper, TorchCall, TorchOperation};
use super::request::TorchRequest;
use crate::error::{Exception, Result};
use crate::member::Member;
use crate::request::{SLICE, check_signals};

/// One rank of a process group. The backend and its requests share it.
#[derive(Debug)]
pub struct TorchGroup(Arc<Member>);

impl Deref for TorchGroup {
    type Target = Member;

    #[inline(always)]
    fn deref(&self) -> &Member {
        &self.0
    }
}

impl TorchGroup {
    /// The caller holds the GIL.
    pub(super) fn new(communicator: Communicator) -> Arc<Self> {
        Arc::new(Self(Member::new(communicator)))
    }

    fn convert(&self, call: &TorchCall, keeper: Keeper) -> Result<TensorCall<Keeper>> {
        let (rank, size) = (self.queue.rank(), self.queue.size());
        self.checking(call.operation.operation().into(), || call.on_tensors(rank, size, keeper))
    }

    pub(super) fn check(&self, call: &TorchCall) -> Result<()> {
        Ok(self.queue.check_on_tensors(self.convert(call, Keeper(None))?)?)
    }

    /// Runs any `call` to its end.
    #[inline(never)]
    pub(super) fn run_on_tensors(&self, call: &TorchCall) -> Result<()> {
        let converted = self.convert(call, Keeper(None))?;
        self.queue.run_on_tensors(converted, call.timeout(), SLICE, check_signals).map(drop)
    }

    /// Makes `call`, whose tensors `keeper` keeps, and leaves it to go on.
    pub(super) fn start(self: Arc<Self>, call: &TorchCall, keeper: Keeper) -> Result<TorchRequest> {
        let converted = self.convert(call, keeper)?;
        let source = converted.root.filter(|_| call.operation == TorchOperation::Receive);
        let request =
            self.queue.queue_on_tensors(converted, call.timeout(), SLICE, check_signals)?;
        Ok(TorchRequest { request, source, group: self })
    }

    pub(super) fn abort(&self) -> Result<()> {
        self.queue.abort("its process group was aborted");
        self.queue.shut_down(false, SLICE, check_signals)
    }
}

/// Words the failure of a barrier as callers of `monitored_barrier` expect it.
#[cold]
pub(super) fn monitored(exception: Exception) -> Exception {
    let Exception::Library(error) = &exception else { return exception };
    let culprit = error.rank().map_or("A rank".into(), |rank| format!("Rank {rank}"));
    exception.within(format_args!("{culprit} failed to pass monitoredBarrier"))
}

impl Drop for TorchGroup {
    /// A program may drop a group that it has not shut down, and as with Gloo its calls must still end.
    fn drop(&mut self) {
        Python::try_attach(|py| drop(self.leave(py, true, false)));
    }
}
