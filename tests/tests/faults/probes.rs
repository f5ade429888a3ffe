//! A probe finds the message that a receive would, and its wait ends as a receive's does.

use std::thread::sleep;
use std::time::Duration;

use oxccl::ErrorKind::{InvalidArgument, PeerLost, Timeout};
use oxccl::{DataType, MessageQuery, OwnedQueue};
use oxccl_tests::kill_self;

use crate::crew::run_and_lose;
use crate::waits::{receive, receive_any, send};
use crate::{Net, expect_error};

over_each_net! {
    probes_and_receives_follow_a_model
    a_probe_passes_over_a_message_that_an_earlier_receive_takes
    a_probe_passes_over_a_message_that_a_receive_from_any_rank_takes
    a_probe_times_out
    trying_a_probe_fails_for_a_rank_that_died_and_not_for_one_that_left
}

/// Inline, short, staged, and past the allowance for unexpected messages.
const LENGTHS: [usize; 6] = [0, 1, 300, 2000, 70_000, 3 << 20];

/// Each sender's messages: a tag and the data.
fn messages(sender: usize) -> Vec<(u32, Vec<u16>)> {
    let mut random = fastrand::Rng::with_seed(sender as u64);
    let message = |serial: u16| {
        let length = LENGTHS[random.usize(..if serial % 20 == 3 { 6 } else { 5 })];
        (random.u32(..4) * (u32::MAX / 3), vec![serial; length])
    };
    (0..60).map(message).collect()
}

fn probes_and_receives_follow_a_model(net: Net) {
    net.threads(3, |mut world| {
        let mut unread = [vec![], messages(1), messages(2)];
        if world.rank() > 0 {
            let own = &unread[world.rank()];
            let send_all = world.queue(|queue| {
                own.iter().try_for_each(|(tag, data)| queue.send(data, 0, *tag).map(drop))
            });
            return send_all.and_then(|()| world.barrier()).unwrap();
        }
        let mut random = fastrand::Rng::with_seed(0);
        while let Some(sender) =
            random.choice(Vec::from_iter((1..3).filter(|&it| !unread[it].is_empty())))
        {
            let tag = unread[sender][random.usize(..unread[sender].len())].0;
            let (peer, tag) = (random.bool().then_some(sender), random.bool().then_some(tag));
            let found = match random.bool() {
                true => world.probe(peer, tag).unwrap(),
                false => std::iter::repeat_with(|| world.try_probe(peer, tag).unwrap())
                    .flatten()
                    .next()
                    .unwrap(),
            };
            assert_eq!(found.source, peer.unwrap_or(found.source));
            let unread = &mut unread[found.source];
            let oldest = unread.iter().position(|one| one.0 == tag.unwrap_or(one.0)).unwrap();
            let (tag, data) = &unread[oldest];
            assert_eq!(
                (found.tag, found.data_type, found.count),
                (*tag, DataType::Uint16, data.len())
            );
            if random.bool() {
                let mut received = vec![0u16; found.count];
                world.receive(&mut received, found.source, found.tag).unwrap();
                assert!(received == unread.remove(oldest).1);
            }
        }
        assert_eq!(world.try_probe(None, None).unwrap(), None);
        world.barrier().unwrap();
    });
}

fn a_probe_passes_over_a_message_that_an_earlier_receive_takes(net: Net) {
    let [first, second] = net.local().map(OwnedQueue::new);
    let (probe, whole) = (MessageQuery::probe(None), MessageQuery::receive(5));
    let earlier = receive(&first, 1, 1, 5);
    let later = [&probe, &whole].map(|query| first.query(query, Some(1), Duration::ZERO).unwrap());
    let sends = [vec![1], vec![2; 5 << 20]].map(|data| send(&second, data, 0, 5));
    assert_eq!(earlier.wait().unwrap(), [1]);
    later.into_iter().for_each(|request| request.wait().unwrap());
    let ((probed, nothing), (received, data)) =
        (probe.take_answer().unwrap(), whole.take_answer().unwrap());
    assert_eq!((probed, probed.count, nothing), (received, 5 << 20, vec![]));
    assert!(sends.map(|send| send.wait().unwrap())[1] == data);
}

fn a_probe_passes_over_a_message_that_a_receive_from_any_rank_takes(net: Net) {
    let [first, second] = net.local().map(OwnedQueue::new);
    let (earlier, probe) = (receive_any(&first, 1, 5), MessageQuery::probe(Some(5)));
    let later = first.query(&probe, Some(1), Duration::ZERO).unwrap();
    [1, 2].into_iter().for_each(|len| _ = send(&second, vec![7; len], 0, 5).wait().unwrap());
    later.wait().unwrap();
    assert_eq!((earlier.wait().unwrap(), probe.take_answer().unwrap().0.count), (vec![7], 2));
}

fn a_probe_times_out(net: Net) {
    let [mut first, _second] = net.local();
    expect_error(first.probe(Some(2), None), InvalidArgument, &["`peer` is 2"]);
    first.set_timeout(Duration::from_millis(50));
    expect_error(first.probe(Some(1), None), Timeout, &["from rank 1 (any tag)"]);
}

fn trying_a_probe_fails_for_a_rank_that_died_and_not_for_one_that_left(net: Net) {
    run_and_lose(net, 3, 2, |mut world| match world.rank() {
        0 => {
            world.receive(&mut [0u8], 1, 0).unwrap();
            for _ in 0..10 {
                assert_eq!(world.try_probe(Some(1), None).unwrap(), None);
                sleep(Duration::from_millis(10));
            }
            world.send(&[0u8], 2, 0).unwrap();
            let tries = (0..60_000).try_for_each(|_| {
                sleep(Duration::from_millis(1));
                world.try_probe(None, None).map(drop)
            });
            expect_error(tries, PeerLost, &["rank 2 exited or was killed"]);
        }
        1 => world.send(&[0u8], 0, 0).unwrap(),
        _ => {
            world.receive(&mut [0u8], 0, 0).unwrap();
            kill_self()
        }
    });
}
