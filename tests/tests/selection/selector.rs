//! What the selector chooses, on every platform.

use oxccl::Operation::{self, *};
use oxccl::configurator::Determinism;
use oxccl::select::DeviceType::{self, A2, A3, Ascend910, Ascend950, Cpu};
use oxccl::select::{Arguments, Forced, Platform, Reason, RouteSpec, Selector, Settings, Stage};
use oxccl::{Algorithm as A, DataType, Topology};
use oxccl_shared::ParamView;
use strum::VariantArray;
use zerocopy::IntoBytes;

use crate::{refused, shape, shuffled};

const DEVICES: [DeviceType; 5] = [Cpu, A2, A3, Ascend950, Ascend910];
const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const SIZES: [u64; 6] = [0, 8, 4 * KIB, 256 * KIB, 8 * MIB, 1024 * MIB];

fn attempt(device: DeviceType, topology: Topology, settings: Settings) -> oxccl::Result<Selector> {
    Selector::new(Platform::new(device, &topology), topology, settings)
}

fn selector(device: DeviceType, text: &str, hccl_algo: &str) -> Selector {
    let settings = Settings { hccl_algo: hccl_algo.parse().unwrap(), ..Settings::default() };
    attempt(device, shape(text), settings).unwrap()
}

/// Each kind of topology, in order and shuffled, on each device.
fn machines() -> impl Iterator<Item = (DeviceType, Topology)> {
    let shapes =
        ["1", "3", "8", "5x1", "2x8", "2x8:8", "2x3x4", "3+5", "4+8", "2+3/4+5", "2x4/3x4"];
    let topologies = shapes.into_iter().flat_map(|text| [shape(text), shuffled(text)]);
    topologies.flat_map(|one| DEVICES.map(|device| (device, one.clone())))
}

/// Each operation at each size.
fn calls() -> impl Iterator<Item = (Operation, u64)> {
    Operation::VARIANTS.iter().flat_map(|&one| SIZES.map(|bytes| (one, bytes)))
}

fn strict() -> Settings {
    Settings { determinism: Some(Determinism::Strict), ..Settings::default() }
}

fn top(selector: &Selector, operation: Operation, bytes: u64) -> A {
    selector.select(operation, bytes).unwrap().algorithm()
}

#[test]
fn every_operation_has_a_route_everywhere_and_its_record_carries_it() {
    let mut record = Vec::new();
    for (device, topology) in machines() {
        let selector = attempt(device, topology, Settings::default()).unwrap();
        for (operation, bytes) in calls() {
            let choice = selector.select(operation, bytes).unwrap();
            assert!(selector.rivals(operation, bytes).all(|rival| choice.seconds <= rival.seconds));
            if !operation.shape().is_uneven() {
                choice.write(&Arguments::new(0, bytes, DataType::Uint8), &mut record);
                let view = ParamView::new(record.as_bytes()).unwrap();
                assert_eq!(
                    (view.param.route, view.rank_map, view.groups),
                    (choice.route, choice.rank_map, choice.groups)
                );
                assert_eq!((view.param.operation, view.param.device_type), (operation, device));
            }
        }
    }
}

#[test]
fn strict_mode_is_the_flat_mesh_in_rank_order_everywhere() {
    let asking =
        Settings { hccl_algo: "level1:NB".parse().unwrap(), algorithm: Some(A::RING), ..strict() };
    for (device, topology) in machines() {
        for settings in [strict(), asking.clone().force(AllReduce, A::NHR)] {
            let selector = attempt(device, topology.clone(), settings).unwrap();
            for operation in [AllReduce, Reduce, ReduceScatter, ReduceScatterV] {
                for choice in SIZES.map(|bytes| selector.select(operation, bytes).unwrap()) {
                    assert_eq!(choice.route.sizes, [topology.size(), 1, 1], "{device} {topology}");
                    assert!([A::MESH, A::MESH_ONE_SHOT, A::STAR].contains(&choice.algorithm()));
                    assert!(choice.rank_map.is_empty() && choice.groups.is_empty());
                }
            }
        }
    }
    let large = attempt(A3, shape("65x8"), strict()).unwrap();
    refused(large.select(AllReduce, 8), "topology", "at most 512");
    large.select(AllGather, 8).unwrap();
    let ring = strict().force(AllReduce, RouteSpec::flat(A::RING));
    refused(attempt(A3, shape("4"), ring), "route", "strict mode");
}

#[test]
fn one_cpu_host_keeps_its_tuned_choices() {
    let on = |size, core_share| {
        let topology = Topology::single(size).unwrap();
        Selector::new(Platform::cpu(&topology, core_share), topology, Settings::default()).unwrap()
    };
    // The last size of the one-shot form.
    for (selector, operation, first, last) in [
        (on(2, 1.0), AllReduce, A::MESH_ONE_SHOT, 1792),
        (on(4, 1.0), AllReduce, A::MESH_ONE_SHOT, 2150),
        (on(8, 0.25), AllReduce, A::MESH_ONE_SHOT, 2144),
        (on(4, 1.0), Reduce, A::STAR, 2144),
    ] {
        let last = selector.platform().inline_bytes.min(last);
        assert_eq!(
            [last, last + 1].map(|bytes| top(&selector, operation, bytes)),
            [first, A::MESH]
        );
    }
    let two = on(2, 1.0);
    assert_eq!([Reduce, Broadcast].map(|operation| top(&two, operation, 64 * MIB)), [A::STAR; 2]);
    let chunks = [
        (AllReduce, 64 * MIB),
        (AllReduce, 100_000),
        (Broadcast, 256 * KIB),
        (AllGather, 300 * KIB),
    ];
    let chunks =
        chunks.map(|(operation, bytes)| two.select(operation, bytes).unwrap().chunk_bytes());
    assert_eq!(chunks, [512 * KIB, 50_048, 128 * KIB, 150 * KIB]);
}

#[test]
fn a_selection_allocates_nothing() {
    let mut record = Vec::with_capacity(1024);
    for selector in
        [selector(Cpu, "2", ""), attempt(Cpu, shuffled("2+3/4+5"), Settings::default()).unwrap()]
    {
        let allocations = allocation_counter::measure(|| {
            for (operation, bytes) in calls() {
                let choice = selector.select(operation, bytes).unwrap();
                choice.write(&Arguments::new(0, bytes, DataType::Uint8), &mut record);
            }
        });
        assert_eq!(allocations.count_total, 0);
    }
    assert!(allocation_counter::measure(|| drop(selector(Cpu, "2", ""))).count_total > 0);
}

#[test]
fn a2_takes_ring_up_to_three_modules_and_nhr_above() {
    for modules in 2..=17 {
        let selector = selector(A2, &format!("{modules}x8"), "");
        for operation in [AllReduce, AllGather, ReduceScatter] {
            let choice = selector.select(operation, 16 * KIB).unwrap();
            assert_eq!(
                (choice.route.sizes, choice.route.algorithms[0]),
                ([8, modules, 1], A::MESH)
            );
            assert_eq!(
                choice.algorithm(),
                if modules <= 3 { A::RING } else { A::NHR },
                "{modules}"
            );
        }
    }
}

#[test]
fn a2_broadcasts_and_reduces_by_hd_until_the_bytes_outweigh_the_steps() {
    for operation in [Broadcast, Reduce] {
        let choices =
            |text| [KIB, 1024 * MIB].map(|bytes| top(&selector(A2, text, ""), operation, bytes));
        assert_eq!(choices("8x8"), [A::HALVING_DOUBLING; 2], "{operation}");
        assert_eq!(choices("7x8"), [A::HALVING_DOUBLING, A::RING], "{operation}");
    }
}

#[test]
fn a2_offers_its_pipeline_from_hccls_thresholds() {
    let least = |text, has_rdma_lite, determinism, hccl_algo: &str, operation| {
        let mut platform = Platform::new(A2, &shape(text));
        platform.hardware.has_rdma_lite = has_rdma_lite;
        let settings = Settings {
            determinism: Some(determinism),
            hccl_algo: hccl_algo.parse().unwrap(),
            ..Settings::default()
        };
        let selector = Selector::new(platform, shape(text), settings).unwrap();
        let is_offered =
            |bytes| selector.rivals(operation, bytes).any(|one| one.algorithm() == A::PIPELINE);
        let least = (0..40).map(|power| 1 << power).find(|&bytes| is_offered(bytes));
        least.inspect(|&bytes| assert!(!is_offered(bytes - 1)))
    };
    for (operation, determinism, with_lite, without) in [
        (AllGather, Determinism::On, 32 * KIB, 2 * MIB),
        (ReduceScatter, Determinism::Off, 32 * KIB, 2 * MIB),
        (ReduceScatter, Determinism::On, 256 * KIB, 2 * MIB),
        (AllReduce, Determinism::Off, 16 * MIB, 32 * MIB),
        (AllReduce, Determinism::On, 16 * MIB, 16 * MIB),
    ] {
        let found = [true, false].map(|is_lite| least("2x8", is_lite, determinism, "", operation));
        assert_eq!(found, [Some(with_lite), Some(without)], "{operation} {determinism}");
    }
    // One module, one device a module, a level that is asked for, and too many tasks.
    for (text, hccl_algo) in [("8", ""), ("4x1", ""), ("2x8", "level1:ring"), ("762x8", "")] {
        assert_eq!(least(text, true, Determinism::Off, hccl_algo, AllReduce), None, "{text}");
    }
    assert_eq!(top(&selector(A2, "4x8", ""), AllReduce, 1024 * MIB), A::PIPELINE);
}

#[test]
fn the_configurators_choices_become_routes() {
    /// The hardware, HCCL_ALGO, the operation, and the route's sizes, templates and groups.
    type Row<'a> = (DeviceType, &'a str, &'a str, Operation, &'a [(u32, A)], usize);
    let rows: &[Row<'_>] = &[
        (A2, "8", "", ReduceScatter, &[(8, A::MESH)], 0),
        (A2, "2x8:8", "level1:NB", AllGather, &[(8, A::MESH), (4, A::NB)], 0),
        (A2, "4x8", "level1:NHR_V1", AllReduce, &[(8, A::MESH), (4, A::NHR)], 0),
        (A2, "4x8", "level1:H-D_R", AllReduce, &[(8, A::MESH), (4, A::HALVING_DOUBLING)], 0),
        (A2, "4x8", "level1:pipeline", AllGather, &[(8, A::MESH), (4, A::PIPELINE)], 0),
        (A2, "4x8", "level0:null;level1:NB", AllGather, &[(32, A::NB)], 0),
        (A2, "4x8", "alltoall=level1:pairwise", AllToAllV, &[(32, A::PAIRWISE)], 0),
        (A2, "4x8", "level1:fullmesh", AllToAll, &[(8, A::MESH), (4, A::MESH)], 0),
        (A2, "3+5", "level1:pairwise", AllToAllV, &[(8, A::MESH)], 0),
        (A3, "16", "", AllReduce, &[(16, A::DOUBLE_RING)], 0),
        (
            A3,
            "2x3x2",
            "level1:NB;level2:ring",
            Scatter,
            &[(2, A::RING_DIRECT), (3, A::NB), (2, A::RING)],
            0,
        ),
        (A3, "2x4x8", "", AllReduce, &[(8, A::DOUBLE_RING), (4, A::NHR), (2, A::NHR)], 0),
        (Ascend910, "3", "", AllReduce, &[(3, A::RING)], 0),
        (A3, "2x4/3x4", "level1:ring", AllReduce, &[(20, A::NHR)], 2),
        (A2, "3+5+4", "level0:null;level1:AHC_BROKE", AllGather, &[(12, A::NHR)], 3),
    ];
    for &(device, text, hccl_algo, operation, levels, groups) in rows {
        let selector = selector(device, text, hccl_algo);
        let choice = selector.select(operation, 8 * MIB).unwrap();
        let found =
            choice.route.sizes.into_iter().zip(choice.route.algorithms).filter(|level| level.0 > 1);
        assert_eq!(
            (&found.collect::<Vec<_>>()[..], choice.groups.len()),
            (levels, groups),
            "{text} {hccl_algo}"
        );
    }
}

#[test]
fn the_reason_is_given() {
    let reason = |selector: Selector| selector.select(AllReduce, MIB).unwrap().reason;
    let with = |settings| attempt(A2, shape("4x4"), settings).unwrap();
    assert_eq!(reason(selector(A2, "4x4", "")), Reason::Cheapest);
    assert_eq!(reason(selector(A2, "4x4", "level1:NB")), Reason::Configured);
    assert_eq!(reason(with(Settings::default().force(AllReduce, A::NB))), Reason::Forced);
    assert_eq!(reason(with(strict())), Reason::Strict);
    // An algorithm for all operations leaves alone those that it cannot serve.
    let pairwise = Settings { algorithm: Some(A::PAIRWISE), ..Settings::default() };
    assert_eq!(reason(with(pairwise)), Reason::Cheapest);
}

#[test]
fn wrong_parameters_are_named() {
    let (ring, levels) = (|| RouteSpec::flat(A::RING), || RouteSpec::levels([A::RING; 3]));
    let check = |operation, forced: Forced, argument, part| {
        let settings = Settings::default().force(operation, forced);
        refused(attempt(A3, shape("2x2"), settings), argument, part);
    };
    check(AllReduce, A::PAIRWISE.into(), "algorithm", "pairwise, which does not serve all_reduce");
    check(AllReduce, A(1500).into(), "algorithm", "id 1500");
    let singles = || [0..1, 1..2, 2..3, 3..4];
    #[allow(clippy::reversed_empty_ranges)]
    for (operation, spec, argument, part) in [
        (AllReduce, RouteSpec::flat(A(1500)), "algorithm", "id 1500"),
        (AllReduce, RouteSpec::levels([A::TREE; 3]), "route", "cannot serve all_reduce"),
        (AllReduce, ring().ring_order([0, 1]), "ring_order", "2 entries, but the ring has 4"),
        (AllReduce, levels().ring_order(0..4), "ring_order", "4 entries, but the ring has 2"),
        (AllReduce, ring().ring_order([0, 1, 2, 4]), "ring_order", "has 4, but"),
        (AllReduce, ring().ring_order([0, 1, 1, 2]), "ring_order", "1 twice"),
        (AllReduce, ring().slices(0, [0..1, 1..2]), "slices", "2 entries, but there are 4"),
        (AllReduce, ring().slices(0, [0..1, 3..2, 4..4, 4..4]), "slices", "ends before"),
        (AllReduce, ring().slices(0, [5..9, 0..1, 7..7, 1..6]), "slices", "ranks 3 and 0"),
        (AllReduce, ring().slices(usize::MAX, singles()), "slices", "overflows"),
        (AllGather, ring().slices(0, singles()), "slices", "only all_reduce"),
        (Reduce, ring().stage(Stage::AllGather), "stage", "only all_reduce"),
        (AllReduce, levels().nic_ranks([]), "nic_ranks", "empty"),
        (AllReduce, levels().nic_ranks([2]), "nic_ranks", "has 2, but"),
        (AllReduce, levels().nic_ranks([0]).slices(0, singles()), "nic_ranks", "`slices`"),
        (AllGather, levels().nic_ranks([0]), "nic_ranks", "every rank has a block"),
        (AllReduce, ring().percent(101), "percent", "101"),
    ] {
        check(operation, spec.into(), argument, part);
    }
    refused(oxccl::Config::new().algorithm(A(1500)).local(1), "algorithm", "id 1500");
    let any_path = Settings::default().force(AllReduce, A::ANY_PATH);
    refused(attempt(Cpu, shape("2x2"), any_path), "algorithm", "two fabrics");
    let wide = Settings::default().force(AllReduce, levels().nic_ranks([0]));
    refused(attempt(A3, shape("2x33"), wide), "nic_ranks", "limit is 32");
}
