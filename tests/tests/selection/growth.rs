//! How a rank's work grows with the ranks of one host, counted in the kernel's own tasks.

use oxccl::Operation::{self, *};
use oxccl::Topology;
use oxccl::select::{Platform, Selector, Settings, blocks};
use oxccl_device::fabric::{DONE, Lane, Move, Payload, Progress, Signal};
use oxccl_device::{Fabric, Plan, executor};
use oxccl_plan::Traffic;
use zerocopy::IntoBytes;

#[derive(Debug, Default)]
struct Work {
    headers: u64,
    bytes_read: u64,
}

impl Fabric for Work {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        self.bytes_read += task.sources.len() as u64 * task.bytes;
        DONE
    }

    fn record(&mut self, _: Lane, _: Signal, _: Payload) -> Progress {
        self.headers += 1;
        DONE
    }

    fn wait(&mut self, _: Lane, _: Signal) -> Progress {
        DONE
    }
}

/// What `rank` of `size` does for a call whose longer buffer has `whole` bytes, with root 0.
fn work(operation: Operation, size: u32, rank: u32, whole: u64) -> Work {
    let topology = Topology::of_servers(vec![0; size as usize]).unwrap();
    let selector = Selector::new(Platform::cpu(&topology, 1.0), topology, Settings::default());
    let bytes = whole / u64::from(blocks(operation, size));
    let arguments = crate::call_of_bytes(rank, bytes, whole);
    let (mut record, mut work) = (Vec::new(), Work::default());
    selector.unwrap().select(operation, bytes).unwrap().write(&arguments, &mut record);
    let context = Traffic::Collectives.resources(size);
    executor::expand(&Plan::new(record.as_bytes(), context.as_bytes()).unwrap(), &mut work)
        .unwrap();
    work
}

const OPERATIONS: [Operation; 8] =
    [AllReduce, Reduce, Broadcast, AllGather, ReduceScatter, AllToAll, Scatter, Gather];

#[test]
fn a_long_call_reads_its_buffer_at_most_three_times_on_any_number_of_ranks() {
    const WHOLE: u64 = 16 << 20;
    for (operation, size) in OPERATIONS.into_iter().flat_map(|op| [2, 8, 64].map(|size| (op, size)))
    {
        for rank in [0, size - 1] {
            let Work { bytes_read, .. } = work(operation, size, rank, WHOLE);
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
