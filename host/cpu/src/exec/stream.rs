//! The commands that cross to another host. A list on one host has none, and so never tests for them.

#![allow(unsafe_code)]

use std::ptr::{slice_from_raw_parts, slice_from_raw_parts_mut};

use oxccl_shared::Rank;

use super::commands::{CommandList, Operand, base};
use super::interpreter::Transports;
use crate::transport::Stop;
use crate::transport::shm::Envelope;

/// The bank of a frame that is no offer.
pub(super) const NO_BANK: u8 = 2;

#[derive(Clone, Copy, Debug)]
pub(super) enum NetworkCommand {
    /// Adds the list's operand `source` to the next frame.
    Gather { peer: Rank, source: u32, bytes: usize },
    /// Sends that frame, which becomes the one that `bank` waits on.
    Send { peer: Rank, bank: u8, count: u64 },
    /// Waits until the frame of `bank` has left.
    AwaitSent { peer: Rank, bank: u8 },
    /// Waits for the next frame.
    Take { peer: Rank, count: u64 },
    /// Reads its next bytes into the list's operand `target`.
    Read { peer: Rank, target: u32, bytes: usize },
    /// Reads the next bytes of each frame that is among these operands of the fold that follows.
    Fill { first: u32, sources: u32, bytes: usize },
}

impl Transports {
    /// Runs `task`, and returns how many bytes it moved.
    ///
    /// # Safety
    ///
    /// As [`play`](Self::play).
    #[inline(never)]
    pub(super) unsafe fn stream(
        &mut self,
        task: NetworkCommand,
        list: &CommandList,
        envelope: &Envelope,
    ) -> Result<usize, Stop> {
        let (Some(wires), bases) = (&mut self.wires, &mut self.bases) else { return Ok(0) };
        let address = |index: u32| {
            let Operand { base, offset } = list.operands[index as usize];
            bases[base as usize].wrapping_add(offset)
        };
        match task {
            NetworkCommand::Gather { peer, source, bytes } => {
                // SAFETY: the plan keeps the source within its buffer, and waits for the frame.
                unsafe { wires.gather(peer, slice_from_raw_parts(address(source), bytes)) };
                return Ok(bytes);
            }
            NetworkCommand::Send { peer, bank, count } => {
                wires.send(peer, Envelope { count, ..*envelope }, bank)?
            }
            NetworkCommand::AwaitSent { peer, bank } => wires.await_sent(peer, bank)?,
            NetworkCommand::Take { peer, count } => {
                wires.take(peer, Envelope { count, ..*envelope })?
            }
            NetworkCommand::Read { peer, target, bytes } => {
                // SAFETY: the plan keeps the target within its buffer.
                unsafe { wires.read_into(peer, slice_from_raw_parts_mut(address(target), bytes)) }?;
                return Ok(bytes);
            }
            NetworkCommand::Fill { first, sources, bytes } => {
                let operands = list.operands[first as usize..][..sources as usize].iter();
                let frames =
                    operands.filter_map(|operand| Some((base::announcer(operand.base)?, operand)));
                // All before any, since after a stop the task starts again.
                for (peer, _) in frames.clone() {
                    if wires.reaches(peer) {
                        wires.fill(peer, bytes)?;
                    }
                }
                for (peer, operand) in frames {
                    if wires.reaches(peer) {
                        let data = wires.consume(peer, bytes).cast_mut();
                        bases[operand.base as usize] = data.wrapping_sub(operand.offset);
                    }
                }
            }
        }
        Ok(0)
    }
}
