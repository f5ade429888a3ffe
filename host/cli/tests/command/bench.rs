//! `oxccl bench`.

use std::process::Command;

use oxccl_tests::{collectives, operations};
use serde_json::{Value, json};

use crate::{OXCCL, ended, is_refused, oxccl, succeeds};

/// The JSON that `command` prints.
#[track_caller]
fn parse(command: &mut Command) -> Value {
    serde_json::from_str(&ended(command.arg("--json"), 0)[0]).unwrap()
}

#[track_caller]
fn bench(arguments: &str) -> Value {
    parse(&mut oxccl(&format!("bench {arguments}")))
}

fn column(report: &Value, name: &str) -> Value {
    report["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn the_table_has_a_checked_row_a_size() {
    let text = succeeds("bench all_reduce -n 4 -b 8 -e 1M -f 512");
    let rows: Vec<Vec<&str>> =
        text.lines().skip(2).map(|line| line.split_whitespace().collect()).collect();
    assert!(text.starts_with("all_reduce: 4 ranks, fp32, sum, heap memory\n"), "{text}");
    assert_eq!(
        rows.iter().map(|row| [row[0], row[5], row[6]]).collect::<Vec<_>>(),
        [["8", "mesh_one_shot", "ok"], ["4096", "mesh", "ok"]]
    );
}

#[test]
fn json_has_the_settings_and_consistent_figures() {
    let report = bench("reduce_scatter -n 3 -b 1K -e 0.004M -d bfp16 -o max --memory library");
    assert_eq!(
        [&report["ranks"], &report["data_type"], &report["op"]],
        [&json!(3), &json!("bf16"), &json!("max")]
    );
    assert_eq!(column(&report, "bytes"), json!([1020, 2046, 4092]));
    let figure = |name: &str| report["rows"][0][name].as_f64().unwrap();
    let bandwidth = figure("algorithm_bandwidth_gb_s");
    assert!((bandwidth * figure("time_us") - 1.02).abs() < 1e-6);
    assert!((figure("bus_bandwidth_gb_s") / bandwidth - 2.0 / 3.0).abs() < 1e-6);
}

#[test]
fn every_operation_runs() {
    let in_place = collectives().map(|operation| format!("{operation} --in-place"));
    for operation in operations().map(|operation| operation.to_string()).chain(in_place) {
        let report = bench(&format!("{operation} -n 3 -r 2 -b 30K -e 30K"));
        assert_eq!(column(&report, "correct"), json!([true]), "{operation}");
    }
}

#[test]
fn under_a_launcher_it_is_one_rank() {
    let mut job = oxccl("run -n 3 --");
    assert_eq!(parse(job.args([OXCCL, "bench", "broadcast", "-e", "8"]))["ranks"], 3);
}

#[test]
fn a_mistake_is_named_once() {
    for (arguments, words) in [
        ("reduce -n 2 -r 2", "--root is 2"),
        ("all_reduce -b 2M -e 1M", "--minbytes (2097152) is above"),
        ("all_reduce -f 1", "--stepfactor is 1"),
        ("all_reduce -f 1.00001", "more than 10000 sizes"),
        ("all_reduce -e 9000T", "--maxbytes needs"),
        ("all_reduce -d hif8", "hif8 cannot be reduced"),
        ("all_reduce -b lots", "'lots'"),
        ("all_reduce -n 0", "1..=512"),
        ("scatter --algorithm mesh_one_shot", "does not serve scatter"),
    ] {
        is_refused(&format!("bench {arguments}"), words);
    }
}

#[test]
fn floats_that_are_added_in_another_order_are_right() {
    bench("all_reduce -n 4 -b 4K -e 4K --algorithm ring");
    parse(oxccl("bench all_reduce -n 4 -b 4K -e 4K").env("OXCCL_PRETEND_HOSTS", "2"));
}
