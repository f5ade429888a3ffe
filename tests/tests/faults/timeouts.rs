//! Ranks that are late or stopped. The timeout names them, and shows where all ranks were.

use std::time::Duration;

use oxccl::ErrorKind::Timeout;
use oxccl::OwnedQueue;
use oxccl::ReduceOp::Sum;
use oxccl_tests::{each, eventually};

use crate::crew::{self, serve};
use crate::waits::receive;
use crate::{Net, expect_cause, expect_error};

over_each_net! {
    a_rank_that_never_joins
    a_timeout_names_the_late_rank_and_not_the_one_awaited
    a_receive_times_out
    a_timeout_names_a_rank_that_stopped_within_the_call
    other_traffic_does_not_hide_a_timeout
    a_stopped_process
    a_timeout_follows_messages_to_the_rank_that_holds_all_up
    a_circle_of_receives_is_called_a_deadlock
    the_flight_record_of_a_job_that_is_stuck
    another_process_can_ask_for_the_flight_records
}

fn a_rank_that_never_joins(net: Net) {
    let id = uuid::Uuid::new_v4().to_string();
    let join =
        |rank, millis| net.config().join_timeout(Duration::from_millis(millis)).join(&id, rank, 4);
    let missing = if net == Net::Shm { "rank 0 did not join" } else { "master was not reached" };
    expect_error(join(1, 50), Timeout, &["rank 1 could not join", missing]);
    expect_error(join(0, 50), Timeout, &["ranks 1, 2, 3 did not join"]);
}

fn a_timeout_names_the_late_rank_and_not_the_one_awaited(net: Net) {
    let mut worlds = net.config().local(4).unwrap();
    let mut late = worlds.remove(2);
    let ready = std::sync::Barrier::new(3);
    each(worlds, |mut world| {
        // Rank 3 waits for rank 0, which is held up by rank 2.
        world.set_timeout(Duration::from_millis(if world.rank() == 3 { 1000 } else { 60_000 }));
        ready.wait();
        let outcome = match net {
            Net::Shm => world.reduce_in_place(&mut vec![0u8; 8 << 20], Sum, 0),
            // Over TCP a rank that only sends need not wait.
            _ => world.all_reduce_in_place(&mut vec![0u8; 4000], Sum),
        };
        expect_cause(outcome, Timeout, 2, &["reduce (call 1)", "rank 2 had not reached call 1"]);
    });
    expect_error(late.barrier(), Timeout, &["rank 2 had not reached"]);
}

fn a_receive_times_out(net: Net) {
    let mut worlds = net.config().timeout(Duration::from_millis(50)).local(2).unwrap();
    let outcome = worlds[0].receive(&mut [0u8], 1, 9);
    expect_error(outcome, Timeout, &["receive from rank 1 (tag 9)", "waiting for rank 1"]);
}

fn a_timeout_names_a_rank_that_stopped_within_the_call(net: Net) {
    let mut worlds = net.config().timeout(Duration::from_secs(2)).local(4).unwrap();
    let (mut stopped, mut buffer) = (worlds.pop().unwrap(), vec![0u8; 4 << 20]);
    let buffers = oxccl::raw::Buffers::One(&raw mut buffer[..]);
    let call = oxccl::raw::Call::new(oxccl::Operation::AllReduce, oxccl::DataType::Uint8, buffers);
    // SAFETY: the call is never driven again. Some ranks then wait for it, and some for those.
    unsafe { stopped.start_raw(&call, false) }.unwrap();
    each(worlds, |mut world| {
        let outcome = world.all_reduce_in_place(&mut vec![0u8; 4 << 20], Sum);
        expect_cause(outcome, Timeout, 3, &["rank 3 stopped within call 1"]);
    });
}

fn other_traffic_does_not_hide_a_timeout(net: Net) {
    let [busy, sink, _silent] = &net.local().map(OwnedQueue::new);
    let never = receive(busy, 1, 2, 0);
    never.set_timeout(Duration::from_millis(100));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| never.wait());
        let has_ended = (0..5000).any(|_| {
            let _ = busy.submit([1u8], |call, data| call.send(data, 1, 0));
            let _ = sink.submit([0u8], |call, data| call.receive(data, 0, 0));
            std::thread::sleep(Duration::from_millis(2));
            waiting.is_finished()
        });
        assert!(has_ended, "no timeout");
        expect_error(waiting.join().unwrap(), Timeout, &["waiting for rank 2"]);
    });
}

/// To its peers on other hosts, this is also a host that vanishes with its sockets open.
fn a_stopped_process(net: Net) {
    serve(|place| {
        let mut world = place.join();
        world.all_reduce_in_place(&mut [0f32; 5], Sum).unwrap();
        if place.rank == 2 {
            // SAFETY: it has no preconditions.
            unsafe { libc::raise(libc::SIGSTOP) };
        }
        world.set_timeout(Duration::from_secs(2));
        let own = format!("rank {} of \"world\": barrier (call 2)", place.rank);
        expect_cause(world.barrier(), Timeout, 2, &[&own, "rank 2 had", "all_reduce(5 fp32, sum)"]);
    });
    crew::start(net, 4, &[]).expect_success([0, 1, 3]);
}

fn a_timeout_follows_messages_to_the_rank_that_holds_all_up(net: Net) {
    let [mut first, second, third, _idle] = net.local();
    first.set_timeout(Duration::from_secs(2));
    each([first, second, third], |mut world| {
        let outcome = match world.rank() {
            0 => world.barrier(),
            rank => world.receive(&mut [0u8], rank + 1, 7),
        };
        expect_cause(outcome, Timeout, 3, &[]);
    });
}

fn a_circle_of_receives_is_called_a_deadlock(net: Net) {
    each(&mut net.local::<3>(), |world| {
        if world.rank() == 0 {
            world.set_timeout(Duration::from_secs(2));
        }
        let outcome = world.receive(&mut [0u8], (world.rank() + 1) % 3, 7);
        let circle =
            "waiting for rank 1, which waits for rank 2, which waits for rank 0: a deadlock";
        expect_error(outcome, Timeout, &[circle, "receive(1 uint8, from 2, tag 7)"]);
    });
}

fn the_flight_record_of_a_job_that_is_stuck(net: Net) {
    let mut worlds = net.config().name("stuck").local(3).unwrap();
    let monitor = worlds[0].monitor();
    // More calls than a rank remembers.
    each(&mut worlds, |world| (0..200).for_each(|_| world.broadcast(&mut [0i16; 3], 1).unwrap()));
    let mut late = worlds.pop().unwrap();
    let rows = [
        "rank 0 of \"stuck\"",
        "broadcast(3 int16, root 1): finished by ranks 0, 1, 2",
        "call 201",
        "all_gather(2 uint8): begun by ranks 0, 1; not reached by rank 2",
        "waiting for rank 2 in call 201",
        "not waiting",
    ];
    std::thread::scope(|scope| {
        for world in &mut worlds {
            scope.spawn(|| world.all_gather_in_place(&mut [0u8; 6]).unwrap());
        }
        let mut record = String::new();
        let is_shown = eventually(|| {
            record = monitor.flight_record().unwrap();
            rows.iter().all(|row| record.contains(row))
        });
        // Looking has done the job no harm.
        late.all_gather_in_place(&mut [0u8; 6]).unwrap();
        assert!(is_shown, "{record}");
    });
    drop((worlds, late));
    assert_eq!(monitor.flight_record(), None);
}

fn another_process_can_ask_for_the_flight_records(net: Net) {
    serve(|place| {
        let mut world = place.join();
        let mut group = world.split(0, 0).unwrap();
        match place.rank {
            2 => world.receive(&mut [0u8], 0, 7).unwrap(),
            _ => group.all_reduce_in_place(&mut [0f32; 5], Sum).unwrap(),
        }
    });
    let rows = [
        "rank 1 of \"world\"",
        "waiting for rank 0 to send tag 7",
        "rank 1 of \"world/0\"",
        "all_reduce(5 fp32, sum): begun by ranks 0, 1; not reached by rank 2",
    ];
    let (crew, mut records) = (crew::start(net, 3, &[]), String::new());
    let is_shown = eventually(|| {
        records = oxccl::flight_records(crew.process(1)).unwrap_or_else(|error| error.to_string());
        rows.iter().all(|row| records.contains(row))
    });
    assert!(is_shown, "{records}");
}
