//! Messages that a rank holds in its own memory, because they came before their receives.

use std::collections::BTreeMap;

use oxccl_plan::{BorrowedCall, CheckedCall, Error};
use oxccl_shared::Rank;

use super::by_tag::ByTag;
use super::inbound::PostedReceive;
use super::message_copy::{self, MessageCopy};
use super::{MAX_PENDING, MessageQuery, Tag};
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

impl Unexpected {
    /// Room for the message of `envelope`, and a receive of it from `peer` with the settings of
    /// `model`.
    pub fn for_receive(
        context: &ExecContext,
        peer: Rank,
        envelope: Envelope,
        model: CheckedCall,
    ) -> Result<(Self, BorrowedCall<'static>), Stop> {
        let (data, call) = MessageCopy::for_receive(envelope, peer, model).map_err(|error| {
            let attempt = "hold a message that had no buffer to go to";
            Error::system(context.membership.rank, attempt, error)
        })?;
        Ok((Self { envelope, data }, call))
    }

    fn bytes(&self) -> usize {
        self.data.bytes().len()
    }

    /// Hands the whole message, which came from `source`, to `query`.
    pub fn answer(self, query: &MessageQuery, source: Rank) {
        query.set_answer(source, self.envelope, self.data.into_bytes());
    }
}

/// The unexpected messages from one peer.
#[derive(Debug, Default)]
pub(super) struct Arrivals {
    /// By their numbers, which rise in the order sent.
    messages: BTreeMap<u64, Unexpected>,
    numbers: ByTag<()>,
}

impl Arrivals {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn push(&mut self, number: u64, message: Unexpected) {
        self.numbers.push(Tag::Only(message.envelope.label), number, ());
        self.messages.insert(number, message);
    }

    /// The envelope of the oldest with `tag`.
    pub fn find(&self, tag: Tag) -> Option<Envelope> {
        let message = match tag {
            Tag::Any => self.messages.values().next(),
            Tag::Only(tag) => self.messages.get(&self.numbers.oldest(tag)?.1),
        };
        Some(message?.envelope)
    }

    /// Takes the oldest with `tag`.
    pub fn pop(&mut self, tag: u32) -> Option<Unexpected> {
        let (tag, number) = self.numbers.oldest(tag)?;
        self.numbers.remove(tag, number);
        self.messages.remove(&number)
    }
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
        let admitted = Unexpected::for_receive(context, peer, envelope, model)?;
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + admitted.0.bytes());
        Ok(Some(admitted))
    }

    /// Ends `receive`, which is no probe, with `message`.
    pub fn deliver(&mut self, message: Unexpected, receive: &PostedReceive) -> Result<(), Stop> {
        (self.messages, self.bytes) = (self.messages - 1, self.bytes - message.bytes());
        match &receive.query {
            None => message_copy::deliver(message.envelope, message.data.bytes(), &receive.call),
            Some(query) => {
                message.answer(query, receive.call.root);
                Ok(())
            }
        }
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
