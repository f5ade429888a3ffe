//! How far a sender can run ahead of its receiver.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use oxccl::ErrorKind::System;
use oxccl::OwnedQueue;

use crate::crew::run;
use crate::waits::{poll, receive, receive_any, send};
use crate::{Net, expect_error};

over_each_net! {
    short_sends_return_with_no_receive_posted
    short_sends_return_behind_a_long_one
    short_sends_arrive_after_their_sender_has_exited
    messages_of_all_lengths_keep_their_order
    a_receive_for_another_tag_keeps_the_back_pressure
    a_polled_receive_gets_past_long_messages
    a_flood_of_short_messages_waits_for_its_receiver
    a_wait_behind_too_much_names_the_message_in_its_way
    thousands_of_tags_are_matched_in_any_order
}

/// The manual's limits.
const SHORT_SENDS: usize = 1024;
const SHORT_BYTES: usize = 2048;

/// Too long for any buffer on the way.
const LONG: usize = 48 << 20;

fn message(number: usize, len: usize) -> Vec<u8> {
    (0..len).map(|index| (number * 7 + number / 256 + index) as u8).collect()
}

/// One thread is both ends, so a send that waited would time out.
fn short_sends_return_with_no_receive_posted(net: Net) {
    // With more than 37 ranks a header holds less than a short message.
    for size in [3, if net == Net::Shm { 40 } else { 4 }] {
        let mut worlds = net.config().local(size).unwrap();
        for (len, peer) in [(0, 1), (8, 2), (SHORT_BYTES, 1), (SHORT_BYTES, 2)] {
            let ends = [(0, peer), (peer, 0)];
            for ((from, to), number) in (0..SHORT_SENDS).flat_map(|n| ends.map(|end| (end, n))) {
                worlds[from].send(&message(number, len), to, 3).unwrap();
            }
            for ((from, to), number) in (0..SHORT_SENDS).flat_map(|n| ends.map(|end| (end, n))) {
                let mut data = vec![0u8; len];
                worlds[to].receive(&mut data, from, 3).unwrap();
                assert!(data == message(number, len), "message {number} of {len} bytes");
            }
        }
    }
}

fn short_sends_return_behind_a_long_one(net: Net) {
    net.threads(3, |world| {
        // Ranks 0 and 2 send to each other, and rank 1 to itself.
        let (peer, queue) = (2 - world.rank(), OwnedQueue::new(world));
        let long = send(&queue, vec![9; LONG], peer, 0);
        for number in 0..SHORT_SENDS {
            send(&queue, message(number, SHORT_BYTES), peer, 0).wait().unwrap().fill(0);
        }
        assert!(receive(&queue, LONG, peer, 0).wait().unwrap() == vec![9; LONG]);
        long.wait().unwrap();
        for number in 0..SHORT_SENDS {
            let data = receive(&queue, SHORT_BYTES, peer, 0).wait().unwrap();
            assert!(data == message(number, SHORT_BYTES), "message {number}");
        }
    });
}

fn short_sends_arrive_after_their_sender_has_exited(net: Net) {
    run(net, 3, |mut world| {
        let mut others = world.split(0, 0).unwrap();
        let (rank, numbers) = (world.rank(), 0..SHORT_SENDS / 2);
        if rank == 0 {
            for (number, peer) in numbers.flat_map(|number| [(number, 1), (number, 2)]) {
                world.send(&message(number + peer, 100), peer, number as u32).unwrap();
            }
            std::process::exit(0);
        }
        others.receive(&mut [0u8], 0, 0).unwrap_err();
        for number in numbers.rev() {
            let mut data = [0u8; 100];
            world.receive(&mut data, 0, number as u32).unwrap();
            assert!(data[..] == message(number + rank, 100));
        }
    });
}

/// The receiver falls behind and catches up, so messages go now by one way and now by another.
fn messages_of_all_lengths_keep_their_order(net: Net) {
    net.threads(3, |mut world| {
        let (mut random, mut own) = (fastrand::Rng::with_seed(1), fastrand::Rng::with_seed(2));
        for number in 0..6000 {
            let longest =
                [16, SHORT_BYTES + 200, 40_000][random.usize(..60).saturating_sub(40).div_ceil(18)];
            let expected = message(number, random.usize(..longest));
            if world.rank() == 0 {
                (1..3).for_each(|peer| world.send(&expected, peer, 0).unwrap());
                continue;
            }
            if own.u32(..300) == 0 {
                sleep(Duration::from_millis(2));
            }
            let mut data = vec![0u8; expected.len()];
            match own.bool() {
                true => world.receive(&mut data, 0, 0).unwrap(),
                false => assert_eq!(world.receive_any(&mut data, 0).unwrap(), 0),
            }
            assert!(data == expected, "message {number}");
        }
    });
}

fn a_receive_for_another_tag_keeps_the_back_pressure(net: Net) {
    const BATCHES: u8 = 4;
    let [mut producer, _second, consumer] = net.local();
    let (queue, sent) = (OwnedQueue::new(consumer), AtomicU8::new(0));
    let (standing, any) = (receive(&queue, 1, 0, 1), receive_any(&queue, 1, 2));
    scope(|scope| {
        scope.spawn(|| {
            for number in 0..BATCHES {
                producer.send(&vec![number; LONG], 2, 0).unwrap();
                sent.fetch_add(1, Relaxed);
            }
            (1..=2u8).for_each(|tag| producer.send(&[tag], 2, tag.into()).unwrap());
        });
        for number in 0..BATCHES {
            assert!(
                !standing.wait_for(Duration::from_millis(250)).unwrap() && !any.test().unwrap()
            );
            assert!(sent.load(Relaxed) <= number, "the producer is ahead of batch {number}");
            assert!(receive(&queue, LONG, 0, 0).wait().unwrap() == vec![number; LONG]);
        }
    });
    assert_eq!([standing.wait().unwrap(), any.wait().unwrap()], [[1], [2]]);
}

fn a_polled_receive_gets_past_long_messages(net: Net) {
    let [sender, _second, receiver] = &net.local().map(OwnedQueue::new);
    // The wanted message is still queued, or else has been sent and lies behind another.
    for (len, count) in [(8 << 20, 3), (1, 4200)] {
        for is_from_any in [false, true] {
            let wanted =
                if is_from_any { receive_any(receiver, 1, 1) } else { receive(receiver, 1, 0, 1) };
            (0..count).for_each(|number| _ = send(sender, vec![number as u8; len], 2, 0));
            assert!(!wanted.wait_for(Duration::from_millis(50)).unwrap());
            send(sender, vec![1], 2, 1);
            poll(&wanted).unwrap();
            for number in 0..count {
                assert!(receive(receiver, len, 0, 0).wait().unwrap() == vec![number as u8; len]);
            }
        }
    }
}

/// More than a rank would hold, while another thread waits for a message with another tag.
fn a_flood_of_short_messages_waits_for_its_receiver(net: Net) {
    const COUNT: u32 = 17_000;
    let [mut producer, _second, consumer] = net.local();
    let queue = OwnedQueue::new(consumer);
    let stop = receive(&queue, 1, 0, 1);
    scope(|scope| {
        scope.spawn(|| stop.wait().unwrap());
        (0..COUNT).for_each(|number| producer.send(&[number], 2, 0).unwrap());
        producer.send(&[1u8], 2, 1).unwrap();
        sleep(Duration::from_millis(300));
        for number in 0..COUNT {
            let request = queue.submit([0u32], |call, value| call.receive(value, 0, 0));
            assert_eq!(request.unwrap().wait().unwrap(), [number]);
        }
    });
}

fn a_wait_behind_too_much_names_the_message_in_its_way(net: Net) {
    let [sender, _second, receiver] = &net.local().map(OwnedQueue::new);
    send(sender, vec![0; (1 << 30) + 1], 2, 7);
    let request = receive(receiver, 1, 0, 1);
    // Meanwhile the envelope comes.
    assert!(!request.wait_for(Duration::from_millis(300)).unwrap());
    request.set_timeout(Duration::from_secs(1));
    expect_error(request.wait(), System, &["(tag 1)", "tag 7", "1073741824 bytes"]);
}

fn thousands_of_tags_are_matched_in_any_order(net: Net) {
    const COUNT: u32 = 3000;
    let [sender, _second, receiver] = &net.local().map(OwnedQueue::new);
    let mut tags: Vec<u32> = (0..COUNT).map(|number| number.wrapping_mul(0x0101_0101)).collect();
    let mut random = fastrand::Rng::with_seed(3);
    let post = |&tag: &u32| match tag % 3 {
        0 => (tag, receive_any(receiver, 4, tag)),
        _ => (tag, receive(receiver, 4, 0, tag)),
    };
    // Half of the receives come before their messages, and half after.
    let (early, late) = tags.split_at(COUNT as usize / 2);
    let (mut requests, late): (Vec<_>, _) = (early.iter().map(post).collect(), late.to_vec());
    random.shuffle(&mut tags);
    tags.iter().for_each(|&tag| _ = send(sender, tag.to_le_bytes().into(), 2, tag));
    requests.extend(late.iter().map(post));
    for (tag, request) in requests {
        assert_eq!(request.wait().unwrap(), tag.to_le_bytes());
    }
}
