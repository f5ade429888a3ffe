//! Runs oxccl's kernel on Linux CPUs, over shared memory and TCP.
//!
//! From the bottom up:
//!
//! - `os`: memory files, the sockets that pass them between processes, library memory, and forks.
//! - `shm`: a communicator's segment. It holds a ring of flags for each pair of ranks, a staging
//!   buffer for each rank, and a board on which ranks publish their calls and failures.
//! - `net`: the connections between hosts.
//! - `bootstrap`: how ranks find each other, and form a communicator.
//! - `exec`: the kernel expands a call onto a *tape* of tasks, which is cached and played.
//! - `queue`: sequences collectives, matches messages, waits, and works out what went wrong.
//! - [`Runtime`] runs an engine on the caller's thread, and a [`Driver`] shares queued work with a
//!   background one.

mod bootstrap;
mod driver;
mod exec;
mod health;
#[cfg(test)]
mod model;
mod os;
mod queue;
mod runtime;
mod transport;

pub use bootstrap::{
    Address, Client, Interrupt, Invitation, Master, Membership, Network, Placing, Store, Watch,
};
pub use driver::{Driver, Work};
pub use exec::{fold, in_default_float_mode, vector_instructions};
pub use health::Monitor;
pub use os::standard_streams::guarded;
pub use os::{Allocation, CommonMemory, Generation, cache_bytes, core_cache_bytes, flight_records};
use oxccl_plan::{CheckedCall, Error, ErrorKind, Planner};
pub use queue::{
    Completion, Engine, Idle, Interest, MAX_PENDING, Patience, Pause, Request, Ticket, Waiter,
};
pub use runtime::{Runtime, Settings, Stream};
