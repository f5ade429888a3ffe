//! Every template and kind of route under HCOMM's limits, as the verifier finds them.
//!
//! Its check covers every order of the tasks, each result, and the signatures that ranks compare.

use oxccl::{Algorithm, DataType, Operation, ReduceOp, Status};
use oxccl_shared::DeviceType::{self, A2, Ascend950};
use oxccl_shared::chip::reduces_locally;
use oxccl_tests::{arithmetic, draw, draw_route, templates};
use oxccl_verify::{Case, Cluster, Recording, RoutedCase, Rule, Site};

/// A chip, and whether each rank has a module of its own.
type Links = (DeviceType, bool);

const HCCS: Links = (A2, false);
const ROCE: Links = (A2, true);
const UB: Links = (Ascend950, false);
const SLOT_BYTES: u64 = 256;

fn cluster(size: u32, lanes: u32, (device_type, is_apart): Links) -> Cluster {
    let sites = (0..size).map(|rank| Site { module: if is_apart { rank } else { 0 }, superpod: 0 });
    let staging_bytes = 3 * u64::from(size) * SLOT_BYTES;
    Cluster { lanes, staging_bytes, ..Cluster::new(device_type, sites.collect()) }
}

/// Some routes need room to land that a slot of 256 bytes does not leave.
fn roomy(cluster: Cluster) -> Cluster {
    Cluster { staging_bytes: cluster.staging_bytes * 4 * u64::from(cluster.size() + 2), ..cluster }
}

/// Checks `calls` back to back, in chunks of one slot.
fn verify(cluster: &Cluster, has_barrier: bool, mut calls: Vec<RoutedCase>) {
    for call in &mut calls {
        (call.chunk_bytes, call.has_barrier) = (SLOT_BYTES, has_barrier);
        call.reduces_in_transit = true;
        let Case { operation, data_type, op, .. } = call.case;
        if cluster.device_type == A2 && operation.shape().reduces && !reduces_locally(data_type, op)
        {
            // An A2's kernel cannot reduce in software.
            call.case.count = call.case.count * data_type.size() as usize / 4;
            (call.case.data_type, call.case.op) = (DataType::Int32, ReduceOp::Sum);
        }
    }
    for calls in calls.chunks(u8::MAX.into()) {
        if let Err(finding) = Recording::new(cluster, calls).and_then(|it| it.check()) {
            let call = finding.culprits.last().map_or(0, |culprit| culprit.call as usize);
            panic!("{finding}\n{:?}\n{cluster:?}", calls[call]);
        }
    }
}

#[test]
fn every_template_back_to_back() {
    let mut random = fastrand::Rng::with_seed(1);
    for size in 1..=9 {
        for (lanes, links) in [1, 2, 3, 12].into_iter().flat_map(|it| [(it, HCCS), (it, ROCE)]) {
            let mut calls = Vec::new();
            for (operation, algorithm) in
                templates().filter(|t| lanes > 1 || t.0 != Operation::BatchSendReceive)
            {
                for slots in [0, 1, 2, size.into()] {
                    let case = draw(operation, size, 0, &mut random);
                    let count = (slots * SLOT_BYTES / case.data_type.size()) as usize;
                    calls.extend(
                        [count.saturating_sub(1), count, count + 1]
                            .map(|count| RoutedCase::flat(Case { count, ..case }, algorithm)),
                    );
                }
            }
            random.shuffle(&mut calls);
            let cluster = Cluster { is_signed: random.bool(), ..cluster(size, lanes, links) };
            verify(&cluster, random.bool(), calls);
        }
    }
}

#[test]
fn every_kind_of_route_back_to_back() {
    let mut random = fastrand::Rng::with_seed(3);
    for size in (1..=12).chain([16, 18]) {
        for (lanes, links) in [(1, HCCS), (2, ROCE), (12, HCCS), (12, ROCE), (12, UB)] {
            let mut calls = Vec::new();
            for (operation, _) in templates().filter(|t| t.0 != Operation::BatchSendReceive) {
                let count = random.usize(0..600) >> random.u32(0..4).pow(2);
                calls.push(draw_route(draw(operation, size, count, &mut random), &mut random));
            }
            let cluster =
                Cluster { is_signed: random.bool(), ..roomy(cluster(size, lanes, links)) };
            verify(&cluster, random.bool(), calls);
        }
    }
}

/// Then no rank can differ from the others without some rank seeing it.
#[test]
fn the_signatures_that_are_compared_agree_and_connect_all_ranks() {
    let mut random = fastrand::Rng::with_seed(4);
    for size in (2..=12).chain([16, 18]) {
        for (operation, algorithm) in templates().filter(|t| t.0 != Operation::BatchSendReceive) {
            let case = draw(operation, size, random.choice([0, 1, 200]).unwrap(), &mut random);
            for call in [RoutedCase::flat(case, algorithm), draw_route(case, &mut random)] {
                let cluster = roomy(cluster(size, 4, random.choice([HCCS, ROCE]).unwrap()));
                verify(&Cluster { is_signed: true, ..cluster }, true, vec![call]);
            }
        }
    }
}

#[test]
fn every_type_and_operator() {
    let mut random = fastrand::Rng::with_seed(2);
    for (operation, algorithm) in templates().filter(|t| Algorithm::MESHES.contains(&t.1)) {
        let call = |(data_type, op)| {
            let case = Case { data_type, op, ..draw(operation, 3, 131, &mut random) };
            RoutedCase::flat(case, algorithm)
        };
        verify(&cluster(3, 3, UB), false, arithmetic(operation).into_iter().map(call).collect());
    }
}

#[test]
fn too_few_lanes_or_too_little_staging_is_refused() {
    let rule = |cluster: Cluster, operation| {
        let call = RoutedCase::flat(Case::new(operation, 3, 0), Algorithm::MESH);
        Recording::new(&cluster, &[call]).unwrap_err().rule
    };
    let refused = Rule::Refused(Status::Unavailable);
    assert_eq!(rule(cluster(3, 1, HCCS), Operation::BatchSendReceive), refused);
    let cramped = Cluster { staging_bytes: 3 * 3 * 128 - 1, ..cluster(3, 1, HCCS) };
    assert_eq!(rule(cramped, Operation::Scatter), refused);
}
