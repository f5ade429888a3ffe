//! A forked child is inert.

use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, ErrorKind};
use oxccl_tests::{Fork, config, expect_cause, expect_error, kill_self, loopback};

use crate::Net;
use crate::crew::{self, run, run_and_lose, serve};

over_each_net! {
    a_child_is_refused_and_leaves_its_parent_whole
    a_living_child_does_not_hide_the_death_of_its_parent
    a_child_forked_during_a_join_does_not_keep_its_id
    a_program_started_during_a_join_does_not_fail_the_next
}

fn a_child_is_refused_and_leaves_its_parent_whole(net: Net) {
    run(net, 2, |mut world| {
        let mut values = Buffer::from_slice(&vec![1u32; 100_000]).unwrap();
        // Leaves a call unfinished on rank 0, which starts its background thread.
        world.queue(|queue| queue.all_reduce_in_place(&mut values, Sum).map(drop)).unwrap();
        // Only the child takes them.
        let mut both = Some((world, values));
        let child = Fork::new(|| {
            let (mut world, mut values) = both.take().unwrap();
            // By then the parent has written its own.
            assert!(values.iter().all(|&value| value == 2));
            values.fill(9);
            expect_error(world.barrier(), ErrorKind::Forked, &[]);
            expect_error(world.queue(|queue| queue.barrier().map(drop)), ErrorKind::Forked, &[]);
            drop((world, values));
            let mut fresh = Buffer::from_slice(&[4u8; 9000]).unwrap();
            config().local(1).unwrap()[0].all_reduce_in_place(&mut fresh, Sum).unwrap();
        });
        let (mut world, mut values) = both.unwrap();
        values.fill(3);
        child.check();
        world.all_reduce_in_place(&mut values, Sum).unwrap();
        assert!(values.iter().all(|&value| value == 6));
    });
}

fn a_living_child_does_not_hide_the_death_of_its_parent(net: Net) {
    run_and_lose(net, 2, 0, |mut world| {
        let mut peer = [std::process::id()];
        world.broadcast(&mut peer, 1).unwrap();
        if world.rank() == 1 {
            expect_cause(world.barrier(), ErrorKind::PeerLost, 0, &[]);
            return;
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
}

fn a_child_forked_during_a_join_does_not_keep_its_id(net: Net) {
    serve(|place| {
        let join = |rank| place.net.config().join(&place.id, rank, 2).unwrap();
        let _child = std::thread::scope(|scope| {
            let first = scope.spawn(|| join(0));
            std::thread::sleep(std::time::Duration::from_millis(200));
            let child = Fork::new(|| ());
            drop((join(1), first.join()));
            child
        });
        oxccl_tests::each(0..2, join);
    });
    crew::start(net, 1, &[]).expect_success([0]);
}

/// `posix_spawn` runs no fork handlers, so its child has every socket until its `exec`.
fn a_program_started_during_a_join_does_not_fail_the_next(net: Net) {
    serve(|place| {
        let (config, at) = (place.net.config(), loopback());
        let join = |rank| match place.net {
            Net::Tcp => config.join_master(&at.ip().to_string(), at.port(), rank == 0, rank, 2),
            _ => config.join(&place.id, rank, 2),
        };
        std::thread::scope(|scope| {
            let first = scope.spawn(|| join(0));
            std::thread::sleep(std::time::Duration::from_millis(100));
            // SAFETY: the child makes only system calls.
            unsafe {
                if libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) == 0 {
                    libc::usleep(300_000);
                    libc::_exit(0);
                }
            }
            drop((join(1).unwrap(), first.join().unwrap().unwrap()));
        });
        oxccl_tests::each(0..2, |rank| join(rank).unwrap().barrier().unwrap());
    });
    crew::start(net, 1, &[]).expect_success([0]);
}
