//! Failures that cross hosts.

use std::time::Duration;

use oxccl::ErrorKind::{Forked, Mismatch, PeerLost};
use oxccl::ReduceOp;
use oxccl_tests::{Fork, Job, each, kill_self, until_error};

use crate::{check_sum, expect_cause, expect_error, tcp};

#[test]
fn mismatched_calls_are_named() {
    for (ours, theirs) in [(1024, 1025), (4, 1 << 20), (0, 4)] {
        each(tcp().local(3).unwrap(), |mut world| {
            let mut values = vec![0f32; if world.rank() == 1 { theirs } else { ours }];
            let outcome = world.all_reduce_in_place(&mut values, ReduceOp::Sum);
            let words = ["count of call 1", &format!("rank 1 has {theirs}")];
            expect_error(outcome.and_then(|()| world.barrier()), Mismatch, &words);
        });
    }
    // Both wait, so no frame shows it.
    each(tcp().local(2).unwrap(), |mut world| {
        let outcome = world.broadcast(&mut [0u8; 8], 1 - world.rank());
        expect_error(outcome, Mismatch, &["root of call 1"]);
    });
}

#[test]
fn every_survivor_names_the_rank_that_was_killed() {
    let mut job = Job::across(&[1, 2, 1, 1], |mut world| {
        world.set_timeout(Duration::from_secs(3600));
        let mut values = vec![1f32; 1 << 20];
        check_sum(&mut world, 0);
        if world.rank() == 0 {
            std::thread::spawn(|| {
                std::thread::sleep(Duration::from_millis(50));
                kill_self()
            });
        }
        let outcome = until_error(|| world.all_reduce_in_place(&mut values, ReduceOp::Max));
        expect_cause(outcome, PeerLost, 0, &["rank 0 exited or was killed"]);
    });
    job.expect_survivors(0);
}

#[test]
fn a_rank_that_comes_after_its_neighbour_has_given_up_names_the_first() {
    let [first, mut second, mut third] = tcp().local(3).unwrap().try_into().unwrap();
    drop(first);
    assert_eq!(second.barrier().unwrap_err().rank(), Some(0));
    drop(second);
    expect_error(third.receive(&mut [0u8], 1, 0), PeerLost, &["rank 0 left the communicator"]);
}

#[test]
fn an_exit_fails_no_call_whose_part_was_done() {
    let mut job = Job::across(&[1, 1, 1], |mut world| {
        let (mut values, mut message) =
            (vec![world.rank() as u8; 40_000], vec![world.rank() as u8; 40_000]);
        if world.rank() == 0 {
            world.send(&message, 1, 0).and_then(|()| world.send(&message, 2, 0)).unwrap();
            world.broadcast(&mut values, 0).unwrap();
            std::process::exit(0);
        }
        std::thread::sleep(Duration::from_millis(700 * world.rank() as u64));
        world.broadcast(&mut values, 0).and_then(|()| world.receive(&mut message, 0, 0)).unwrap();
        assert!(values.iter().chain(&message).all(|&byte| byte == 0));
    });
    job.expect_success(0..3);
}

#[test]
fn a_forked_child_keeps_no_socket() {
    let mut job = Job::across(&[1, 1], |mut world| {
        check_sum(&mut world, 0);
        // Only the child takes it.
        let mut world = Some(world);
        let child = Fork::new(|| {
            assert!(crate::sockets().is_empty());
            expect_error(world.take().unwrap().barrier(), Forked, &[]);
        });
        child.check();
        check_sum(&mut world.unwrap(), 1);
    });
    job.expect_success(0..2);
}
