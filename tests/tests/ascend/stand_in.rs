//! Real data through the operator library and the kernel binary, on the stand-in.

#![allow(unsafe_code)]

use std::process::Command;

use oxccl::{DataType, Operation, registry};
use oxccl_cli::npu::Cards;
use oxccl_shared::chip::reduces_locally;
use oxccl_tests::{arithmetic, draw};
use oxccl_verify::{Case, Rounding};
use strum::VariantArray;

use crate::Machine;

const VERSION: &str = "OXCCL_HCOMM_VERSION";

/// 9.0.0, 9.1.0-beta.1, 9.1.0 and 9.2.
const RELEASES: [&str; 4] = ["90000000", "90099001", "90100000", "90200000"];

/// Runs `body` in a process of its own for each machine, since the stand-in reads its environment
/// once, and gives what each wrote to standard error. A test calls this first, and once.
fn on_each(machines: &[Machine], body: impl Fn(&Machine, &Cards)) -> Vec<String> {
    const INDEX: &str = "OXCCL_TEST_MACHINE";
    if let Ok(index) = std::env::var(INDEX) {
        let machine = &machines[index.parse::<usize>().unwrap()];
        let cards = Cards::open(machine.size()).unwrap();
        body(machine, &cards);
        cards.close().unwrap();
        eprintln!("{INDEX} is done");
        std::process::exit(0);
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let run = |(index, machine): (usize, &Machine)| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        machine
            .apply(&mut child)
            .args(["--exact", &test, "--nocapture"])
            .env(INDEX, index.to_string());
        let said = crate::errors(&mut child);
        assert!(said.contains("is done"), "{machine:?}: {said}");
        said
    };
    machines.iter().enumerate().map(run).collect()
}

/// `OxcclStandInCounts`.
#[derive(Debug, Default)]
#[repr(C)]
struct Counts {
    kernels: u64,
    inner: u64,
    tasks: u64,
    acquired: u64,
}

fn counts() -> Counts {
    let mut counts = Counts::default();
    // SAFETY: the runtime is loaded already, and its header declares the function so.
    unsafe {
        let runtime = libloading::Library::new("libhcomm.so").unwrap();
        let get = runtime.get::<extern "C" fn(&mut Counts) -> u32>("OxcclStandInGetCounts");
        assert_eq!(get.unwrap()(&mut counts), 0);
    }
    counts
}

#[track_caller]
fn check(cards: &Cards, case: &Case) {
    let before = counts();
    let trial = cards.run(case, 0).unwrap_or_else(|error| panic!("{case:?}: {error}"));
    assert_eq!((trial.fault, trial.is_kernel), (None, true), "{case:?}");
    // The stand-in's counts show which operator ran. A long call is several launches, and one
    // rank's is none.
    let after = counts();
    let least = if case.size == 1 { 0 } else { case.size.into() };
    assert!(after.kernels - before.kernels >= least && after.inner == 0, "{case:?}");
}

/// A case that the kernel serves on `machine`, and whose result no order changes.
fn case(machine: &Machine, operation: Operation, count: usize, random: &mut fastrand::Rng) -> Case {
    let is_served = |case: &Case| {
        let is_software = operation.shape().reduces && !reduces_locally(case.data_type, case.op);
        let joins = machine.soc == "950" && !machine.variables.contains(&(VERSION, RELEASES[0]));
        Cards::serves(case) && (joins || !is_software)
    };
    let mut cases = std::iter::repeat_with(|| draw(operation, machine.size(), count, random));
    Case { rounding: Rounding::Never, ..cases.find(is_served).unwrap() }
}

/// The operations that HCCL has one operator for, on all ranks.
fn operations() -> impl Iterator<Item = Operation> {
    Operation::VARIANTS
        .iter()
        .copied()
        .filter(|&operation| Cards::serves(&Case::new(operation, 2, 1)))
}

fn machines(list: &[(&'static str, &'static str)]) -> Vec<Machine> {
    list.iter().map(|&(soc, shape)| Machine::new(soc, shape)).collect()
}

fn check_every_operation(machine: &Machine, cards: &Cards, counts: &[usize]) {
    let mut random = fastrand::Rng::with_seed(1);
    for operation in operations() {
        // An empty batch launches nothing.
        for &count in
            counts.iter().filter(|&&it| it > 0 || operation != Operation::BatchSendReceive)
        {
            check(cards, &case(machine, operation, count, &mut random));
        }
    }
}

#[test]
fn every_operation_runs_the_kernel_on_each_chip() {
    let mut machines =
        machines(&[("A2", "1x8"), ("A2", "2x4"), ("A3", "3x2"), ("950", "1x1"), ("950", "2x4")]);
    machines.push(Machine::new("A2", "1x2:2").with("HCCL_INTRA_ROCE_ENABLE", "1"));
    machines.push(Machine::new("A3", "2x2").with("HCCL_INTER_HCCS_DISABLE", "TRUE"));
    // The last count is several chunks of the small HCCL buffer.
    on_each(&machines, |machine, cards| {
        check_every_operation(machine, cards, &[0, 1, 1000, 100_003])
    });
}

#[test]
fn every_operation_runs_the_kernel_under_each_release() {
    let mut all = Vec::new();
    for soc in ["A2", "A3", "950"] {
        // One server, unequal servers, and super-pods, which an A2 does not have.
        let pods = if soc == "A2" { "3x2" } else { "2x2x2" };
        for shape in ["1x3", "8+1", pods] {
            // Under 9.0.0 nothing tells the mode, and an A2's default is HOST.
            let machine = Machine::new(soc, shape).with("HCCL_OP_EXPANSION_MODE", "AI_CPU");
            all.extend(RELEASES.map(|release| machine.clone().with(VERSION, release)));
        }
    }
    on_each(&all, |machine, cards| check_every_operation(machine, cards, &[3, 30_011]));
}

#[test]
fn every_operation_runs_on_128_ranks() {
    let mut machines = machines(&[("A2", "16x8"), ("A3", "2x4x16"), ("950", "16x8")]);
    machines.push(Machine::new("950", "16x8").with(VERSION, RELEASES[0]));
    on_each(&machines, |machine, cards| check_every_operation(machine, cards, &[37]));
}

/// PCIE joins only ranks that differ by 8.
#[test]
fn on_two_modules_only_calls_between_all_pairs_fall_back() {
    on_each(&machines(&[("A2", "1x8:8")]), |machine, cards| {
        let mut random = fastrand::Rng::with_seed(4);
        let cases = operations().map(|operation| case(machine, operation, 30_011, &mut random));
        let (between_all, others): (Vec<_>, Vec<_>) = cases.partition(|case| {
            matches!(case.operation, Operation::AllToAllV | Operation::BatchSendReceive)
        });
        others.iter().for_each(|case| check(cards, case));
        for case in between_all {
            let trial = cards.run(&case, 0).unwrap();
            assert_eq!((trial.fault, trial.is_kernel), (None, false), "{case:?}");
        }
    });
}

#[test]
fn batches_of_every_shape() {
    let mut machines = machines(&[("A2", "3x2"), ("A3", "1x5"), ("A3", "3x1x2"), ("950", "2x3")]);
    machines.push(Machine::new("950", "1x8").with(VERSION, RELEASES[0]));
    on_each(&machines, |machine, cards| {
        for (seed, density) in (0..).zip([20, 50, 100, 35, 70, 100]) {
            let case =
                Case::new(Operation::BatchSendReceive, machine.size(), [40, 90_001][seed % 2]);
            // A rank with no message makes no call.
            let trial = cards.run(&Case { density, seed: seed as u64, ..case }, 1).unwrap();
            assert_eq!((trial.fault, counts().inner), (None, 0), "{density}%, seed {seed}");
        }
    });
}

#[test]
fn every_algorithm_family_runs_on_real_data() {
    let mut machines = Vec::new();
    for template in registry::all() {
        let shapes: &[_] = match template.has_two_rails {
            // RoCE runs beside the bus between the servers of a super-pod.
            true => &[("A3", "4x1"), ("A3", "3x2")],
            false => &[("950", "1x5"), ("A2", "3x2")],
        };
        let forced =
            |&(soc, shape)| Machine::new(soc, shape).with("OXCCL_ALGORITHM", template.name);
        machines.extend(shapes.iter().map(forced));
    }
    let logs = on_each(&machines, |machine, cards| {
        let template = registry::named(&std::env::var("OXCCL_ALGORITHM").unwrap()).unwrap();
        let mut random = fastrand::Rng::with_seed(2);
        for operation in operations().filter(|&operation| template.serves(operation)) {
            check(cards, &case(machine, operation, 30_011, &mut random));
        }
        cards.show_log().unwrap();
    });
    // The kernel's log shows that it expanded the template, on a level with more than one member.
    for (machine, log) in machines.iter().zip(logs) {
        let has = |size| log.contains(&format!(" {size} {},", machine.variables[0].1));
        assert!((2..=machine.size()).any(has), "{machine:?}: {log}");
    }
}

/// The reference that the CPU is held to: left to right in rank order, on values that show it.
#[test]
fn strict_mode_gives_the_bits_of_the_cpu_on_every_topology() {
    let shapes = [
        ("A2", "1x8"),
        ("A2", "2x4"),
        ("A2", "3+5"),
        ("A3", "4x2"),
        ("A3", "2x2x2"),
        ("950", "2x4"),
    ];
    let strict = |machine: Machine| {
        machine.with("HCCL_DETERMINISTIC", "strict").with("OXCCL_ALGORITHM", "ring")
    };
    on_each(&Vec::from_iter(machines(&shapes).into_iter().map(strict)), |_, cards| {
        for operation in operations().filter(|operation| operation.shape().reduces) {
            for count in [7, 40_001] {
                let case = Case { root: 5, is_ragged: true, ..Case::new(operation, 8, count) };
                check(cards, &case);
            }
        }
    });
}

#[test]
fn a_950_reduces_every_type_by_every_operator() {
    on_each(&machines(&[("950", "2x2")]), |_, cards| {
        for (data_type, op) in arithmetic(Operation::AllReduce) {
            let case = Case {
                data_type,
                op,
                rounding: Rounding::Never,
                ..Case::new(Operation::AllReduce, 4, 3001)
            };
            check(cards, &case);
        }
    });
}

#[test]
fn reduction_in_transit_can_be_turned_on() {
    let machine = |switch| {
        Machine::new("A3", "1x4")
            .with("OXCCL_ALGORITHM", "ring")
            .with("OXCCL_REDUCE_IN_TRANSIT", switch)
    };
    let said = on_each(&[machine("0"), machine("1")], |_, cards| {
        check(
            cards,
            &Case { data_type: DataType::Int32, ..Case::new(Operation::AllReduce, 4, 5000) },
        );
        eprintln!("{}", counts().tasks);
    });
    // Without the variable each operand lands, and is then reduced.
    let tasks = |said: &str| said.lines().find_map(|line| line.parse::<u32>().ok()).unwrap();
    assert!(tasks(&said[0]) > tasks(&said[1]), "{said:?}");
}

#[test]
fn a_repeated_call_acquires_nothing() {
    on_each(&machines(&[("A2", "2x2"), ("950", "1x4")]), |machine, cards| {
        let mut random = fastrand::Rng::with_seed(3);
        let cases: Vec<_> =
            operations().map(|operation| case(machine, operation, 500, &mut random)).collect();
        let acquired = [(); 3].map(|()| {
            cases.iter().for_each(|case| check(cards, case));
            counts().acquired
        });
        assert!(acquired[0] > 0 && acquired == [acquired[0]; 3], "{acquired:?}");
    });
}
