//! Simulated times against their formulas, and the two pictures.

use oxccl_device::costs::{Costs, Link, Sharing};
use oxccl_shared::DeviceType::{A2, Cpu};
use oxccl_shared::Operation::{AllGather, AllReduce};
use oxccl_shared::{Algorithm, Route, Signature};
use oxccl_verify::{Case, Cluster, Recording, RoutedCase, Timeline};
use serde_json::Value;

use crate::{cluster, flat};

const TITLE: &str = "<script>\"a\" & \u{1b}b</script>";

fn costs(latency: f64, bandwidth: f64, sharing: Sharing) -> Costs {
    let links = [Link { latency, message: 0.0, bandwidth, sharing }; 3];
    Costs { links, copy: f64::INFINITY, reduce: f64::INFINITY }
}

fn seconds(cluster: &Cluster, call: RoutedCase, costs: Costs) -> f64 {
    Timeline::new(&Recording::new(cluster, &[call]).unwrap(), &costs).unwrap().seconds()
}

#[test]
fn times_follow_the_textbook() {
    // A block takes a second, and on a card a signature goes with a rank's first.
    const SIGNATURE: f64 = size_of::<Signature>() as f64 / 1024.0;
    let gather = |algorithm| flat(AllGather, algorithm, 8, 256);
    let time = |cluster, algorithm, sharing| {
        seconds(&cluster, gather(algorithm), costs(0.0, 1024.0, sharing))
    };
    assert_eq!(time(cluster(A2, 1, 8), Algorithm::MESH, Sharing::Pair), 1.0 + SIGNATURE);
    assert_eq!(time(cluster(A2, 1, 8), Algorithm::MESH, Sharing::Rank), 7.0 + SIGNATURE);
    assert_eq!(time(cluster(A2, 1, 8), Algorithm::RING, Sharing::Pair), 7.0 + SIGNATURE);
    assert_eq!(time(cluster(A2, 1, 8), Algorithm::DOUBLE_RING, Sharing::Pair), 3.5 + SIGNATURE);
    assert_eq!(time(cluster(Cpu, 8, 1), Algorithm::RING, Sharing::Server), 7.0);

    // A step takes a second for its offer, and another for its release.
    let time = |algorithm| {
        seconds(&cluster(A2, 1, 8), gather(algorithm), costs(1.0, f64::INFINITY, Sharing::Pair))
    };
    assert_eq!(
        [time(Algorithm::RING), time(Algorithm::NHR), time(Algorithm::MESH)],
        [14.0, 6.0, 2.0]
    );
}

/// The SVG and the trace of an all-reduce on `modules` of 8.
fn pictures(modules: u32, count: usize) -> (String, Value, f64) {
    let route = Route::new([8, modules, 1], [Algorithm::MESH, Algorithm::RING, Algorithm::MESH]);
    let call = RoutedCase::new(Case::new(AllReduce, 8 * modules, count), route);
    let recording = Recording::new(&cluster(A2, modules, 8), &[call]).unwrap();
    let timeline = Timeline::new(&recording, &costs(1e-5, 1e10, Sharing::Rank)).unwrap();
    let (mut svg, mut trace) = (Vec::new(), Vec::new());
    timeline.write_svg(TITLE, &mut svg).unwrap();
    timeline.write_trace(TITLE, &mut trace).unwrap();
    (String::from_utf8(svg).unwrap(), serde_json::from_slice(&trace).unwrap(), timeline.seconds())
}

#[test]
fn the_pictures_show_each_phase_and_keep_a_title_as_text() {
    let (svg, trace, seconds) = pictures(2, 1 << 20);
    let names = [
        "reduce_scatter: mesh of 8",
        "all_gather: ring of 2",
        "rank 15",
        "512 KiB",
        "RoCE between modules",
        "Simulated",
    ];
    names.into_iter().for_each(|name| assert!(svg.contains(name), "no {name}"));
    assert!(svg.contains("&lt;script&gt;") && !svg.contains("<script") && !svg.contains('\u{1b}'));

    assert_eq!(trace["otherData"]["title"], TITLE);
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X");
    let end =
        slices.clone().map(|slice| slice["ts"].as_f64().unwrap() + slice["dur"].as_f64().unwrap());
    assert!((end.fold(0.0, f64::max) - seconds * 1e6).abs() < 0.01);
    // Each rank writes to its neighbour in the ring once a phase, and signs the first.
    assert_eq!(
        slices.filter(|slice| slice["name"] == "copy over RoCE between modules").count(),
        3 * 16
    );
}

#[test]
fn the_pictures_of_a_large_call_are_bounded() {
    let (svg, trace, _) = pictures(40, 1 << 20);
    assert!(svg.len() < 200_000 && svg.contains("296 more"), "{} bytes", svg.len());
    assert!(trace["otherData"]["shown"].as_str().unwrap().starts_with("64 of 320 ranks"));
}
