//! Messages that a rank holds in its own memory, because they came before their receives.

#![allow(unsafe_code)]

use std::ptr::{null, slice_from_raw_parts};

use oxccl_plan::{BorrowedCall, CheckedCall, Error};
use oxccl_shared::{DataType, Rank};

use super::MAX_PENDING;
use crate::exec::ExecContext;
use crate::transport::Stop;
use crate::transport::shm::Envelope;

/// The messages and bytes that are taken in whenever any receive from their sender is posted.
const ALLOWANCE: (usize, usize) = (4096, 4 << 20);

/// The most that are taken in to reach a message behind them.
const LIMIT: (usize, usize) = (MAX_PENDING, 1 << 30);

#[derive(Debug)]
pub(super) struct Unexpected {
    pub envelope: Envelope,
    data: Vec<u8>,
}

/// What the unexpected messages from all peers hold.
#[derive(Debug, Default)]
pub(super) struct Backlog {
    messages: usize,
    bytes: usize,
    /// The last receive that was queued. An unexpected message is received with its settings.
    pub model: Option<CheckedCall>,
}

fn data_type(envelope: Envelope) -> DataType {
    envelope.signature.data_type().unwrap_or(DataType::Uint8)
}

fn length(envelope: Envelope) -> usize {
    envelope.count.saturating_mul(data_type(envelope).size()) as usize
}

impl Backlog {
    fn fits(&self, envelope: Envelope, (messages, bytes): (usize, usize)) -> bool {
        self.messages < messages && length(envelope) <= bytes.saturating_sub(self.bytes)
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
        let (mut data, bytes) = (Vec::new(), length(envelope));
        data.try_reserve_exact(bytes).map_err(|error| {
            let attempt = "hold a message that came before its receive";
            Stop::Failed(Error::system(context.membership.rank, attempt, error))
        })?;
        data.resize(bytes, 0);
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + bytes);
        let (input, output) = (slice_from_raw_parts(null(), 0), &raw mut data[..]);
        let (data_type, Envelope { label: tag, count, .. }) = (data_type(envelope), envelope);
        let intent = envelope.signature.intent();
        let call =
            CheckedCall { data_type, intent, root: peer, tag, count, input, output, ..model };
        // SAFETY: the output is the message's own data, which its peer's `Inbound` keeps meanwhile.
        let call = unsafe { BorrowedCall::new(call, &[]) };
        Ok(Some((Unexpected { envelope, data }, call)))
    }

    /// Completes the receive `call` from `message`, which is then dropped.
    pub fn deliver(&mut self, message: &Unexpected, call: &BorrowedCall<'_>) -> Result<(), Stop> {
        (self.messages, self.bytes) = (self.messages - 1, self.bytes - message.data.len());
        // SAFETY: the data is the message's own.
        unsafe { copy_message(message.envelope, &message.data[..], call) }
    }
}

/// Completes the receive `call` from a whole message that lies in memory.
///
/// # Safety
///
/// `data` is valid for reads, and is the message of `envelope`.
pub(super) unsafe fn copy_message(
    envelope: Envelope,
    data: *const [u8],
    call: &BorrowedCall<'_>,
) -> Result<(), Stop> {
    if envelope != Envelope::of(call) {
        return Err(Stop::unexpected(call.root, Envelope::of(call), envelope));
    }
    if !data.is_empty() {
        // SAFETY: the call borrows its output, and the two have the same type and count.
        unsafe { call.output.cast::<u8>().copy_from_nonoverlapping(data.cast(), data.len()) };
    }
    Ok(())
}

/// The fault of a wait that cannot get past the message with `tag`.
pub(super) fn backlog_is_full(rank: Rank, tag: u32) -> Error {
    let (messages, bytes) = LIMIT;
    let attempt = format!("hold the message with tag {tag}, which came first");
    let limit =
        format_args!("at most {messages} messages and {bytes} bytes can wait for their receives");
    Error::system(rank, &attempt, limit)
}
