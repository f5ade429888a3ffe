//! Closing reports a failure that no call has, and only that.

use std::time::Duration;

use oxccl::ErrorKind::{Aborted, Cancelled, Mismatch, PeerLost, Timeout};
use oxccl::ReduceOp::Sum;
use oxccl::{Error, OwnedQueue, ProcessGroup, Result};
use oxccl_tests::each;

use crate::waits::send;
use crate::{Net, expect_error};

over_each_net! {
    two_roots_of_a_last_broadcast
    ranks_that_agree_close_in_any_order
    a_root_learns_what_its_receiver_found
    a_queued_call_that_failed_is_reported_once
    an_own_abort_and_an_unmatched_receive_are_not_failures
    closing_finishes_a_send_or_reports_it
    leaving_delivers_a_short_send_that_has_returned
    an_interrupted_close_waits_for_no_send
    closing_reports_a_send_that_another_took_with_it
    a_closed_process_group_refuses_calls
}

fn two_roots_of_a_last_broadcast(net: Net) {
    let mut ranks = net.local::<3>();
    let calls = [0, 1, 2].map(|root| ranks[root].broadcast(&mut [root as u8], root));
    // The first can only learn as it closes. A later one may find the first's data waiting.
    assert!(calls[0].is_ok());
    for (call, world) in calls.into_iter().zip(ranks) {
        expect_error(call.and(world.close()), Mismatch, &["root of call 1"]);
    }
}

fn ranks_that_agree_close_in_any_order(net: Net) {
    for root in 0..3 {
        let mut ranks = net.local::<3>();
        each(&mut ranks, |world| world.broadcast(&mut [7u8], root).unwrap());
        ranks.into_iter().for_each(|world| world.close().unwrap());
    }
    // The root's wait for a late rank has an end, and that rank still gets the data.
    let ([mut root, mut late], mut value) = (net.local(), [0u8]);
    root.broadcast(&mut [7u8], 0).and_then(|()| root.close()).unwrap();
    late.broadcast(&mut value, 0).and_then(|()| late.close()).unwrap();
    assert_eq!(value, [7]);
}

fn a_root_learns_what_its_receiver_found(net: Net) {
    let [master, other] = net.local().map(ProcessGroup::from);
    master.broadcast(&mut [&mut [1u8, 2]]).unwrap();
    expect_error(other.broadcast(&mut [&mut [0u8]]), Mismatch, &["count"]);
    expect_error(master.close(), Mismatch, &["count"]);
    other.close().unwrap();
}

fn a_queued_call_that_failed_is_reported_once(net: Net) {
    for is_awaited in [false, true] {
        let [queue, peer] = net.local().map(OwnedQueue::new);
        let request = queue.submit([1u8], |call, one| call.all_reduce_in_place(one, Sum)).unwrap();
        drop(peer);
        while !queue.drain(Duration::from_secs(1)).unwrap() {}
        assert!(request.poll().unwrap());
        let outcome = if is_awaited { request.wait().map(drop) } else { queue.close() };
        expect_error(outcome, PeerLost, &["all_reduce", "rank 1 left"]);
        queue.close().unwrap();
    }
}

fn an_own_abort_and_an_unmatched_receive_are_not_failures(net: Net) {
    let [queue, _peer] = net.local().map(OwnedQueue::new);
    queue.submit((), |call, ()| call.barrier()).unwrap();
    queue.monitor().abort("enough");
    while !queue.drain(Duration::from_secs(1)).unwrap() {}
    queue.close().unwrap();

    let [queue, peer] = net.local().map(OwnedQueue::new);
    let request = queue.submit([0u8], |call, byte| call.receive(byte, 1, 0)).unwrap();
    peer.close().unwrap();
    while !request.poll().unwrap() {}
    queue.close().unwrap();
}

const LONG: usize = 32 << 20;

fn leaving_delivers_a_short_send_that_has_returned(net: Net) {
    let ([queue, mut late], mut found) = (net.local(), [0u8]);
    let queue = OwnedQueue::new(queue);
    send(&queue, vec![7; LONG], 1, 0);
    send(&queue, vec![5], 1, 1).wait().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| queue.leave());
        std::thread::sleep(Duration::from_millis(200));
        late.receive(&mut found, 0, 1).unwrap();
    });
    assert_eq!(found, [5]);
}

fn an_interrupted_close_waits_for_no_send(net: Net) {
    type Leave = fn(&OwnedQueue, Duration, fn() -> Result<()>) -> Result<()>;
    let ways: [Leave; 2] = [OwnedQueue::close_in_slices, OwnedQueue::leave_in_slices];
    for leave in ways {
        let [queue, _idle] = net.local().map(OwnedQueue::new);
        let long = send(&queue, vec![7; LONG], 1, 0);
        send(&queue, vec![5], 1, 1).wait().unwrap();
        let interrupted = leave(&queue, Duration::ZERO, || Err(Error::cancelled("wait")));
        assert_eq!(interrupted.unwrap_err().kind(), Cancelled);
        // A send that had been waited for would have timed out.
        expect_error(long.wait(), Aborted, &["has left"]);
    }
}

fn closing_reports_a_send_that_another_took_with_it(net: Net) {
    let [queue, gone, _living] = net.local().map(OwnedQueue::new);
    [1, 2].into_iter().for_each(|peer| _ = send(&queue, vec![7; LONG], peer, 0));
    drop(gone);
    expect_error(queue.close(), PeerLost, &["rank 1"]);
}

fn closing_finishes_a_send_or_reports_it(net: Net) {
    let [queue, mut late] = net.local();
    let (queue, mut found) = (OwnedQueue::new(queue), vec![0u8; LONG]);
    send(&queue, vec![7; LONG], 1, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| queue.close().unwrap());
        // Longer than the second that receives get.
        std::thread::sleep(Duration::from_millis(1500));
        late.receive(&mut found, 0, 0).unwrap();
    });
    assert!(found.iter().all(|&byte| byte == 7));

    let [queue, _never] = net.local().map(OwnedQueue::new);
    send(&queue, vec![7; LONG], 1, 0);
    queue.set_timeout(Duration::from_millis(50)).unwrap();
    expect_error(queue.close(), Timeout, &["send to rank 1"]);
}

fn a_closed_process_group_refuses_calls(net: Net) {
    let [closed, other] = net.local().map(ProcessGroup::from);
    closed.close().and_then(|()| closed.close()).unwrap();
    expect_error(closed.broadcast(&mut [&mut [0u8]]), Aborted, &["is closed"]);
    expect_error(other.broadcast(&mut [&mut [0u8]]), PeerLost, &["rank 0 left"]);
}
