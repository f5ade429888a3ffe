//! A forked child sees library memory as it was at the fork, and gets no copy of it.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, OwnedQueue};
use oxccl_tests::{Fork, eventually};
use procfs::process::{MMPermissions, Process};

use crate::Net;
use crate::crew::run;
use crate::exhaustion::cap_memory;

over_each_net! {
    a_fork_during_a_queued_call
}

const MIB: usize = 1 << 20;

fn filled(len: usize, value: u8) -> Buffer<u8> {
    let mut buffer = Buffer::zeroed(len).unwrap();
    assert!(holds(&buffer, 0));
    buffer.fill(value);
    buffer
}

fn holds(bytes: &[u8], value: u8) -> bool {
    bytes.iter().fold(true, |all, &byte| all & (byte == value))
}

/// Whether peers that map the arena see what this process does at `bytes`.
fn is_shared(bytes: &[u8]) -> bool {
    let (maps, address) = (Process::myself().unwrap().maps().unwrap(), bytes.as_ptr() as u64);
    let map = maps.iter().find(|map| (map.address.0..map.address.1).contains(&address));
    map.unwrap().perms.contains(MMPermissions::SHARED)
}

#[test]
fn nothing_that_the_parent_does_later_shows_even_with_no_address_space_to_spare() {
    run(Net::Shm, 1, |_| {
        let lens = [100, 5000, 70_000, 32 * MIB];
        let mut full = lens.map(|len| filled(len, 1));
        let mut sparse = Buffer::<u8>::zeroed(8 * MIB).unwrap();
        sparse[4 * MIB] = 1;
        cap_memory(16 * MIB as u64);
        let child = Fork::new(|| {
            assert!(full.iter().all(|buffer| holds(buffer, 1)));
            assert!(holds(&sparse[..4 * MIB], 0) && holds(&sparse[4 * MIB + 1..], 0));
            assert_eq!(sparse[4 * MIB], 1);
        });
        full.iter_mut().chain([&mut sparse]).for_each(|buffer| buffer.fill(2));
        let second = Fork::new(|| assert!(full.iter().chain([&sparse]).all(|it| holds(it, 2))));

        // New blocks take the old ones' places, start as zeros, and are shared again.
        let place = full[3].as_ptr();
        drop((full, sparse));
        let new = [lens, [8 * MIB; 4]].map(|lens| lens.map(|len| filled(len, 3)));
        assert_eq!(new[0][3].as_ptr(), place);
        assert!(new.as_flattened()[2..].iter().all(|buffer| is_shared(buffer)));
        child.check();
        second.check();
    });
}

/// gVisor can neither find nor make holes in a file.
#[test]
fn the_same_holds_under_gvisor() {
    let root = tempfile::tempdir().unwrap();
    let mut runsc = Command::new("runsc");
    runsc.arg("--root").arg(root.path()).args(["--ignore-cgroups", "--network=none", "do"]);
    runsc.arg(std::env::current_exe().unwrap());
    let output = runsc.args(["fork_memory::nothing_that", "fork_memory::shm"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("ok. 2 passed"), "{output:?}");
}

/// The blocks of memory that the first arena's file holds.
fn arena_blocks() -> i64 {
    let is_arena = |entry: &std::fs::DirEntry| {
        entry.path().read_link().is_ok_and(|to| to.to_string_lossy().contains("oxccl-arena"))
    };
    let arena = std::fs::read_dir("/proc/self/fd").unwrap().flatten().find(is_arena).unwrap();
    rustix::fs::stat(arena.path()).unwrap().st_blocks as _
}

#[test]
fn a_buffer_that_was_untouched_at_a_fork_is_not_held_twice_for_long() {
    run(Net::Shm, 1, |_world| {
        let mut buffer = Buffer::<u8>::zeroed(16 * MIB).unwrap();
        let child = Fork::new(|| assert!(holds(&buffer, 0)));
        buffer.fill(1);
        assert!(eventually(|| arena_blocks() == 0));
        assert!(holds(&buffer, 1));
        child.check();
    });
}

#[test]
fn children_share_their_parents_pages() {
    run(Net::Shm, 1, |mut world| {
        let mut buffer = filled(64 * MIB, 1);
        world.all_reduce_in_place(&mut buffer, Sum).unwrap();
        let children = [(); 2].map(|()| {
            Fork::new(|| {
                assert!(holds(&buffer, 1));
                let all = Process::myself().unwrap().smaps_rollup().unwrap().memory_map_rollup;
                assert!(all.0[0].extension.map["Private_Dirty"] < 16 * MIB as u64);
            })
        });
        // Nor does the parent hold them twice.
        assert_eq!(arena_blocks(), 0);
        children.into_iter().for_each(Fork::check);
    });
}

#[test]
fn a_fork_loses_no_write_of_another_thread() {
    run(Net::Shm, 1, |_| {
        let (mut counters, is_done) =
            (Buffer::<u32>::zeroed(4 * MIB).unwrap(), AtomicBool::new(false));
        let mut rounds = 0;
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    counters.iter_mut().step_by(512).for_each(|counter| *counter += 1);
                    rounds += 1;
                }
            });
            std::thread::sleep(std::time::Duration::from_millis(20));
            Fork::new(|| ()).check();
            is_done.store(true, Relaxed);
        });
        assert!(counters.iter().step_by(512).all(|&counter| counter == rounds));
    });
}

/// A broadcast's root always has its buffer read in place.
fn a_fork_during_a_queued_call(net: Net) {
    run(net, 3, |world| {
        let (rank, queue) = (world.rank(), OwnedQueue::new(world));
        let buffers = [(); 2].map(|()| filled(8 * MIB, 1 + rank as u8));
        let places = buffers.each_ref().map(|buffer| &raw const **buffer);
        let broadcast = |buffer: Buffer<u8>| {
            queue.submit(buffer, |call, buffer| call.broadcast(buffer, 0)).unwrap()
        };
        if rank > 0 {
            queue.submit((), |call, ()| call.receive::<u8>(&mut [], 0, 0)).unwrap().wait().unwrap();
        }
        // On rank 0 the first has begun and offered its buffer, and the second has not.
        let requests = buffers.map(broadcast);
        let child = (rank == 0).then(|| {
            // SAFETY: in the child no call runs, and the buffers are never freed.
            let child = Fork::new(|| assert!(places.iter().all(|&at| holds(unsafe { &*at }, 1))));
            for peer in 1..3 {
                queue.submit((), |call, ()| call.send::<u8>(&[], peer, 0)).unwrap().wait().unwrap();
            }
            child
        });
        for request in requests {
            let mut buffer = request.wait().unwrap();
            assert!(holds(&buffer, 1));
            buffer.fill(7 + rank as u8);
            assert!(holds(&broadcast(buffer).wait().unwrap(), 7));
        }
        child.into_iter().for_each(Fork::check);
    });
}
