//! A repeated call allocates nothing, and a communicator gives back all that it took.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, Communicator, Result};
use oxccl_tests::{Job, threads};

thread_local! {
    static ALLOCATIONS: Cell<u64> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: it is the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn step(world: &mut Communicator, input: &[f32], output: &mut [f32]) -> Result<()> {
    let (peer, counts) = (1 - world.rank(), [input.len() / 2; 2]);
    world.all_reduce(input, output, Sum)?;
    world.broadcast(output, 0)?;
    world.all_to_all_v(input, &counts, output, &counts)?;
    world.barrier()?;
    if peer == 1 { world.send(input, peer, 0) } else { world.receive(output, peer, 0) }
}

#[test]
fn a_repeated_call_allocates_nothing() {
    threads(2, |mut world| {
        for len in [2, 1000, 20_000, 4 << 20] {
            let (heap, mut library) = (vec![0.0; len], Buffer::zeroed(len).unwrap());
            step(&mut world, &heap, &mut library).unwrap();
            let before = ALLOCATIONS.get();
            assert!(before > 0);
            for round in 0..30 {
                // Now and then the peer has to wait long enough to sleep, and to probe this rank.
                if round % 15 == world.rank() {
                    std::thread::sleep(std::time::Duration::from_millis(130));
                }
                step(&mut world, &heap, &mut library).unwrap();
            }
            assert_eq!(ALLOCATIONS.get() - before, 0, "{len} elements");
        }
    });
}

#[test]
fn communicators_leave_no_descriptor_or_mapping() {
    let mut job = Job::start(2, |mut world| {
        let mut buffer = Buffer::<u8>::zeroed(100_000).unwrap();
        let mut cycle = |times| {
            for _ in 0..times {
                world
                    .split(0, 0)
                    .unwrap()
                    .queue(|queue| queue.all_to_all_in_place(&mut buffer[..50_000]).map(drop))
                    .unwrap();
                world.split(0, 0).unwrap().broadcast(&mut buffer, 1).unwrap();
            }
            let own = procfs::process::Process::myself().unwrap();
            let is_ours = |map: &&procfs::process::MemoryMap| {
                format!("{:?}", map.pathname).contains("oxccl-")
            };
            (own.fd_count().unwrap(), own.maps().unwrap().iter().filter(is_ours).count())
        };
        assert_eq!(cycle(1), cycle(100));
    });
    job.expect_success(0..2);
}
