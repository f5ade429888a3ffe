//! A forked child is inert.

#![allow(unsafe_code)]

use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, ErrorKind};
use oxccl_tests::{Job, config, kill_self};

#[test]
fn a_child_is_refused_and_leaves_its_parent_whole() {
    let mut job = Job::start(2, |mut world| {
        let mut values = Buffer::from_slice(&vec![1u32; 100_000]).unwrap();
        // Leaves a call unfinished on rank 0, which starts its background thread.
        world.queue(|queue| queue.all_reduce_in_place(&mut values, Sum).map(drop)).unwrap();
        // SAFETY: the other threads are the library's, and the child ends in `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(move || {
                assert!(values.iter().all(|&value| value == 2));
                values.fill(9);
                assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::Forked);
                assert_eq!(
                    world.queue(|queue| queue.barrier().map(drop)).unwrap_err().kind(),
                    ErrorKind::Forked
                );
                drop((world, values));
                let mut fresh = Buffer::from_slice(&[4u8; 9000]).unwrap();
                config().local(1).unwrap()[0].all_reduce_in_place(&mut fresh, Sum).unwrap();
            }));
            // SAFETY: it has no preconditions.
            unsafe { libc::_exit(i32::from(passed.is_err())) };
        }
        let mut status = -1;
        // SAFETY: the child is this process's.
        unsafe { libc::waitpid(child, &mut status, 0) };
        assert_eq!(status, 0);
        world.all_reduce_in_place(&mut values, Sum).unwrap();
        assert!(values.iter().all(|&value| value == 4));
    });
    job.expect_success(0..2);
}

#[test]
fn a_living_child_does_not_hide_the_death_of_its_parent() {
    let mut job = Job::start(2, |mut world| {
        let mut peer = [std::process::id()];
        world.broadcast(&mut peer, 1).unwrap();
        if world.rank() == 1 {
            let error = world.barrier().unwrap_err();
            return assert_eq!(
                (error.kind(), error.rank()),
                (ErrorKind::PeerLost, Some(0)),
                "{error}"
            );
        }
        // SAFETY: the child makes only system calls, and lives for as long as rank 1 does.
        unsafe {
            if libc::fork() == 0 {
                while libc::kill(peer[0] as i32, 0) == 0 {
                    libc::usleep(10_000);
                }
                libc::_exit(0);
            }
        }
        kill_self();
    });
    job.expect_killed(0);
    job.expect_success([1]);
}
