//! Topologies, the configurator and the selector, and what they choose run on real data.

mod configurator;
mod growth;
mod hosts;
mod runs;
mod selector;
mod settings;
mod topology;

use oxccl::{DataType, Error, ErrorKind, Topology};
use oxccl_shared::OpParam;

/// A call on `count` bytes, in buffers of `whole` bytes that are never touched.
fn call_of_bytes(rank: u32, count: u64, whole: u64) -> OpParam {
    let call = OpParam::new(rank, count, DataType::Int8);
    OpParam { input: 1 << 50, input_bytes: whole, output: 1 << 51, output_bytes: whole, ..call }
}

fn shape(text: &str) -> Topology {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
}

/// That shape, with its ranks numbered at random.
fn shuffled(text: &str) -> Topology {
    let mut members: Vec<usize> = (0..shape(text).size() as usize).collect();
    fastrand::Rng::with_seed(5).shuffle(&mut members);
    shape(text).subset(&members).unwrap()
}

/// Checks that `outcome` refuses `argument`, in words that include `part`.
#[track_caller]
fn refused<T>(outcome: Result<T, Error>, argument: &str, part: &str) {
    let error = outcome.err().unwrap_or_else(|| panic!("`{argument}` was accepted: {part}"));
    assert_eq!(
        (error.kind(), error.argument()),
        (ErrorKind::InvalidArgument, Some(argument)),
        "{error}"
    );
    assert!(error.to_string().contains(part), "{error}");
}
