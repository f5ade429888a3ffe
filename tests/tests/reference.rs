//! The public interface against the plain reference.

use oxccl::{Algorithm, DataType, Operation, ReduceOp};
use oxccl_tests::{Buffers, Job, arithmetic, config, draw, each, templates, threads};
use oxccl_verify::Case;
use strum::VariantArray;

fn of(algorithm: Algorithm) -> impl Iterator<Item = Operation> {
    templates().filter(move |template| template.1 == algorithm).map(|template| template.0)
}

/// Runs `cases` on every rank of 1 to 9, with each algorithm forced.
fn at_every_size(cases: impl Fn(Operation, u32, &[u64], &mut fastrand::Rng) -> Vec<Case> + Sync) {
    for (size, algorithm) in (1..=9).flat_map(|size| {
        [Algorithm::MESH, Algorithm::MESH_ONE_SHOT, Algorithm::STAR].map(|a| (size, a))
    }) {
        each(config().algorithm(algorithm).local(size as usize).unwrap(), |mut world| {
            let (thresholds, mut random) =
                (world.selector().thresholds(), fastrand::Rng::with_seed(size.into()));
            for case in
                of(algorithm).flat_map(|operation| cases(operation, size, &thresholds, &mut random))
            {
                Buffers::new(case, world.rank()).run(&mut world);
            }
        });
    }
}

#[test]
fn every_operation_type_and_operator_at_small_counts() {
    at_every_size(|operation, size, _, random| {
        let mut cases = Vec::new();
        for (data_type, op) in arithmetic(operation) {
            for count in [0, 1, size as usize - 1, 13, 257, 1031] {
                cases.push(Case { data_type, op, ..draw(operation, size, count, random) });
            }
        }
        cases
    });
}

#[test]
fn the_types_and_operators_that_hccl_lacks() {
    at_every_size(|operation, size, _, random| {
        let mut cases = Vec::new();
        for &data_type in DataType::VARIANTS.iter().filter(|_| operation.shape().reduces) {
            let is_new = |op: &&ReduceOp| !(op.is_hccl() && data_type.is_hccl());
            for &op in ReduceOp::VARIANTS.iter().filter(is_new).filter(|op| op.takes(data_type)) {
                cases.push(Case { data_type, op, ..draw(operation, size, 257, random) });
            }
        }
        cases
    });
}

#[test]
fn every_operation_either_side_of_each_threshold() {
    at_every_size(|operation, size, thresholds, random| {
        let mut cases = Vec::new();
        // A threshold of a slice is one of the whole buffer only where that is cut in slices.
        let is_sliced =
            matches!(operation, Operation::AllReduce | Operation::Reduce | Operation::Broadcast);
        for &bytes in thresholds.iter().filter(|&&bytes| is_sliced || bytes <= 512 << 10) {
            for offset in [-1, 0, 1] {
                let case = draw(operation, size, 0, random);
                let count = (bytes / case.data_type.size()).saturating_add_signed(offset);
                cases.push(Case { count: count as usize, ..case });
            }
        }
        cases
    });
}

#[test]
fn every_root_in_place_and_not() {
    at_every_size(|operation, size, _, random| {
        let roots = (0..size).filter(|_| operation.shape().rooted);
        let variants = roots.flat_map(|root| {
            [(root, false, 5), (root, true, 5), (root, false, 3001), (root, true, 3001)]
        });
        variants
            .map(|(root, in_place, count)| Case {
                root,
                in_place,
                ..draw(operation, size, count, random)
            })
            .collect()
    });
}

#[test]
fn a_cached_plan_serves_other_buffers_and_survives_eviction() {
    threads(3, |mut world| {
        let mut random = fastrand::Rng::with_seed(1);
        let operations: Vec<_> = of(Algorithm::MESH).collect();
        // More shapes than the cache holds, each met several times with new data and addresses.
        let shapes: Vec<_> = (0..900)
            .map(|i| draw(operations[i % operations.len()], 3, random.usize(0..1500), &mut random))
            .collect();
        for _ in 0..4000 {
            let case = Case { seed: random.u64(..), ..*random.choice(&shapes).unwrap() };
            Buffers::new(case, world.rank()).run(&mut world);
        }
    });
}

#[test]
fn queued_calls_of_every_kind_run_together() {
    threads(4, |mut world| {
        let mut random = fastrand::Rng::with_seed(2);
        let cases = of(Algorithm::MESH)
            .flat_map(|operation| [0, 7, 5000, 70_001].map(|count| (operation, count)));
        let mut all: Vec<_> = cases
            .map(|(operation, count)| {
                Buffers::new(draw(operation, 4, count, &mut random), world.rank())
            })
            .collect();
        random.shuffle(&mut all);
        #[allow(unsafe_code)]
        // SAFETY: the buffers are left alone until the queue has ended.
        world
            .queue(|queue| all.iter_mut().try_for_each(|buffers| unsafe { buffers.submit(queue) }))
            .unwrap();
        all.iter().for_each(Buffers::check);
    });
}

#[test]
fn every_operation_between_processes() {
    Job::run(3, |_| {
        let mut world = config().from_env().unwrap();
        let mut random = fastrand::Rng::with_seed(3);
        for operation in of(Algorithm::MESH) {
            for count in [0, 2, 611, 4099, 4099, 150_001] {
                Buffers::new(draw(operation, 3, count, &mut random), world.rank()).run(&mut world);
            }
        }
    });
}

#[test]
fn buffers_larger_than_the_cache() {
    threads(2, |mut world| {
        let mut random = fastrand::Rng::with_seed(4);
        for operation in
            [Operation::AllReduce, Operation::AllReduce, Operation::Reduce, Operation::Broadcast]
        {
            let case =
                Case { data_type: DataType::Fp64, ..draw(operation, 2, 4_000_037, &mut random) };
            Buffers::new(case, world.rank()).run(&mut world);
        }
    });
}

#[test]
fn many_ranks() {
    threads(67, |mut world| {
        let mut random = fastrand::Rng::with_seed(5);
        for (operation, count) in
            of(Algorithm::MESH).flat_map(|operation| [(operation, 3), (operation, 700)])
        {
            Buffers::new(draw(operation, 67, count, &mut random), world.rank()).run(&mut world);
        }
    });
}
