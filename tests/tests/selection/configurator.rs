//! Each row of the configurator's tables.

use oxccl::Operation::{self, *};
use oxccl::configurator::*;
use oxccl_shared::DeviceType::{self, A2, A3, Ascend910, Ascend950, Cpu};
use oxccl_shared::OpMode;
use strum::VariantArray;

use crate::{refused, shape};

type Change = fn(&mut Hardware);
const USUAL: Change = |_| {};
const CARDS: Change = |hardware| hardware.is_standard_card = true;
const WHOLE: &str = "WHOLE_RING-WHOLE_RING-WHOLE_RING";

fn attempt(
    device: DeviceType,
    text: &str,
    change: Change,
    algo: &str,
) -> oxccl::Result<Configurator> {
    let mut hardware = Hardware::new(device, &shape(text));
    change(&mut hardware);
    Configurator::new(&hardware, &shape(text), &algo.parse()?)
}

#[track_caller]
fn configure(device: DeviceType, text: &str, change: Change, algo: &str) -> Configurator {
    attempt(device, text, change, algo).unwrap()
}

#[track_caller]
fn check(configurator: &Configurator, operations: &[Operation], expected: &str) {
    for &operation in operations {
        assert_eq!(configurator.alg_type(operation).to_string(), expected, "{operation}");
    }
}

#[test]
fn hosted_310p3_takes_the_whole_ring_unless_a_cpu_is_a_rank() {
    let hosted = configure(Ascend910, "2x4", |h| h.is_hosted_310p3 = true, "level1:NB");
    check(&hosted, Operation::VARIANTS, WHOLE);
    let both =
        configure(Ascend910, "2x4", |h| (h.is_hosted_310p3, h.has_cpu_rank) = (true, true), "");
    check(&both, &[AllReduce], "NP_STAR-STAR-WHOLE_RING");
}

#[test]
fn unequal_pods_take_ahc_whatever_was_asked_and_keep_level_2() {
    let configurator = configure(A3, "2x4/3x4", USUAL, "level1:ring;level2:NB");
    check(&configurator, &[AllGather, AllReduce, ReduceScatter], "NP_DOUBLE_RING-AHC-NB");
    check(&configurator, &[Broadcast, Reduce, Scatter], WHOLE);
    assert_eq!(configurator.topo_type(), TopoType::DoubleRing);
}

#[test]
fn all_to_all_on_unequal_a3_pods_follows_what_was_asked() {
    let operations = [AllToAll, AllToAllV];
    check(&configure(A3, "2x4/3x4", USUAL, ""), &operations, WHOLE);
    check(&configure(A3, "2x4/3x4", USUAL, "level1:NB"), &operations, "NP_DOUBLE_RING-NB-NHR");
    check(&configure(A2, "2x4/3x4", USUAL, "level1:NB"), &operations, WHOLE);
}

#[test]
fn unequal_modules_take_the_whole_ring_and_warn_of_overrides() {
    let (quiet, asked) =
        (configure(A2, "4+8", USUAL, ""), configure(A2, "4+8", USUAL, "level1:NHR"));
    check(&quiet, Operation::VARIANTS, WHOLE);
    check(&asked, Operation::VARIANTS, WHOLE);
    assert_eq!((quiet.warnings().len(), asked.warnings().len()), (0, 1));
    check(&configure(A2, "4+8", USUAL, "level0:null;level1:AHC"), &[AllReduce], "RESERVED-AHC-NHR");
}

#[test]
fn unequal_a3_modules_are_exempt_in_equal_pods() {
    let sliced = [AllGather, AllReduce, ReduceScatter];
    let equal = configure(A3, "4+8/8+4", USUAL, "");
    check(&equal, &sliced, "NP_DOUBLE_RING-RING-NHR");
    check(&equal, &[Broadcast, AllToAll], WHOLE);
    check(&configure(A3, "4+8/8", USUAL, ""), &sliced, WHOLE);
}

#[test]
fn mixed_devices_take_the_gcd_as_their_module() {
    let mixed = configure(A2, "8+16", |h| h.has_mixed_devices = true, "");
    check(&mixed, &[AllReduce], "NP_MESH-RING-NHR");
}

#[test]
fn a_cpu_among_devices_takes_star() {
    let configurator = configure(A2, "2x4", |h| h.has_cpu_rank = true, "level1:ring");
    check(&configurator, Operation::VARIANTS, "NP_STAR-STAR-WHOLE_RING");
    assert_eq!(configurator.topo_type(), TopoType::EsMesh);
}

#[test]
fn a_heterogeneous_communicator_gets_no_choice() {
    let configurator = configure(A2, "2x8", |h| h.is_heterogeneous = true, "level1:NB");
    check(&configurator, Operation::VARIANTS, WHOLE);
    assert_eq!(configurator.topo_type(), TopoType::Heterogeneous);
}

#[test]
fn cpu_hosts_are_meshes_and_take_ahc_where_unequal() {
    check(&configure(Cpu, "4x3", USUAL, ""), Operation::VARIANTS, "NP_MESH-NHR-NHR");
    check(&configure(Cpu, "3+5", USUAL, ""), &[AllReduce], "NP_MESH-AHC-NHR");
    check(&configure(Cpu, "3+5", USUAL, "level1:NB"), &[AllReduce, Scatter], "NP_MESH-NB-NHR");
}

#[test]
fn level_0_follows_the_hardware_and_names_the_topology() {
    let rows: &[(DeviceType, &str, Change, &str)] = &[
        (Ascend910, "2", CARDS, "2P_MESH"),
        (A2, "2", CARDS, "NP_SINGLE_RING"),
        (Ascend910, "1", CARDS, "NP_SINGLE_RING"),
        (A3, "8", CARDS, "NP_SINGLE_RING"),
        (A3, "16", USUAL, "NP_DOUBLE_RING"),
        (A3, "4", |h| (h.switched_links, h.sio_links) = (8, 4), "NP_DOUBLE_RING"),
        (A3, "4", |h| (h.switched_links, h.sio_links) = (8, 2), "NP_SINGLE_RING"),
        (A3, "4", |h| (h.switched_links, h.sio_links) = (12, 4), "NP_SINGLE_RING"),
        (A3, "2", USUAL, "NP_SINGLE_RING"),
        (A3, "5", USUAL, "NP_SINGLE_RING"),
        (A2, "8", |h| h.hccs_links = 56, "NP_MESH"),
        (A2, "8:8", |h| h.hccs_links = 112, "NP_MESH"),
        (A2, "8", |h| h.hccs_links = 24, "8P_RING"),
        (Ascend910, "8", USUAL, "8P_RING"),
        (Ascend910, "4", USUAL, "4P_MESH"),
        (Ascend910, "1", USUAL, "NP_SINGLE_RING"),
        (Ascend910, "2", USUAL, "NP_SINGLE_RING"),
        (Ascend910, "3", USUAL, "WHOLE_RING"),
        (Ascend950, "8", USUAL, "NP_MESH"),
    ];
    for &(device, text, change, expected) in rows {
        let configurator = configure(device, text, change, "");
        assert_eq!(configurator.alg_type(Reduce).0.to_string(), expected, "{device} {text}");
        assert_eq!(configurator.topo_type().to_string(), expected.replace("WHOLE_RING", "COMMON"));
    }
    refused(attempt(A2, "9", CARDS, ""), "topology", "9 standard cards");
}

#[test]
fn the_other_topology_types() {
    assert_eq!(configure(A2, "8", USUAL, "level0:null").topo_type(), TopoType::Common);
    assert_eq!([Level0::HalvingDoubling, Level0::Pairwise].map(Level0::topo_type), [None; 2]);
    assert_eq!([Level0::Mesh1, Level0::Ring4].map(|one| one.topo_type().unwrap() as u32), [4, 5]);
    assert_eq!(
        [Level0::Reserved as u32, Level1::Reserved as u32, Level2::Reserved as u32],
        [12, 10, 6]
    );
    assert_eq!([TopoType::Mesh as u32, TopoType::Reserved as u32], [8, 12]);
}

#[test]
fn levels_1_and_2_follow_the_number_of_modules() {
    for modules in 1..=12 {
        let text = format!("{modules}x4");
        let is_ring = [1, 3, 5, 6, 7].contains(&modules);
        let [a2, a3] = if is_ring { ["RING"; 2] } else { ["HD", "NHR"] };
        check(&configure(A2, &text, USUAL, ""), &[AllReduce], &format!("NP_MESH-{a2}-NHR"));
        check(&configure(A3, &text, USUAL, ""), &[AllReduce], &format!("NP_DOUBLE_RING-{a3}-NHR"));
    }
    // A+X: two modules a server.
    check(&configure(A2, "3x8:8", USUAL, ""), &[AllReduce], "NP_MESH-RING-NHR");
    check(&configure(A2, "8:8", USUAL, ""), &[AllReduce], "NP_MESH-HD-NHR");
}

#[test]
fn hd_cannot_follow_the_whole_ring_and_is_never_its_default() {
    let mut configurator = configure(Ascend910, "2x3", USUAL, "");
    check(&configurator, &[AllReduce], "WHOLE_RING-RING-NHR");
    refused(attempt(Ascend910, "2x3", USUAL, "level1:H-D_R"), "algorithm", "cannot follow");
    let pair = AlgType(Level0::WholeRing, Level1::HalvingDoubling, Level2::Nhr);
    refused(configurator.set_alg_type(Reduce, pair), "algorithm", "cannot follow");
}

#[test]
fn eight_devices_need_eight_nics_except_where_exempt() {
    const FEW: Change = |hardware| hardware.nics = 4;
    refused(attempt(A3, "2x8", FEW, ""), "hardware", "4 NICs");
    refused(attempt(A3, "2x8/3x8", FEW, ""), "hardware", "4 NICs");
    refused(attempt(Ascend910, "2x8", FEW, "level0:null"), "hardware", "4 NICs");
    configure(Ascend910, "2x8", FEW, "");
    configure(A2, "2x8", FEW, "");
    configure(A3, "2x16", FEW, "");
    configure(A3, "2x8", |h| (h.nics, h.has_mixed_devices) = (4, true), "");
    configure(A3, "2x8", |h| (h.nics, h.is_standard_card) = (4, true), "");
}

#[test]
fn hccl_algo_at_each_level() {
    const GRAPH: Change = |hardware| hardware.op_mode = OpMode::Graph;
    // The value, the hardware, all-reduce's and broadcast's results, and whether it warns.
    let rows: &[(&str, DeviceType, Change, [&str; 2], bool)] = &[
        ("level0:null", A2, USUAL, ["RESERVED-HD-NHR"; 2], false),
        ("level0:NA;level3:NB", A2, USUAL, ["NP_MESH-HD-NHR"; 2], false),
        ("level0:ring", A2, USUAL, ["NP_MESH-HD-NHR"; 2], true),
        ("level1:ring", A2, USUAL, ["NP_MESH-RING-NHR"; 2], false),
        ("level1:H-D_R", A3, USUAL, ["NP_DOUBLE_RING-HD-NHR"; 2], false),
        ("level1:NHR", A2, USUAL, ["NP_MESH-NHR-NHR"; 2], false),
        ("level1:NHR_V1", A2, USUAL, ["NP_MESH-NHR_V1-NHR"; 2], false),
        ("level1:NB", A2, USUAL, ["NP_MESH-NB-NHR"; 2], false),
        ("level1:AHC", A2, USUAL, ["NP_MESH-AHC-NHR", "NP_MESH-HD-NHR"], false),
        ("level1:AHC_BROKE", A2, USUAL, ["NP_MESH-AHC_BROKE-NHR", "NP_MESH-HD-NHR"], false),
        ("level1:pipeline", A2, USUAL, ["NP_MESH-PIPELINE-NHR"; 2], false),
        ("level1:pipeline", A3, USUAL, ["NP_DOUBLE_RING-PIPELINE-NHR"; 2], false),
        ("level1:pipeline", A2, GRAPH, ["NP_MESH-HD-NHR"; 2], true),
        ("level1:pipeline", Ascend910, USUAL, ["4P_MESH-HD-NHR"; 2], true),
        ("level1:fullmesh", A2, USUAL, ["NP_MESH-HD-NHR"; 2], true),
        ("level1:pairwise", A2, USUAL, ["NP_MESH-HD-NHR"; 2], true),
        ("alltoall=level1:pairwise", A2, USUAL, ["NP_MESH-HD-NHR"; 2], false),
        ("level2:ring", A2, USUAL, ["NP_MESH-HD-RING"; 2], false),
        ("level2:H-D_R", A2, USUAL, ["NP_MESH-HD-HD"; 2], false),
        ("level2:NHR", A2, USUAL, ["NP_MESH-HD-NHR"; 2], false),
        ("level2:NB", A2, USUAL, ["NP_MESH-HD-NB"; 2], false),
        ("level2:pipeline", A2, USUAL, ["NP_MESH-HD-PIPELINE"; 2], false),
        ("level2:AHC", A2, USUAL, ["NP_MESH-HD-NHR"; 2], false),
        (
            "others=level1:NB/allreduce=level1:ring",
            A2,
            USUAL,
            ["NP_MESH-RING-NHR", "NP_MESH-NB-NHR"],
            false,
        ),
    ];
    for &(algo, device, change, expected, warns) in rows {
        let configurator = configure(device, "4x4", change, algo);
        assert_eq!(
            [AllReduce, Broadcast].map(|one| configurator.alg_type(one).to_string()),
            expected,
            "{algo}"
        );
        assert_eq!(configurator.warnings().len(), usize::from(warns), "{algo}");
    }
}

#[test]
fn level_1_is_default_until_something_is_taken_for_it() {
    let mut configurator = configure(A2, "4x4", USUAL, "allgather=level1:H-D_R/reduce=level1:AHC");
    let defaults = |configurator: &Configurator| {
        [AllGather, AllGatherV, Reduce, Scatter].map(|one| configurator.is_level1_default(one))
    };
    assert_eq!(defaults(&configurator), [false, false, true, true]);
    configurator.set_alg_type(Scatter, AlgType(Level0::Mesh, Level1::Nb, Level2::Ring)).unwrap();
    assert_eq!(defaults(&configurator), [false, false, true, false]);
    check(&configurator, &[Scatter], "NP_MESH-NB-RING");
}

#[test]
fn a_communicators_own_value_beats_the_variable_where_it_speaks() {
    let read = |text| HcclAlgo::read(text).unwrap();
    let both = read("reduce=level2:NB").or(read(" level1 : ring"));
    assert_eq!(both.levels(Some(Reduce)), [Name::Default, Name::Default, Name::Nb]);
    assert_eq!(both.levels(Some(Scatter)), [Name::Default, Name::Ring, Name::Default]);
}

#[test]
fn each_mistake_in_hccl_algo_is_named() {
    for (text, expected) in [
        ("ring", "levelK:name"),
        ("level4:ring", "levelK:name"),
        ("level1:ring;", "levelK:name"),
        (";level1:ring", "levelK:name"),
        ("reduce=", "levelK:name"),
        ("level1:Ring", "an algorithm"),
        ("level1:ring;level1:NB", "each level"),
        ("level1:ring/level2:NB", "operator=levels"),
        ("level1:ring/reduce=level1:NB", "operator=levels"),
        ("reduce=level1:NB/", "operator=levels"),
        ("AllReduce=level1:ring", "an operator among"),
        ("reduce=level1:NB/reduce=level2:NB", "each operator"),
        ("reduce=level1:NB;level0:null", "other than null"),
    ] {
        refused(text.parse::<HcclAlgo>(), "HCCL_ALGO", expected);
    }
}

#[test]
fn the_deterministic_optimisation_needs_one_a2_mesh_of_more_than_two() {
    let supports = |device, text, change| {
        let configurator = configure(device, text, change, "");
        ["false", "True", "STRICT"]
            .map(|mode| configurator.supports_deterministic_optim(mode.parse().unwrap()))
    };
    assert_eq!(supports(A2, "3", USUAL), [false, true, true]);
    for (device, text, change) in
        [(A2, "2", USUAL), (A2, "2x4", USUAL), (A2, "4", CARDS), (A3, "4", USUAL)]
    {
        assert_eq!(supports(device, text, change), [false; 3], "{device} {text}");
    }
}
