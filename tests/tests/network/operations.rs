//! Every operation against the reference, across hosts.

use oxccl::configurator::Determinism;
use oxccl::{Communicator, DataType, ReduceOp};
use oxccl_tests::{Buffers, Job, config, draw, each, operations};

use crate::{check_sum, tcp};

/// Across hosts floats are added in another order, so unless that `is_strict` these are exact.
fn every_operation(world: &mut Communicator, is_strict: bool) {
    let (size, mut random) = (world.size() as u32, fastrand::Rng::with_seed(6));
    for operation in operations() {
        for count in [0, 1, 2, 13, 257, 1031, 9001, 70_001] {
            let mut case = draw(operation, size, count, &mut random);
            if operation.shape().reduces && !is_strict {
                case.data_type = [DataType::Int32, DataType::Int64][count % 2];
                case.op = ReduceOp::Sum;
            }
            Buffers::new(case, world.rank()).run(world);
        }
    }
}

fn across(layout: &[usize]) {
    let mut job = Job::across(layout, |mut world| {
        let hosts: Vec<u32> =
            (0..).zip(layout).flat_map(|(host, &ranks)| vec![host; ranks]).collect();
        assert_eq!(world.hosts(), hosts);
        every_operation(&mut world, false);
        let mut strict = config().determinism(Determinism::Strict).from_env().unwrap();
        every_operation(&mut strict, true);
    });
    job.expect_success(0..layout.iter().sum());
}

#[test]
fn two_and_two() {
    across(&[2, 2]);
}

#[test]
fn one_and_three() {
    across(&[1, 3]);
}

#[test]
fn three_hosts() {
    across(&[1, 1, 1]);
}

#[test]
fn over_loopback() {
    for layout in [&[1, 1][..], &[1, 1, 1, 1, 1], &[2, 2, 2], &[3, 2]] {
        let ranks = config().pretend_hosts(layout).local(layout.iter().sum()).unwrap();
        each(ranks, |mut world| every_operation(&mut world, false));
    }
}

#[test]
fn sub_communicators_keep_their_hosts() {
    each(config().pretend_hosts(&[2, 3]).local(5).unwrap(), |mut world| {
        let rank = world.rank();
        let mut mixed = world.split(0, [0, 2, 1, 3, 4][rank]).unwrap();
        assert_eq!(mixed.hosts(), [0, 1, 0, 1, 1]);
        let mut half = mixed.split((rank % 2) as u32, 0).unwrap();
        let mut near = world.split(world.hosts()[rank], 0).unwrap();
        assert!(near.hosts().iter().all(|&host| host == 0));
        drop(world);
        [&mut mixed, &mut half].into_iter().for_each(|group| every_operation(group, false));
        check_sum(&mut near, 0);
    });
}

#[test]
fn two_ranks_that_both_send_more_than_their_sockets_hold() {
    each(tcp().local(2).unwrap(), |mut world| {
        let (peer, stamp) =
            (1 - world.rank(), |rank: usize| (0..4 << 20).map(move |at: u64| 2 * at + rank as u64));
        let outgoing: Vec<u64> = stamp(world.rank()).collect();
        let (mut incoming, mut gathered) = (vec![0; outgoing.len()], vec![0; 2 * outgoing.len()]);
        world
            .queue(|queue| {
                queue.send(&outgoing, peer, 7)?;
                queue.all_gather(&outgoing, &mut gathered)?;
                queue.receive(&mut incoming, peer, 7).map(drop)
            })
            .unwrap();
        assert!(incoming.into_iter().eq(stamp(peer)));
        assert!(gathered.into_iter().eq(stamp(0).chain(stamp(1))));
    });
}

#[test]
fn many_ranks_with_idle_gaps() {
    for size in [2, 7, 16, 33] {
        each(tcp().local(size).unwrap(), |mut world| {
            for round in 0..4 {
                std::thread::sleep(std::time::Duration::from_millis(
                    (world.rank() * round % 5) as u64,
                ));
                let mut values = vec![0; size];
                values[world.rank()] = (round + world.rank()) as i32;
                world.all_reduce_in_place(&mut values, ReduceOp::Sum).unwrap();
                assert!(values.into_iter().eq((0..size).map(|rank| (round + rank) as i32)));
            }
        });
    }
}
