//! `oxccl doctor` on the stand-in: its verdict on the kernel, and its probes.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use oxccl_tests::aicpu::output;

use crate::drop_in::{in_front_of, launches};
use crate::library::{compile, run};
use crate::{BUILT, Machine, SCRATCH};

fn line(doctor: &mut Command, topic: &str) -> String {
    let report = output(doctor.arg("doctor").env("HCCL_IF_IP", "127.0.0.1"));
    report.lines().find_map(|line| line.strip_prefix(topic)).expect(&report).trim().into()
}

#[test]
fn it_says_when_the_chip_is_the_stand_in() {
    let ascend = |soc| line(&mut run(&BUILT.join("oxccl"), &Machine::new(soc, "1x2")), "Ascend");
    assert_eq!(ascend("910C"), "Ascend910_9391, HCOMM 90200000: the stand-in, not a card");
    assert!(ascend("").starts_with("oxccl's SDK, on CPUs"));
}

/// Each verdict is compared with what a program then does, by the SDK and by the drop-in.
#[test]
fn it_is_right_about_whether_the_kernel_runs() {
    let program = compile("tests/tests/ascend/finds.c", "examined", &["-lascendcl", "-ldl"]);
    let [a2, a3] = ["A2", "A3"].map(|soc| move || Machine::new(soc, "1x4"));
    let machines = [
        a2(),
        a2().with("OXCCL_HCOMM_VERSION", "90000000"),
        a3().with("OXCCL_HCOMM_VERSION", "80500000"),
        a3().with("HCCL_OP_EXPANSION_MODE", "AIV"),
        a3().with("HCCL_OP_EXPANSION_MODE", "AIV").with("OXCCL_FORCE_KERNEL", "1"),
        Machine::new("950", "1x4"),
    ];
    let mut runs = Vec::new();
    for machine in machines {
        for start in [run, in_front_of] {
            let verdict = line(&mut start(&BUILT.join("oxccl"), &machine), "Kernel");
            let has_run = launches(start(&program, &machine).arg("libhccl.so")).starts_with('4');
            assert_eq!(verdict.contains("kernel would run"), has_run, "{machine:?}: {verdict}");
            runs.push(has_run);
        }
    }
    assert!(runs.contains(&true) && runs.contains(&false));
}

#[test]
fn it_says_what_is_not_installed() {
    let verdict = |home: &Path| {
        let mut doctor = in_front_of(&BUILT.join("oxccl"), &Machine::new("A3", "1x2"));
        line(doctor.env("ASCEND_HOME_PATH", home), "Kernel")
    };
    let home = tempfile::tempdir_in(&*SCRATCH).unwrap();
    assert!(verdict(home.path()).contains("liboxccl_aicpu_kernel.json is missing"));

    std::os::unix::fs::symlink(crate::SDK.join("opp"), home.path().join("opp")).unwrap();
    std::fs::create_dir(home.path().join("conf")).unwrap();
    for (end, words) in [("", "run install.sh"), ("\n", "kernel would run")] {
        let list = format!("load_as_per_soc:false{end}name:aicpu_oxccl.tar.gz\n");
        std::fs::write(home.path().join("conf/ascend_package_load.ini"), list).unwrap();
        assert!(verdict(home.path()).contains(words));
    }
}

/// The cells for oxccl and for the vendor, by probe, and the whole report.
#[track_caller]
fn probe(
    machine: &Machine,
    arguments: &str,
    status: i32,
) -> (BTreeMap<String, [String; 2]>, String) {
    let mut doctor = run(&BUILT.join("oxccl"), machine);
    doctor.env("HCCL_IF_IP", "127.0.0.1").args(["doctor", "--devices", "4", "--timeout", "200"]);
    let ended = doctor.args(arguments.split_whitespace()).output().unwrap();
    let report = String::from_utf8([ended.stdout, ended.stderr].concat()).unwrap();
    assert_eq!(ended.status.code(), Some(status), "{report}");
    let row = |line: &str| {
        let mut cells = line.split('|').map(|cell| cell.trim().to_owned()).skip(1);
        (cells.next().unwrap(), [(); 2].map(|()| cells.next().unwrap()))
    };
    (report.lines().filter(|line| line.starts_with('|')).skip(2).map(row).collect(), report)
}

#[test]
fn every_probe_passes_whatever_the_user_has_set() {
    let machine = Machine::new("950", "1x4").with("OXCCL_ALGORITHM", "nhr");
    let (rows, report) = probe(&machine.with("HCCL_OP_EXPANSION_MODE", "AIV"), "", 0);
    assert!(rows.len() == 13 && rows.values().all(|cells| *cells == ["ok"; 2]), "{report}");

    // All probes but the two that take seconds.
    let quick = rows.keys().filter(|name| !["late_peer", "queue"].contains(&name.as_str()));
    let quick: String = quick.map(|name| format!(" --probe {name}")).collect();
    for machine in [Machine::new("A2", "2x2"), Machine::new("A3", "1x4")] {
        let (mut rows, report) = probe(&machine, &quick, 0);
        assert_eq!(rows.remove("join").unwrap(), ["not used", ""]);
        assert!(rows.values().all(|cells| *cells == ["ok"; 2]), "{report}");
    }
}

/// Breaks one assumption, and gives oxccl's cell for it. The first probe must be unharmed.
#[track_caller]
fn broken(soc: &'static str, name: &'static str, arguments: &str) -> (String, String) {
    let machine = Machine::new(soc, "1x4").with("OXCCL_BREAK", name);
    let (rows, report) = probe(&machine, &format!("--probe package,{name} {arguments}"), 1);
    assert!(rows["package"] == ["ok"; 2] && rows[name][1] == "ok", "{report}");
    (rows[name][0].clone(), report)
}

#[test]
fn a_probe_finds_a_wrong_result() {
    for name in ["read", "local_reduce", "read_reduce", "rounding", "overflow"] {
        let (cell, report) = broken("A3", name, "");
        assert!(cell == "WRONG" && report.contains("the vendor's result differs"), "{report}");
    }
    assert_eq!(broken("950", "join", "").0, "WRONG");
}

#[test]
fn a_probe_finds_an_error_and_shows_what_was_said() {
    for (soc, name, words) in [
        ("A3", "links", "link with rank"),
        ("950", "batch", "stand-in: "),
        ("A2", "late_peer", "after 1 s"),
    ] {
        let (cell, report) = broken(soc, name, "");
        assert!(cell == "ERROR" && report.contains(words), "{report}");
    }
    // A notify that is left set either is recorded again, or lets a read come early.
    assert!(["ERROR", "WRONG"].contains(&broken("A3", "sharing", "").0.as_str()));

    let machine = Machine::new("A3", "1x4").with("OXCCL_BREAK", "package");
    let (rows, report) = probe(&machine, "--probe package", 1);
    assert!(rows["package"] == ["ERROR", "ok"] && report.contains("cannot load the kernel"));
}

#[test]
fn a_crash_or_a_hang_ends_its_own_probe_alone() {
    let machine = |name| Machine::new("A3", "1x4").with("OXCCL_BREAK", name);
    let (rows, report) = probe(&machine("stack"), "--probe stack,sharing", 1);
    assert!(rows["stack"] == ["CRASH", "ok"] && rows["sharing"][1] == "ok", "{report}");
    assert!(report.contains("stack by oxccl: SIGSEGV"), "{report}");

    let (rows, report) = probe(&machine("queue"), "--probe queue,stack --timeout 10", 1);
    assert!(rows["queue"][0] == "HANG" && rows["stack"] == ["ok"; 2], "{report}");
}

#[test]
fn it_refuses_to_probe_devices_that_are_not_there() {
    assert!(probe(&Machine::new("A3", "1x2"), "", 3).1.contains("4 devices cannot be joined"));
    assert!(probe(&Machine::new("", ""), "", 3).1.contains("no Ascend chip"));
}
