//! Launching one call.
//!
//! On the CPU, as on HCOMM, the kernel's fabric is a queue: the executor fills a
//! [`Tape`](tape::Tape) until it is full, and [`Links`] play it. A call that fits one tape stays in
//! the plan cache, and its next launch plays the tape again with no selection or expansion. A
//! longer call refills it.

mod borrowed;
mod cache;
mod float_mode;
mod kernels;
mod link;
mod links;
mod local;
#[cfg(test)]
mod model;
mod proximity;
mod stop;
mod stream;
mod tape;
mod track;

use borrowed::Borrowed;
pub use float_mode::in_default_float_mode;
pub use kernels::vector_instructions;
pub(crate) use links::Links;
pub use local::fold;
use proximity::Proximity;
pub(crate) use stop::{Effort, Stop, Surprise};
pub(crate) use track::Track;

use crate::{Membership, Planner};

/// What all of a rank's launches share.
#[derive(Debug)]
pub(crate) struct Node {
    pub membership: Membership,
    pub planner: Box<dyn Planner>,
    pub borrowed: Borrowed,
    proximity: Proximity,
    /// Whether a peer has been woken since this rank last slept.
    pub woke_peer: bool,
}

impl Node {
    pub fn new(membership: Membership, planner: Box<dyn Planner>) -> Self {
        let (borrowed, proximity) = (Borrowed::new(membership.size()), Proximity::new(&membership));
        Self { membership, planner, borrowed, proximity, woke_peer: false }
    }
}
