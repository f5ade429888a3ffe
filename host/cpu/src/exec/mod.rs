//! Launching one call.
//!
//! On the CPU, as on HCOMM, the kernel's fabric is a queue: the executor fills a
//! [`CommandList`](commands::CommandList) until it is full, and [`Transports`] play it. A call that fits one list stays in
//! the plan cache, and its next launch plays the list again with no selection or expansion. A
//! longer call refills it.

mod cache;
mod commands;
mod float_mode;
mod interpreter;
mod kernels;
mod local;
#[cfg(test)]
mod model;
mod proximity;
mod runner;
mod stream;

use oxccl_plan::Planner;

pub use float_mode::in_default_float_mode;
pub(crate) use interpreter::Transports;
pub use kernels::vector_instructions;
pub use local::fold;
pub(crate) use runner::PlanRunner;

use crate::bootstrap::Membership;
use crate::transport::shm::PeerArenas;
use proximity::Proximity;

/// What all of a rank's launches share.
#[derive(Debug)]
pub(crate) struct ExecContext {
    pub membership: Membership,
    pub planner: Box<dyn Planner>,
    pub borrowed: PeerArenas,
    proximity: Proximity,
    /// Whether a peer has been woken since this rank last slept.
    pub woke_peer: bool,
}

impl ExecContext {
    pub fn new(membership: Membership, planner: Box<dyn Planner>) -> Self {
        let (borrowed, proximity) =
            (PeerArenas::new(membership.size()), Proximity::new(&membership));
        Self { membership, planner, borrowed, proximity, woke_peer: false }
    }
}
