//! Whatever bytes the kernel is given, it answers with a status or with tasks that stay in bounds.

use std::task::Poll;

use oxccl::{Operation, Status};
use oxccl_device::Plan;
use oxccl_device::executor::{Cursor, advance, expand};
use oxccl_device::fabric::{Buffer, DONE, Fabric, Lane, Move, Payload, Place, Progress, Signal};
use oxccl_shared::{Capabilities, Direction, Item, Modes, OpParam, ParamView, ResourceContext};
use oxccl_tests::{draw, op_param, templates};
use zerocopy::{FromBytes, IntoBytes};

/// Checks each task's bounds, and lists those that it takes.
struct Audit<'a> {
    view: ParamView<'a>,
    context: &'a ResourceContext,
    slot_bytes: u64,
    /// Draws the tasks that are left pending, if any are.
    hesitation: Option<fastrand::Rng>,
    tasks: Vec<(Lane, String)>,
    /// A valid call can be endless, so only this many tasks are taken.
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
            Buffer::Announced(peer) if peer < param.rank_size && !is_written => u64::MAX,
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

/// A valid call and its resources, as words.
fn records(random: &mut fastrand::Rng) -> [Vec<u64>; 2] {
    let (operation, algorithm) = random.choice(templates().collect::<Vec<_>>()).unwrap();
    let (size, count) = (random.u32(1..6), random.usize(0..300));
    let (case, rank) = (draw(operation, size, count, random), random.u32(0..size));
    let layout = case.layout(rank);
    let mut tail = [layout.input_blocks.as_bytes(), layout.output_blocks.as_bytes()].concat();
    if operation == Operation::BatchSendReceive {
        let item = |direction, peer| Item { address: 4096, bytes: count as u64, direction, peer };
        tail.extend(
            (0..size)
                .flat_map(|peer| [item(Direction::Send, peer), item(Direction::Receive, peer)])
                .flat_map(|item| item.as_bytes().to_vec()),
        );
    }
    let (header, modes) =
        (OpParam::header(tail.len() as u64), Modes::from_bits_truncate(random.u32(..)));
    let param = OpParam { header, modes, ..op_param(&case, rank, algorithm, [1 << 20, 1 << 30]) };
    let context = ResourceContext {
        header: ResourceContext::header(0),
        staging: 1 << 40,
        staging_bytes: 6000,
        inline_bytes: 64,
        lanes: 12,
        capabilities: Capabilities::from_bits_truncate(random.u32(..)) - Capabilities::STREAM,
    };
    [[param.as_bytes(), &tail].concat(), context.as_bytes().to_vec()]
        .map(|bytes| bytes.chunks(8).map(|word| u64::read_from_bytes(word).unwrap()).collect())
}

fn audit<'a>(plan: &Plan<'a>, context: &'a [u64], hesitation: Option<fastrand::Rng>) -> Audit<'a> {
    let context = ResourceContext::ref_from_bytes(context.as_bytes()).unwrap();
    Audit {
        view: *plan.view(),
        context,
        slot_bytes: plan.slot_bytes(),
        hesitation,
        tasks: Vec::new(),
        budget: 3000,
    }
}

#[test]
fn mutated_records_never_panic_or_overrun() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut refused, mut expanded) = (0, 0);
    for _ in 0..200_000 {
        let mut records = records(&mut random);
        for _ in 0..random.u8(1..4) {
            let record = usize::from(random.u8(0..5) == 0);
            let halves = <[u32]>::mut_from_bytes(records[record].as_mut_bytes()).unwrap();
            // The name and the tag are most of an OpParam, and the kernel never reads them.
            let first = if record == 0 && random.u8(0..20) > 0 {
                std::mem::offset_of!(OpParam, operation) / 4
            } else {
                0
            };
            let half = &mut halves[random.usize(first..halves.len())];
            let values = [
                0,
                half.wrapping_add(1),
                half.wrapping_sub(1),
                random.u32(0..20),
                1 << random.u32(0..32),
                u32::MAX,
            ];
            *half = random.choice(values).unwrap();
        }
        let [param, context] = &records;
        match Plan::new(param.as_bytes(), context.as_bytes()) {
            Err(_) => refused += 1,
            Ok(plan) => {
                let outcome = expand(&plan, &mut audit(&plan, context, None));
                assert!(matches!(outcome, Ok(()) | Err(Status::Again)), "{outcome:?} {plan:?}");
                expanded += 1;
            }
        }
    }
    assert!(refused > 20_000 && expanded > 20_000, "{refused} refused, {expanded} expanded");
}

#[test]
fn each_lane_gets_the_same_tasks_wherever_the_executor_is_stopped() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..1000 {
        let [param, context] = records(&mut random);
        let [first, second] = [random.fork(), random.fork()].map(|hesitation| {
            let plan = || Plan::new(param.as_bytes(), context.as_bytes()).unwrap();
            let (mut audit, mut cursors) =
                (audit(&plan(), &context, Some(hesitation)), [Cursor::default(); 12]);
            // Only the cursors are kept from one attempt to the next.
            while advance(&plan(), &mut cursors, &mut audit).map(Result::unwrap).is_pending() {}
            audit.tasks.sort_by_key(|task| task.0);
            audit.tasks
        });
        assert_eq!(first, second);
    }
}
