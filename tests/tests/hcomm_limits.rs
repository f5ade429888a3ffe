//! The same templates on a fabric with HCOMM's limits.

use oxccl::{Algorithm, Operation, Status};
use oxccl_device::lowering::{Primitive, Queues, Way};
use oxccl_shared::{Capabilities, Direction, Item, Modes, OpParam};
use oxccl_tests::{Routing, arithmetic, draw, op_param, templates};
use oxccl_verify::{Case, Hardware, Rounding, Simulator, Violation};
use zerocopy::IntoBytes;

const HCCS: Capabilities = Capabilities::ANY_LOCAL.union(Capabilities::READ_REDUCE);
const ROCE: Capabilities = Capabilities::POSTED;
const SLOT_BYTES: usize = 256;

fn hardware(size: u32, lanes: u32, capabilities: Capabilities) -> Hardware {
    Hardware { size, lanes, staging_bytes: 3 * size as usize * SLOT_BYTES, capabilities }
}

/// Queues all `calls` on all ranks before any task runs, then runs them and checks the results.
fn simulate(hardware: Hardware, modes: Modes, calls: &[(Case, Routing)]) -> Simulator {
    let mut simulator = Simulator::new(hardware, calls[0].0.seed);
    let mut uploads = Vec::new();
    for (rank, &(case, ref routing)) in
        (0..hardware.size).flat_map(|rank| calls.iter().map(move |call| (rank, call)))
    {
        let (case, layout) = (Case { rounding: Rounding::EachStep, ..case }, case.layout(rank));
        let mut memories = layout.memories.map(|bytes| vec![0; bytes]);
        case.fill(rank, memories.each_mut().map(|memory| &mut memory[..]));
        let bases = memories.map(|memory| simulator.upload(rank, &memory));
        let param = OpParam {
            modes,
            route: routing.route,
            chunk_bytes: SLOT_BYTES as u64,
            ..op_param(&case, rank, Algorithm::MESH, bases)
        };
        let tail = if case.operation == Operation::BatchSendReceive {
            case.items(rank, bases).as_bytes().to_vec()
        } else {
            [
                layout.input_blocks.as_bytes(),
                layout.output_blocks.as_bytes(),
                routing.rank_map.as_bytes(),
                routing.groups.as_bytes(),
            ]
            .concat()
        };
        simulator
            .launch(&param, &tail)
            .unwrap_or_else(|status| panic!("{status}: {case:?}\n{routing:?}"));
        uploads.push((case, routing, rank, bases, layout.memories));
    }
    simulator.run().unwrap_or_else(|violation| panic!("{violation:?} on {hardware:?}"));
    for (case, routing, rank, bases, lengths) in uploads {
        let memories = [0, 1].map(|memory| simulator.download(bases[memory], lengths[memory]));
        case.check(rank, memories)
            .unwrap_or_else(|wrong| panic!("{wrong}\n{routing:?}\n{case:?}\n{hardware:?}"));
    }
    simulator
}

#[test]
fn every_template_back_to_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for size in 1..=9 {
        for (lanes, capabilities) in
            [1, 2, 3, 12].into_iter().flat_map(|lanes| [(lanes, HCCS), (lanes, ROCE)])
        {
            let mut calls = Vec::new();
            for (operation, algorithm) in
                templates().filter(|t| lanes > 1 || t.0 != Operation::BatchSendReceive)
            {
                for bytes in [0, SLOT_BYTES, 2 * SLOT_BYTES, size as usize * SLOT_BYTES] {
                    let routing = Routing::flat(size, algorithm);
                    let case = routing.case(operation, size, 0, &mut random);
                    let count = bytes / case.data_type.size() as usize;
                    calls.extend(
                        [count.saturating_sub(1), count, count + 1]
                            .map(|count| (Case { count, ..case }, routing.clone())),
                    );
                }
            }
            random.shuffle(&mut calls);
            let modes = if random.bool() { Modes::NO_BARRIER } else { Modes::empty() };
            simulate(hardware(size, lanes, capabilities), modes, &calls);
        }
    }
}

#[test]
fn every_kind_of_route_back_to_back() {
    let mut random = fastrand::Rng::with_seed(3);
    for size in (1..=12).chain([16, 18]) {
        for (lanes, capabilities) in [(1, HCCS), (2, ROCE), (12, HCCS), (12, ROCE)] {
            let mut calls = Vec::new();
            for (operation, _) in templates().filter(|t| t.0 != Operation::BatchSendReceive) {
                let routing = Routing::draw(operation, size, &mut random);
                let count = random.usize(0..600) >> random.u32(0..4).pow(2);
                calls.push((routing.case(operation, size, count, &mut random), routing));
            }
            // Some routes need room to land that a slot of 256 bytes does not leave.
            let staging_bytes = 3 * size as usize * SLOT_BYTES * (size as usize + 2) * 4;
            let modes = if random.bool() { Modes::NO_BARRIER } else { Modes::empty() };
            simulate(
                Hardware { staging_bytes, ..hardware(size, lanes, capabilities) },
                modes,
                &calls,
            );
        }
    }
}

/// Then no rank can differ from the others without some rank seeing it.
#[test]
fn the_signatures_that_are_compared_connect_all_ranks() {
    let mut random = fastrand::Rng::with_seed(4);
    for size in (2..=12).chain([16, 18]) {
        for (operation, algorithm) in templates().filter(|t| t.0 != Operation::BatchSendReceive) {
            let routings =
                [Routing::flat(size, algorithm), Routing::draw(operation, size, &mut random)];
            for routing in routings {
                let count = random.choice([0, 1, 200]).unwrap();
                let call = [(routing.case(operation, size, count, &mut random), routing)];
                let staging_bytes = 3 * size as usize * SLOT_BYTES * (size as usize + 2) * 4;
                let links = random.choice([HCCS, ROCE]).unwrap();
                let hardware = Hardware { staging_bytes, ..hardware(size, 4, links) };

                let mut groups = Vec::from_iter(0..size);
                for (rank, peer, agrees) in simulate(hardware, Modes::SIGNED, &call).comparisons() {
                    assert!(agrees, "{call:?}");
                    let [old, new] = [rank, peer].map(|rank| groups[rank as usize]);
                    groups.iter_mut().filter(|group| **group == old).for_each(|group| *group = new);
                }
                assert!(groups.iter().all(|&group| group == groups[0]), "{groups:?} by {call:?}");
            }
        }
    }
}

#[test]
fn every_type_and_operator() {
    let mut random = fastrand::Rng::with_seed(2);
    for (operation, algorithm) in templates().filter(|t| Routing::flat(3, t.1).keeps_order()) {
        let case = |(data_type, op)| {
            (
                Case { data_type, op, ..draw(operation, 3, 131, &mut random) },
                Routing::flat(3, algorithm),
            )
        };
        simulate(
            hardware(3, 3, HCCS),
            Modes::NO_BARRIER,
            &arithmetic(operation).into_iter().map(case).collect::<Vec<_>>(),
        );
    }
}

fn message(rank: u32, size: u32, operation: Operation) -> OpParam {
    op_param(&Case::new(operation, size, 0), rank, Algorithm::MESH, [0; 2])
}

#[test]
fn a_batch_serves_each_peer_when_that_peer_is_ready() {
    // Rank 0 lists rank 2 first, which is not ready until rank 1 has had both of its messages.
    let data: Vec<u8> = (0..1500).map(|i| (i % 251) as u8).collect();
    let mut simulator = Simulator::new(hardware(3, 3, HCCS), 0);
    let source = simulator.upload(0, &data);
    let [own, first, second] = [0, 1, 2].map(|rank| simulator.upload(rank, &[0; 1500]));
    let item = |address, bytes, direction, peer| Item { address, bytes, direction, peer };
    let batch = [
        item(source, 700, Direction::Send, 2),
        item(own, 9, Direction::Receive, 0),
        item(source, 600, Direction::Send, 1),
        item(source + 1, 9, Direction::Send, 0),
        item(source + 600, 900, Direction::Send, 1),
    ];
    simulator.launch(&message(0, 3, Operation::BatchSendReceive), batch.as_bytes()).unwrap();
    for (rank, operation, root, address, bytes) in [
        (1, Operation::Receive, 0, first, 600),
        (1, Operation::Receive, 0, first + 600, 900),
        (1, Operation::Send, 2, first + 700, 800),
        (2, Operation::Receive, 1, second + 700, 800),
        (2, Operation::Receive, 0, second, 700),
    ] {
        let (input, input_bytes, output, output_bytes) = (address, bytes, address, bytes);
        let param = OpParam {
            root,
            count: bytes / 4,
            input,
            input_bytes,
            output,
            output_bytes,
            ..message(rank, 3, operation)
        };
        simulator.launch(&param, &[]).unwrap();
    }
    simulator.run().unwrap();
    assert_eq!(simulator.download(own, 9), &data[1..10]);
    assert_eq!(simulator.download(first, 1500), data);
    assert_eq!(simulator.download(second, 1500), data);
}

#[test]
fn too_few_lanes_or_too_little_staging_is_refused() {
    let items = [1, 2].map(|peer| Item { address: 0, bytes: 0, direction: Direction::Send, peer });
    let batch = message(0, 3, Operation::BatchSendReceive);
    assert_eq!(
        Simulator::new(hardware(3, 1, HCCS), 0).launch(&batch, items.as_bytes()),
        Err(Status::Unavailable)
    );
    let cramped = Hardware { staging_bytes: 3 * 3 * 128 - 1, ..hardware(3, 1, HCCS) };
    assert_eq!(
        Simulator::new(cramped, 0).launch(&message(0, 3, Operation::Scatter), &[]),
        Err(Status::Unavailable)
    );
}

#[test]
fn the_simulator_reports_each_broken_rule() {
    // Rank 0 has 8 bytes of its own, and so has rank 1, just past its staging buffer.
    let outcome = |capabilities, tasks: &dyn Fn(u64, u64) -> Vec<Primitive>| {
        let mut simulator = Simulator::new(hardware(2, 1, capabilities), 0);
        for task in tasks(simulator.upload(0, &[0; 8]), simulator.upload(1, &[0; 8])) {
            simulator.push(0, task).unwrap();
        }
        simulator.run()
    };
    let read = |target, source, reduces: bool| {
        let reduction = reduces.then_some((oxccl::DataType::Fp32, oxccl::ReduceOp::Sum));
        vec![Primitive::Transfer { way: Way::Read(1), target, source, bytes: 8, reduction }]
    };
    let write = |target, source| {
        vec![Primitive::Transfer { way: Way::Write(1), target, source, bytes: 8, reduction: None }]
    };
    let (record, wait) = (Primitive::ChannelRecord(1, 0), Primitive::ChannelWait(1, 0));
    assert_eq!(
        outcome(HCCS, &|_, _| vec![record, record]),
        Err(Violation::DoubleRecord(0, record))
    );
    assert_eq!(outcome(HCCS, &|_, _| vec![record]), Err(Violation::LeftOver(1)));
    assert_eq!(outcome(HCCS, &|_, _| vec![wait]), Err(Violation::Deadlock(vec![(0, wait)])));

    let is_unreachable = |outcome| matches!(outcome, Err(Violation::Unreachable(0, _)));
    assert_eq!(outcome(HCCS, &|own, peer| read(own, peer - 8, true)), Ok(()));
    assert_eq!(outcome(ROCE, &|own, peer| write(peer - 8, own - 8)), Ok(()));
    assert!(is_unreachable(outcome(HCCS, &|own, peer| read(own, peer, false))));
    assert!(is_unreachable(outcome(ROCE, &|own, peer| write(peer - 8, own))));
    assert!(is_unreachable(outcome(ROCE, &|own, peer| read(own - 8, peer - 8, false))));
}
