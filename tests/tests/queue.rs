//! Queued calls and messages.

use std::sync::Barrier;
use std::time::Duration;

use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, ErrorKind};
use oxccl_tests::{expect_cause, expect_error, local, threads};

fn pattern(salt: usize, len: usize) -> Vec<u32> {
    (0..len).map(|index| (index * 31 + salt) as u32).collect()
}

#[test]
fn a_queued_call_finishes_while_its_owner_does_nothing() {
    let done = Barrier::new(2);
    threads(2, |mut world| {
        // The second round finds the background thread parked.
        for _ in 0..2 {
            let mut values = vec![1u32; 1 << 20];
            if world.rank() == 0 {
                world
                    .queue(|queue| {
                        queue.all_reduce_in_place(&mut values, Sum).map(|_| _ = done.wait())
                    })
                    .unwrap();
            } else {
                world.all_reduce_in_place(&mut values, Sum).unwrap();
                done.wait();
            }
            assert!(values.iter().all(|&value| value == 2));
            std::thread::sleep(Duration::from_millis(300));
        }
    });
}

#[test]
fn one_thread_can_drive_every_rank() {
    let [mut first, mut second] = local();
    let (mut a, mut b) = (vec![1.5f64; 300_000], Buffer::from_slice(&vec![2.0; 300_000]).unwrap());
    let outcome = first.queue(|queue| {
        let request = queue.all_reduce_in_place(&mut a, Sum)?;
        assert!(!request.test()?);
        second.all_reduce_in_place(&mut b, Sum)?;
        assert!(request.wait()?.iter().all(|&value| value == 3.5));
        Ok(())
    });
    outcome.unwrap();
    assert_eq!(a, *b);
}

#[test]
fn messages_are_matched_by_tag_and_keep_their_order() {
    // Tags repeat, and lengths lie on both sides of what travels inline.
    let messages: Vec<(u32, usize)> =
        (0..60).map(|i| (i % 5, [0, 3, 900, 200_000][i as usize % 4])).collect();
    threads(2, |mut world| {
        for round in 0..3 {
            let mut order: Vec<_> = messages.iter().copied().enumerate().collect();
            if world.rank() == 0 {
                order.iter().for_each(|&(index, (tag, len))| {
                    world.send(&pattern(index, len), 1, tag).unwrap()
                });
                continue;
            }
            order.sort_by_key(|&(_, (tag, _))| (tag * (round + 2)) % 5);
            let mut buffers: Vec<_> = order.iter().map(|&(_, (_, len))| vec![0u32; len]).collect();
            let mut receives = order.iter().map(|&(_, (tag, _))| tag).zip(&mut buffers);
            if round == 0 {
                receives.try_for_each(|(tag, buffer)| world.receive(buffer, 0, tag)).unwrap();
            } else {
                world
                    .queue(|queue| {
                        receives
                            .try_for_each(|(tag, buffer)| queue.receive(buffer, 0, tag).map(drop))
                    })
                    .unwrap();
            }
            for (&(index, (_, len)), buffer) in order.iter().zip(buffers) {
                assert!(buffer == pattern(index, len), "message {index}");
            }
        }
    });
}

#[test]
fn messages_and_collectives_do_not_wait_for_each_other() {
    threads(2, |mut world| {
        let (mut message, mut sum) = (pattern(0, 500_000), [1u8]);
        if world.rank() == 0 {
            let outcome = world.queue(|queue| {
                queue.all_reduce_in_place(&mut sum, Sum)?;
                queue.send(&message, 1, 0).map(drop)
            });
            outcome.unwrap();
        } else {
            message.fill(0);
            world.receive(&mut message, 0, 0).unwrap();
            world.all_reduce_in_place(&mut sum, Sum).unwrap();
        }
        assert!(sum == [2] && message == pattern(0, 500_000));
    });
}

#[test]
fn a_full_queue_waits_for_room() {
    threads(2, |mut world| {
        if world.rank() == 1 {
            std::thread::sleep(Duration::from_millis(200));
        }
        let mut values = vec![[1u8]; 40_000];
        world
            .queue(|queue| {
                values
                    .iter_mut()
                    .try_for_each(|value| queue.all_reduce_in_place(value, Sum).map(drop))
            })
            .unwrap();
        assert!(values.iter().all(|&value| value == [2]));
    });
}

#[test]
fn a_panic_gives_up_the_queue_and_tells_the_peers() {
    let [mut first, mut second] = local();
    let mut mapped = Buffer::from_slice(&pattern(0, 1_000_000)).unwrap();
    let unwound = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        first.queue::<()>(|queue| {
            queue.broadcast(&mut mapped, 0)?;
            std::panic::resume_unwind(Box::new(()))
        })
    }));
    assert!(unwound.is_err());
    mapped.fill(0);
    for world in [&mut second, &mut first] {
        expect_cause(world.broadcast(&mut vec![0u32; 1_000_000], 0), ErrorKind::PeerLost, 0, &[]);
    }
}

#[test]
fn a_buffer_that_its_owner_has_given_up_is_never_taken_for_data() {
    let [mut sender, mut receiver] = local();
    let mut mapped = Buffer::from_slice(&pattern(0, 4000)).unwrap();
    sender.set_timeout(Duration::from_millis(20));
    assert_eq!(sender.send(&mapped, 1, 0).unwrap_err().kind(), ErrorKind::Timeout);
    mapped.fill(0);
    // The offer is still in the channel, and points at the buffer.
    assert_eq!(receiver.receive(&mut [0u32; 4000], 0, 0).unwrap_err().kind(), ErrorKind::Timeout);
}

#[test]
fn a_bad_argument_in_a_queue_strands_nothing() {
    let turn = Barrier::new(2);
    threads(2, |mut world| {
        let (peer, mut incoming, mut sum) = (1 - world.rank(), [0u8], [1u8]);
        let outcome = world.queue(|queue| {
            queue.receive(&mut incoming, peer, 0)?;
            queue.send(&[1u8], 9, 0).map(drop)
        });
        assert_eq!(outcome.unwrap_err().argument(), Some("peer"));
        world.all_reduce_in_place(&mut sum, Sum).unwrap();
        world.send(&sum, peer, 0).and_then(|()| world.receive(&mut incoming, peer, 0)).unwrap();
        assert_eq!(incoming, [2]);

        // A send that has begun cannot be taken back, and the error says what became of it. That
        // fails the communicator, so the peer does nothing meanwhile.
        turn.wait();
        let long = pattern(0, 1_000_000);
        let outcome = (peer == 1).then(|| {
            world.queue(|queue| queue.send(&long, peer, 0).and(queue.send(&long, 9, 0)).map(drop))
        });
        turn.wait();
        if let Some(outcome) = outcome {
            expect_error(outcome, ErrorKind::PeerLost, &["`peer` is 9"]);
        }
    });
}

#[test]
fn too_much_before_the_wanted_message_is_an_error() {
    let [mut sender, mut receiver] = local();
    let huge = vec![0u8; (1 << 30) + 1];
    let outcome = sender.queue(|queue| {
        queue.send(&huge, 1, 7)?;
        receiver.receive(&mut [0u8], 0, 1)
    });
    expect_error(outcome, ErrorKind::System, &["tag 7", "1073741824 bytes"]);
}
