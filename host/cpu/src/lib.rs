//! Runs oxccl's kernel on Linux CPUs, over shared memory and TCP.
//!
//! From the bottom up, each folder using only those before it:
//!
//! - `os`: memory files, the sockets that pass them between processes, library memory, and forks.
//! - `health`: the control block, in which ranks publish their calls and failures, and its mirrors
//!   of the ranks on other hosts.
//! - `transport`: how data crosses between two ranks, through shared memory or TCP.
//! - `bootstrap`: how ranks find each other, and form a communicator.
//! - `exec`: the kernel expands a call into a command list, which is cached and interpreted.
//! - `queue`: sequences collectives, matches messages, waits, and works out what went wrong.
//!   A blocking call runs the [`Engine`] on its caller's thread, and a [`RequestQueue`] shares it.

mod bootstrap;
mod exec;
mod health;
#[cfg(test)]
mod model;
mod os;
mod queue;
mod transport;

pub use bootstrap::{
    Address, Client, HostMapping, Interrupt, Invitation, Membership, Network, Store,
};
pub use exec::{accumulate, fold, in_default_float_mode, vector_instructions};
pub use health::Monitor;
pub use os::standard_streams::guarded;
pub use os::{Allocation, CommonMemory, Generation, cache_bytes, flight_records, on_exit};
use oxccl_plan::{CheckedCall, Error, ErrorKind, Planner};
pub use queue::{
    Callers, Completion, Driver, Engine, EngineCell, Idle, Interest, MessageInfo, MessageQuery,
    Pause, RequestQueue, Ticket, Work,
};
