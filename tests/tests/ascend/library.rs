//! The operator library in each of its forms, and the commands for a card, on the stand-in.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use oxccl_build::{Language, Target, kernel};
use oxccl_hccl::ascend::Decoder;
use oxccl_tests::aicpu::{compiler, output, root};

use crate::{BUILT, Machine, SCRATCH, SDK, errors};

pub fn compile(source: &str, name: &str, libraries: &[&str]) -> PathBuf {
    let includes =
        [SDK.join("include"), root().join("host/ascend/include"), root().join("shared/include")];
    let mut compiler = compiler(Language::C);
    compiler.args(["-std=c11", "-O1", "-pthread"]);
    compiler.args(includes.map(|folder| format!("-I{}", folder.display())));
    compiler.args([&SDK.join("lib64"), &*BUILT].map(|folder| format!("-L{}", folder.display())));
    output(compiler.arg(root().join(source)).arg("-o").arg(SCRATCH.join(name)).args(libraries));
    SCRATCH.join(name)
}

pub fn run(program: &Path, machine: &Machine) -> Command {
    let mut command = Command::new(program);
    machine.apply(&mut command);
    command
}

/// Each case of the program chooses its own chip.
fn check(source: &str, name: &str, library: &str) {
    let libraries = [library, "-lhcomm", "-lascendcl", "-ldl", "-lm"];
    output(&mut run(
        &compile(&format!("tests/tests/ascend/{source}"), name, &libraries),
        &Machine::new("", ""),
    ));
}

#[test]
fn fallbacks_graph_mode_limits_and_failures() {
    check("platform.c", "shared", "-l:liboxccl_ascend.so");
}

#[test]
fn calls_keep_their_order_and_hold_up_no_others() {
    check("order.c", "order", "-l:liboxccl_ascend.so");
}

/// Runs a program of four ranks over each kind of link, and under the oldest HCOMM.
fn check_on_each_link(name: &str) {
    let libraries = ["-l:liboxccl_ascend.so", "-lhcomm", "-lascendcl", "-ldl"];
    let program = compile(&format!("tests/tests/ascend/{name}.c"), name, &libraries);
    let oldest = Machine::new("950", "1x4").with("OXCCL_HCOMM_VERSION", "90000000");
    let newest =
        [("A2", "2x2"), ("A3", "1x4"), ("950", "2x2")].map(|(soc, shape)| Machine::new(soc, shape));
    for machine in newest.iter().chain([&oldest]) {
        output(&mut run(&program, machine));
    }
}

#[test]
fn groups_run_and_meet_calls_outside_them() {
    check_on_each_link("groups");
}

#[test]
fn the_ring_example_keeps_a_card_s_rules() {
    let program = compile("host/capi/examples/ring.c", "ring", &["-lhccl", "-lascendcl"]);
    let printed = output(&mut run(&program, &Machine::new("A3", "1x4")));
    assert!(printed.contains("rank 0 has rank 3's buffer"), "{printed}");
}

#[test]
fn ranks_that_disagree_get_an_error_by_the_next_call() {
    check_on_each_link("mismatches");
}

#[test]
fn a_communicator_can_be_shared() {
    check_on_each_link("sharing");
}

#[test]
fn the_static_form_does_the_same() {
    check("platform.c", "static", "-l:liboxccl_ascend.a");
}

#[test]
fn what_a_cann_lacks_leaves_calls_to_the_vendor() {
    let libraries =
        ["-Wl,--wrap=dlsym", "-l:liboxccl_ascend.a", "-lhcomm", "-lascendcl", "-ldl", "-lm"];
    let program = compile("tests/tests/ascend/vendor.c", "vendor", &libraries);
    output(&mut run(&program, &Machine::new("", "")));
}

#[test]
fn it_exports_operators_and_groups_and_no_more_of_acl_or_hcomm() {
    let exports =
        |library: PathBuf| output(Command::new("nm").args(["-Dj", "--defined-only"]).arg(library));
    let (operators, ours) =
        (exports(SDK.join("lib64/libhccl.so")), exports(BUILT.join("liboxccl_ascend.so")));
    let others: Vec<_> =
        ours.lines().filter(|name| !operators.lines().any(|one| one == *name)).collect();
    let (sizing, own): (Vec<&str>, Vec<_>) =
        others.iter().partition(|name| name.contains("OpParam") || name.contains("CalcOpRes"));
    let expected = vec![
        "HcclGroupEnd",
        "HcclGroupStart",
        "OxcclShowKernelLog",
        "oxccl_find_in_vendor",
        "oxccl_refuse",
    ];
    assert_eq!((sizing.len(), own), (10, expected));
    assert_eq!(ours.lines().count(), operators.lines().count() + others.len());
}

/// The SDK's `libhccl.so` plays the vendor's. Only ours looks for its kernel in `ASCEND_HOME_PATH`.
#[test]
fn preloaded_it_takes_the_place_of_the_linked_operators() {
    let program = compile("host/capi/examples/threads.c", "preloaded", &["-lhccl", "-lascendcl"]);
    let preloaded = |home: &Path| {
        let mut command = run(&program, &Machine::new("A3", "1x4"));
        command.env("LD_PRELOAD", BUILT.join("liboxccl_ascend.so")).env("ASCEND_HOME_PATH", home);
        command
    };
    assert_eq!(output(&mut preloaded(&SDK)).matches("has 6, 10, 14").count(), 4);
    let said = preloaded(&SCRATCH).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&said).contains("cannot load the kernel"));
}

#[test]
fn the_first_check_says_which_operator_ran() {
    for (data_type, expected) in [("bf16", "kernel"), ("int64", "Inner")] {
        let mut bench = run(&BUILT.join("oxccl"), &Machine::new("A2", "2x2"));
        bench.args("bench all_reduce -n 4 --memory npu -b 1K -e 4K -f 4 --json -d".split(' '));
        let report: serde_json::Value =
            serde_json::from_str(&output(bench.arg(data_type))).unwrap();
        let rows = report["rows"].as_array().unwrap();
        assert_eq!(rows.len(), 2);
        assert!(
            rows.iter().all(|row| row["algorithm"] == expected && row["correct"] == true),
            "{report}"
        );
    }
}

fn garbage(name: &str) -> PathBuf {
    let libraries = ["-Wl,--no-as-needed", "-lhcomm", "-lunified_dlog", "-ldl"];
    compile("tests/tests/ascend/garbage.c", name, &libraries)
}

#[test]
fn a_panic_is_logged_and_traps() {
    let home = SCRATCH.join("panic");
    let kernel = kernel::build(Target::Host, &home, "oxccl-panic").unwrap();
    let mut program = run(&garbage("panicking"), &Machine::new("A3", "1x1"));
    let ended = program.current_dir(&home).arg(&kernel).output().unwrap();
    assert_eq!(ended.status.signal(), Some(libc::SIGILL));
    let said = Decoder::open(&kernel).unwrap().expand(&String::from_utf8_lossy(&ended.stderr));
    assert!(said.contains("error: panicked at tests/panic/src/lib.rs:8"), "{said}");
}

/// Run twice, as the host's loader puts the kernel at another address each time.
#[test]
fn oxccl_log_decodes_the_device_log() {
    let program = garbage("garbage");
    let kernel = SDK.join("opp/vendors/oxccl/aicpu/kernel/liboxccl_aicpu_kernel.so");
    let said =
        [(); 2].map(|()| errors(run(&program, &Machine::new("A3", "1x1")).arg(&kernel))).concat();
    assert!(!said.contains("cannot use"), "{said}");
    let file = SCRATCH.join("device.log");
    std::fs::write(&file, format!("{said}oxccl-log:00\n")).unwrap();
    let decoded = output(Command::new(BUILT.join("oxccl")).arg("log").args([kernel, file]));
    assert_eq!(decoded.matches("error: cannot use its OpParam: status 2").count(), 2, "{decoded}");
    assert!(decoded.ends_with("(1 bytes that are cut short, or of another kernel)\n"), "{decoded}");
}
