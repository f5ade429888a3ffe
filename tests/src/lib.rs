//! What the tests share: ranks as threads or processes, guarded buffers, and lists of cases.

#![allow(unsafe_code)]

pub mod aicpu;
mod buffers;
mod hosts;
mod job;
mod routes;

use std::thread;
use std::time::Duration;

pub use buffers::Buffers;

pub use hosts::{Hosts, free_port, loopback};
pub use job::{Fork, Job, kill_self, limit};
use oxccl::{Algorithm, Communicator, Config, DataType, Error, ErrorKind, Operation, ReduceOp};
use oxccl_verify::Case;
pub use routes::draw_route;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use serde_json::json;
use strum::VariantArray;

/// Settings under which a test that hangs fails soon.
pub fn config() -> Config {
    Config::new().timeout(Duration::from_secs(60)).join_timeout(Duration::from_secs(60))
}

/// Checks that `outcome` is an error of `kind` whose message has all the `words`, and returns it.
#[track_caller]
pub fn expect_error<T>(outcome: oxccl::Result<T>, kind: ErrorKind, words: &[&str]) -> Error {
    let Err(error) = outcome else { panic!("no {kind:?} error with {words:?}") };
    let message = error.to_string();
    let has_words = words.iter().all(|word| message.contains(word));
    assert!(error.kind() == kind && has_words, "{:?}: {message}\nlacks {words:?}", error.kind());
    error
}

/// As [`expect_error`], for an error that blames `rank`.
#[track_caller]
pub fn expect_cause<T>(
    outcome: oxccl::Result<T>,
    kind: ErrorKind,
    rank: usize,
    words: &[&str],
) -> Error {
    let error = expect_error(outcome, kind, words);
    assert_eq!(error.rank(), Some(rank), "{error}");
    error
}

/// Checks that `outcome` refuses `argument`, in words that include `part`, and returns the error.
#[track_caller]
pub fn expect_refusal<T>(outcome: oxccl::Result<T>, argument: &str, part: &str) -> Error {
    let error = expect_error(outcome, ErrorKind::InvalidArgument, &[part]);
    assert_eq!(error.argument(), Some(argument), "{error}");
    error
}

/// Makes `call` again and again, until it fails.
pub fn until_error(call: impl FnMut() -> oxccl::Result<()>) -> oxccl::Result<()> {
    std::iter::repeat_with(call).collect()
}

/// Waits until `is_so`, for at most a minute, and says whether it came to be so.
#[must_use]
pub fn eventually(mut is_so: impl FnMut() -> bool) -> bool {
    let mut naps = (0..12_000).map(|_| thread::sleep(Duration::from_millis(5)));
    is_so() || naps.any(|()| is_so())
}

/// Runs `body` on a thread for each of `ranks`, and returns what each returned. The threads have
/// their test's name, so they can start a [`Job`].
pub fn each<R: Send, T: Send>(
    ranks: impl IntoIterator<Item = R>,
    body: impl Fn(R) -> T + Sync,
) -> Vec<T> {
    let named = || thread::Builder::new().name(thread::current().name().unwrap_or("").into());
    thread::scope(|scope| {
        let spawn = |rank| named().spawn_scoped(scope, || body(rank)).unwrap();
        let threads: Vec<_> = ranks.into_iter().map(spawn).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Runs `body` as each of `size` ranks, on threads.
pub fn threads<T: Send>(size: usize, body: impl Fn(Communicator) -> T + Sync) -> Vec<T> {
    each(config().local(size).unwrap(), body)
}

/// The ranks of one communicator, for one thread to drive.
pub fn local<const SIZE: usize>() -> [Communicator; SIZE] {
    config().local(SIZE).unwrap().try_into().unwrap()
}

/// The text of a rank table with `size` ranks on one server.
pub fn rank_table(size: usize) -> String {
    let device = |rank: usize| json!({"rank_id": rank.to_string(), "device_id": rank.to_string()});
    let server = json!({"server_id": "here", "device": Vec::from_iter((0..size).map(device))});
    json!({"version": "1.0", "status": "completed", "server_list": [server]}).to_string()
}

/// Every operation that a [`Case`] can be.
pub fn operations() -> impl Iterator<Item = Operation> {
    Operation::VARIANTS
        .iter()
        .copied()
        .filter(|o| !matches!(o, Operation::Send | Operation::Receive))
}

/// The [`operations`] but for the batch of messages.
pub fn collectives() -> impl Iterator<Item = Operation> {
    operations().filter(|&operation| operation != Operation::BatchSendReceive)
}

/// Each of the [`operations`], with every algorithm that serves it on one fabric.
pub fn templates() -> impl Iterator<Item = (Operation, Algorithm)> {
    let templates = || oxccl::registry::all().filter(|t| !t.has_two_rails);
    operations().flat_map(move |o| templates().filter(move |t| t.serves(o)).map(move |t| (o, t.id)))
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

/// Runs two ranks on threads that are bound to a core each, for a benchmark.
pub fn on_two_cores(rank: impl Fn(Communicator) + Sync) {
    let rank = &rank;
    let allowed = sched_getaffinity(None).unwrap();
    let cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
    std::thread::scope(|scope| {
        for (world, core) in Communicator::local(2).unwrap().into_iter().zip(cores.cycle()) {
            scope.spawn(move || {
                let mut own = CpuSet::new();
                own.set(core);
                sched_setaffinity(None, &own).unwrap();
                rank(world);
            });
        }
    });
}
