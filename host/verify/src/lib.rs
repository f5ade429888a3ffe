//! Ways to check the kernel that share no logic with it.
//!
//! A [`Recording`] holds every task that some [`RoutedCase`]s give every rank of a [`Machine`].
//! [`Recording::check`] proves them right for every order in which they can run, with symbols in
//! place of data, and a [`Timeline`] estimates how long they take and draws them.
//!
//! ```
//! use oxccl_shared::{Algorithm, DeviceType, Operation, Route};
//! use oxccl_verify::{RoutedCase, Case, Machine, Recording, Site};
//!
//! let machine = Machine::new(DeviceType::A2, vec![Site::default(); 8]);
//! let case = Case::new(Operation::AllReduce, 8, 1 << 30);
//! let call = RoutedCase::flat(case, Algorithm::MESH);
//! Recording::new(&machine, &[call])?.check()?;
//! # Ok::<(), Box<oxccl_verify::Finding>>(())
//! ```
//!
//! A [`Case`] also has real data and the result that it must give, for tests that run the kernel.

#![forbid(unsafe_code)]

mod case;
mod check;
mod finding;
mod machine;
#[cfg(test)]
mod mutation;
mod record;
mod replay;
mod routed;
mod task;
mod timeline;
mod value;

pub use case::{Case, Layout, Region, Rounding};
pub use finding::{Culprit, Finding, Rule};
pub use machine::{Machine, Site};
pub use oxccl_device::fabric::Step;
pub use record::{MAX_BYTES, MAX_TASKS, Recording};
pub use routed::RoutedCase;
pub use timeline::Timeline;

// The names that release 0.1 gave these.
#[doc(hidden)]
pub use {Finding as Failure, RoutedCase as Call};
