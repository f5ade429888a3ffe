//! A communicator gives back all that it took.

use oxccl::{Buffer, Communicator};

use crate::crew::{self, serve};
use crate::usage::Usage;
use crate::{Net, amount, is_time_up, time_limit};

over_each_net!(communicators_leak_nothing);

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
