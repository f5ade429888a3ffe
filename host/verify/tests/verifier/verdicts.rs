//! What the verifier says of faulty templates, and of calls that a chip cannot run.

use oxccl_device::registry::{self, Template};
use oxccl_device::schedule::{Exchange, Group, Ring, Schedule, Strand, Transfer};
use oxccl_shared::DeviceType::{A2, Ascend910, Ascend950, Cpu};
use oxccl_shared::Operation::{AllReduce, Barrier, ReduceScatter};
use oxccl_shared::{Algorithm, DataType, Status};
use oxccl_verify::{Cluster, Finding, Recording, RoutedCase, Rule, Step};

use crate::{cluster, flat};

fn verify(cluster: &Cluster, call: RoutedCase) -> Result<(), Box<Finding>> {
    Recording::new(cluster, &[call])?.check()
}

/// A ring's reduce-scatter with one mistake.
#[derive(Debug)]
enum Faulty {
    /// It leaves out its first step.
    Short,
    /// It takes only its first step.
    Stops,
    /// It takes its first step twice.
    Repeats,
    /// At step 1, member 2 sends nothing.
    Silent,
    /// At step 1, member 2 adds what it gets to the wrong slice.
    Misplaces,
    /// It claims that no step is needed to connect its members.
    Unsigned,
}

impl Schedule for Faulty {
    fn steps(&self, group: Group) -> u32 {
        match self {
            Self::Short => group.size - 2,
            Self::Stops => 1,
            Self::Repeats => group.size,
            Self::Silent | Self::Misplaces | Self::Unsigned => group.size - 1,
        }
    }

    fn steps_to_connect(&self, group: Group) -> u32 {
        if matches!(self, Self::Unsigned) { 0 } else { self.steps(group) }
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        let right = |step| Ring::ReduceScatter.exchange(group, step);
        match (self, group.rank, step) {
            (Self::Short, ..) => right(step + 1),
            (Self::Repeats, ..) => right(step.saturating_sub(1)),
            (Self::Silent, 2, 1) => Exchange::new(Strand::NONE, right(1).receives[0]),
            (Self::Misplaces, 2, 1) => Exchange::new(right(1).sends[0], Transfer::one(1, 2)),
            _ => right(step),
        }
    }
}

/// Registers `schedule`, and returns its id.
fn register(id: u32, schedule: &'static Faulty) -> Algorithm {
    let name = format!("{schedule:?}").leak();
    let template =
        Template { reduce_scatter: Some(schedule), ..Template::new(Algorithm(id), name) };
    registry::register(Box::leak(Box::new(template))).unwrap();
    Algorithm(id)
}

/// The finding of a reduce-scatter of 256 bytes a rank, on 4 ranks of each kind of channel.
fn findings(algorithm: Algorithm) -> [Box<Finding>; 4] {
    let clusters = [cluster(A2, 1, 4), cluster(A2, 4, 1), cluster(Cpu, 1, 4), cluster(Cpu, 4, 1)];
    clusters.map(|cluster| verify(&cluster, flat(ReduceScatter, algorithm, 4, 64)).unwrap_err())
}

#[track_caller]
fn blames(finding: &Finding, rank: Option<u32>, step: u32) {
    let step = Some(Step { chunk: 0, phase: 0, step });
    let mut culprits =
        finding.culprits.iter().filter(|culprit| rank.is_none_or(|rank| culprit.rank == rank));
    assert!(
        culprits.any(|culprit| culprit.step == step && culprit.action.contains("bytes ")),
        "{finding}"
    );
}

#[test]
fn a_missing_input_is_named() {
    for finding in findings(register(1000, &Faulty::Short)) {
        let rank = finding.culprits[0].rank;
        let (start, end, next) = (256 * rank, 256 * (rank + 1), (rank + 1) % 4);
        let message = format!(
            "bytes 0..256 of rank {rank}'s output should be made from bytes {start}..{end} of every \
             rank's input, but hold a reduction of 3 inputs, without rank {next}'s"
        );
        assert_eq!((finding.rule, &finding.message), (Rule::WrongResult, &message));
    }
}

#[test]
fn a_barrier_must_hear_from_every_rank() {
    let barrier = flat(Barrier, register(1004, &Faulty::Stops), 4, 0);
    let finding = verify(&cluster(A2, 1, 4), barrier).unwrap_err();
    assert!(finding.message.contains("may leave the barrier before rank"), "{finding}");
}

#[test]
fn a_cards_signatures_must_connect_all_ranks() {
    let call = flat(ReduceScatter, register(1005, &Faulty::Unsigned), 4, 64);
    verify(&cluster(Cpu, 1, 4), call.clone()).unwrap();
    let finding = verify(&cluster(A2, 1, 4), call).unwrap_err();
    assert!(finding.message.ends_with("do not connect ranks 0 and 1"), "{finding}");
}

#[test]
fn a_doubled_input_is_traced_to_the_step_that_doubled_it() {
    for finding in findings(register(1001, &Faulty::Repeats)) {
        assert!(
            finding.rule == Rule::WrongResult && finding.message.ends_with("input twice"),
            "{finding}"
        );
        blames(&finding, None, 1);
    }
}

#[test]
fn a_missing_send_is_traced_to_its_receiver() {
    for finding in findings(register(1002, &Faulty::Silent)) {
        // A CPU takes the next header, and finds it to be another step's. Over RoCE the next step's
        // piece lands in its place.
        let rules = [Rule::Deadlock, Rule::Mismatch, Rule::WrongResult];
        assert!(rules.contains(&finding.rule), "{finding}");
        blames(&finding, Some(3), 1);
    }
}

#[test]
fn a_misplaced_slice_is_a_race_or_else_a_wrong_result() {
    let [bus, roce, memory, tcp] = findings(register(1003, &Faulty::Misplaces));
    for finding in [bus, memory] {
        let message = "nothing orders these two uses of bytes 512..768 of rank 1's staging buffer";
        assert_eq!((finding.rule, &*finding.message), (Rule::Conflict, message));
        blames(&finding, Some(1), 1);
        blames(&finding, Some(2), 1);
    }
    for pushed in [roce, tcp] {
        assert_eq!(pushed.rule, Rule::WrongResult, "{pushed}");
    }
}

#[test]
fn only_the_mesh_keeps_strict_order() {
    let strict = |algorithm| RoutedCase { is_strict: true, ..flat(AllReduce, algorithm, 3, 1000) };
    for device_type in [A2, Cpu] {
        let cluster = cluster(device_type, 1, 3);
        verify(&cluster, strict(Algorithm::MESH)).unwrap();
        let finding = verify(&cluster, strict(Algorithm::RING)).unwrap_err();
        assert_eq!(finding.rule, Rule::WrongOrder);
        assert!(
            finding.message.ends_with("as ((x1 + x2) + x0), but rank order is ((x0 + x1) + x2)"),
            "{finding}"
        );
    }
}

#[test]
fn only_a_950_reduces_in_software() {
    let mut call = flat(AllReduce, Algorithm::RING, 4, 1000);
    call.case.data_type = DataType::Fp64;
    verify(&cluster(Ascend950, 1, 4), call.clone()).unwrap();
    assert_eq!(verify(&cluster(A2, 1, 4), call).unwrap_err().rule, Rule::Unsupported);
}

#[test]
fn calls_past_the_limits_are_refused() {
    let rule = |cluster: &Cluster, call| verify(cluster, call).unwrap_err().rule;
    let call = |size, count| flat(AllReduce, Algorithm::RING, size, count);
    assert_eq!(rule(&cluster(A2, 1, 4), call(5, 1)), Rule::Unverifiable);
    assert_eq!(rule(&cluster(Ascend910, 1, 4), call(4, 1)), Rule::Unverifiable);
    assert_eq!(rule(&cluster(A2, 1, 4), call(4, usize::MAX)), Rule::Unverifiable);
    assert_eq!(rule(&cluster(A2, 512, 8), call(4096, 1 << 40)), Rule::Unverifiable);
    let cramped = Cluster { staging_bytes: 1000, ..cluster(A2, 1, 4) };
    assert_eq!(rule(&cramped, call(4, 1)), Rule::Refused(Status::Unavailable));
}
