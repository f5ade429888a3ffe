//! Messages that a rank holds in its own memory, because they came before their receives.

use oxccl_plan::{BorrowedCall, CheckedCall, Error};
use oxccl_shared::Rank;

use super::MAX_PENDING;
use super::message_copy::{self, MessageCopy};
use crate::exec::ExecContext;
use crate::transport::{Envelope, Stop};

/// The messages and bytes that are taken in whenever any receive from their sender is posted.
const ALLOWANCE: (usize, usize) = (4096, 4 << 20);

/// The most messages and bytes that are taken in to reach a message behind them.
const LIMIT: (usize, usize) = (MAX_PENDING, 1 << 30);

#[derive(Debug)]
pub(super) struct Unexpected {
    pub envelope: Envelope,
    data: MessageCopy,
}

/// What the unexpected messages from all peers hold.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    messages: usize,
    bytes: usize,
    /// The last receive that was queued. An unexpected message is received with its settings.
    pub model: Option<CheckedCall>,
}

impl Backlog {
    fn fits(&self, envelope: Envelope, (messages, bytes): (usize, usize)) -> bool {
        self.messages < messages
            && message_copy::length(envelope) <= bytes.saturating_sub(self.bytes)
    }

    pub fn has_allowance_for(&self, envelope: Envelope) -> bool {
        self.fits(envelope, ALLOWANCE)
    }

    /// Makes room for the message of `envelope`, and a receive for it from `peer`, unless that
    /// would pass the limit.
    pub fn admit(
        &mut self,
        context: &ExecContext,
        peer: Rank,
        envelope: Envelope,
    ) -> Result<Option<(Unexpected, BorrowedCall<'static>)>, Stop> {
        let Some(model) = self.model.filter(|_| self.fits(envelope, LIMIT)) else {
            return Ok(None);
        };
        let (data, call) = MessageCopy::for_receive(envelope, peer, model).map_err(|error| {
            let attempt = "hold a message that came before its receive";
            Error::system(context.membership.rank, attempt, error)
        })?;
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + data.bytes().len());
        Ok(Some((Unexpected { envelope, data }, call)))
    }

    /// Completes the receive `call` from `message`, which is then dropped.
    pub fn deliver(&mut self, message: &Unexpected, call: &BorrowedCall<'_>) -> Result<(), Stop> {
        let data = message.data.bytes();
        (self.messages, self.bytes) = (self.messages - 1, self.bytes - data.len());
        message_copy::deliver(message.envelope, data, call)
    }
}

/// The error of a wait that cannot get past the message with `tag`.
pub(super) fn backlog_is_full(rank: Rank, tag: u32) -> Error {
    let (messages, bytes) = LIMIT;
    let attempt = format!("hold the message with tag {tag}, which came first");
    let limit =
        format_args!("at most {messages} messages and {bytes} bytes can wait for their receives");
    Error::system(rank, &attempt, limit)
}
