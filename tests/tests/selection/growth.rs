//! How a rank's work grows with the ranks of one host, counted in the kernel's own tasks.

use oxccl::Operation::{self, *};
use oxccl::Topology;
use oxccl::select::blocks;
use oxccl_plan::Traffic;

use crate::tally::{Tally, on_cpus};

/// What `rank` of `size` does for a call whose longer buffer has `whole` bytes, with root 0.
fn work(operation: Operation, size: u32, rank: u32, whole: u64) -> Tally {
    let selector = on_cpus(Topology::single(size as usize).unwrap());
    let bytes = whole / u64::from(blocks(operation, size));
    let choice = selector.select(operation, bytes).unwrap();
    Tally::of(&choice, Traffic::Collectives.resources(size), [rank, 0], [bytes, whole])
}

const OPERATIONS: [Operation; 8] =
    [AllReduce, Reduce, Broadcast, AllGather, ReduceScatter, AllToAll, Scatter, Gather];

#[test]
fn a_long_call_reads_its_buffer_at_most_three_times_on_any_number_of_ranks() {
    const WHOLE: u64 = 16 << 20;
    for (operation, size) in OPERATIONS.into_iter().flat_map(|op| [2, 8, 64].map(|size| (op, size)))
    {
        for rank in [0, size - 1] {
            let Tally { bytes_read, .. } = work(operation, size, rank, WHOLE);
            assert!(
                (1..=3 * WHOLE).contains(&bytes_read),
                "{operation}, {size} ranks: {bytes_read}"
            );
        }
    }
}

#[test]
fn a_short_call_sends_each_peer_at_most_one_header() {
    for (operation, size) in OPERATIONS.into_iter().flat_map(|op| [2, 8, 64].map(|size| (op, size)))
    {
        let headers = [0, size - 1].map(|rank| work(operation, size, rank, 64).headers);
        assert!(
            (1..size.into()).contains(&headers[0].max(headers[1])),
            "{operation}, {size}: {headers:?}"
        );
    }
}
