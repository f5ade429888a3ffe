//! `oxccl explain`.

use oxccl_tests::collectives;

use crate::{ended, is_refused, oxccl, rank_table, succeeds};

/// The output, with runs of spaces collapsed.
fn explain(arguments: &str) -> String {
    let line = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n";
    succeeds(&format!("explain {arguments}")).lines().map(line).collect()
}

#[track_caller]
fn says(arguments: &str, parts: &[&str]) {
    let text = explain(arguments);
    parts.iter().for_each(|part| assert!(text.contains(part), "no {part:?} in\n{text}"));
}

#[test]
fn a_rank_table_stands_for_its_shape() {
    let same = |servers: &[&[u32]], soc, shape| {
        let table = rank_table(servers);
        assert_eq!(
            explain(&format!("all_reduce --soc {soc} --rank-table {}", table.path().display())),
            explain(&format!("all_reduce --soc {soc} --topology {shape}"))
        );
    };
    let four = [&[0, 1][..]; 4];
    same(&four, "a3", "2x2x2");
    same(&four, "a2", "4x2");
    same(&four, "cpu", "4x2");
    same(&[&[0, 1, 2], &[4]], "950", "3+1");
    same(&[&[0, 1, 8, 9]], "a2", "1x2:2");
    same(&[&[0, 1, 8, 9]], "a3", "1x4");
    is_refused("explain reduce --topology 2 --rank-table ranks.json", "cannot be used with");
}

#[test]
fn a_chip_may_have_its_market_name() {
    for (name, family) in [("910B", "a2"), ("Ascend910C", "a3"), ("950PR", "950"), ("CPU", "cpu")] {
        let [given, usual] = [name, family].map(|soc| explain(&format!("reduce --soc {soc}")));
        assert_eq!(given, usual);
    }
    is_refused("explain reduce --soc 310P", "a2 or 910B");
}

#[test]
fn it_gives_the_levels_the_choice_and_each_phase() {
    says(
        "all_reduce --bytes 64M --topology 2x4x8",
        &[
            "Levels 8, 4, 2,",
            "Chosen double_ring(8) > nhr(4) > nhr(2): it is the cheapest",
            "(simulated)",
            "Steps 20 a chunk",
            "its peers: 6",
            // 3/4 of an eighth, then half of a thirty-second.
            "1 reduce_scatter nhr 4 2 6 MiB",
            "2 all_gather nhr 2 1 1 MiB",
            "22 double_ring(8) > ring(4) > nhr(2)\n",
        ],
    );
}

#[test]
fn scratch_is_what_the_call_touches() {
    // A slot for each of the three peers' blocks.
    says("reduce_scatter --bytes 4M --topology 4 --soc a2", &["Scratch 3 MiB of rank 0's 400 MiB"]);
    says("barrier --topology 4x4", &["Scratch 0 B"]);
    says("all_reduce --bytes 12M --topology 4 --buffsize 3", &["chunks: 6", "of rank 0's 6 MiB"]);
}

#[test]
fn settings_show_with_what_they_rule_out() {
    let call = "all_reduce --topology 4x8 --soc a2";
    says(&format!("{call} --algo ring,nb"), &["ring(8) > nb(4): it is forced", "ruled out"]);
    says(&format!("{call} --deterministic strict"), &["mesh(32): strict mode"]);
    says(
        &format!("{call} --hccl-algo level0:NB;level1:NHR_V1"),
        &["NP_MESH-NHR_V1-NHR", "level 1 was asked for", "Warning", "mesh(8) > nhr(4): the config"],
    );
    says("all_gather --bytes 64M --topology 3+5 --soc cpu", &["Chosen AHC: mesh inside"]);
}

#[test]
fn every_collective_is_explained_from_one_rank_to_the_limit() {
    for operation in collectives() {
        for shape in ["1 --bytes 0", "2+3/4+5 --soc 950", "8x64x8 --bytes 1T", "2048x8 --soc a2"] {
            says(&format!("{operation} --topology {shape}"), &["Chosen"]);
        }
    }
}

#[test]
fn it_draws_the_call() {
    let folder = env!("CARGO_TARGET_TMPDIR");
    let [svg, trace] = ["svg", "json"].map(|kind| format!("{folder}/explained.{kind}"));
    for (shape, title) in [("2x2x2", "on a3, 2x2x2"), ("1+2 --soc cpu", "on cpu, 1+2")] {
        let mut command = oxccl(&format!("explain all_reduce --topology {shape}"));
        let [text, _] = ended(command.args(["--svg", &svg, "--trace", &trace]), 0);
        assert!(text.contains("simulate every task"), "{text}");
        let [svg, trace] = [&svg, &trace].map(|path| std::fs::read_to_string(path).unwrap());
        assert!(svg.contains("<svg") && svg.contains(title));
        serde_json::from_str::<serde_json::Value>(&trace).unwrap();
    }
}

#[test]
fn a_smaller_buffer_draws_more_tasks() {
    let tasks = |buffsize: &str| {
        let trace = tempfile::NamedTempFile::new().unwrap();
        let mut command = oxccl("explain all_reduce -b 12M -t 4 --buffsize");
        ended(command.args([buffsize, "--trace"]).arg(trace.path()), 0);
        std::fs::read_to_string(trace).unwrap().matches(r#""dur""#).count()
    };
    assert!(tasks("3") > 4 * tasks("200"));
}

#[test]
fn mistakes_are_named() {
    for (arguments, part) in [
        ("all_reduce --topology 2049x8", "1 to 16384 ranks"),
        ("all_reduce --topology 99999999x99999999x8", "1 to 16384 ranks"),
        ("all_reduce --topology 65x8 --soc cpu", "at most 512"),
        ("all_reduce --topology 65x8 --deterministic strict", "at most 512"),
        ("all_reduce --topology 2x", "not a shape"),
        ("all_reduce --topology 1024x8 --buffsize 1", "--buffsize is too small"),
        ("all_reduce --bytes 1000T", "a buffer holds at most"),
        ("all_reduce --datatype hif8", "cannot be reduced"),
        ("all_reduce --hccl-algo ring", "levelK:name"),
        ("all_reduce --algo ring,ring,ring,ring", "3 levels"),
        ("scatter --algo tree", "does not serve scatter"),
        ("send", "possible values"),
    ] {
        is_refused(&format!("explain {arguments}"), part);
    }
}
