//! A repeated call allocates nothing, and a communicator gives back all that it took.

use oxccl::ReduceOp::Sum;
use oxccl::{Buffer, Communicator, Result};
use oxccl_tests::threads;

use crate::crew::{self, serve};
use crate::usage::{ALLOCATIONS, Usage};
use crate::{Net, amount, is_time_up, time_limit};

over_each_net!(communicators_leak_nothing);

fn step(world: &mut Communicator, input: &[f32], output: &mut [f32]) -> Result<()> {
    let (peer, counts) = (1 - world.rank(), [input.len() / 2; 2]);
    world.all_reduce(input, output, Sum)?;
    world.broadcast(output, 0)?;
    world.all_to_all_v(input, &counts, output, &counts)?;
    world.barrier()?;
    if peer == 1 { world.send(input, peer, 0) } else { world.receive(output, peer, 0) }
}

#[test]
fn a_repeated_call_allocates_nothing() {
    threads(2, |mut world| {
        for len in [2, 1000, 20_000, 4 << 20] {
            let (heap, mut library) = (vec![0.0; len], Buffer::zeroed(len).unwrap());
            step(&mut world, &heap, &mut library).unwrap();
            let before = ALLOCATIONS.get();
            assert!(before > 0);
            for round in 0..30 {
                // Now and then the peer has to wait long enough to sleep, and to probe this rank.
                if round % 15 == world.rank() {
                    std::thread::sleep(std::time::Duration::from_millis(130));
                }
                step(&mut world, &heap, &mut library).unwrap();
            }
            assert_eq!(ALLOCATIONS.get() - before, 0, "{len} elements");
        }
    });
}

/// Made in each way, used in each way, and some of them aborted.
fn communicators_leak_nothing(net: Net) {
    serve(|place| {
        let (mut world, mut buffer) = (place.join(), Buffer::<u8>::zeroed(90_000).unwrap());
        let mut cycle = |world: &mut Communicator, number: u64| {
            let mut made = match number % 2 {
                0 => world.split(0, 0).unwrap(),
                _ => net.config().join(&format!("{}/{number}", place.id), place.rank, 3).unwrap(),
            };
            match number % 3 {
                0 => made.queue(|queue| queue.all_to_all_in_place(&mut buffer).map(drop)).unwrap(),
                1 => made.broadcast(&mut buffer, 1).unwrap(),
                _ => {
                    if place.rank == 1 {
                        made.monitor().abort("a test");
                    }
                    made.barrier().unwrap_err();
                }
            }
        };
        (0..12).for_each(|number| cycle(&mut world, number));
        let before = Usage::now();
        let (start, mut made) = (std::time::Instant::now(), 0);
        while made < place.arguments[0] && !is_time_up(&mut world, start, time_limit()) {
            cycle(&mut world, 12 + made);
            made += 1;
        }
        println!("made: {made}");
        // A rank on a network keeps the last words of its last 128.
        let slack = if net == Net::Shm { 8 << 10 } else { 320 << 10 };
        println!("usage: {before:?} to {:?}", before.expect_no_growth(slack));
        world.barrier().unwrap();
    });
    let count = amount("COMMUNICATORS", 60);
    let mut crew = crew::start(net, 3, &[count]);
    crew.deadline += std::time::Duration::from_millis(100 * count).min(time_limit());
    crew.expect_success(0..3);
    let count = &crew.said(0, "made: ")[0];
    println!("{count} communicators over {net}: {}", crew.said(0, "usage: ")[0]);
}
