//! Registering a template is safe, so no schedule may lead the kernel out of a call's buffers.

use std::cell::Cell;
use std::sync::LazyLock;

use oxccl::registry::{self, Template};
use oxccl::select::{DeviceType, Platform, Selector, Settings};
use oxccl::{Algorithm, Operation, ReduceOp, Status};
use oxccl_device::fabric::{Buffer, DONE, Fabric, Lane, Move, Payload, Place, Progress, Signal};
use oxccl_device::schedule::{
    Cost, Exchange, Group, Part, Ring, Schedule, Slices, Strand, Transfer,
};
use oxccl_device::{Plan, executor};
use oxccl_shared::{Capabilities, Modes, OpParam, ResourceContext};
use oxccl_tests::{Buffers, config, draw, draw_route, templates, threads};
use oxccl_verify::{Case, RoutedCase};
use zerocopy::IntoBytes;

/// The mesh as a user's template, whose data is always staged, and the collectives that it serves.
static STAGED_MESH: LazyLock<(Algorithm, Vec<Operation>)> = LazyLock::new(|| {
    let mesh = *registry::find(Algorithm::MESH).unwrap();
    let template = Template { id: Algorithm(1999), name: "staged_mesh", ..mesh };
    registry::register(Box::leak(Box::new(template))).unwrap();
    (template.id, templates().filter(|pair| pair.1 == template.id).map(|pair| pair.0).collect())
});

#[test]
fn a_right_schedule_that_does_not_relay_runs_on_real_data() {
    let (id, operations) = &*STAGED_MESH;
    threads(3, |mut world| {
        let mut random = fastrand::Rng::with_seed(3);
        for &operation in operations {
            world.set_algorithm(operation, *id).unwrap();
            for count in [0, 3, 701, 701, 40_003] {
                Buffers::new(draw(operation, 3, count, &mut random), world.rank()).run(&mut world);
            }
        }
    });
}

thread_local! {
 static PANICS: Cell<bool> = const { Cell::new(false) };
}

/// The ring, at the cost of whatever it holds. It panics once if `PANICS` is set.
#[derive(Debug)]
struct Priced(Cost);

impl Schedule for Priced {
    fn steps(&self, group: Group) -> u32 {
        Ring::ReduceScatter.steps(group)
    }

    fn exchange(&self, group: Group, step: u32) -> Exchange {
        assert!(!PANICS.take(), "not today");
        Ring::ReduceScatter.exchange(group, step)
    }

    fn cost(&self, _: Group) -> Cost {
        self.0
    }
}

const FAIR: Cost = Cost { steps: 4, transfers: 4, link: 4.0, port: 4.0 };

/// Each with its cost. Routes are drawn from all templates, so these are registered in one order.
static PRICED: LazyLock<Vec<(&Template, Cost)>> = LazyLock::new(|| {
    LazyLock::force(&STAGED_MESH);
    let costs = [
        FAIR,
        Cost { link: f64::NAN, ..FAIR },
        Cost { port: -1.0, ..FAIR },
        Cost { link: 1e300, ..FAIR },
        Cost { steps: u32::MAX, ..FAIR },
    ];
    let register = |(id, cost): (u32, Cost)| {
        let template = &*Box::leak(Box::new(Template {
            reduce_scatter: Some(Box::leak(Box::new(Priced(cost)))),
            ..Template::new(Algorithm(id), format!("priced{id}").leak())
        }));
        registry::register(template).unwrap();
        (template, cost)
    };
    (1100..).zip(costs).map(register).collect()
});

#[test]
fn a_cost_that_is_no_time_is_refused_by_name() {
    for &(&Template { id, name, .. }, cost) in &*PRICED {
        for shape in ["1x5", "3+5"] {
            let topology = shape.parse().unwrap();
            let settings = Settings { algorithm: Some(id), ..Settings::default() };
            let made = Selector::new(Platform::new(DeviceType::A2, &topology), topology, settings);
            let said = made.err().map(|error| error.to_string());
            let is_named = said.as_ref().map(|said| said.contains(&format!("{name}, whose cost")));
            assert_eq!(is_named, (cost != FAIR).then_some(true), "{cost:?}: {said:?}");
        }
        assert_eq!(config().algorithm(id).local(2).is_ok(), cost == FAIR, "{cost:?}");
    }
}

/// Gives another answer each time that it is asked.
#[derive(Debug)]
struct Wild {
    relays: bool,
}

impl Schedule for Wild {
    fn steps(&self, _: Group) -> u32 {
        fastrand::u32(0..4)
    }

    fn exchange(&self, Group { size, .. }: Group, _: u32) -> Exchange {
        let small = || match fastrand::u8(..40) {
            0 => fastrand::u32(..),
            1..4 => size,
            _ => fastrand::u32(0..size),
        };
        let strand = |_| {
            let slices = match fastrand::u8(..4) {
                0 => Slices::run(small(), small()),
                1 => Slices::cycle(size, small(), small(), fastrand::i64(-3..3)),
                _ => Slices::run(small(), 1),
            };
            let count = if fastrand::u8(..4) == 0 { small() } else { fastrand::u32(..2) };
            let part = [Part::FirstHalf, Part::SecondHalf].get(fastrand::usize(..8)).copied();
            let first = Transfer { peer: small(), slices };
            Strand { count, first, shift: fastrand::u32(..2), part: part.unwrap_or_default() }
        };
        let [sends, receives] = [[(); 2]; 2].map(|strands| strands.map(strand));
        Exchange { sends, receives, hands_over: fastrand::u8(..8) == 0 }
    }

    fn slices(&self, group: Group) -> u32 {
        if fastrand::bool() { group.size } else { fastrand::u32(..20) }
    }

    fn relays(&self) -> bool {
        self.relays
    }
}

/// Checks each move's bounds, and counts them.
struct Audit<'a> {
    plan: &'a Plan<'a>,
    is_tcp: bool,
    moves: &'a mut u64,
}

impl Fabric for Audit<'_> {
    fn transfer(&mut self, _: Lane, task: &Move<'_>) -> Progress {
        let (plan, param) = (self.plan, self.plan.view().param);
        let is_sent = task.targets.iter().any(|at| matches!(at.buffer, Buffer::Outgoing(_)));
        for &Place { buffer, offset } in task.sources.iter().chain(task.targets) {
            let length = match buffer {
                // A connection keeps the source's address, perhaps past the end of the call.
                Buffer::Input | Buffer::Output if is_sent => 0,
                Buffer::Input => param.input_bytes,
                Buffer::Output => param.output_bytes,
                Buffer::Staging(slot) if slot.owner.max(slot.number.into()) < param.rank_size => {
                    plan.slot_bytes()
                }
                Buffer::Work { owner, .. } if owner < param.rank_size => plan.bank_bytes(),
                // A frame has a length that the runtime checks. What a header points at has none.
                Buffer::Announced(_) | Buffer::Outgoing(_) if self.is_tcp => u64::MAX,
                _ => 0,
            };
            assert!(offset + task.bytes <= length, "{task:?} on {:?}", param.route);
        }
        assert!(task.targets.iter().all(|target| target.buffer != Buffer::Input));
        *self.moves += 1;
        DONE
    }

    fn record(&mut self, _: Lane, _: Signal, payload: Payload) -> Progress {
        assert_eq!(payload, Payload::None);
        DONE
    }

    fn wait(&mut self, _: Lane, _: Signal) -> Progress {
        DONE
    }
}

/// Registers a template for each way that an operation can be composed, and returns their ids.
fn register() -> Vec<Algorithm> {
    let make = |index: u32| {
        let relays = index.is_multiple_of(2);
        let wild = Some(Box::leak(Box::new(Wild { relays })) as &dyn Schedule);
        let template = Template {
            reduce_scatter: wild,
            scatter: wild,
            all_to_all: wild,
            halving: wild.filter(|_| index / 2 == 1),
            reduce: wild.filter(|_| index / 2 == 2),
            all_reduce: wild.filter(|_| index / 2 == 3),
            is_direct: index / 2 == 4,
            spans_levels: index / 2 == 5,
            ..Template::new(Algorithm(1000 + index), format!("wild{index}").leak())
        };
        registry::register(Box::leak(Box::new(template))).unwrap();
        template.id
    };
    (0..12).map(make).collect()
}

#[test]
fn no_schedule_makes_a_task_leave_its_buffer() {
    use Capabilities as C;
    let (_, operations) = &*STAGED_MESH;
    LazyLock::force(&PRICED);
    fastrand::seed(1);
    let random = &mut fastrand::Rng::with_seed(2);
    let call = |_| {
        let (operation, size) = (*random.choice(operations).unwrap(), random.u32(2..9));
        draw_route(Case::new(operation, size, 0), random)
    };
    let calls: Vec<_> = (0..2000).map(call).collect();
    let (ids, mut moves, mut finished, mut refused) = (register(), 0, 0, 0);
    for call in calls.into_iter().cycle().take(50_000) {
        let Case { operation, size, .. } = call.case;
        let (case, rank) = (draw(operation, size, random.usize(..300), random), random.u32(..size));
        let mut route = call.route;
        let lowest = route.sizes.iter().position(|&size| size > 1 || !call.groups.is_empty());
        for (at, algorithm) in route.algorithms.iter_mut().enumerate() {
            if Some(at) == lowest || random.bool() {
                *algorithm = *random.choice(&ids).unwrap();
            }
        }
        let modes = Modes::from_bits_truncate(random.u32(..));
        let param = OpParam { modes, ..case.op_param(rank, route, [1 << 20, 1 << 30]) };
        let record = RoutedCase { case, ..call }.record(&param, &[]);

        let capabilities = random.choice([C::SHARED_MEMORY, C::TCP, C::POSTED]).unwrap();
        let context = ResourceContext::new(16_000, capabilities).with_inline(64).with_lanes(3);
        let Ok(plan) = Plan::new(record.as_bytes(), context.as_bytes()) else { continue };
        let mut audit = Audit { plan: &plan, is_tcp: capabilities == C::TCP, moves: &mut moves };
        match executor::expand(&plan, &mut audit) {
            Ok(()) => finished += 1,
            Err(Status::Internal | Status::Parameter | Status::Unavailable) => refused += 1,
            Err(status) => panic!("{status} on {route:?}"),
        }
    }
    assert!(moves > 50_000 && finished > 1000 && refused > 1000, "{moves} {finished} {refused}");
}

#[test]
fn a_schedule_that_panics_fails_the_communicator() {
    let (fair, _) = PRICED[0];
    threads(2, |mut world| {
        world.set_algorithm(Operation::ReduceScatter, fair.id).unwrap();
        let mut sum = |len| world.reduce_scatter_in_place(&mut vec![1u8; len], ReduceOp::Sum);
        sum(2).unwrap();
        PANICS.set(true);
        // The second is cached, and must not go on from where the longer call stopped.
        for error in [sum(1 << 24).unwrap_err(), sum(2).unwrap_err()] {
            assert!(error.to_string().contains("a schedule panicked: not today"), "{error}");
        }
    });
}
