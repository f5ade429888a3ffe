//! Point to point: one edge of the mesh. The group's root is the peer.
//!
//! A message is the receiver's slice, so messages to different ranks never share a staging slot.

use super::{Exchange, Group, Schedule, Transfer};

/// The sending end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Send;

/// The receiving end.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Receive;

impl Schedule for Send {
    fn steps(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, Group { root: peer, .. }: Group, _step: u32) -> Exchange {
        Exchange::new(Transfer::one(peer, peer), None)
    }

    fn relays(&self) -> bool {
        false
    }
}

impl Schedule for Receive {
    fn steps(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, Group { rank, root: peer, .. }: Group, _step: u32) -> Exchange {
        Exchange::new(None, Transfer::one(peer, rank))
    }

    fn relays(&self) -> bool {
        false
    }
}
