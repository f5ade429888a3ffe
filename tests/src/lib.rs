//! What the tests share: ranks as threads or processes, guarded buffers, and lists of cases.

#![allow(unsafe_code)]

pub mod aicpu;
mod buffers;
mod crew;
mod hosts;
mod processes;
mod routes;

use std::time::Duration;

pub use buffers::Buffers;
pub use crew::Crew;
pub use hosts::{Hosts, free_port, loopback};
use oxccl::{Algorithm, Communicator, Config, DataType, Error, ErrorKind, Operation, ReduceOp};
use oxccl_verify::Case;
pub use processes::{Job, kill_self};
pub use routes::draw_route;
use strum::VariantArray;

/// Settings under which a test that hangs fails soon.
pub fn config() -> Config {
    Config::new().timeout(Duration::from_secs(60)).join_timeout(Duration::from_secs(60))
}

/// Checks that `error` is of `kind`, and that its message has all the `words`.
#[track_caller]
pub fn expect(error: &Error, kind: ErrorKind, words: &[&str]) {
    let message = error.to_string();
    let has_words = words.iter().all(|word| message.contains(word));
    assert!(error.kind() == kind && has_words, "{:?}: {message}\nlacks {words:?}", error.kind());
}

/// Runs `body` on a thread for each of `ranks`, and returns what each returned.
pub fn each<R: Send, T: Send>(
    ranks: impl IntoIterator<Item = R>,
    body: impl Fn(R) -> T + Sync,
) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = ranks.into_iter().map(|rank| scope.spawn(|| body(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Runs `body` as each of `size` ranks, on threads.
pub fn threads<T: Send>(size: usize, body: impl Fn(Communicator) -> T + Sync) -> Vec<T> {
    each(config().local(size).unwrap(), body)
}

/// Every operation that a [`Case`] can be, with every algorithm that serves it on one fabric.
pub fn templates() -> impl Iterator<Item = (Operation, Algorithm)> {
    let operations =
        Operation::VARIANTS.iter().filter(|o| !matches!(o, Operation::Send | Operation::Receive));
    operations.flat_map(|&o| {
        oxccl::registry::all()
            .filter(move |t| t.serves(o) && !t.has_two_rails)
            .map(move |t| (o, t.id))
    })
}

/// Every type of HCCL's that `operation` takes, with each of its operators.
pub fn arithmetic(operation: Operation) -> Vec<(DataType, ReduceOp)> {
    let reduces = operation.shape().reduces;
    let ops = if reduces { ReduceOp::VARIANTS } else { &[ReduceOp::Sum] };
    let types = DataType::VARIANTS.iter().filter(|data_type| !reduces || data_type.is_reducible());
    let pairs = types.flat_map(|&data_type| ops.iter().map(move |&op| (data_type, op)));
    pairs.filter(|(data_type, op)| data_type.is_hccl() && op.is_hccl()).collect()
}

/// A case whose type, operator, root, placement and data are drawn from `random`.
pub fn draw(operation: Operation, size: u32, count: usize, random: &mut fastrand::Rng) -> Case {
    let (data_type, op) = random.choice(arithmetic(operation)).unwrap();
    Case {
        data_type,
        op,
        root: if operation.shape().rooted { random.u32(0..size) } else { 0 },
        in_place: random.bool() && operation != Operation::BatchSendReceive,
        is_ragged: true,
        seed: random.u64(..),
        ..Case::new(operation, size, count)
    }
}
