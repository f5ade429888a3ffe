//! The engine as a request queue: calls that have a [`Completion`].
//!
//! The order of calls, their limit and their ends are all kept here. An interface adds only a way
//! to share the engine between threads.

use std::ptr::NonNull;
use std::sync::Arc;

use oxccl_shared::{Block, Rank};

use super::{Completion, Engine, MAX_PENDING, Request, Subject, Ticket};
use crate::{CheckedCall, Error};

impl Engine {
    /// Whether [`MAX_PENDING`] calls are unfinished, so that the next must wait for one to end.
    pub fn is_full(&self) -> bool {
        self.pending.len() >= MAX_PENDING && self.failure.is_none()
    }

    /// Whether any collective is unfinished and may yet finish.
    pub fn has_collectives(&self) -> bool {
        self.collectives.is_busy() && self.failure.is_none()
    }

    /// As [`start`](Self::start), or with `any_source` as [`start_from_any`](Self::start_from_any).
    /// Unless the call is refused, `completion` is told of its end.
    ///
    /// # Safety
    ///
    /// As those two, until `completion` has been told.
    pub unsafe fn submit(
        &mut self,
        call: &CheckedCall,
        blocks: &[Block],
        any_source: Option<NonNull<Rank>>,
        completion: Arc<dyn Completion>,
    ) -> Result<Option<Ticket>, Error> {
        if !call.is_message() && self.has_collectives() {
            let ticket = self.pending.issue(Subject::of(call));
            self.pending.attach(ticket, completion);
            // SAFETY: the caller's promise.
            unsafe { self.collectives.submit(ticket, call, blocks) };
            self.poll(0);
            return Ok(Some(ticket));
        }
        completion.prepare();
        // SAFETY: the caller's promise.
        let started = unsafe {
            match any_source {
                Some(source) => self.start_from_any(call, source),
                None => self.start(call, blocks, false),
            }
        }?;
        match (started, &self.failure) {
            (None, _) => completion.complete(Ok(())),
            (Some(_), Some(failure)) => completion.complete(Err(failure)),
            (Some(ticket), None) => self.pending.attach(ticket, completion),
        }
        Ok(started)
    }

    /// The [submitted](Self::submit) calls that have ended since this was last asked, in order.
    pub fn completed(&mut self) -> impl Iterator<Item = Request> {
        self.pending.completed.drain(..)
    }

    /// Takes the unfinished calls' completions, for a caller that is about to drop the engine and
    /// will then complete them itself.
    pub fn detach_all(&mut self) -> Vec<Request> {
        self.pending.detach_all()
    }
}
