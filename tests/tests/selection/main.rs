//! Topologies, the configurator and the selector, and what they choose run on real data.

mod configurator;
mod growth;
mod hosts;
mod runs;
mod selector;
mod settings;
mod tactics;
mod tally;
mod topology;

use oxccl::Topology;
use oxccl_tests::expect_refusal as refused;

fn shape(text: &str) -> Topology {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

/// That shape, with its ranks numbered at random.
fn shuffled(text: &str) -> Topology {
    let mut members: Vec<usize> = (0..shape(text).size() as usize).collect();
    fastrand::Rng::with_seed(5).shuffle(&mut members);
    shape(text).subset(&members).unwrap()
}
