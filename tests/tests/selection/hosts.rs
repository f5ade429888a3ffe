//! What the choices for CPU hosts send between them, counted in the kernel's own tasks.

use oxccl::Operation::{self, *};
use oxccl::select::{Selector, blocks};
use oxccl_shared::{Capabilities, ResourceContext};

use crate::tally::{Tally, on_cpus};
use crate::{shape, shuffled};

/// The bytes that cross between hosts in all, as a multiple of the whole buffer.
fn crossings(selector: &Selector, operation: Operation, root: u32) -> f64 {
    const BYTES: u64 = 4 << 20;
    let (locations, size) = (selector.topology().locations(), selector.topology().size());
    let (whole, choice) =
        (BYTES * u64::from(blocks(operation, size)), selector.select(operation, BYTES).unwrap());
    let context = ResourceContext::new(1 << 30, Capabilities::BUS);
    let read_by = |rank: u32| {
        let reads = Tally::of(&choice, context, [rank, root], [BYTES, whole]).staged_reads;
        let server = |rank: u32| locations[rank as usize].server;
        reads.iter().filter(|read| server(read.0) != server(rank)).map(|read| read.1).sum::<u64>()
    };
    (0..size).map(read_by).sum::<u64>() as f64 / whole as f64
}

#[test]
fn large_calls_cross_between_hosts_once() {
    for text in ["2x4", "3x3", "10x2", "3+5", "1+7", "4+6+2"] {
        for selector in [shape(text), shuffled(text)].map(on_cpus) {
            let topology = selector.topology();
            let hosts = topology.servers().count() as f64;
            // Every other host gives or gets each byte once. On more than two hosts, a reduce or
            // broadcast also moves the slices between the root's host and their owners.
            let (once, slices) = (hosts - 1.0, if hosts > 2.0 { 1.0 } else { 0.0 });
            for (operation, least, most) in [
                (AllGather, once, once),
                (ReduceScatter, once, once),
                (AllReduce, 2.0 * once, 2.0 * once),
                (Reduce, once, once + slices),
                (Broadcast, once, once + slices),
                (Scatter, 0.0, 1.0),
            ] {
                for root in [0, topology.size() - 1] {
                    let crossings = crossings(&selector, operation, root);
                    assert!(
                        (least - 0.01..most + 0.01).contains(&crossings),
                        "{text} {operation}: {crossings}"
                    );
                }
            }
        }
    }
}

#[test]
fn small_calls_between_hosts_take_one_round_or_log_n() {
    let across = |text: &str, operation| {
        let selector = on_cpus(shape(text));
        let phases = selector.select(operation, 8).unwrap().phases();
        let costs = phases.into_iter().filter(|phase| phase.reach > 0).map(|phase| phase.leg.cost);
        costs.fold((0, 0), |sum, cost| (sum.0 + cost.steps, sum.1 + cost.transfers))
    };
    for text in ["2x1", "4x1", "2x2", "1+2"] {
        assert_eq!(across(text, AllReduce).0, 1, "{text}");
    }
    for (text, doublings) in [("9x1", 4), ("16x4", 4), ("100x2", 7), ("512x1", 9), ("20x3+4", 6)] {
        for operation in
            [AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, Scatter, Gather, Barrier]
        {
            let (steps, transfers) = across(text, operation);
            assert!(
                steps.max(transfers) <= 2 * doublings,
                "{text} {operation}: {steps} {transfers}"
            );
        }
    }
}
