//! The owned queue, receives from any rank, and the arithmetic that HCCL lacks.

use std::sync::mpsc::channel;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use oxccl::ReduceOp::{Avg, BitXor, Sum};
use oxccl::{Algorithm, ErrorKind, OwnedQueue, f16};
use oxccl_tests::{config, each, expect_refusal, local, threads};

fn queues<const N: usize>() -> [OwnedQueue; N] {
    local().map(OwnedQueue::new)
}

#[test]
fn calls_end_and_call_back_with_nobody_waiting() {
    let (queues, (sender, results)) = (queues::<3>(), channel());
    for queue in &queues {
        let (own, counts) = (vec![queue.rank() as u32; queue.rank() << 16], [0, 1 << 16, 2 << 16]);
        let request = queue.submit((own, vec![9; 3 << 16]), |call, (own, all)| {
            call.all_gather_v(own, all, &counts)
        });
        let sender = sender.clone();
        request.unwrap().then(move |buffers| sender.send(buffers.unwrap().1).unwrap());
    }
    for all in results.iter().take(3) {
        assert_eq!(all, [vec![1; 1 << 16], vec![2; 2 << 16]].concat());
    }
}

#[test]
fn a_callback_can_wait_for_one_that_it_adds() {
    let ([first, second], (sender, result)) = (queues(), channel());
    let sum = |queue: &OwnedQueue, value: u32| {
        queue.submit([value], |call, values| call.all_reduce_in_place(values, Sum)).unwrap()
    };
    let (first, added) = (Arc::new(first), Arc::new(Barrier::new(2)));
    let (inner_queue, inner_added) = (Arc::clone(&first), Arc::clone(&added));
    sum(&first, 1).then(move |outer| {
        let (inner_sender, inner) = channel();
        sum(&inner_queue, outer.unwrap()[0]).then(move |sum| inner_sender.send(sum).unwrap());
        inner_added.wait();
        sender.send(inner.recv().unwrap().unwrap()).unwrap();
    });
    sum(&second, 10).wait().unwrap();
    added.wait();
    sum(&second, 100).wait().unwrap();
    assert_eq!(result.recv_timeout(Duration::from_secs(60)), Ok([111]));
}

#[test]
fn closing_ends_waits_and_runs_callbacks() {
    let ([queue, _absent], (sender, result)) = (queues(), channel());
    let barrier = || queue.submit((), |call, ()| call.barrier());
    barrier().unwrap().then(move |outcome| sender.send(outcome).unwrap());
    let request = barrier().unwrap();
    assert!(!request.test().unwrap() && !request.wait_for(Duration::from_millis(1)).unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| assert_eq!(request.wait().unwrap_err().kind(), ErrorKind::Aborted));
        assert!(queue.close().unwrap_err().to_string().contains("a collective unfinished"));
    });
    assert_eq!(result.try_recv().unwrap().unwrap_err().kind(), ErrorKind::Aborted);
    assert!(barrier().unwrap_err().to_string().contains("this rank has left"));
}

#[test]
fn a_receive_from_any_rank_gets_past_other_tags_and_outlives_a_peer() {
    const LONG: usize = 300_000;
    threads(4, |mut world| match world.rank() {
        0 => {
            let mut seen = [0; 4];
            for _ in 0..6 {
                let mut message = [0; 2];
                let source = world.receive_any(&mut message, 7).unwrap();
                assert_eq!(message, [source as u64, seen[source]]);
                seen[source] += 1;
            }
            assert_eq!(seen, [0, 3, 3, 0]);
            let mut long = vec![0u8; LONG];
            world.receive(&mut long, 1, 8).unwrap();
            assert_eq!(world.receive_any(&mut long, 8).unwrap(), 2);
            assert_eq!(long, vec![2; LONG]);
            assert_eq!(world.receive_any(&mut long, 8).unwrap_err().kind(), ErrorKind::PeerLost);
        }
        3 => {}
        rank => {
            world.send(&vec![rank as u8; LONG], 0, 8).unwrap();
            (0..3).for_each(|turn| world.send(&[rank as u64, turn], 0, 7).unwrap());
        }
    });
}

#[test]
fn a_receive_that_names_the_sender_comes_first() {
    let [receiver, sender] = queues();
    let any = receiver.submit([0u8], |call, byte| call.receive_any(byte, 0)).unwrap();
    let named = receiver.submit([0u8], |call, byte| call.receive(byte, 1, 0)).unwrap();
    for byte in [1u8, 2] {
        sender.submit([byte], |call, byte| call.send(byte, 0, 0)).unwrap().wait().unwrap();
    }
    assert!(any.wait_for(Duration::MAX).unwrap());
    assert_eq!((any.source(), named.source()), (Some(1), None));
    assert_eq!((named.wait().unwrap(), any.wait().unwrap()), ([1], [2]));
}

#[test]
fn an_average_is_rounded_once_whatever_is_forced() {
    each(config().algorithm(Algorithm::RING).local(4).unwrap(), |mut world| {
        for len in [1, 100_003] {
            let mut values = vec![f16::from_f32(60000.0); len];
            world.all_reduce_in_place(&mut values, Avg).unwrap();
            assert!(values.iter().all(|value| value.to_f32() == 60000.0));
        }
        expect_refusal(world.all_reduce_in_place(&mut [1u8], Avg), "op", "");
        expect_refusal(world.all_reduce_in_place(&mut [1f32], BitXor), "op", "");
    });
}

#[test]
fn a_callback_can_wait_for_those_behind_it() {
    let ([first, second], (sender, result)) = (queues(), channel());
    let barrier = |queue: &OwnedQueue| queue.submit((), |call, ()| call.barrier()).unwrap();
    // Each callback waits for the next, and the last for nothing.
    let last = (0..3).fold(sender, |earlier, _| {
        let (sender, later) = channel::<u32>();
        barrier(&first).on_end(move || earlier.send(later.recv().unwrap() + 1).unwrap());
        sender
    });
    barrier(&first).on_end(move || last.send(1).unwrap());
    (0..4).for_each(|_| barrier(&second).wait().unwrap());
    assert_eq!(result.recv_timeout(Duration::from_secs(60)), Ok(4));
    first.close().unwrap();
}

#[test]
fn a_full_queue_waits_for_room() {
    const LIMIT: u32 = 16384;
    let [receiver, sender] = queues();
    let receive = || receiver.submit([0u32], |call, value| call.receive(value, 1, 0)).unwrap();
    let send = |value| sender.submit([value], |call, value| call.send(value, 0, 0)).unwrap();
    let mut requests: Vec<_> = (0..LIMIT).map(|_| receive()).collect();
    let give_up = || Err(Box::<dyn std::error::Error>::from("no room"));
    assert!(receiver.may_be_full() && receiver.wait_for_room(Duration::ZERO, give_up).is_err());
    let last = std::thread::scope(|scope| {
        let one_more = scope.spawn(|| (receive(), requests[0].has_ended()));
        std::thread::sleep(Duration::from_millis(50));
        send(0);
        let (request, had_room) = one_more.join().unwrap();
        assert!(had_room);
        request
    });
    requests.push(last);
    (1..=LIMIT).for_each(|value| drop(send(value)));
    for (request, value) in requests.into_iter().zip(0..) {
        assert_eq!(request.wait().unwrap(), [value]);
    }
}
