//! A job that loses a rank, and carries on without it.
//!
//! ```sh
//! cargo build --release -p oxccl --example recover
//! for rank in 0 1 2 3; do
//!     OXCCL_JOB=demo OXCCL_SIZE=4 OXCCL_RANK=$rank target/release/examples/recover &
//! done; wait
//! ```
//!
//! `oxccl run` and most other launchers would stop the job at the first death.

use oxccl::{Communicator, Config, ErrorKind, ReduceOp, Result};

const STEPS: usize = 100;

/// The ranks share out the numbers below 1000, whoever they are, and add them up.
fn step(world: &mut Communicator) -> Result<usize> {
    let mut sum = [(world.rank()..1000).step_by(world.size()).sum::<usize>() as u64];
    world.all_reduce_in_place(&mut sum, ReduceOp::Sum).map(|()| sum[0] as usize)
}

fn main() -> Result<()> {
    let mut world = Communicator::from_env()?;
    let is_doomed = world.rank() == 1;
    // Each new communicator needs an id that no other has had.
    let mut job = [uuid::Uuid::new_v4().as_u64_pair().0];
    world.broadcast(&mut job, 0)?;

    let mut sums = Vec::new();
    while sums.len() < STEPS {
        if is_doomed && sums.len() == STEPS / 2 {
            std::process::exit(1);
        }
        match step(&mut world) {
            Ok(sum) => sums.push(sum),
            Err(error) if error.kind() == ErrorKind::PeerLost => {
                eprintln!("{error}");
                // Every survivor has been told of the same rank.
                let others = (0..world.size()).filter(|&rank| Some(rank) != error.rank());
                let survivors: Vec<usize> = others.collect();
                let id = format!("{}/{}", job[0], survivors.len());
                world = Config::new().join_within(&world.family(), &id, &survivors)?;
                // The last call may have ended on only some of them.
                let mut done = [sums.len() as u64];
                world.all_reduce_in_place(&mut done, ReduceOp::Min)?;
                sums.truncate(done[0] as usize);
            }
            Err(error) => return Err(error),
        }
    }
    println!(
        "rank {} of {}: the total is {}",
        world.rank(),
        world.size(),
        sums.iter().sum::<usize>()
    );
    Ok(())
}
