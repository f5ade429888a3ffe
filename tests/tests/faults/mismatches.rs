//! Ranks that disagree. Each gets an error that names the field and both values.

use oxccl::ErrorKind::Mismatch;
use oxccl::ReduceOp::{Max, Sum};
use oxccl::{Algorithm, Communicator, Operation, ProcessGroup, Result};
use oxccl_tests::{Buffers, collectives, draw, each};
use oxccl_verify::Case;

use crate::{Net, amount, expect_error};

over_each_net! {
    different_counts
    different_fields
    different_counts_for_one_pair
    a_message_of_another_length_is_refused_and_not_written
    different_settings
    the_librarys_own_calls_never_match_a_users
    any_field_of_any_call
}

/// Every rank must learn of the mismatch: from `call`, or if it only sent, from its next.
fn disagree(
    net: Net,
    size: usize,
    words: &[&str],
    call: impl Fn(&mut Communicator, bool) -> Result<()> + Sync,
) {
    for odd in 0..size {
        net.threads(size, |mut world| {
            let is_odd = world.rank() == odd;
            let names = [format!("rank {odd} has"), format!("rank {} of \"world\"", world.rank())];
            let outcome = call(&mut world, is_odd).and_then(|()| world.barrier());
            expect_error(outcome, Mismatch, &[words, &[&names[0], &names[1]]].concat());
            expect_error(world.barrier(), Mismatch, words);
        });
    }
}

fn the_librarys_own_calls_never_match_a_users(net: Net) {
    disagree(net, 2, &["all_gather for a split"], |world, is_odd| {
        if is_odd { world.split(0, 0).map(drop) } else { world.all_gather(&[0i64; 4], &mut [0; 8]) }
    });
    disagree(net, 2, &["all_gather for setting a route"], |world, is_odd| {
        if is_odd {
            world.set_topology("1x2".parse().unwrap())
        } else {
            world.all_gather(&[0u8; 16], &mut [0; 32])
        }
    });
    net.threads(2, |world| {
        let inputs: &[&[u8]] = if world.rank() == 0 { &[&[0], &[0]] } else { &[&[0; 96]] };
        let outcome = ProcessGroup::from(world).all_gather(inputs);
        expect_error(outcome, Mismatch, &["all_gather for a call on a list"]);
    });
}

fn different_counts(net: Net) {
    for (a, b) in [(1024, 1025), (4, 1 << 20), (0, 4), (300, 600)] {
        let words = ["count of call 1", &format!("has {a}"), &format!("has {b}")];
        let buffer = |is_odd| vec![1f32; if is_odd { a } else { b }];
        for size in [2, 3] {
            disagree(net, size, &words, |world, is_odd| {
                world.all_reduce_in_place(&mut buffer(is_odd), Sum)
            });
            disagree(net, size, &words, |world, is_odd| world.broadcast(&mut buffer(is_odd), 0));
        }
    }
}

fn different_fields(net: Net) {
    for len in [8, 100_000] {
        disagree(net, 2, &["data type", "fp32", "int32"], |world, is_odd| {
            if is_odd {
                world.all_reduce_in_place(&mut vec![0f32; len], Sum)
            } else {
                world.all_reduce_in_place(&mut vec![0i32; len], Sum)
            }
        });
        disagree(net, 3, &["reduce op", "sum", "max"], |world, is_odd| {
            world.all_reduce_in_place(&mut vec![0u8; len], if is_odd { Max } else { Sum })
        });
        disagree(net, 3, &["operation", "all_reduce", "broadcast"], |world, is_odd| {
            if is_odd {
                world.broadcast(&mut vec![0u8; len], 0)
            } else {
                world.all_reduce_in_place(&mut vec![0u8; len], Sum)
            }
        });
        // Both send, and then both wait.
        disagree(net, 2, &["root of call 1"], |world, _| {
            world.broadcast(&mut vec![0u8; len], world.rank())
        });
        disagree(net, 2, &["root of call 1"], |world, _| {
            world.broadcast(&mut vec![0u8; len], 1 - world.rank())
        });
    }
}

fn different_counts_for_one_pair(net: Net) {
    for count in [0, 4, 100_000] {
        let words = ["count of call 1", "has 3", &format!("has {count}")];
        disagree(net, 2, &words, |world, is_odd| {
            let mut counts = [3; 2];
            counts[1 - world.rank()] = if is_odd { count } else { 3 };
            world.all_to_all_v(&[0u8; 6], &[3; 2], &mut vec![0; count + 6], &counts)
        });
    }
}

fn a_message_of_another_length_is_refused_and_not_written(net: Net) {
    // With the second tag, the first message is held until its receive comes.
    for first_tag in [0, 1] {
        let [mut sender, mut receiver] = net.local();
        sender.send(&[7u8; 5], 1, 0).and_then(|()| sender.send(&[7u8; 4], 1, 1)).unwrap();
        let mut buffer = [0u8; 4];
        if first_tag == 1 {
            receiver.receive(&mut [0u8; 4], 0, 1).unwrap();
        }
        let words = ["count of the message with tag 0", "rank 1 has 4", "rank 0 has 5"];
        expect_error(receiver.receive(&mut buffer, 0, 0), Mismatch, &words);
        assert_eq!(buffer, [0; 4]);
    }
}

fn different_settings(net: Net) {
    let id = uuid::Uuid::new_v4().to_string();
    each(0..2, |rank| {
        let mut world =
            net.config().algorithm([None, Some(Algorithm::MESH)][rank]).join(&id, rank, 2).unwrap();
        expect_error(world.all_reduce_in_place(&mut [0u8], Sum), Mismatch, &["algorithm", "mesh"]);
    });
    let refused =
        |rank, size, words| expect_error(net.config().join(&id, rank, size), Mismatch, words);
    each(0..2, |rank| refused(rank, 2 + rank, &["size", "rank 1 has 3"][..]));
    each([0, 1, 1], |rank| refused(rank, 3, &["two ranks claim to be rank 1"]));
}

/// One rank changes one field of a call that is drawn at random.
fn any_field_of_any_call(net: Net) {
    let is_even = |&one: &Operation| one != Operation::Barrier && !one.shape().is_uneven();
    let operations: Vec<_> = collectives().filter(is_even).collect();
    let mut random = fastrand::Rng::with_seed(amount("SEED", 0));
    let start = std::time::Instant::now();
    for round in 0..amount("MISMATCHES", 40) {
        if start.elapsed() > crate::time_limit() {
            return println!("stopped after {round} mismatches");
        }
        let (size, counts) = (random.u32(2..=6), [0, 1, 7, 300, 5000, 70_000]);
        let mut any = || {
            let (operation, count) = (random.choice(&operations), random.choice(counts));
            draw(*operation.unwrap(), size, count.unwrap(), &mut random)
        };
        let (usual, other) = (any(), any());
        let shape = usual.operation.shape();
        let (field, odd) = match random.u8(0..5) {
            0 if other.operation != usual.operation => ("operation", other),
            1 if shape.rooted => ("root", Case { root: (usual.root + 1) % size, ..usual }),
            2 if other.data_type != usual.data_type && other.data_type.is_reducible() => {
                ("data type", Case { data_type: other.data_type, ..usual })
            }
            3 if shape.reduces && other.op != usual.op => {
                ("reduce op", Case { op: other.op, ..usual })
            }
            _ => (
                "count",
                Case { count: other.count + usize::from(other.count == usual.count), ..usual },
            ),
        };
        let odd_rank = random.usize(0..size as usize);
        net.threads(size as usize, |mut world| {
            let case = if world.rank() == odd_rank { odd } else { usual };
            let mut buffers = Buffers::new(case, world.rank());
            let outcome = buffers.call(&mut world).and_then(|()| world.barrier());
            assert!(outcome.is_err(), "{usual:?}\nand {odd:?} passed");
            buffers.check_guards();
            let words = [&format!("the {field} of call 1")[..], &format!("rank {odd_rank} has")];
            expect_error(outcome, Mismatch, &words);
        });
    }
}
