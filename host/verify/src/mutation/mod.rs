//! Breaks recordings at seeded places, and compares the verifier's verdict with an oracle's.

mod oracle;
mod rules;

use std::collections::BTreeMap;

use fastrand::Rng;
use oxccl_device::registry;
use oxccl_shared::{Algorithm, DataType, DeviceType, Operation, Route};

use crate::replay::Replay;
use crate::task::{Feed, Lane, Move, Space, Task, TaskId};
use crate::{Case, Cluster, Recording, RoutedCase, Rule, Site};

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Mutation {
    DropTask,
    RemoveWait,
    /// A wait with its record, so that no notify is left over and only the order shows it.
    RemoveHandshake,
    /// A task changes places with the next.
    Delay,
    ShiftOffset,
    DoubleReduction,
    /// A CPU writes to its staging buffer without waiting for its earlier readers.
    SkipSettle,
    /// A CPU fills and sends an eager buffer other than the one that it should.
    SwapEager,
}
use Mutation::*;

const MUTATIONS: [Mutation; 6] =
    [DropTask, RemoveWait, RemoveHandshake, Delay, ShiftOffset, DoubleReduction];

const OPERATIONS: [Operation; 9] = {
    use Operation::*;
    [
        AllReduce,
        Reduce,
        Broadcast,
        ReduceScatter,
        ReduceScatterV,
        AllGatherV,
        Scatter,
        Gather,
        AllToAll,
    ]
};

/// Two calls of `algorithm` in small chunks, on a cluster of one or two modules.
fn draw(
    algorithm: Algorithm,
    operation: Operation,
    device_type: DeviceType,
    random: &mut Rng,
) -> Recording {
    let (inner, outer) = random.choice([(3, 1), (4, 1), (5, 1), (2, 2), (2, 3), (1, 3)]).unwrap();
    let size = inner * outer;
    let sites = (0..size).map(|rank| Site { module: rank / inner, superpod: rank / inner });
    let cluster = Cluster {
        staging_bytes: 6 * 256 * u64::from(size),
        inline_bytes: if device_type == DeviceType::Cpu { 64 } else { 0 },
        has_second_rail: registry::find(algorithm).unwrap().has_two_rails,
        queue_depth: u32::MAX,
        ..Cluster::new(device_type, sites.collect())
    };
    let is_flat = outer == 1
        || random.bool()
        || !registry::find(Algorithm::MESH).unwrap().serves_below(operation);
    let route = if is_flat {
        Route::flat(size, algorithm)
    } else {
        Route::new([inner, outer, 1], [Algorithm::MESH, algorithm, Algorithm::MESH])
    };
    let calls = [0, 1].map(|_| {
        let count = random.choice([5, 40, 150, 90 * size as usize]).unwrap();
        let case = Case {
            root: random.u32(0..size),
            in_place: random.bool(),
            is_ragged: true,
            seed: random.u64(..),
            ..Case::new(operation, size, count)
        };
        let mut call = RoutedCase {
            chunk_bytes: 256,
            mapped: random.u64(..),
            direct_bytes: random.u64(0..2) << 40,
            reduces_in_transit: random.bool(),
            ..RoutedCase::new(case, route)
        };
        // The reference adds in rank order, so only integers suit another.
        call.case.data_type =
            if call.promises_rank_order() { DataType::Fp32 } else { DataType::Int32 };
        call
    });
    Recording::new(&cluster, &calls).unwrap_or_else(|finding| panic!("{finding}\n{calls:?}"))
}

/// Every task of the kernel's, with the task that it waits for.
fn tasks(recording: &Recording) -> Vec<(TaskId, Task, Option<TaskId>)> {
    let (mut replay, mut all) = (Replay::new(recording), Vec::new());
    while let Some(lane) = replay.next_lane() {
        all.extend(
            std::iter::from_fn(|| replay.step(lane).unwrap())
                .map(|ran| (ran.at, ran.task, ran.cause)),
        );
    }
    all.retain(|(_, task, _)| !matches!(task, Task::Begin | Task::End | Task::Empty));
    all
}

fn lane(recording: &mut Recording, at: TaskId) -> &mut Lane {
    &mut recording.programs[usize::from(at.rank)].lanes[usize::from(at.lane)]
}

impl Mutation {
    fn suits(
        self,
        recording: &Recording,
        (at, task, cause): (TaskId, Task, Option<TaskId>),
    ) -> bool {
        let next = TaskId { index: at.index + 1, ..at };
        match self {
            DropTask => true,
            RemoveWait | RemoveHandshake => cause.is_some(),
            Delay => {
                recording.lane(at).tasks_of(at.call).contains(&next.index)
                    && recording.task(next) != Task::End
            }
            ShiftOffset => matches!(task, Task::Move(..)),
            DoubleReduction => matches!(task, Task::Move(Move { sources: 2.., .. }, _)),
            SkipSettle => matches!(task, Task::Settle { .. }),
            SwapEager => matches!(task, Task::Move(task, _)
                if matches!(recording.lane(at).targets(task)[0].area, Space::Eager { .. })),
        }
    }

    fn apply(
        self,
        recording: &mut Recording,
        (at, task, cause): (TaskId, Task, Option<TaskId>),
        random: &mut Rng,
    ) {
        if let (RemoveHandshake, Some(record)) = (self, cause) {
            lane(recording, record).tasks[record.index as usize] = Task::Empty;
        }
        let is_fused = recording.cluster.chip().is_none();
        let (Lane { tasks, operands, calls, .. }, index) = (lane(recording, at), at.index as usize);
        match (self, task) {
            (Delay, _) => tasks.swap(index, index + 1),
            (ShiftOffset, Task::Move(task, _)) => {
                let offset = &mut operands[task.first as usize
                    + random.usize(..usize::from(task.sources + task.targets))]
                .offset;
                let shift = random.choice([1, 4, 128, 256, task.bytes]).unwrap();
                *offset =
                    offset.checked_sub(shift).filter(|_| random.bool()).unwrap_or(*offset + shift);
            }
            (SwapEager, Task::Move(task, _)) => {
                let (later, step) = (&mut operands[task.first as usize + 1..], random.u8(1..4));
                let right = later[0].area;
                // The copy's target, and then what the header names.
                for operand in later.iter_mut().filter(|operand| operand.area == right).take(2) {
                    if let Space::Eager { number, .. } = &mut operand.area {
                        *number ^= step;
                    }
                }
            }
            (DoubleReduction, Task::Move(task, rail)) if is_fused => {
                let (first, old) = (operands.len() as u32, task.first as usize);
                operands.push(operands[old + random.usize(..usize::from(task.sources))]);
                operands.extend_from_within(old..old + usize::from(task.sources + task.targets));
                tasks[index] = Task::Move(Move { first, sources: task.sources + 1, ..task }, rail);
            }
            (DoubleReduction, _) => {
                tasks.insert(index, task);
                calls.iter_mut().filter(|first| **first > at.index).for_each(|first| *first += 1);
                let fill = Feed::Fill { lane: at.lane, tasks: tasks.len() as u32 };
                recording.programs[usize::from(at.rank)].feeds.push(fill);
            }
            _ => tasks[index] = Task::Empty,
        }
    }
}

/// Whether the verifier may object to what the oracle lets pass. It is stricter about form, it
/// alone follows signatures, and it sees an order that happens not to show in the data.
fn is_stricter(rule: Rule, message: &str) -> bool {
    use Rule::{LeftOver, LooseThread, OutOfRange, RingOrder, WrongOrder};
    matches!(rule, LooseThread | OutOfRange | WrongOrder | LeftOver | RingOrder)
        || message.contains("of one move overlap")
        || (rule == Rule::Mismatch && message.contains("signature"))
}

/// What the verifier and the oracle have made of mutants.
#[derive(Default)]
struct MutantCounts {
    /// By mutation: the mutants that the oracle found harmful, and those that both found harmless.
    counts: BTreeMap<Mutation, [u32; 2]>,
    /// The rules that the harmful ones broke.
    rules: Vec<Rule>,
}

impl MutantCounts {
    /// Checks that `whole` passes, and that the two judges agree on 8 mutants of each kind.
    fn mutate(&mut self, name: &str, whole: &Recording, mutations: &[Mutation], random: &mut Rng) {
        whole.check().unwrap_or_else(|finding| panic!("{name}: {finding}"));
        assert_eq!(oracle::judge(whole), Ok(()), "{name}");
        let tasks = tasks(whole);
        for mutation in mutations.repeat(8) {
            let places: Vec<_> =
                tasks.iter().filter(|&&place| mutation.suits(whole, place)).collect();
            let Some(&place) = random.choice(places) else { continue };
            let mut mutant = whole.clone();
            mutation.apply(&mut mutant, place, random);
            let name =
                || format!("{name}, {mutation:?} at {:?}: {}", place.0, whole.action(place.0));
            let count = self.counts.entry(mutation).or_default();
            match (oracle::judge(&mutant), mutant.check()) {
                (Err(harm), Ok(())) => panic!("missed {harm}: {}", name()),
                (Err(_), Err(finding)) => {
                    count[0] += 1;
                    self.rules.push(finding.rule);
                }
                (Ok(()), Ok(())) => count[1] += 1,
                (Ok(()), Err(finding)) => assert!(
                    is_stricter(finding.rule, &finding.message),
                    "false alarm: {}\n{finding}",
                    name()
                ),
            }
        }
    }
}

#[test]
fn every_harmful_reuse_of_shared_memory_is_caught() {
    let (mut random, mut tally) = (Rng::with_seed(6), MutantCounts::default());
    for (operation, size) in
        OPERATIONS.into_iter().flat_map(|it| [2, 2, 2, 3, 3, 4].map(|size| (it, size)))
    {
        let cluster = Cluster {
            staging_bytes: 2 * 256 * u64::from(size),
            inline_bytes: 32,
            eager_bytes: random.choice([128, 256]).unwrap(),
            ..Cluster::new(DeviceType::Cpu, vec![Site::default(); size as usize])
        };
        // The last is so long that a channel's ring comes round.
        let calls = [30, 150, 20, 700].map(|count| {
            let case = Case { root: random.u32(..size), ..Case::new(operation, size, count) };
            RoutedCase::flat(case, Algorithm::MESH)
        });
        let (name, whole) = (format!("{operation} of {size}"), Recording::new(&cluster, &calls));
        tally.mutate(&name, &whole.unwrap(), &[SkipSettle, SwapEager], &mut random);
    }
    let MutantCounts { counts, rules } = tally;
    println!("harmful and harmless: {counts:?}");
    assert!([SkipSettle, SwapEager].iter().all(|mutation| counts[mutation][0] >= 50), "{counts:?}");
    assert!(rules.contains(&Rule::Conflict));
}

#[test]
fn every_harmful_mutation_is_caught_and_harmless_ones_pass() {
    let (mut random, mut tally) = (Rng::with_seed(5), MutantCounts::default());
    let served = |template: &'static registry::Template| {
        OPERATIONS.into_iter().filter(|&o| template.serves(o)).map(move |o| (template, o))
    };
    for (template, operation) in registry::all().flat_map(served) {
        for device_type in [DeviceType::A2, DeviceType::Ascend950, DeviceType::Cpu] {
            if template.has_two_rails && device_type == DeviceType::Cpu {
                continue;
            }
            let whole = draw(template.id, operation, device_type, &mut random);
            let name = format!("{operation} by {} on {device_type}", template.name);
            tally.mutate(&name, &whole, &MUTATIONS, &mut random);
        }
    }
    let MutantCounts { counts, rules } = tally;
    println!("harmful and harmless: {counts:?}");
    assert!(MUTATIONS.iter().all(|mutation| counts[mutation][0] >= 50), "{counts:?}");
    assert!(counts[&Delay][1] >= 10, "{counts:?}");
    use Rule::*;
    for rule in [
        Deadlock,
        DoubleRecord,
        LeftOver,
        Mismatch,
        OutOfRange,
        Conflict,
        RingOrder,
        LooseThread,
        WrongResult,
        WrongOrder,
    ] {
        assert!(rules.contains(&rule), "no mutation broke {rule:?}");
    }
}
