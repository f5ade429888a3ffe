//! Random operations, sizes, types, sub-communicators, delays and stops, checked against the
//! reference. `make soak` runs it long.

use std::time::Duration;

use fastrand::Rng;
use oxccl::configurator::Determinism;
use oxccl::{Communicator, DataType, Operation, Result};
use oxccl_tests::{Buffers, draw};
use oxccl_verify::Case;
use rustix::process::Signal;
use strum::VariantArray;

use crate::crew::{Crew, Place, serve};
use crate::usage::Usage;
use crate::{Net, amount};

over_each_net!(soak);

/// The numbers of ranks, and each one's percentage of the operations.
const JOBS: [(usize, u64); 5] = [(2, 70), (3, 20), (4, 6), (5, 3), (8, 1)];

/// Every operation that a [`Case`] can be.
pub fn operations() -> impl Iterator<Item = Operation> {
    let is_half = |operation: &Operation| matches!(operation, Operation::Send | Operation::Receive);
    Operation::VARIANTS.iter().copied().filter(move |operation| !is_half(operation))
}

/// A case whose result has only one right answer. Unless the ranks reduce `in_order`, floats are
/// only moved.
pub fn draw_exact(
    operation: Operation,
    size: u32,
    count: usize,
    in_order: bool,
    random: &mut Rng,
) -> Case {
    let case = draw(operation, size, count, random);
    let is_inexact = !in_order && operation.shape().reduces && case.data_type.is_float();
    if is_inexact { Case { data_type: DataType::Int32, ..case } } else { case }
}

/// Draws calls, and checks them.
#[derive(Debug)]
pub struct Traffic {
    operations: Vec<Operation>,
    in_order: bool,
    /// One in this many calls is large.
    rarity: u32,
}

impl Traffic {
    pub fn new(in_order: bool, rarity: u32) -> Self {
        Self { operations: operations().collect(), in_order, rarity }
    }

    fn draw(&self, world: &Communicator, random: &mut Rng) -> Buffers {
        let count = match random.u32(0..self.rarity) {
            0 => random.usize(0..150_000),
            1..=20 => random.usize(0..3000),
            _ => random.usize(0..24),
        };
        let operation = *random.choice(&self.operations).unwrap();
        let case = draw_exact(operation, world.size() as u32, count, self.in_order, random);
        Buffers::new(case, world.rank())
    }

    /// Makes one call, or queues a few, and says how many. All ranks give the same `seed`.
    pub fn step(&self, world: &mut Communicator, seed: u64) -> Result<u64> {
        let mut random = Rng::with_seed(seed);
        if random.u8(0..8) > 0 {
            let mut buffers = self.draw(world, &mut random);
            return buffers.call(world).map(|()| buffers.check()).map(|()| 1);
        }
        let mut calls: Vec<_> =
            (0..random.u8(1..5)).map(|_| self.draw(world, &mut random)).collect();
        // SAFETY: the buffers are left alone until the queue has ended.
        world.queue(|queue| calls.iter_mut().try_for_each(|call| unsafe { call.submit(queue) }))?;
        calls.iter().for_each(Buffers::check);
        Ok(calls.len() as u64)
    }
}

fn rank(place: Place) {
    let [seed, operations] = place.arguments[..] else { panic!() };
    let determinism = if seed % 2 == 0 { Determinism::default() } else { Determinism::Strict };
    let config = place.net.config().determinism(determinism);
    let mut world = config.join(&place.id, place.rank, place.size).unwrap();
    let traffic = Traffic::new(place.net == Net::Shm || seed % 2 == 1, 10_000);
    let (mut common, mut own) =
        (Rng::with_seed(seed), Rng::with_seed(seed ^ (place.rank as u64) << 32));
    let mut run = |operations| {
        let (mut group, mut done) = (None::<Communicator>, 0);
        while done < operations {
            if own.u32(0..3000) == 0 {
                std::thread::sleep(Duration::from_micros(own.u64(0..3000)));
            }
            match (common.u32(0..4000), &mut group) {
                (0, _) | (..800, None) => {
                    group = Some(world.split(own.u32(0..2), own.i64(..)).unwrap())
                }
                // Groups differ, so their calls are not counted.
                (..800, Some(group)) => _ = traffic.step(group, common.u64(..)).unwrap(),
                _ => done += traffic.step(&mut world, common.u64(..)).unwrap(),
            }
        }
    };
    // By then the caches have filled.
    run(operations / 4);
    let before = Usage::now();
    run(operations - operations / 4);
    // A peer's memory is mapped, and its connections opened, only when first needed.
    let (descriptors, mappings) =
        (before.descriptors + 4 * place.size, before.mappings + place.size);
    let after = Usage { descriptors, mappings, ..before }.expect_no_growth(1 << 20);
    println!("usage: {before:?} to {after:?}");
    assert!(after.resident_bytes < before.resident_bytes + (48 << 20), "{before:?} to {after:?}");
    world.barrier().unwrap();
}

fn soak(net: Net) {
    serve(rank);
    let (total, mut random) = (amount("OPERATIONS", 20_000), Rng::with_seed(amount("SEED", 0)));
    for (size, percent) in JOBS {
        let (seed, operations) = (random.u64(..), total * percent / 100);
        let (mut crew, mut stops) = (Crew::start(net, size, &[seed, operations]), 0);
        crew.deadline += Duration::from_millis(5 * operations);
        while std::time::Instant::now() < crew.deadline {
            std::thread::sleep(Duration::from_millis(random.u64(0..300)));
            let rank = random.usize(0..size);
            if !crew.signal(rank, Signal::STOP) {
                break;
            }
            std::thread::sleep(Duration::from_millis(random.u64(0..30)));
            crew.signal(rank, Signal::CONT);
            stops += 1;
        }
        crew.expect_success(0..size);
        let usage = &crew.said(0, "usage: ")[0];
        println!("{operations} operations, {size} ranks over {net}, {stops} stops: {usage}");
    }
}
