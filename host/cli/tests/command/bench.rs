//! `oxccl bench`.

use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::{OXCCL, is_refused};

fn bench(arguments: &str) -> Output {
    Command::new(OXCCL).arg("bench").args(arguments.split(' ')).output().unwrap()
}

fn parse(output: &Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn column(report: &Value, name: &str) -> Value {
    report["rows"].as_array().unwrap().iter().map(|row| row[name].clone()).collect()
}

#[test]
fn the_table_has_a_checked_row_a_size() {
    let output = bench("all_reduce -n 4 -b 8 -e 1M -f 512");
    let text = String::from_utf8(output.stdout).unwrap();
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
    let report = parse(&bench(
        "reduce_scatter -n 3 -b 1K -e 0.004M -d bfp16 -o max --memory library --json",
    ));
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
    let operations = "all_reduce reduce broadcast all_gather all_gather_v reduce_scatter \
        reduce_scatter_v scatter gather all_to_all all_to_all_v barrier";
    let in_place = operations.split(' ').map(|operation| format!("{operation} --in-place"));
    for operation in
        operations.split(' ').map(String::from).chain(in_place).chain(["batch_send_receive".into()])
    {
        let report = parse(&bench(&format!("{operation} -n 3 -r 2 -b 30K -e 30K --json")));
        assert_eq!(column(&report, "correct"), json!([true]), "{operation}");
    }
}

#[test]
fn under_a_launcher_it_is_one_rank() {
    let arguments = ["run", "-n", "3", "--", OXCCL, "bench", "broadcast", "-e", "8", "--json"];
    assert_eq!(parse(&Command::new(OXCCL).args(arguments).output().unwrap())["ranks"], 3);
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
    parse(&bench("all_reduce -n 4 -b 4K -e 4K --algorithm ring --json"));
    let mut across = Command::new(OXCCL);
    across.args("bench all_reduce -n 4 -b 4K -e 4K --json".split(' '));
    parse(&across.env("OXCCL_PRETEND_HOSTS", "2").output().unwrap());
}
