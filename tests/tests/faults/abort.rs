//! Aborting from another thread, and what holds once a communicator has failed.

use std::time::Duration;

use oxccl::ErrorKind::{Aborted, Timeout};
use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, Communicator, Result};

use crate::{Net, expect_cause, expect_error};

over_each_net! {
    an_abort_ends_any_wait_on_every_rank
    an_abort_reaches_peers_while_its_own_rank_is_idle
    an_abort_during_large_calls
    nothing_touches_a_buffer_after_its_call_has_failed
}

fn an_abort_ends_any_wait_on_every_rank(net: Net) {
    let waits: [fn(&mut Communicator) -> Result<()>; 4] = [
        |world| world.barrier(),
        |world| world.receive(&mut [0u8], 2, 0),
        |world| world.send(&vec![0u8; 64 << 20], 2, 0),
        |world| world.queue(|queue| queue.barrier().map(drop)),
    ];
    for wait in waits {
        let [first, second, mut absent] = net.local();
        let monitor = second.monitor();
        std::thread::scope(|scope| {
            for mut world in [first, second] {
                scope.spawn(move || {
                    let words = ["rank 1 aborted the communicator: shutting\\ndown"];
                    expect_error(wait(&mut world), Aborted, &words);
                    expect_error(world.send(&[0u8], 2, 0), Aborted, &words);
                    expect_cause(world.barrier(), Aborted, 1, &words);
                });
            }
            std::thread::sleep(Duration::from_millis(50));
            monitor.abort("shutting\ndown");
            monitor.abort("only the first counts");
        });
        // On another host it may have the others' parts of this call before it has the news.
        let outcome = absent.barrier();
        let outcome =
            if net == Net::Shm { outcome } else { outcome.and_then(|()| absent.barrier()) };
        expect_error(outcome, Aborted, &["shutting"]);
    }
}

fn an_abort_reaches_peers_while_its_own_rank_is_idle(net: Net) {
    let [mut idle, mut peer] = net.local();
    idle.monitor().abort("idle");
    expect_error(peer.receive(&mut [0u8], 0, 0), Aborted, &["rank 0 aborted"]);
    // Neither of these would have to wait.
    expect_error(idle.send(&[0u8], 1, 0), Aborted, &["rank 0 aborted"]);
    expect_error(idle.broadcast(&mut [0u8], 0), Aborted, &["rank 0 aborted"]);
    let monitor = idle.monitor();
    drop(idle);
    monitor.abort("after it has gone");
}

/// Each rank spoils its buffer as soon as its call has failed, while peers may be reading it.
fn an_abort_during_large_calls(net: Net) {
    for round in 0..10 {
        net.threads(3, |mut world| {
            let (monitor, mut values) = (world.monitor(), Buffer::zeroed(200_000).unwrap());
            if world.rank() == round % 3 {
                std::thread::spawn(move || {
                    std::thread::sleep(Duration::from_micros(1700 * round as u64));
                    monitor.abort("a test");
                });
            }
            let error = loop {
                values.fill(1u32);
                match world.all_reduce_in_place(&mut values, Sum) {
                    Ok(()) => assert!(values.iter().all(|&value| value == 3)),
                    Err(error) => break error,
                }
            };
            values.fill(100);
            assert_eq!((error.kind(), error.rank()), (Aborted, Some(round % 3)), "{error}");
        });
    }
}

fn nothing_touches_a_buffer_after_its_call_has_failed(net: Net) {
    let [mut early, mut late] = net.local();
    let mut incoming = vec![0u8; 100_000];
    early.set_timeout(Duration::from_millis(20));
    let outcome = early.queue(|queue| queue.receive(&mut incoming, 1, 0).map(drop));
    expect_error(outcome, Timeout, &["rank 1"]);
    incoming.fill(5);
    // It may only have left this rank.
    let _ = late.send(&vec![9u8; 100_000], 0, 0);
    expect_error(late.barrier(), Timeout, &["rank 0 timed out"]);
    expect_error(early.barrier(), Timeout, &["barrier is refused"]);
    assert!(incoming.iter().all(|&byte| byte == 5));
}
