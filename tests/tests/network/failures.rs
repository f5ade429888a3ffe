//! Failures that cross hosts.

use std::time::Duration;

use oxccl::{ErrorKind, ReduceOp};
use oxccl_tests::{Hosts, Job, config, each, kill_self};

use crate::{check_sum, expect, tcp};

#[test]
fn mismatched_calls_are_named() {
    for (ours, theirs) in [(1024, 1025), (4, 1 << 20), (0, 4)] {
        each(tcp().local(3).unwrap(), |mut world| {
            let mut values = vec![0f32; if world.rank() == 1 { theirs } else { ours }];
            let error = world
                .all_reduce_in_place(&mut values, ReduceOp::Sum)
                .and_then(|()| world.barrier());
            expect(
                &error.unwrap_err(),
                ErrorKind::Mismatch,
                &["count of call 1", &format!("rank 1 has {theirs}")],
            );
        });
    }
    // Both wait, so no frame shows it.
    each(tcp().local(2).unwrap(), |mut world| {
        let error = world.broadcast(&mut [0u8; 8], 1 - world.rank()).unwrap_err();
        expect(&error, ErrorKind::Mismatch, &["root of call 1"]);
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
        let calls =
            std::iter::repeat_with(|| world.all_reduce_in_place(&mut values, ReduceOp::Max));
        let error = calls.filter_map(Result::err).next().unwrap();
        expect(&error, ErrorKind::PeerLost, &["rank 0 exited or was killed"]);
        assert_eq!(error.rank(), Some(0));
    });
    job.expect_killed(0);
    job.expect_success(1..5);
}

#[test]
fn a_rank_that_comes_after_its_neighbour_has_given_up_names_the_first() {
    let [first, mut second, mut third] = tcp().local(3).unwrap().try_into().unwrap();
    drop(first);
    assert_eq!(second.barrier().unwrap_err().rank(), Some(0));
    drop(second);
    let error = third.receive(&mut [0u8], 1, 0).unwrap_err();
    expect(&error, ErrorKind::PeerLost, &["rank 0 left the communicator"]);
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
fn a_host_that_vanishes_is_found_by_the_timeout() {
    const CUT: &str = "OXCCL_TEST_CUT";
    Job::act(|rank| {
        let mut world = config().from_env().unwrap();
        check_sum(&mut world, 0);
        std::fs::write(format!("{}/{rank}", std::env::var(CUT).unwrap()), "").unwrap();
        world.set_timeout(Duration::from_secs(2));
        let error = std::iter::repeat_with(|| world.barrier()).find_map(Result::err).unwrap();
        expect(&error, ErrorKind::Timeout, &["rank 2 had stopped, or could not be reached"]);
    });
    let (hosts, folder) = (Hosts::new(3), tempfile::tempdir().unwrap());
    let mut job = Job::on(hosts, &[1, 1, 1], |_, rank| _ = rank.env(CUT, folder.path()));
    for _ in (0..6000).take_while(|_| folder.path().read_dir().unwrap().count() < 3) {
        std::thread::sleep(Duration::from_millis(10));
    }
    job.hosts().unwrap().cut_off(2);
    job.expect_success(0..2);
}

#[test]
#[allow(unsafe_code)]
fn a_forked_child_keeps_no_socket() {
    let mut job = Job::across(&[1, 1], |mut world| {
        check_sum(&mut world, 0);
        // SAFETY: the child uses only this library and the allocator, which are safe after a fork.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let is_inert = crate::sockets().is_empty()
                && world.barrier().is_err_and(|e| e.kind() == ErrorKind::Forked);
            drop(world);
            std::process::exit(i32::from(!is_inert));
        }
        let mut status = -1;
        // SAFETY: it writes only the status.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        check_sum(&mut world, 1);
    });
    job.expect_success(0..2);
}
