//! Whatever bytes the kernel is given, it answers with a status or with tasks that stay in bounds.

use std::mem::offset_of;
use std::task::Poll;

use oxccl::select::DeviceType;
use oxccl::{Algorithm, Operation, Status};
use oxccl_device::Plan;
use oxccl_device::executor::{Cursor, advance, expand};
use oxccl_device::fabric::{Buffer, DONE, Fabric, Lane, Move, Payload, Place, Progress, Signal};
use oxccl_device::lowering::{Lowering, Primitive, Queues, Way};
use oxccl_shared::chip::LONGEST_TASK;
use oxccl_shared::{
    Block, Capabilities, Channel, Direction, Item, Modes, OpParam, ParamView, Rank,
    ResourceContext, ResourceView, Signature, Stage,
};
use oxccl_tests::aicpu::{self, Cluster};
use oxccl_tests::{draw, draw_route};
use oxccl_verify::{Case, RoutedCase};
use strum::VariantArray;
use zerocopy::{FromBytes, IntoBytes, TryFromBytes};

const LANES: u32 = 14;

/// A valid call can be endless, so only this many of its tasks are taken.
const BUDGET: usize = 1500;

/// Checks each task's bounds, and lists those that it takes.
struct Audit<'a> {
    view: ParamView<'a>,
    context: &'a ResourceContext,
    slot_bytes: u64,
    /// Draws the tasks that are left pending, if any are.
    hesitation: Option<fastrand::Rng>,
    tasks: Vec<(Lane, String)>,
    budget: usize,
}

impl Audit<'_> {
    fn check(&self, Place { buffer, offset }: Place, bytes: u64, is_written: bool) {
        let param = self.view.param;
        let length = match buffer {
            Buffer::Input if !is_written => param.input_bytes,
            Buffer::Output => param.output_bytes,
            Buffer::Item(item) => self.view.items[item as usize].bytes,
            Buffer::Staging(slot) if slot.owner.max(slot.number.into()) < param.rank_size => {
                let index = slot.bank as u64 * u64::from(param.rank_size) + u64::from(slot.number);
                assert!((index + 1) * self.slot_bytes <= self.context.staging_bytes);
                self.slot_bytes
            }
            Buffer::Work { owner, bank, .. } if owner < param.rank_size => {
                let bank_bytes = self.slot_bytes * u64::from(param.rank_size);
                // A fabric with fused moves keeps the third bank elsewhere.
                let is_apart = self.context.capabilities.contains(Capabilities::FUSED);
                assert!(is_apart || (bank as u64 + 1) * bank_bytes <= self.context.staging_bytes);
                bank_bytes
            }
            Buffer::Announced(peer) if peer < param.rank_size && !is_written => u64::MAX,
            Buffer::Outgoing(peer) if peer < param.rank_size && is_written => u64::MAX,
            _ => panic!("{buffer:?} in {param:?}"),
        };
        assert!(bytes == 0 || offset + bytes <= length, "{buffer:?} {offset}+{bytes} in {param:?}");
    }

    fn take(&mut self, lane: Lane, task: impl std::fmt::Debug) -> Progress {
        assert!(lane < self.context.lanes);
        if let Some(random) = &mut self.hesitation {
            if random.u8(0..3) == 0 {
                return Poll::Pending;
            }
            self.tasks.push((lane, format!("{task:?}")));
        }
        self.budget = self.budget.checked_sub(1).ok_or(Status::Again)?;
        DONE
    }
}

impl Fabric for Audit<'_> {
    fn transfer(&mut self, lane: Lane, task: &Move<'_>) -> Progress {
        assert!(task.bytes > 0 && !task.sources.is_empty() && !task.targets.is_empty());
        assert_ne!(task.sources, task.targets, "a copy onto itself");
        task.sources.iter().for_each(|&source| self.check(source, task.bytes, false));
        task.targets.iter().for_each(|&target| self.check(target, task.bytes, true));
        self.take(lane, task)
    }

    fn record(&mut self, lane: Lane, signal: Signal, payload: Payload) -> Progress {
        if let Payload::Inline(place, bytes) = payload {
            assert!(bytes <= self.context.inline_bytes);
            self.check(place, bytes, false);
        }
        self.take(lane, (signal, payload))
    }

    fn wait(&mut self, lane: Lane, signal: Signal) -> Progress {
        self.take(lane, signal)
    }
}

/// Checks the addresses that hardware would be given.
struct Addresses<'a> {
    view: ParamView<'a>,
    resources: ResourceView<'a>,
    budget: usize,
    /// Where signatures have been given room, with its length and whether tasks may write there.
    logged: Vec<(u64, u64, bool)>,
}

impl Addresses<'_> {
    fn log(&mut self, signatures: usize, is_written: bool) -> u64 {
        let start = self.logged.last().map_or(1 << 52, |&(start, bytes, _)| start + bytes + 8);
        self.logged.push((start, (signatures * size_of::<Signature>()) as u64, is_written));
        start
    }

    /// `channel` is the handle by which `start` is reached, if it is remote.
    fn check(&self, channel: Option<u64>, start: u64, bytes: u64, is_written: bool) {
        let (param, context) = (self.view.param, self.resources.context);
        let holds = |first: u64, length| first <= start && start - first + bytes <= length;
        let is_declared = match channel {
            Some(handle) => (self.resources.channels.iter()).any(|channel| {
                channel.handle == handle && holds(channel.staging, context.staging_bytes)
            }),
            None => {
                holds(context.staging, context.staging_bytes)
                    || self
                        .logged
                        .iter()
                        .any(|logged| holds(logged.0, logged.1) && logged.2 == is_written)
                    || holds(param.output, param.output_bytes)
                    || (!is_written && holds(param.input, param.input_bytes))
                    || self.view.items.iter().any(|item| {
                        holds(item.address, item.bytes)
                            && (!is_written || item.direction == Direction::Receive)
                    })
            }
        };
        assert!(is_declared, "{start:#x}+{bytes} by {channel:?} in {:?}", self.view);
    }
}

impl Queues for Addresses<'_> {
    fn keep(&mut self, all: impl ExactSizeIterator<Item = Signature>) -> Result<u64, Status> {
        Ok(self.log(all.len(), false))
    }

    fn expect(&mut self, _: Rank, _: Signature) -> Result<u64, Status> {
        Ok(self.log(1, true))
    }

    fn push(&mut self, thread: u64, primitive: Primitive) -> Result<(), Status> {
        assert!(self.resources.threads.contains(&thread));
        if let Primitive::Transfer { way, target, source, bytes, .. } = primitive {
            assert!((1..=LONGEST_TASK).contains(&bytes));
            let (from, to) = match way {
                Way::Local => (None, None),
                Way::Read(channel) => (Some(channel), None),
                Way::Write(channel) => (None, Some(channel)),
            };
            self.check(from, source, bytes, false);
            self.check(to, target, bytes, true);
        }
        self.budget = self.budget.checked_sub(1).ok_or(Status::Again)?;
        Ok(())
    }
}

/// The resources of a rank: of one CPU host, of several, or of an NPU with buses and RoCE.
fn resources(size: u32, rails: u32, random: &mut fastrand::Rng) -> Vec<u64> {
    use Capabilities as C;
    let kinds = [[C::SHARED_MEMORY; 2], [C::SHARED_MEMORY, C::TCP], [C::BUS, C::POSTED]];
    let kinds = kinds[if rails == 2 { 2 } else { random.usize(0..4).min(2) }];
    let channel =
        |index| Channel::new(index, (index + 2) << 40, kinds[usize::from(random.u8(0..4) == 0)]);
    let channels: Vec<_> = (0..u64::from(rails * size)).map(channel).collect();
    let context = ResourceContext::new(16_000, kinds[0]).at(1 << 40).with_inline(64);
    if kinds[0] == kinds[1] {
        return <[u64]>::ref_from_bytes(context.with_lanes(LANES).as_bytes()).unwrap().into();
    }
    context.with_tail(&Vec::from_iter(0..LANES.into()), &channels)
}

/// A call and its resources as words, with any kind of route. Most are valid.
fn any_records(random: &mut fastrand::Rng) -> [Vec<u64>; 2] {
    let operation = *random.choice(Operation::VARIANTS).unwrap();
    let is_lone = matches!(operation, Operation::Send | Operation::Receive);
    let (size, count) = (random.u32(1..7), random.usize(0..300));
    let (case, rank) = (
        draw(if is_lone { Operation::Reduce } else { operation }, size, count, random),
        random.u32(0..size),
    );
    let has_route = !is_lone && operation != Operation::BatchSendReceive;
    let call = has_route.then(|| draw_route(case, random));
    let (mut call, mut rails) = (call.unwrap_or(RoutedCase::flat(case, Algorithm::MESH)), 1);
    let RoutedCase { route, slices, .. } = &mut call;
    match random.u8(0..12) {
        0 => (route.algorithms[random.usize(0..2)], rails) = (Algorithm::ANY_PATH, 2),
        1..4 if operation == Operation::AllReduce => {
            let each = count as u64 / u64::from(size);
            slices.extend(
                (0..size.into()).map(|rank| Block { count: each, displacement: rank * each }),
            );
        }
        4..7 if operation == Operation::AllReduce => {
            route.stage = *random.choice(Stage::VARIANTS).unwrap()
        }
        _ => {}
    }
    let item = |direction, peer| Item {
        address: 4096 * (1 + 2 * u64::from(peer) + direction as u64),
        bytes: count as u64,
        direction,
        peer,
    };
    let peers = if operation == Operation::BatchSendReceive { 0..size } else { 0..0 };
    let items: Vec<_> = peers
        .flat_map(|peer| [item(Direction::Send, peer), item(Direction::Receive, peer)])
        .collect();

    let modes = Modes::from_bits_truncate(random.u32(..));
    let param = OpParam { operation, modes, ..case.op_param(rank, call.route, [1 << 20, 1 << 30]) };
    [call.record(&param, &items), resources(size, rails, random)]
}

fn valid_records(random: &mut fastrand::Rng) -> [Vec<u64>; 2] {
    let is_valid =
        |[param, context]: &[Vec<u64>; 2]| Plan::new(param.as_bytes(), context.as_bytes()).is_ok();
    std::iter::repeat_with(|| any_records(random)).find(is_valid).unwrap()
}

fn audit<'a>(plan: &Plan<'a>, context: &'a [u64], hesitation: Option<fastrand::Rng>) -> Audit<'a> {
    Audit {
        view: *plan.view(),
        context: ResourceView::new(context.as_bytes()).unwrap().context,
        slot_bytes: plan.slot_bytes(),
        hesitation,
        tasks: Vec::new(),
        budget: BUDGET,
    }
}

fn mutate(records: &mut [Vec<u64>; 2], random: &mut fastrand::Rng) {
    let record = usize::from(random.u8(0..5) == 0);
    let halves = <[u32]>::mut_from_bytes(records[record].as_mut_bytes()).unwrap();
    // The name and the tag are most of an OpParam, and the expansion never reads them.
    let skips = record == 0 && random.u8(0..20) > 0;
    let first = if skips { offset_of!(OpParam, operation) / 4 } else { 0 };
    let (other, at) = (random.usize(first..halves.len()), random.usize(first..halves.len()));
    let (half, bit) = (halves[at], 1 << random.u32(0..32));
    let values = [
        0,
        half.wrapping_add(1),
        half.wrapping_sub(1),
        random.u32(0..20),
        bit,
        half ^ bit,
        halves[other],
        u32::MAX,
    ];
    halves[at] = random.choice(values).unwrap();
}

#[test]
fn a_million_mutated_records_never_panic_or_overrun() {
    let mut random = fastrand::Rng::with_seed(1);
    let pool: Vec<_> = (0..5000).map(|_| valid_records(&mut random)).collect();
    let tails = |has: fn(&ParamView<'_>) -> bool| {
        pool.iter().filter(|[param, _]| has(&ParamView::new(param.as_bytes()).unwrap())).count()
    };
    let kinds = [
        tails(|view| !view.rank_map.is_empty()),
        tails(|view| !view.groups.is_empty()),
        tails(|view| !view.slices.is_empty()),
        tails(|view| !view.items.is_empty()),
        tails(|view| !view.input_blocks.is_empty()),
        tails(|view| view.param.route.algorithms.contains(&Algorithm::ANY_PATH)),
    ];
    assert!(kinds.iter().all(|&count| count >= 10), "{kinds:?}");

    let (mut refused, mut expanded, mut lowered) = (0, 0, 0);
    for mut records in pool.iter().cycle().take(1_000_000).cloned() {
        (0..random.u8(1..4)).for_each(|_| mutate(&mut records, &mut random));
        let [param, context] = &records;
        let Ok(plan) = Plan::new(param.as_bytes(), context.as_bytes()) else {
            refused += 1;
            continue;
        };
        let outcome = expand(&plan, &mut audit(&plan, context, None));
        assert!(matches!(outcome, Ok(()) | Err(Status::Again)), "{outcome:?} {plan:?}");
        expanded += 1;

        let resources = ResourceView::new(context.as_bytes()).unwrap();
        let mut addresses =
            Addresses { view: *plan.view(), resources, budget: BUDGET, logged: Vec::new() };
        if let Ok(mut lowering) = Lowering::new(&plan, &mut addresses) {
            // Hardware has no channel from a rank to itself.
            let outcome = expand(&plan, &mut lowering);
            assert!(
                matches!(outcome, Ok(()) | Err(Status::Again | Status::NotSupported)),
                "{outcome:?} {plan:?}"
            );
            lowered += 1;
        }
    }
    println!("{refused} refused, {expanded} expanded, and {lowered} of those lowered");
    assert!(refused > 100_000 && expanded > 100_000 && lowered > 50_000);
}

#[test]
fn each_lane_gets_the_same_tasks_wherever_the_executor_is_stopped() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..1000 {
        let [param, context] = valid_records(&mut random);
        let [first, second] = [random.fork(), random.fork()].map(|hesitation| {
            let plan = || Plan::new(param.as_bytes(), context.as_bytes()).unwrap();
            let (mut audit, mut cursors) = (
                Audit { budget: usize::MAX, ..audit(&plan(), &context, Some(hesitation)) },
                [Cursor::default(); LANES as usize],
            );
            // Only the cursors are kept from one attempt to the next.
            while advance(&plan(), &mut cursors, &mut audit).map(Result::unwrap).is_pending() {}
            audit.tasks.sort_by_key(|task| task.0);
            audit.tasks
        });
        assert_eq!(first, second);
    }
}

#[test]
fn a_long_transfer_is_cut_into_tasks_that_follow_on() {
    struct Copies(Vec<[u64; 3]>);
    impl Queues for Copies {
        fn push(&mut self, _: u64, primitive: Primitive) -> Result<(), Status> {
            if let Primitive::Transfer { target, source, bytes, .. } = primitive {
                self.0.push([target, source, bytes]);
            }
            Ok(())
        }
    }
    let cluster = Cluster { staging_bytes: 64 << 30, ..Cluster::new(DeviceType::A3, "1", None) };
    let case = Case::new(Operation::AllGather, 1, LONGEST_TASK as usize / 2 + 1);
    let (choice, [from, to]) = (cluster.choice(&case), [1 << 44, 1 << 45]);
    let mut param = aicpu::record(&choice, &case, 0, [from, to], [0; 2]);
    OpParam::try_mut_from_prefix(param.as_mut_bytes()).unwrap().0.modes.remove(Modes::SIGNED);
    let context = cluster.resources(&choice, 0, |_| 1 << 40);
    let (plan, mut copies) =
        (Plan::new(param.as_bytes(), context.as_bytes()).unwrap(), Copies(Vec::new()));
    expand(&plan, &mut Lowering::new(&plan, &mut copies).unwrap()).unwrap();
    let piece = |index, bytes| [to + index * LONGEST_TASK, from + index * LONGEST_TASK, bytes];
    assert_eq!(copies.0, [piece(0, LONGEST_TASK), piece(1, LONGEST_TASK), piece(2, 4)]);
}
