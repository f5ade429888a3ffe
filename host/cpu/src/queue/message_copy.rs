//! Messages in the mailbox's own memory, and the calls that move them.

#![allow(unsafe_code)]

use std::collections::TryReserveError;
use std::ptr::{null, slice_from_raw_parts};

use oxccl_plan::{BorrowedCall, CheckedCall};
use oxccl_shared::{DataType, Rank};

use crate::transport::{Envelope, SendBuffer, Stop};

/// The data of an unexpected message, or of a send that has ended before it has gone. It comes with
/// a call on that data, and its holder keeps it until the call has ended.
#[derive(Debug)]
pub(super) struct MessageCopy(Vec<u8>);

impl MessageCopy {
    /// A copy of the input of `send`, and the same send from that copy.
    pub fn of_send(send: &BorrowedCall<'_>) -> (Self, BorrowedCall<'static>) {
        let data = SendBuffer::input_of(send).bytes().to_vec();
        // SAFETY: the call is a valid one with an input of the same length, which nothing writes.
        let call = unsafe { BorrowedCall::new(CheckedCall { input: &data[..], ..**send }, &[]) };
        (Self(data), call)
    }

    /// Room for the message of `envelope`, and a receive of it from `peer` with the settings of
    /// `model`.
    pub fn for_receive(
        envelope: Envelope,
        peer: Rank,
        model: CheckedCall,
    ) -> Result<(Self, BorrowedCall<'static>), TryReserveError> {
        let mut data = Vec::new();
        data.try_reserve_exact(length(envelope))?;
        data.resize(length(envelope), 0);
        let (input, output) = (slice_from_raw_parts(null(), 0), &raw mut data[..]);
        let (data_type, Envelope { label: tag, count, .. }) = (data_type(envelope), envelope);
        let intent = envelope.signature.intent();
        let call =
            CheckedCall { data_type, intent, root: peer, tag, count, input, output, ..model };
        // SAFETY: the output is as long as the type and count say, and is read only afterwards.
        Ok((Self(data), unsafe { BorrowedCall::new(call, &[]) }))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }
}

pub(super) fn data_type(envelope: Envelope) -> DataType {
    envelope.signature.data_type().unwrap_or(DataType::Uint8)
}

/// The bytes in the message of `envelope`.
pub(super) fn length(envelope: Envelope) -> usize {
    envelope.count.saturating_mul(data_type(envelope).size()) as usize
}

/// Completes `receive` from `data`, which is the whole message of `envelope`.
pub(super) fn deliver(
    envelope: Envelope,
    data: &[u8],
    receive: &BorrowedCall<'_>,
) -> Result<(), Stop> {
    if envelope != Envelope::of(receive) {
        return Err(Stop::unexpected(receive.root, Envelope::of(receive), envelope));
    }
    if let bytes @ 1.. = data.len().min(receive.output.len()) {
        // SAFETY: the call borrows its output, which is at least that long.
        unsafe { receive.output.cast::<u8>().copy_from_nonoverlapping(data.as_ptr(), bytes) };
    }
    Ok(())
}
