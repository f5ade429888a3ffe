//! A call that goes on in the background.

use std::sync::Arc;
use std::time::Duration;

use oxccl::tensor::Operands;
use oxccl::{Error, ErrorKind, OwnedRequest};
use pyo3::prelude::*;

use super::group::TorchGroup;
use super::records::Keeper;
use crate::error::Result;
use crate::request::{SLICE, check_signals};

/// What a `Work` holds.
#[derive(Debug)]
pub struct TorchRequest {
    pub(super) request: OwnedRequest<Operands<Keeper>>,
    /// The sender, if it is a receive that names one.
    pub(super) source: Option<usize>,
    /// A `Work` may outlive its backend.
    pub(super) group: Arc<TorchGroup>,
}

impl TorchRequest {
    /// Waits for the call. If `limit` passes first, that is an error, and the call goes on.
    pub(super) fn wait(&self, limit: Duration) -> Result<()> {
        self.wait_checking(limit, check_signals)
    }

    /// As [`wait`](Self::wait), for a call that may be a blocking one. Ctrl-C aborts the group.
    pub(super) fn wait_or_abort(&self, limit: Duration) -> Result<()> {
        self.wait_checking(limit, self.group.queue.aborting(check_signals))
    }

    fn wait_checking(&self, limit: Duration, check: impl FnMut() -> Result<()>) -> Result<()> {
        if self.request.wait_in_slices(limit, SLICE, check)? {
            return Ok(());
        }
        let message = format!("the wait timed out after {limit:?}; the call goes on");
        Err(Error::new(ErrorKind::Timeout, None, message).into())
    }

    /// Waits for the call on a thread that may hold the GIL, which other ranks' threads may need.
    pub(super) fn finish(&self) -> Result<()> {
        let wait = || self.wait(Duration::MAX);
        let detached =
            (!self.request.has_ended()).then(|| Python::try_attach(|py| py.detach(wait)));
        detached.flatten().unwrap_or_else(wait)
    }

    /// The sender, once the call has ended.
    pub(super) fn source(&self) -> Result<usize> {
        self.finish()?;
        let message = || "only a receive has a source rank".into();
        let refusal = || Error::new(ErrorKind::InvalidArgument, None, message());
        Ok(self.source.or(self.request.source()).ok_or_else(refusal)?)
    }
}
