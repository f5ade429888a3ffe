//! Pairwise: all-to-all with one peer each way at a time, for `p - 1` steps.
//!
//! It moves the same bytes as the mesh, but no member has more than one sender, so a switch with
//! one port a member is never congested.

use super::{Exchange, Group, Schedule, Transfer};

/// At step `k`, send to the member `k + 1` ahead.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Pairwise;

impl Schedule for Pairwise {
    fn steps(&self, group: Group) -> u32 {
        group.size - 1
    }

    fn steps_to_connect(&self, _: Group) -> u32 {
        1
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let with = |peer| Transfer::one(peer, peer);
        let own = (step == 0).then(|| with(group.rank));
        Exchange::new(with(group.ahead(step + 1)), with(group.behind(step + 1)))
            .beside(Exchange::new(own, own))
    }
}
