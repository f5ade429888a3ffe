//! Ranks that die or leave. Every survivor names the first to go.

use std::time::Duration;

use oxccl::Buffer;
use oxccl::ErrorKind::PeerLost;
use oxccl::ReduceOp::Sum;
use oxccl::raw::{Buffers, Call, Idle, Purpose};
use oxccl_tests::{eventually, kill_self, until_error};

use crate::crew::{kill_self_after, run, run_and_lose};
use crate::{Net, expect_cause, expect_error};

over_each_net! {
    a_rank_that_leaves
    a_rank_killed_during_small_calls
    a_rank_killed_during_large_calls
    a_dead_rank_fails_only_what_it_had_not_finished
    a_rank_lost_within_a_split
    rank_0_exits_after_a_split
    a_chain_of_survivors_all_name_the_first
    a_rank_that_exits_without_a_goodbye_has_still_done_its_part
    a_rank_that_exits_with_a_call_queued
    survivors_form_a_new_communicator
    a_death_is_reported_while_another_rank_is_awaited
}

fn a_rank_that_leaves(net: Net) {
    net.threads(3, |mut world| {
        let mut value = [world.rank() as u8];
        world.broadcast(&mut value, 1).unwrap();
        assert_eq!(value, [1]);
        if world.rank() != 1 {
            expect_error(world.barrier(), PeerLost, &["rank 1 left the communicator"]);
        }
    });
}

fn killed_during_calls(net: Net, mut buffer: impl std::ops::DerefMut<Target = [f32]>) {
    run_and_lose(net, 3, 1, |mut world| {
        world.barrier().unwrap();
        if world.rank() == 1 {
            kill_self_after(Duration::from_millis(200));
        }
        let outcome = until_error(|| world.all_reduce_in_place(&mut buffer, Sum));
        expect_cause(outcome, PeerLost, 1, &["all_reduce", "rank 1 exited or was killed"]);
    });
}

fn a_rank_killed_during_small_calls(net: Net) {
    killed_during_calls(net, vec![0.0; 2]);
}

fn a_rank_killed_during_large_calls(net: Net) {
    killed_during_calls(net, Buffer::zeroed(16 << 20).unwrap());
}

fn a_dead_rank_fails_only_what_it_had_not_finished(net: Net) {
    run_and_lose(net, 3, 0, |mut world| {
        let mut values = [world.rank() as u8 + 5; 2];
        if world.rank() == 0 {
            world.broadcast(&mut values[..1], 0).and_then(|()| world.send(&[6u8], 2, 0)).unwrap();
            kill_self();
        }
        // By then rank 1 has failed in the call after.
        if world.rank() == 2 {
            std::thread::sleep(Duration::from_millis(400));
            world.receive(&mut values[1..], 0, 0).unwrap();
        }
        world.broadcast(&mut values[..1], 0).unwrap();
        assert_eq!(values, [5, 6]);
        let outcome =
            if world.rank() == 1 { world.barrier() } else { world.receive(&mut [0u8], 0, 0) };
        expect_error(outcome, PeerLost, &["rank 0 exited or was killed"]);
    });
}

fn a_rank_lost_within_a_split(net: Net) {
    net.threads(2, |mut world| {
        if world.rank() == 0 {
            expect_error(world.split(0, 0), PeerLost, &["rank 1 left"]);
            return;
        }
        // The exchange that a split starts with, and no more.
        let (input, mut output) = ([0u8; 32], [0u8; 64]);
        let buffers = Buffers::Two(&raw const input[..], &raw mut output[..]);
        let call = Call::new(oxccl::Operation::AllGather, oxccl::DataType::Int64, buffers);
        // SAFETY: the buffers outlive the call.
        unsafe { world.call(&Call { intent: Purpose::Split.into(), ..call }) }.unwrap();
    });
}

fn rank_0_exits_after_a_split(net: Net) {
    run(net, 3, |mut world| {
        let mut group = world.split(0, 0).unwrap();
        if world.rank() == 0 {
            std::process::exit(0);
        }
        for communicator in [&mut group, &mut world] {
            let outcome = communicator.all_reduce_in_place(&mut [0f32], Sum);
            expect_error(outcome, PeerLost, &["rank 0 exited or was killed"]);
        }
    });
}

/// Each waits for the one before, and exits as soon as it has failed.
fn a_chain_of_survivors_all_name_the_first(net: Net) {
    run_and_lose(net, 5, 0, |mut world| {
        world.barrier().unwrap();
        let before = world.rank().checked_sub(1).unwrap_or_else(|| kill_self());
        let outcome = world.receive(&mut [0u8], before, 0);
        expect_error(outcome, PeerLost, &["rank 0 exited or was killed"]);
        expect_error(world.send(&[0u8], before, 0), PeerLost, &["rank 0 exited"]);
        std::process::exit(0);
    });
}

fn a_rank_that_exits_without_a_goodbye_has_still_done_its_part(net: Net) {
    run(net, 3, |mut world| {
        let mut values = vec![world.rank() as u32; 50_000];
        world.all_reduce_in_place(&mut values[..9], Sum).unwrap();
        world.broadcast(&mut values, 1).unwrap();
        assert!(values[..9] == [3; 9] && values[9..].iter().all(|&value| value == 1));
        std::process::exit(0);
    });
}

fn a_rank_that_exits_with_a_call_queued(net: Net) {
    run(net, 2, |mut world| {
        let mut values = vec![0f32; 1 << 20];
        if world.rank() == 0 {
            let _ = world.queue::<()>(|queue| {
                queue.all_reduce_in_place(&mut values, Sum)?;
                std::process::exit(0)
            });
        }
        expect_error(world.receive(&mut [0u8], 0, 0), PeerLost, &["rank 0 exited or was killed"]);
    });
}

fn survivors_form_a_new_communicator(net: Net) {
    run_and_lose(net, 5, 0, |mut world| {
        let original = world.rank() as u32;
        let mut id = [fastrand::u64(..)];
        world.broadcast(&mut id, 0).and_then(|()| world.barrier()).unwrap();
        if original == 0 {
            kill_self();
        }
        let lost = world.barrier().unwrap_err().rank().unwrap();
        let survivors: Vec<usize> = (0..5).filter(|&rank| rank != lost).collect();
        let mut world =
            net.config().join_within(&world.family(), &id[0].to_string(), &survivors).unwrap();
        let mut all = [0; 4];
        world.all_gather(&[original], &mut all).unwrap();
        assert_eq!((world.rank() as u32 + 1, all), (original, [1, 2, 3, 4]));
    });
}

/// One survivor stays out of the call until the other has failed in it.
fn a_death_is_reported_while_another_rank_is_awaited(net: Net) {
    run_and_lose(net, 3, 2, |mut world| {
        let mut survivors = world.split(u32::from(world.rank() == 2), 0).unwrap();
        world.barrier().unwrap();
        match world.rank() {
            0 => {
                let outcome = world.all_gather_in_place(&mut [0u8; 3]);
                expect_error(outcome, PeerLost, &["rank 2 exited or was killed"]);
            }
            1 => {}
            _ => kill_self(),
        }
        survivors.barrier().unwrap();
    });
}

/// The peer had begun the call, so it seems to be on its way. Each yield here takes a time slice.
#[test]
fn a_loss_is_noticed_within_few_yields_on_a_busy_host() {
    let mut buffers = [vec![0u8; 4 << 20], vec![0u8; 4 << 20]];
    let [mut world, mut peer] = Net::Shm.local();
    let [ours, theirs] = buffers.each_mut().map(|buffer| {
        let buffers = Buffers::One(&raw mut buffer[..]);
        Call::new(oxccl::Operation::AllReduce, oxccl::DataType::Uint8, buffers)
    });
    // SAFETY: the buffers outlive the communicators.
    let ticket =
        unsafe { peer.start_raw(&theirs, false).and_then(|_| world.start_raw(&ours, false)) };
    let (ticket, mut idle) = (ticket.unwrap().unwrap(), Idle::default());
    drop(peer);
    let outcome = (0..200).find_map(|_| {
        let _ = world.drive(&mut idle);
        std::thread::sleep(Duration::from_millis(2));
        world.outcome(ticket, Some(oxccl::raw::Interest::Wait))
    });
    expect_error(outcome.expect("it is still waiting"), PeerLost, &["rank 1"]);
}

/// The survivor makes no call meanwhile, and keeps its communicator.
#[test]
fn a_dead_ranks_library_memory_is_let_go() {
    let mapped = || {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains("oxccl-arena")).count()
    };
    run_and_lose(Net::Shm, 2, 1, |mut world| {
        if world.rank() == 1 {
            let values = Buffer::from_slice(&vec![7u8; 4 << 20]).unwrap();
            world.send(&values, 0, 0).and_then(|()| world.barrier()).unwrap();
            // It dies with this on offer.
            let _ = world.queue::<()>(|queue| queue.send(&values, 0, 1).map(|_| kill_self()));
        }
        let mut values = vec![0u8; 4 << 20];
        world.receive(&mut values, 1, 0).unwrap();
        assert!(mapped() == 1 && values.iter().all(|&value| value == 7));
        world.barrier().unwrap();
        assert!(eventually(|| mapped() == 0), "it is still mapped");
        expect_error(world.receive(&mut values, 1, 1), PeerLost, &["rank 1 exited or was killed"]);
    });
}
