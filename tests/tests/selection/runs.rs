//! Every family on real data on the CPU runtime, flat and with the ranks grouped into servers.

use oxccl::Operation::{
    self, AllGather, AllReduce, Broadcast, Gather, Reduce, ReduceScatter, Scatter,
};
use oxccl::configurator::Determinism;
use oxccl::select::{RouteSpec, Stage};
use oxccl::{Algorithm, Communicator, DataType, ErrorKind, ReduceOp, Topology, registry};
use oxccl_tests::{Buffers, collectives, config, draw, each, threads};
use oxccl_verify::Case;

use crate::{refused, shape, shuffled};

/// Empty, inline, with empty slices, and staged.
const COUNTS: [usize; 4] = [0, 3, 701, 5003];

/// Runs `body` as each rank of `topology`, on threads.
fn grouped<T: Send>(topology: &Topology, body: impl Fn(Communicator) -> T + Sync) -> Vec<T> {
    threads(topology.size() as usize, |mut world| {
        world.set_topology(topology.clone()).unwrap();
        body(world)
    })
}

/// Runs `operation` at each count, with an arithmetic whose result is the same in any order.
fn exercise(world: &mut Communicator, operation: Operation, random: &mut fastrand::Rng) {
    for count in COUNTS {
        let mut case = draw(operation, world.size() as u32, count, random);
        if case.data_type.is_float() && case.op != ReduceOp::Max {
            case.data_type = DataType::Int32;
        }
        Buffers::new(case, world.rank()).run(world);
    }
}

/// Forces each template on each operation that it serves. CPUs have no second fabric for AnyPath.
fn every_family(topology: Topology) {
    grouped(&topology, |mut world| {
        let mut random = fastrand::Rng::with_seed(topology.size().into());
        for template in registry::all().filter(|template| !template.has_two_rails) {
            for operation in collectives().filter(|&operation| template.serves(operation)) {
                world.set_algorithm(operation, template.id).unwrap();
                let choice = world.selector().select(operation, 0).unwrap();
                assert!(choice.route.algorithms.contains(&template.id));
                exercise(&mut world, operation, &mut random);
            }
        }
    });
}

#[test]
fn every_family_runs_flat() {
    ["1", "2", "7"].map(shape).into_iter().for_each(every_family);
}

#[test]
fn every_family_runs_on_equal_servers() {
    ["3x2", "2x3"].map(shape).into_iter().for_each(every_family);
}

#[test]
fn every_family_runs_on_three_levels_of_ranks_in_no_order() {
    every_family(shuffled("2x2x2"));
}

#[test]
fn every_family_runs_on_unequal_servers() {
    [shape("2+4"), shuffled("1+3+2")].into_iter().for_each(every_family);
}

#[test]
fn the_defaults_and_hccl_algo_run_on_groups() {
    for topology in [shape("4x1"), shape("3+5"), shuffled("3x2"), shape("2+1/2+2"), shape("2/2x2")]
    {
        grouped(&topology, |mut world| {
            let mut random = fastrand::Rng::with_seed(7);
            for text in ["", "level1:NHR_V1;level2:H-D_R", "level0:null;level1:AHC_BROKE"] {
                world.set_hccl_algo(text.parse().unwrap()).unwrap();
                collectives().for_each(|operation| exercise(&mut world, operation, &mut random));
            }
        });
    }
}

#[test]
fn a_call_of_several_chunks_runs_on_groups() {
    for topology in [shuffled("2x2"), shape("1+2")] {
        grouped(&topology, |mut world| {
            for operation in [AllReduce, Broadcast] {
                let case = Case::new(operation, topology.size(), 200_003);
                Buffers::new(Case { data_type: DataType::Int64, ..case }, world.rank())
                    .run(&mut world);
            }
        });
    }
}

#[test]
fn strict_mode_and_averages_give_the_bits_of_rank_order_on_any_grouping() {
    for topology in [shape("2x3"), shuffled("2x2x2"), shuffled("3+2")] {
        grouped(&topology, |mut world| {
            let size = topology.size();
            world.set_algorithm(AllReduce, Algorithm::RING).unwrap();
            let mut values = [world.rank() as f32; 5000];
            world.all_reduce_in_place(&mut values, ReduceOp::Avg).unwrap();
            assert_eq!(values, [(size - 1) as f32 / 2.0; 5000]);

            world.set_determinism(Determinism::Strict).unwrap();
            for operation in collectives().filter(|operation| operation.shape().reduces) {
                for count in COUNTS {
                    Buffers::new(Case::new(operation, size, count), world.rank()).run(&mut world);
                }
            }
        });
    }
}

/// The `f32` sum of terms that round differently in different orders.
fn sensitive_sum(world: &mut Communicator) -> Vec<u32> {
    let mut random = fastrand::Rng::with_seed(world.rank() as u64);
    let mut values: Vec<f32> = (0..400).map(|_| random.f32() * 1e4).collect();
    world.all_reduce_in_place(&mut values, ReduceOp::Sum).unwrap();
    values.into_iter().map(f32::to_bits).collect()
}

#[test]
fn a_setter_drops_the_cached_plan() {
    let sums = threads(4, |mut world| {
        let mut sums = vec![sensitive_sum(&mut world)];
        for order in [[0, 1, 2, 3], [0, 2, 1, 3]] {
            world.set_route(AllReduce, RouteSpec::flat(Algorithm::RING).ring_order(order)).unwrap();
            sums.push(sensitive_sum(&mut world));
        }
        world.set_algorithm(AllReduce, None).unwrap();
        sums.push(sensitive_sum(&mut world));
        sums
    });
    let [default, ring, other_ring, again] = &sums[0][..] else { unreachable!() };
    assert!(default != ring && ring != other_ring && default == again);
    assert!(sums.iter().all(|other| *other == sums[0]));
}

#[test]
fn ring_orders_and_nics_leave_results_alone() {
    grouped(&shuffled("2x3"), |mut world| {
        let mut random = fastrand::Rng::with_seed(3);
        let levels = RouteSpec::levels([Algorithm::RING, Algorithm::NHR, Algorithm::MESH]);
        let flat = RouteSpec::flat(Algorithm::RING).ring_order([3, 0, 5, 1, 4, 2]);
        for operation in [AllReduce, Reduce, Broadcast, AllGather, ReduceScatter, Scatter, Gather] {
            let mut specs = vec![flat.clone(), levels.clone().ring_order([2, 0, 1])];
            if matches!(operation, AllReduce | Reduce | Broadcast) {
                specs.push(levels.clone().ring_order([1, 2, 0]).nic_ranks([0, 2]));
            }
            for spec in specs {
                world.set_route(operation, spec).unwrap();
                exercise(&mut world, operation, &mut random);
            }
        }
    });
}

#[test]
fn the_two_stages_run_alone_on_explicit_slices() {
    const BASE: usize = 8;
    let slices = [30..900, 0..0, 0..3, 900..4000];
    let owner = |at: usize| slices.iter().position(|one| at >= BASE && one.contains(&(at - BASE)));
    let [flat, levels] = [RouteSpec::flat(Algorithm::RING), RouteSpec::levels([Algorithm::NB; 3])];
    for spec in
        [flat.clone(), flat.ring_order([2, 0, 3, 1]), RouteSpec::flat(Algorithm::MESH), levels]
    {
        grouped(&shape("2x2"), |mut world| {
            let rank = world.rank();
            let input: Vec<i64> = (0..4020).map(|at| 10 * at + rank as i64).collect();
            for stage in [Stage::Whole, Stage::ReduceScatter, Stage::AllGather] {
                world
                    .set_route(AllReduce, spec.clone().slices(BASE, slices.clone()).stage(stage))
                    .unwrap();
                let mut output = vec![-1; input.len()];
                world.all_reduce(&input, &mut output, ReduceOp::Sum).unwrap();
                for (at, &value) in output.iter().enumerate() {
                    let expected = match (owner(at), stage) {
                        (None, _) => -1,
                        (Some(owner), Stage::AllGather) => (10 * at + owner) as i64,
                        (Some(owner), Stage::ReduceScatter) if owner != rank => continue,
                        _ => 40 * at as i64 + 6,
                    };
                    assert_eq!(value, expected, "element {at} of rank {rank}: {stage} {spec:?}");
                }
            }
            refused(
                world.all_reduce_in_place(&mut [0; 4007], ReduceOp::Sum),
                "output",
                "reach 4008",
            );
            refused(world.all_reduce_in_place(&mut [0.0; 4008], ReduceOp::Avg), "op", "route");
        });
    }
}

#[test]
fn ranks_that_ask_differently_get_an_error() {
    let changes: [fn(&mut Communicator) -> oxccl::Result<()>; 3] = [
        |world| world.set_algorithm(AllReduce, Algorithm::NHR),
        |world| world.set_determinism(Determinism::Strict),
        |world| world.set_hccl_algo("level1:NB".parse()?),
    ];
    for change in changes {
        grouped(&shape("2x2"), |mut world| {
            if world.rank() == 1 {
                change(&mut world).unwrap();
            }
            let error = world.all_reduce_in_place(&mut [1; 5000], ReduceOp::Sum).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
        });
    }
}

#[test]
fn ranks_that_give_different_routes_or_topologies_change_nothing() {
    threads(3, |mut world| {
        let rank = world.rank();
        let ring = |order| RouteSpec::flat(Algorithm::RING).ring_order(order);
        refused(
            world.set_route(AllReduce, ring([[0, 1, 2], [0, 2, 1]][rank % 2])),
            "route",
            "rank",
        );
        let outcome = world.set_route(AllReduce, ring([0, 1, 2 - rank % 2]));
        refused(outcome, ["route", "ring_order"][rank % 2], ["rank 1", "1 twice"][rank % 2]);
        refused(world.set_topology(shape(["1+2", "2+1"][rank % 2])), "topology", "rank");
        refused(world.set_topology(shape("2x2")), "topology", "4 ranks, not 3");
        Buffers::new(Case::new(AllReduce, 3, 1000), rank).run(&mut world);
    });
}

#[test]
fn a_sub_communicator_keeps_its_places_and_the_general_settings() {
    each(config().algorithm(Algorithm::NB).local(6).unwrap(), |mut world| {
        world.set_topology(shape("2x3")).unwrap();
        world.set_route(AllReduce, RouteSpec::flat(Algorithm::RING).ring_order(0..6)).unwrap();
        let color = u32::from(world.rank() % 3 == 0);
        let mut part = world.split(color, 0).unwrap();
        assert_eq!(*part.selector().topology(), shape(["2x2", "2x1"][color as usize]));
        assert_eq!(part.algorithm(AllReduce, 64), Algorithm::NB);
        exercise(&mut part, AllReduce, &mut fastrand::Rng::with_seed(1));
    });
}
