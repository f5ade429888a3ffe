//! The verifier, as an author of templates uses it.

mod timeline;
mod verdicts;

use oxccl_shared::{Algorithm, DeviceType, Operation};
use oxccl_verify::{Case, Cluster, RoutedCase, Site};

/// `modules` of `members` each, in one super-pod.
fn cluster(device_type: DeviceType, modules: u32, members: u32) -> Cluster {
    let sites = (0..modules * members).map(|rank| Site { module: rank / members, superpod: 0 });
    Cluster::new(device_type, sites.collect())
}

fn flat(operation: Operation, algorithm: Algorithm, size: u32, count: usize) -> RoutedCase {
    RoutedCase::flat(Case::new(operation, size, count), algorithm)
}
