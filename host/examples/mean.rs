//! Each rank holds part of a data set, and all learn its mean.
//!
//! ```sh
//! cargo build --release -p oxccl --example mean
//! cargo run --release -- run -n 4 -- target/release/examples/mean
//! ```

use oxccl::{Communicator, ReduceOp};

fn main() -> oxccl::Result<()> {
    let mut world = Communicator::from_env()?;
    let part: Vec<f64> = (world.rank()..1000).step_by(world.size()).map(|n| n as f64).collect();

    let mut totals = [part.iter().sum(), part.len() as f64];
    world.all_reduce_in_place(&mut totals, ReduceOp::Sum)?;
    println!("rank {} of {}: the mean is {}", world.rank(), world.size(), totals[0] / totals[1]);
    Ok(())
}
