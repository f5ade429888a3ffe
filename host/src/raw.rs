//! Calls whose operation and type are known only at run time, for bindings and tools.
//!
//! Pass a [`Call`] to [`Communicator::call`](crate::Communicator::call) or
//! [`Queue::call`](crate::Queue::call). The typed methods do just that.

pub use oxccl_cpu::{Idle, Pause, Ticket};
pub use oxccl_plan::raw::{Buffers, Call, NONE, count_tasks};
pub use oxccl_plan::{Alias, Intent, Purpose};

/// What [`OwnedQueue::call`](crate::OwnedQueue::call) takes.
#[derive(Clone, Copy, Debug)]
pub enum Submission<'a> {
    /// Any call.
    Call(Call<'a>),
    /// A receive that takes its message from any rank, and ignores its `root`.
    ReceiveAny(Call<'a>),
}
