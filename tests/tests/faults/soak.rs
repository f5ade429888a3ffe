//! Random operations, sizes, types, sub-communicators, standing receives, delays and stops, checked
//! against the reference. `make soak` runs it long.

use std::time::{Duration, Instant};

use fastrand::Rng;
use oxccl::configurator::Determinism;
use oxccl::{Communicator, DataType, Operation, OwnedQueue, OwnedRequest, Result};
use oxccl_tests::{Buffers, draw, operations};
use oxccl_verify::Case;
use rustix::process::Signal;

use crate::crew::{self, Place, serve};
use crate::usage::Usage;
use crate::waits::{receive, receive_any, send};
use crate::{Net, amount, is_time_up, time_limit};

over_each_net!(soak);

/// The numbers of ranks, and each one's percentage of the operations.
const JOBS: [(usize, u64); 5] = [(2, 70), (3, 20), (4, 6), (5, 3), (8, 1)];

/// No call has more elements in a block.
const LONGEST: usize = 150_000;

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
            0 => random.usize(0..LONGEST),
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
        if random.u32(0..1000) == 0 && world.size() > 1 {
            return send_burst(world, &mut random).map(|()| 1);
        } else if random.u8(0..8) > 0 {
            let mut buffers = self.draw(world, &mut random);
            return buffers.call(world).map(|()| buffers.check()).map(|()| 1);
        }
        let mut calls: Vec<_> =
            (0..random.u8(1..5)).map(|_| self.draw(world, &mut random)).collect();
        // Now and then a receive stands while the calls run, and then gets its message or not.
        let ((previous, next), tag) = (neighbours(world), random.u32(2..));
        let (has_standing, is_cancelled) = (random.u8(0..4) == 0, random.bool());
        let (notice, mut found) = ([seed], [!seed]);
        world.queue(|queue| {
            let standing = has_standing.then(|| queue.receive(&mut found, previous, tag));
            // SAFETY: the buffers are left alone until the queue has ended.
            calls.iter_mut().try_for_each(|call| unsafe { call.submit(queue) })?;
            let Some(standing) = standing.transpose()? else { return Ok(()) };
            queue.barrier()?.wait()?;
            if is_cancelled {
                // If it cannot be cancelled, then the communicator has failed.
                return if standing.cancel() { Ok(()) } else { Err(standing.wait().unwrap_err()) };
            }
            queue.send(&notice, next, tag).map(drop)
        })?;
        assert_eq!(found == notice, has_standing && !is_cancelled);
        calls.iter().for_each(Buffers::check);
        Ok(calls.len() as u64)
    }
}

/// The ranks before and after this one.
fn neighbours(world: &Communicator) -> (usize, usize) {
    let (rank, size) = (world.rank(), world.size());
    ((rank + size - 1) % size, (rank + 1) % size)
}

/// Every rank sends many short messages before it receives any.
fn send_burst(world: &mut Communicator, random: &mut Rng) -> Result<()> {
    let ((previous, next), words) = (neighbours(world), random.usize(..=256));
    let mut values = (0..random.u64(..=1024)).map(|number| vec![number; words]);
    values.clone().try_for_each(|sent| world.send(&sent, next, 1))?;
    values.try_for_each(|sent| {
        let mut found = vec![u64::MAX; words];
        world.receive(&mut found, previous, 1).map(|()| assert!(found == sent))
    })
}

/// Receives that stay posted for a whole job, on a communicator with a short timeout.
pub struct StandingReceives(OwnedQueue, [OwnedRequest<Vec<u8>>; 2]);

impl StandingReceives {
    pub fn post(world: &mut Communicator) -> Result<Self> {
        let queue = OwnedQueue::new(world.split(0, 0)?);
        queue.set_timeout(Duration::from_millis(10))?;
        let requests = [receive(&queue, 1, neighbours(world).0, 0), receive_any(&queue, 1, 1)];
        Ok(Self(queue, requests))
    }

    pub fn finish(self, world: &mut Communicator) -> Result<()> {
        let Self(queue, requests) = self;
        queue.set_timeout(Duration::from_secs(60))?;
        for (request, tag) in requests.into_iter().zip(0..) {
            send(&queue, vec![tag + 1], neighbours(world).1, tag.into()).wait()?;
            assert_eq!(request.wait()?, [tag + 1]);
        }
        world.barrier()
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
    let (standing, start) = (StandingReceives::post(&mut world).unwrap(), Instant::now());
    // A connection's buffer grows to the longest chunk reduced from it, and long calls are rare.
    for operation in oxccl_tests::operations().filter(|operation| operation.shape().reduces) {
        let case = draw(operation, place.size as u32, LONGEST, &mut common);
        let mut buffers = Buffers::new(Case { data_type: DataType::Int64, ..case }, place.rank);
        buffers.call(&mut world).map(|()| buffers.check()).unwrap();
    }
    let mut run = |operations, limit| {
        let (mut group, mut done) = (None::<Communicator>, 0);
        while done < operations && !(common.u8(..) == 0 && is_time_up(&mut world, start, limit)) {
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
        done
    };
    // By then the caches have filled.
    let limit = time_limit() / JOBS.len() as u32;
    let warming = run(operations / 4, limit / 4);
    let before = Usage::now();
    println!("operations: {}", warming + run(operations - operations / 4, limit));
    // A peer's memory is mapped, and its connections opened, only when first needed.
    let (descriptors, mappings) =
        (before.descriptors + 4 * place.size, before.mappings + place.size);
    let after = Usage { descriptors, mappings, ..before }.expect_no_growth(1 << 20);
    println!("usage: {before:?} to {after:?}");
    assert!(after.resident_bytes < before.resident_bytes + (48 << 20), "{before:?} to {after:?}");
    standing.finish(&mut world).unwrap();
}

fn soak(net: Net) {
    serve(rank);
    let (total, mut random) = (amount("OPERATIONS", 20_000), Rng::with_seed(amount("SEED", 0)));
    for (size, percent) in JOBS {
        let (seed, operations) = (random.u64(..), total * percent / 100);
        let (mut crew, mut stops) = (crew::start(net, size, &[seed, operations]), 0);
        crew.deadline += Duration::from_millis(5 * operations).min(time_limit());
        while Instant::now() < crew.deadline {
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
        let done = &crew.said(0, "operations: ")[0];
        println!("{done} operations, {size} ranks over {net}, {stops} stops: {usage}");
    }
}
