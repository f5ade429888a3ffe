//! Only a wait times out, and every wait ends.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

use oxccl::ErrorKind::{Cancelled, PeerLost, Timeout};
use oxccl::{OwnedQueue, OwnedRequest, Result};
use oxccl_tests::kill_self;

use crate::crew::run_and_lose;
use crate::{Net, expect_cause, expect_error};

over_each_net! {
    messages_that_nobody_waits_for_outlive_the_timeout
    each_kind_of_wait_for_a_message_times_out
    traffic_from_the_same_peer_does_not_hide_a_timeout
    a_standing_receive_fails_nothing_when_its_peer_leaves
    a_poll_or_a_callback_learns_that_the_peer_has_left
    a_receive_from_any_rank_names_a_rank_that_died
    a_receive_from_any_rank_names_a_rank_that_panicked
    a_receive_from_any_rank_outlasts_ranks_that_leave
    a_cancelled_receive_takes_no_message
    only_a_receive_with_no_message_can_be_cancelled
    a_call_may_have_a_longer_timeout_than_its_group
    a_call_may_have_a_shorter_timeout_than_its_group
    a_wait_with_a_longer_limit_outlasts_the_timeout_of_a_collective
}

/// A timeout that only calls which are meant to time out are given.
const BRIEF: Duration = Duration::from_millis(50);
const AMPLE: Duration = Duration::from_secs(60);

/// Too long for any buffer on the way, so that its send needs its receive.
const LONG: usize = 48 << 20;

pub fn receive(queue: &OwnedQueue, len: usize, peer: usize, tag: u32) -> OwnedRequest<Vec<u8>> {
    queue.submit(vec![0; len], |call, data| call.receive(data, peer, tag)).unwrap()
}

pub fn receive_any(queue: &OwnedQueue, len: usize, tag: u32) -> OwnedRequest<Vec<u8>> {
    queue.submit(vec![0; len], |call, data| call.receive_any(data, tag)).unwrap()
}

pub fn send(queue: &OwnedQueue, data: Vec<u8>, peer: usize, tag: u32) -> OwnedRequest<Vec<u8>> {
    queue.submit(data, |call, data| call.send(data, peer, tag)).unwrap()
}

fn barrier(queue: &OwnedQueue) -> OwnedRequest<()> {
    queue.submit((), |call, ()| call.barrier()).unwrap()
}

/// Polls `request` until it has ended, and never waits for it.
pub fn poll<B: Send + 'static>(request: &OwnedRequest<B>) -> Result<()> {
    for _ in 0..60_000 {
        if request.test()? {
            return Ok(());
        }
        sleep(Duration::from_millis(1));
    }
    panic!("it never ended");
}

fn messages_that_nobody_waits_for_outlive_the_timeout(net: Net) {
    let [queue, _, peer] = &net.local().map(OwnedQueue::new);
    let [idle, polled, limited, called] = [0, 1, 2, 3].map(|tag| receive(queue, 1, 2, tag));
    let (any, unwanted) = (receive_any(queue, 1, 4), send(queue, vec![5; LONG], 2, 5));
    called.on_end(|| ());
    queue.set_timeout(BRIEF).unwrap();
    assert!(!limited.wait_for(6 * BRIEF).unwrap());
    for _ in 0..60 {
        assert!(!polled.test().unwrap() && !limited.wait_for(Duration::ZERO).unwrap());
        sleep(BRIEF / 10);
    }
    queue.set_timeout(AMPLE).unwrap();

    assert!(receive(peer, LONG, 0, 5).wait().unwrap() == unwanted.wait().unwrap());
    for (request, tag) in [idle, polled, limited, called, any].into_iter().zip(0..) {
        send(peer, vec![tag + 1], 0, tag.into());
        assert_eq!(request.wait().unwrap(), [tag + 1]);
    }
}

fn each_kind_of_wait_for_a_message_times_out(net: Net) {
    type Wait = fn(&OwnedQueue) -> Result<()>;
    let waits: [(Wait, &str); 4] = [
        (|queue| receive(queue, 1, 2, 7).wait().map(drop), "receive from rank 2 (tag 7)"),
        (|queue| send(queue, vec![0; LONG], 2, 7).wait().map(drop), "send to rank 2 (tag 7)"),
        (|queue| receive_any(queue, 1, 7).wait().map(drop), "receive from any rank (tag 7)"),
        (|queue| queue.drain(Duration::MAX).and(queue.close()), "receive from rank 2 (tag 3)"),
    ];
    for (wait, subject) in waits {
        let [queue, _others @ ..] = &net.local::<3>().map(OwnedQueue::new);
        let _standing = receive(queue, 1, 2, 3);
        queue.set_timeout(BRIEF).unwrap();
        expect_error(wait(queue), Timeout, &[subject, "timed out after 50ms"]);
    }

    let ([mut world, _others @ ..], mut never) = (net.local::<3>(), [0u8]);
    world.set_timeout(BRIEF);
    let outcome = world.queue(|queue| queue.receive(&mut never, 2, 7).map(drop));
    expect_error(outcome, Timeout, &["receive from rank 2 (tag 7)"]);
}

fn traffic_from_the_same_peer_does_not_hide_a_timeout(net: Net) {
    let [queue, _, peer] = &net.local().map(OwnedQueue::new);
    let (never, has_ended) = (receive(queue, 1, 2, 7), AtomicBool::new(false));
    never.set_timeout(4 * BRIEF);
    scope(|scope| {
        scope.spawn(|| {
            let exchange = || {
                peer.submit([1u8], |call, data| call.send(data, 0, 0))?;
                queue.submit([0u8], |call, data| call.receive(data, 2, 0))?.wait()
            };
            let start = std::time::Instant::now();
            while !has_ended.load(Relaxed) && exchange().is_ok() {
                assert!(start.elapsed() < AMPLE, "no timeout");
            }
        });
        let outcome = never.wait();
        has_ended.store(true, Relaxed);
        expect_error(outcome, Timeout, &["receive from rank 2 (tag 7)"]);
    });
}

fn a_standing_receive_fails_nothing_when_its_peer_leaves(net: Net) {
    let [world, _second, mut root] = net.local();
    let queue = OwnedQueue::new(world);
    let standing = receive(&queue, 1, 2, 7);
    root.broadcast(&mut [5u8], 2).unwrap();
    drop(root);
    // Long enough for its loss to be noticed on any transport.
    sleep(Duration::from_millis(1200));
    let last = queue.submit([0u8], |call, value| call.broadcast(value, 2));
    assert_eq!(last.and_then(OwnedRequest::wait).unwrap(), [5]);
    expect_error(standing.wait(), PeerLost, &["(tag 7)", "rank 2 left"]);
}

fn a_poll_or_a_callback_learns_that_the_peer_has_left(net: Net) {
    type Look = fn(OwnedRequest<Vec<u8>>) -> Result<()>;
    let looks: [Look; 3] = [
        |request| poll(&request),
        |request| request.wait_for(AMPLE).map(drop),
        |request| {
            let (sender, outcome) = std::sync::mpsc::channel();
            request.then(move |data| sender.send(data.map(drop)).unwrap());
            outcome.recv_timeout(AMPLE).unwrap()
        },
    ];
    for look in looks {
        let [queue, _second, peer] = net.local().map(OwnedQueue::new);
        let request = receive(&queue, 1, 2, 7);
        drop(peer);
        expect_error(look(request), PeerLost, &["rank 2 left"]);
    }
}

/// Rank 6 is no neighbour of rank 0, and has had no dealings with it. The others stay.
fn a_receive_from_any_rank_names_a_rank_that_died(net: Net) {
    run_and_lose(net, 12, 6, |mut world| {
        let mut survivors = world.split(u32::from(world.rank() == 6), 0).unwrap();
        match world.rank() {
            0 => {
                let words = ["receive from any rank", "rank 6 exited or was killed"];
                expect_cause(world.receive_any(&mut [0u8], 7), PeerLost, 6, &words);
            }
            6 => kill_self(),
            _ => {}
        }
        survivors.barrier().unwrap();
    });
}

fn a_receive_from_any_rank_names_a_rank_that_panicked(net: Net) {
    let [mut server, _second, worker] = net.local();
    let crash = move || {
        let _dropped_while_unwinding = worker;
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(std::thread::spawn::<_, ()>(crash).join().is_err());
    let outcome = server.receive_any(&mut [0u8], 7);
    expect_error(outcome, PeerLost, &["rank 2 left the communicator", "after a panic"]);
}

fn a_receive_from_any_rank_outlasts_ranks_that_leave(net: Net) {
    let mut worlds = net.config().local(14).unwrap();
    let (server, mut last) = (OwnedQueue::new(worlds.remove(0)), worlds.pop().unwrap());
    let request = receive_any(&server, 1, 7);
    drop(worlds);
    assert!(!request.wait_for(Duration::from_millis(1500)).unwrap());
    last.send(&[1u8], 0, 7).unwrap();
    drop(last);
    assert!(request.wait_for(AMPLE).unwrap() && request.source() == Some(13));
    expect_error(receive_any(&server, 1, 7).wait(), PeerLost, &["any rank"]);
}

fn a_cancelled_receive_takes_no_message(net: Net) {
    let [world, _second, mut peer] = net.local();
    let queue = OwnedQueue::new(world);
    let (first, second, any) =
        (receive(&queue, 1, 2, 7), receive(&queue, 1, 2, 7), receive_any(&queue, 1, 7));
    assert!(!first.wait_for(BRIEF).unwrap());
    scope(|scope| {
        let waiting = scope.spawn(|| first.wait_for(Duration::MAX));
        assert!(first.cancel() && any.cancel() && !first.cancel());
        let outcome = waiting.join().unwrap();
        expect_error(outcome, Cancelled, &["receive from rank 2 (tag 7) was cancelled"]);
    });
    expect_error(any.wait(), Cancelled, &["receive from any rank"]);
    (1..=2u8).for_each(|value| peer.send(&[value], 0, 7).unwrap());
    assert_eq!(second.wait().unwrap(), [1]);
    assert_eq!(receive(&queue, 1, 2, 7).wait().unwrap(), [2]);

    let mut untouched = [9u8];
    let outcome = peer.queue(|scoped| {
        let request = scoped.receive(&mut untouched, 0, 7)?;
        assert!(request.cancel());
        send(&queue, vec![3], 2, 7).wait()?;
        expect_error(request.wait(), Cancelled, &["was cancelled"]);
        Ok(())
    });
    outcome.unwrap();
    let mut value = [0u8];
    peer.receive(&mut value, 0, 7).unwrap();
    assert_eq!((untouched, value), ([9], [3]));
    queue.close().unwrap();
}

fn only_a_receive_with_no_message_can_be_cancelled(net: Net) {
    let [queue, second, peer] = &net.local().map(OwnedQueue::new);
    let (sent, collective) = (send(peer, vec![1; LONG], 0, 7), barrier(queue));
    assert!(!sent.cancel() && !collective.cancel());
    // Whichever comes first, the message is received exactly once.
    let mut request = receive(queue, LONG, 2, 7);
    while !request.test().unwrap() && request.cancel() {
        request = receive(queue, LONG, 2, 7);
    }
    assert!(request.wait().unwrap() == sent.wait().unwrap());
    [barrier(second), barrier(peer), collective].into_iter().for_each(|one| one.wait().unwrap());
}

fn a_call_may_have_a_longer_timeout_than_its_group(net: Net) {
    let [queue, second, peer] = &net.local().map(OwnedQueue::new);
    let (collective, message) = (barrier(queue), receive(queue, 1, 2, 7));
    collective.set_timeout(AMPLE);
    message.set_timeout(AMPLE);
    queue.set_timeout(BRIEF).unwrap();
    scope(|scope| {
        scope.spawn(|| {
            sleep(10 * BRIEF);
            send(peer, vec![1], 0, 7).wait().unwrap();
            [barrier(second), barrier(peer)].into_iter().for_each(|one| one.wait().unwrap());
        });
        message.wait().and(collective.wait()).unwrap();
    });
    expect_error(barrier(queue).wait(), Timeout, &["timed out after 50ms"]);
}

fn a_call_may_have_a_shorter_timeout_than_its_group(net: Net) {
    // It runs with nobody waiting, and it does not shorten that of a call beside it.
    let [queue, _second, peer] = &net.local().map(OwnedQueue::new);
    let (timed, other) = (receive(queue, 1, 2, 7), receive(queue, 1, 2, 8));
    timed.set_timeout(BRIEF);
    scope(|scope| {
        scope.spawn(|| (sleep(6 * BRIEF), send(peer, vec![1], 0, 8)).1);
        other.wait().unwrap();
    });
    let collective = barrier(queue);
    collective.set_timeout(BRIEF);
    expect_error(poll(&collective), Timeout, &["after 50ms", "had not reached call 1"]);

    // It also counts while the call is queued behind another.
    let [queue, _others @ ..] = &net.local::<3>().map(OwnedQueue::new);
    let [_, behind] = [(); 2].map(|()| barrier(queue));
    behind.set_timeout(BRIEF);
    expect_error(behind.wait(), Timeout, &["after 50ms", "had not reached call 1"]);

    let ([mut world, _others @ ..], mut never) = (net.local::<3>(), [0u8]);
    let outcome =
        world.queue(|queue| queue.receive(&mut never, 2, 7).map(|one| one.set_timeout(BRIEF)));
    expect_error(outcome, Timeout, &["(tag 7)", "after 50ms"]);
}

fn a_wait_with_a_longer_limit_outlasts_the_timeout_of_a_collective(net: Net) {
    let [queue, second, peer] = &net.local().map(OwnedQueue::new);
    queue.set_timeout(Duration::from_secs(1)).unwrap();
    let collective = barrier(queue);
    scope(|scope| {
        scope.spawn(|| {
            sleep(Duration::from_secs(2));
            [barrier(second), barrier(peer)].into_iter().for_each(|one| one.wait().unwrap());
        });
        assert!(collective.wait_for(AMPLE).unwrap());
    });
}
