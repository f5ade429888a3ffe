//! Ranks that disagree, die, leave or stall. Each gives an error that names the rank.

use std::time::Duration;

use oxccl::ReduceOp::{Max, Sum};
use oxccl::{Algorithm, Buffer, Communicator, Error, ErrorKind, Result};
use oxccl_tests::{Job, config, each, kill_self, threads};

#[track_caller]
fn expect(error: &Error, kind: ErrorKind, words: &[&str]) {
    let message = error.to_string();
    assert!(
        error.kind() == kind && words.iter().all(|word| message.contains(word)),
        "{:?}: {message}",
        error.kind()
    );
}

/// Every rank must learn of the mismatch: from `call`, or if it only sent, from its next.
fn disagree(
    size: usize,
    words: &[&str],
    call: impl Fn(&mut Communicator, bool) -> Result<()> + Sync,
) {
    for odd in 0..size {
        threads(size, |mut world| {
            let is_odd = world.rank() == odd;
            let error = call(&mut world, is_odd).and_then(|()| world.barrier()).unwrap_err();
            expect(&error, ErrorKind::Mismatch, words);
            expect(
                &error,
                ErrorKind::Mismatch,
                &[&format!("rank {odd} has"), &format!("rank {} of \"world\"", world.rank())],
            );
            expect(&world.barrier().unwrap_err(), ErrorKind::Mismatch, words);
        });
    }
}

#[test]
fn different_counts() {
    for (size, (a, b)) in [2, 3]
        .into_iter()
        .flat_map(|size| [(1024, 1025), (4, 1 << 20), (0, 4), (300, 600)].map(|c| (size, c)))
    {
        let words = ["count of call 1", &format!("has {a}"), &format!("has {b}")];
        let buffer = |is_odd| vec![1f32; if is_odd { a } else { b }];
        disagree(size, &words, |world, is_odd| world.all_reduce_in_place(&mut buffer(is_odd), Sum));
        disagree(size, &words, |world, is_odd| world.broadcast(&mut buffer(is_odd), 0));
    }
}

#[test]
fn different_fields() {
    for len in [8, 100_000] {
        disagree(2, &["data type", "fp32", "int32"], |world, is_odd| {
            if is_odd {
                world.all_reduce_in_place(&mut vec![0f32; len], Sum)
            } else {
                world.all_reduce_in_place(&mut vec![0i32; len], Sum)
            }
        });
        disagree(3, &["reduce op", "sum", "max"], |world, is_odd| {
            world.all_reduce_in_place(&mut vec![0u8; len], if is_odd { Max } else { Sum })
        });
        disagree(3, &["operation", "all_reduce", "broadcast"], |world, is_odd| {
            if is_odd {
                world.broadcast(&mut vec![0u8; len], 0)
            } else {
                world.all_reduce_in_place(&mut vec![0u8; len], Sum)
            }
        });
        // Both send, and then both wait.
        disagree(2, &["root of call 1"], |world, _| {
            world.broadcast(&mut vec![0u8; len], world.rank())
        });
        disagree(2, &["root of call 1"], |world, _| {
            world.broadcast(&mut vec![0u8; len], 1 - world.rank())
        });
    }
}

#[test]
fn different_counts_for_one_pair() {
    for count in [0, 4, 100_000] {
        disagree(2, &["count of call 1", "has 3", &format!("has {count}")], |world, is_odd| {
            let mut counts = [3; 2];
            counts[1 - world.rank()] = if is_odd { count } else { 3 };
            world.all_to_all_v(&[0u8; 6], &[3; 2], &mut vec![0; count + 6], &counts)
        });
    }
}

#[test]
fn a_message_of_another_length_is_refused_and_not_written() {
    // With the second tag, the first message is held until its receive comes.
    for first_tag in [0, 1] {
        let [mut sender, mut receiver] = config().local(2).unwrap().try_into().unwrap();
        sender.send(&[7u8; 5], 1, 0).and_then(|()| sender.send(&[7u8; 4], 1, 1)).unwrap();
        let mut buffer = [0u8; 4];
        if first_tag == 1 {
            receiver.receive(&mut [0u8; 4], 0, 1).unwrap();
        }
        let error = receiver.receive(&mut buffer, 0, 0).unwrap_err();
        expect(
            &error,
            ErrorKind::Mismatch,
            &["count of the message with tag 0", "rank 1 has 4", "rank 0 has 5"],
        );
        assert_eq!(buffer, [0; 4]);
    }
}

#[test]
fn different_settings() {
    let id = uuid::Uuid::new_v4().to_string();
    each(0..2, |rank| {
        let mut world =
            config().algorithm([None, Some(Algorithm::MESH)][rank]).join(&id, rank, 2).unwrap();
        expect(
            &world.all_reduce_in_place(&mut [0u8], Sum).unwrap_err(),
            ErrorKind::Mismatch,
            &["algorithm", "mesh"],
        );
    });
    each(0..2, |rank| {
        expect(
            &config().join(&id, rank, 2 + rank).unwrap_err(),
            ErrorKind::Mismatch,
            &["size", "rank 1 has 3"],
        )
    });
    each([0, 1, 1], |rank| {
        expect(
            &config().join(&id, rank, 3).unwrap_err(),
            ErrorKind::Mismatch,
            &["two ranks claim to be rank 1"],
        )
    });
}

#[test]
fn a_rank_that_never_joins() {
    let id = uuid::Uuid::new_v4().to_string();
    let join = |rank, millis| {
        config().join_timeout(Duration::from_millis(millis)).join(&id, rank, 4).unwrap_err()
    };
    expect(&join(1, 50), ErrorKind::Timeout, &["rank 1 could not join", "rank 0 did not join"]);
    expect(&join(0, 50), ErrorKind::Timeout, &["ranks 1, 2, 3 did not join"]);
}

#[test]
fn a_timeout_names_the_late_rank_and_not_the_one_awaited() {
    let mut worlds = config().local(4).unwrap();
    let mut late = worlds.remove(2);
    let ready = std::sync::Barrier::new(3);
    each(worlds, |mut world| {
        // Rank 3 waits for rank 0, which is held up by rank 2.
        world.set_timeout(Duration::from_millis(if world.rank() == 3 { 1000 } else { 60_000 }));
        ready.wait();
        let error = world.reduce_in_place(&mut vec![0u8; 8 << 20], Sum, 0).unwrap_err();
        expect(&error, ErrorKind::Timeout, &["reduce (call 1)", "rank 2 had not reached call 1"]);
        assert_eq!(error.rank(), Some(2));
    });
    expect(&late.barrier().unwrap_err(), ErrorKind::Timeout, &["rank 2 had not reached"]);
}

#[test]
fn a_receive_times_out() {
    let mut worlds = config().timeout(Duration::from_millis(50)).local(2).unwrap();
    let error = worlds[0].receive(&mut [0u8], 1, 9).unwrap_err();
    expect(&error, ErrorKind::Timeout, &["receive from rank 1 (tag 9)", "waiting for rank 1"]);
}

#[test]
fn a_rank_that_leaves() {
    threads(3, |mut world| {
        let mut value = [world.rank() as u8];
        world.broadcast(&mut value, 1).unwrap();
        assert_eq!(value, [1]);
        if world.rank() != 1 {
            expect(
                &world.barrier().unwrap_err(),
                ErrorKind::PeerLost,
                &["rank 1 left the communicator"],
            );
        }
    });
}

fn killed_during_calls(mut buffer: impl std::ops::DerefMut<Target = [f32]>) {
    let mut job = Job::start(3, |mut world| {
        world.barrier().unwrap();
        if world.rank() == 1 {
            std::thread::spawn(|| {
                std::thread::sleep(Duration::from_millis(50));
                kill_self()
            });
        }
        let error = std::iter::repeat_with(|| world.all_reduce_in_place(&mut buffer, Sum))
            .find_map(Result::err)
            .unwrap();
        expect(&error, ErrorKind::PeerLost, &["all_reduce", "rank 1 exited or was killed"]);
        assert_eq!(error.rank(), Some(1));
    });
    job.expect_killed(1);
    job.expect_success([0, 2]);
}

#[test]
fn a_rank_killed_during_small_calls() {
    killed_during_calls(vec![0.0; 2]);
}

#[test]
fn a_rank_killed_during_large_calls() {
    killed_during_calls(Buffer::zeroed(2 << 20).unwrap());
}

#[test]
fn a_dead_rank_fails_only_what_it_had_not_finished() {
    let mut job = Job::start(3, |mut world| {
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
        let error =
            if world.rank() == 1 { world.barrier() } else { world.receive(&mut [0u8], 0, 0) }
                .unwrap_err();
        expect(&error, ErrorKind::PeerLost, &["rank 0 exited or was killed"]);
    });
    job.expect_killed(0);
    job.expect_success([1, 2]);
}

#[test]
fn a_timeout_names_a_rank_that_stopped_within_the_call() {
    let mut worlds = config().timeout(Duration::from_millis(500)).local(4).unwrap();
    let (mut stopped, mut buffer) = (worlds.pop().unwrap(), vec![0u8; 4 << 20]);
    let buffers = oxccl::raw::Buffers::One(&raw mut buffer[..]);
    let call = oxccl::raw::Call::new(oxccl::Operation::Broadcast, oxccl::DataType::Uint8, buffers);
    // SAFETY: the call is never driven again. Ranks 1 and 2 then wait for the root, and it for
    // this.
    #[allow(unsafe_code)]
    unsafe { stopped.start(&call, false) }.unwrap();
    each(worlds, |mut world| {
        let error = world.broadcast(&mut vec![0u8; 4 << 20], 0).unwrap_err();
        expect(&error, ErrorKind::Timeout, &["rank 3 stopped within call 1"]);
        assert_eq!(error.rank(), Some(3));
    });
}

#[test]
fn other_traffic_does_not_hide_a_timeout() {
    let [mut busy, mut sink, _silent] = config().local(3).unwrap().try_into().unwrap();
    busy.set_timeout(Duration::from_millis(100));
    let mut never = [0u8];
    let outcome = busy.queue(|queue| {
        let request = queue.receive(&mut never, 2, 0)?;
        for _ in 0..5000 {
            queue.send(&[1u8], 1, 0).and_then(|_| sink.receive(&mut [0u8], 0, 0))?;
            std::thread::sleep(Duration::from_millis(2));
            request.test()?;
        }
        panic!("no timeout");
    });
    expect(&Result::<()>::unwrap_err(outcome), ErrorKind::Timeout, &["waiting for rank 2"]);
}

#[test]
fn a_rank_lost_within_a_split() {
    threads(2, |mut world| {
        if world.rank() == 0 {
            return expect(
                &world.split(0, 0).unwrap_err(),
                ErrorKind::PeerLost,
                &["rank 1 left", "the split"],
            );
        }
        // The exchange that a split starts with, and no more.
        world.all_gather(&[0i64; 4], &mut [0; 8]).unwrap();
    });
}
