//! Probes, and receives that have no buffer: the calls that ask what a message is.
//!
//! Both are posted and matched as receives are. So they keep their order with receives, reach
//! messages behind others, time out, and can be cancelled.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use oxccl_plan::{Alias, BorrowedCall, CheckedCall, Error};
use oxccl_shared::{DataType, Rank};

use super::{Engine, Subject, Tag, message_copy};
use crate::transport::Envelope;

/// What a receiver can learn of a message before it has the data.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct MessageInfo {
    /// The rank that sent it.
    pub source: usize,
    /// The tag that it was sent with.
    pub tag: u32,
    /// The type of its elements.
    pub data_type: DataType,
    /// The sender's own type, if a binding sent that as `data_type`.
    pub alias: Alias,
    /// Its length, in elements of `data_type`.
    pub count: usize,
}

/// A message, and its data if it has been received.
type Answer = (MessageInfo, Vec<u8>);

/// A probe, or a receive into memory that the library allocates. Its clones share its answer.
#[derive(Clone, Debug)]
pub struct MessageQuery {
    /// Whether it leaves the message for a later receive.
    pub(super) is_probe: bool,
    pub(super) tag: Tag,
    answer: Arc<Mutex<Option<Answer>>>,
}

impl MessageQuery {
    /// A probe for a message with `tag`, or with any tag.
    pub fn probe(tag: Option<u32>) -> Self {
        Self { is_probe: true, tag: tag.map_or(Tag::Any, Tag::Only), answer: Arc::default() }
    }

    /// A receive of a message with `tag`, whatever its type and length.
    pub fn receive(tag: u32) -> Self {
        Self { is_probe: false, tag: Tag::Only(tag), answer: Arc::default() }
    }

    /// Takes the message that it matched, once its call has succeeded. A probe's has no data.
    pub fn take_answer(&self) -> Option<(MessageInfo, Vec<u8>)> {
        self.answer.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    pub(super) fn set_answer(&self, source: Rank, envelope: Envelope, data: Vec<u8>) {
        let info = MessageInfo {
            source: source as usize,
            tag: envelope.label,
            data_type: message_copy::data_type(envelope),
            alias: envelope.signature.intent().alias(),
            count: envelope.count as usize,
        };
        *self.answer.lock().unwrap_or_else(PoisonError::into_inner) = Some((info, data));
    }

    pub(super) fn subject(&self, receive: &CheckedCall) -> Subject {
        match receive.root {
            CheckedCall::ANY_SOURCE => Subject::ReceiveAny { tag: self.tag },
            peer => Subject::Receive { peer, tag: self.tag },
        }
    }
}

impl Engine {
    /// Runs `query` to its end on this thread. `receive` is an empty one that names the sender.
    pub fn run_query(
        &mut self,
        receive: &BorrowedCall<'_>,
        query: &MessageQuery,
    ) -> Result<(), Error> {
        self.enqueue(receive, Some(query), None)?.map_or(Ok(()), |ticket| self.wait(ticket))
    }

    /// As [`run_query`](Self::run_query), for a `probe` that has no answer unless its message has come.
    /// It fails if a rank has failed or the sender has died, but not if the sender has left.
    pub fn try_probe(
        &mut self,
        receive: &BorrowedCall<'_>,
        probe: &MessageQuery,
    ) -> Result<(), Error> {
        let Some(ticket) = self.enqueue(receive, Some(probe), None)? else { return Ok(()) };
        // The message may lie behind others.
        while self.outcome(ticket).is_none() && self.poll(0) {}
        if self.outcome(ticket).is_none() && !self.is_doomed(receive.root) {
            self.cancel(ticket);
            return Ok(());
        }
        // The watchdog lets data that is still on its way arrive, and then names the cause.
        self.wait(ticket)
    }

    /// Whether a wait for `source`, which may be any rank, is sure to end soon.
    fn is_doomed(&mut self, source: Rank) -> bool {
        let probes = self.watchdog.take_turn_to_probe(Instant::now());
        let roster = self.membership().roster();
        let mut senders =
            roster.peers().filter(|peer| [*peer, CheckedCall::ANY_SOURCE].contains(&source));
        roster.control.failure().is_some() || senders.any(|peer| roster.has_died(peer, probes))
    }
}
