//! Scans keep rank order and round once on any topology, and ranks that disagree get an error.

use std::fmt::Debug;

use oxccl::ErrorKind::{InvalidArgument, Mismatch};
use oxccl::ReduceOp::{Avg, BitXor, Max, Prod, Sum};
use oxccl::{Communicator, Element, ReduceOp, Result, bf16, f16};

use crate::{Net, expect_error};

over_each_net! {
    scans_match_a_fold_from_the_left
    ranks_that_disagree_about_a_scan_get_an_error
}

/// Checks all four forms against `apply` on values that are widened to `W`, and narrowed once.
fn check<T: Element + Debug + PartialEq, W: Copy>(
    world: &mut Communicator,
    (count, op): (usize, ReduceOp),
    draw: impl Fn(&mut fastrand::Rng) -> W,
    (narrow, widen): (impl Fn(W) -> T, impl Fn(T) -> W),
    apply: impl Fn(W, W) -> W,
) {
    let input_of = |rank: usize| {
        let mut random = fastrand::Rng::with_seed(rank as u64);
        Vec::from_iter((0..count).map(|_| narrow(draw(&mut random))))
    };
    let prefix = |ranks: usize| {
        let inputs = (0..ranks).map(|rank| Vec::from_iter(input_of(rank).into_iter().map(&widen)));
        let all = inputs.reduce(|a, b| a.iter().zip(b).map(|(&a, b)| apply(a, b)).collect());
        all.map(|all| Vec::from_iter(all.into_iter().map(&narrow)))
    };
    let (input, stale) = (input_of(world.rank()), input_of(99));
    let (inclusive, exclusive) = (prefix(world.rank() + 1).unwrap(), prefix(world.rank()));
    let mut outputs = [stale.clone(), input.clone(), stale.clone(), input.clone()];
    world.scan(&input, &mut outputs[0], op).unwrap();
    world.scan_in_place(&mut outputs[1], op).unwrap();
    world.exclusive_scan(&input, &mut outputs[2], op).unwrap();
    world.exclusive_scan_in_place(&mut outputs[3], op).unwrap();
    let [apart, in_place] = [stale, input].map(|old| exclusive.clone().unwrap_or(old));
    assert!(outputs == [inclusive.clone(), inclusive, apart, in_place], "{op} of {count}");
}

fn scans_match_a_fold_from_the_left(net: Net) {
    for size in [1, 2, 3, 5] {
        net.threads(size, |mut world| {
            // The middle two are the longest `f32` scan that is gathered, and the next.
            for count in [0, 1, 4096 / size, 4096 / size + 1, 30_011] {
                let world = &mut world;
                let float = |random: &mut fastrand::Rng| (random.f32() - 0.5) * 9.0;
                let [single, half, brain] = [(count, Sum), (count, Sum), (count, Prod)];
                check(world, single, float, (|it| it, |it| it), |a, b| a + b);
                check(world, half, float, (f16::from_f32, f16::to_f32), |a, b| a + b);
                check(world, brain, float, (bf16::from_f32, bf16::to_f32), |a, b| a * b);
                check(world, (count, Max), float, (bf16::from_f32, bf16::to_f32), f32::max);
                check(world, (count, Sum), |it| it.i8(..), (|it| it, |it| it), i8::wrapping_add);
                check(world, (count, BitXor), |it| it.u64(..), (|it| it, |it| it), |a, b| a ^ b);
            }
        });
    }
}

fn ranks_that_disagree_about_a_scan_get_an_error(net: Net) {
    type Odd = fn(&mut Communicator, usize) -> Result<()>;
    let odd_ones: [(&str, Odd); 5] = [
        ("reduce op", |world, len| world.scan_in_place(&mut vec![0f32; len], Max)),
        ("data type", |world, len| world.scan_in_place(&mut vec![0i32; len], Sum)),
        ("count", |world, len| world.scan_in_place(&mut vec![0f32; len + 1], Sum)),
        ("an exclusive scan", |world, len| {
            world.exclusive_scan_in_place(&mut vec![0f32; len], Sum)
        }),
        ("for a scan", |world, len| world.all_gather_in_place(&mut vec![0f32; 3 * len])),
    ];
    for ((words, odd), len) in odd_ones.into_iter().flat_map(|odd| [(odd, 4), (odd, 50_000)]) {
        net.threads(3, |mut world| {
            let refused = world.scan_in_place(&mut [0f32], Avg);
            expect_error(refused, InvalidArgument, &["scan: `op` is avg"]);
            let outcome = match world.rank() {
                1 => odd(&mut world, len),
                _ => world.scan_in_place(&mut vec![0f32; len], Sum),
            };
            expect_error(outcome, Mismatch, &[words]);
        });
    }
}
