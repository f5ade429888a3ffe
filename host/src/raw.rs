//! Calls whose operation and type are known only at run time, for bindings and tools.
//!
//! Pass a [`Call`] to [`Communicator::call`](crate::Communicator::call) or
//! [`Queue::call`](crate::Queue::call). The typed methods do just that.

pub use oxccl_cpu::{Idle, Interest, Pause, Ticket};
pub use oxccl_plan::raw::{Buffers, Call, NONE};
pub use oxccl_plan::{Alias, BorrowedCall, Intent, Menu, Purpose, Stores, Tactic, count_tasks};
