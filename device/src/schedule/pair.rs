//! Point to point: one edge of the mesh. The group's root is the peer.
//!
//! A message crosses by the receiver's slot, so messages to different ranks never share one.

use super::{Exchange, Group, Schedule, Transfer, Transfers};

/// The sending end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Send;

/// The receiving end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Receive;

impl Schedule for Send {
    fn steps(&self, _size: u32) -> u32 {
        1
    }

    fn exchange(&self, Group { root: peer, .. }: Group, _step: u32) -> Exchange {
        let sends = Transfers::one(Transfer { peer, slice: 0, slot: peer });
        Exchange { sends, ..Exchange::default() }
    }
}

impl Schedule for Receive {
    fn steps(&self, _size: u32) -> u32 {
        1
    }

    fn exchange(&self, Group { rank, root: peer, .. }: Group, _step: u32) -> Exchange {
        let receives = Transfers::one(Transfer { peer, slice: 0, slot: rank });
        Exchange { receives, ..Exchange::default() }
    }
}
