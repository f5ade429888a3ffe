//! Ways to check the kernel that share no logic with it.
//!
//! A [`Recording`] holds every task that some [`RoutedCase`]s give every rank of a [`Cluster`].
//! [`Recording::check`] proves them right for every order in which they can run, with symbols in
//! place of data, and a [`Timeline`] estimates how long they take and draws them.
//!
//! ```
//! use oxccl_shared::{Algorithm, DeviceType, Operation, Route};
//! use oxccl_verify::{RoutedCase, Case, Cluster, Recording, Site};
//!
//! let cluster = Cluster::new(DeviceType::A2, vec![Site::default(); 8]);
//! let case = Case::new(Operation::AllReduce, 8, 1 << 30);
//! let call = RoutedCase::flat(case, Algorithm::MESH);
//! Recording::new(&cluster, &[call])?.check()?;
//! # Ok::<(), Box<oxccl_verify::Finding>>(())
//! ```
//!
//! A [`Case`] also has real data and the result that it must give, for tests that run the kernel.

#![forbid(unsafe_code)]

mod case;
mod check;
mod cluster;
mod finding;
#[cfg(test)]
mod mutation;
mod record;
mod replay;
mod routed;
mod task;
mod timeline;
mod value;

pub use case::{BufferRange, Case, CaseBuffers, Rounding};
pub use cluster::{Cluster, Site};
pub use finding::{Culprit, Finding, Rule};
pub use oxccl_device::fabric::Step;
pub use record::{MAX_BYTES, MAX_TASKS, Recording};
pub use routed::RoutedCase;
pub use timeline::Timeline;

// The names that release 0.1 gave these.
#[doc(hidden)]
pub use {Finding as Failure, RoutedCase as Call};
