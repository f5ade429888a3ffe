//! The layout of a staging buffer.
//!
//! It has two banks of slots for what a rank sends. On a fabric whose moves are not fused it has a
//! third, where a peer's piece can land before it is used. A bank has one slot a rank. The layout
//! is the same for every call, so a rank only ever touches a few slots of each peer's buffer.

use oxccl_shared::limits::MAX_BYTES;
use oxccl_shared::{Capabilities, Rank, ResourceContext, Status};

use crate::fabric::{Bank, Buffer, Place};
use crate::slice::slot_bytes;

const LANDING_BANK: u32 = 2;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Staging {
    pub slot_bytes: u64,
    slots: u32,
}

impl Staging {
    pub fn new(context: &ResourceContext, slots: u32) -> Result<Self, Status> {
        if context.staging_bytes > MAX_BYTES {
            return Err(Status::Parameter);
        }
        let banks = if context.capabilities.contains(Capabilities::FUSED) { 2 } else { 3 };
        Ok(Self { slot_bytes: slot_bytes(context.staging_bytes, banks * slots)?, slots })
    }

    pub fn slot(self, owner: Rank, bank: Bank, slot: u32) -> Place {
        self.place(owner, bank as u32, slot)
    }

    /// Where `owner` keeps what it has read from `peer`.
    pub fn landing(self, owner: Rank, peer: Rank) -> Place {
        self.place(owner, LANDING_BANK, peer)
    }

    fn place(self, owner: Rank, bank: u32, slot: u32) -> Place {
        Buffer::Staging(owner).at(u64::from(bank * self.slots + slot) * self.slot_bytes)
    }
}
