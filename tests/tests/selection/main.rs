//! Topologies, the configurator and the selector, and what they choose run on real data.

mod configurator;
mod topology;

use oxccl::{Error, ErrorKind, Topology};

fn shape(text: &str) -> Topology {
    text.parse().unwrap_or_else(|error| panic!("{error}"))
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
