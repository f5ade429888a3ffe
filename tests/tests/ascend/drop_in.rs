//! The drop-in `libhccl.so`, in front of the SDK's or of a mock of the vendor's.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxccl_build::{Language, Target, package};
use oxccl_tests::aicpu::{output, root};

use crate::library::{compile, run};
use crate::{BUILT, KERNEL, Machine, SCRATCH, SDK};

const OPERATORS: &str = "AllGather AllGatherV AllReduce AlltoAll AlltoAllV AlltoAllVC Broadcast \
    Recv Reduce ReduceScatter ReduceScatterV Send";
const OPERATORS_WITH_NO_GRAPH_MODE: &str = "Barrier BatchSendRecv Scatter";

static DROP_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let folder = SCRATCH.join("drop-in");
    package::link_drop_in(Target::Host, &BUILT.join("liboxccl_ascend.a"), &folder).unwrap();
    folder.join("libhccl.so")
});

fn names(prefix: &str, middles: &str, suffix: &str) -> Vec<String> {
    middles.split(' ').map(|middle| format!("Hccl{prefix}{middle}{suffix}")).collect()
}

/// What the vendor's library exports beside the operators: from 9.0.0, and from 9.1.0.
fn forwarded() -> [Vec<String>; 2] {
    let first = [
        names("", "CreateOpResCtx KfcAllocOpArgs KfcFreeOpArgs", ""),
        names("KfcOpArgsSet", "AlgConfig CommEngine Count DstDataType ReduceType SrcDataType", ""),
    ];
    let sizing = "CreateOpParam DestroyOpParam CalcOpResOnline CalcOpResOffline CalcAivCoreNum \
        GetAlgExecParam SelectAlg SetAivCoreLimit SetAivSelectOpParam";
    let later = [
        names("", OPERATORS, "GraphMode"),
        names("", sizing, "GraphMode"),
        names("SetOpParamGraphMode", "OpType DataCount DataType RankSize HCCLBufferSize", ""),
    ];
    [first.concat(), later.concat()]
}

/// `program` on the stand-in, with the drop-in's folder first on the loader's path.
pub fn in_front_of(program: &Path, machine: &Machine) -> Command {
    let mut command = run(program, machine);
    let folders = [DROP_IN.parent().unwrap(), &SDK.join("lib64")];
    command.env("LD_LIBRARY_PATH", std::env::join_paths(folders).unwrap());
    command
}

fn in_front(program: &Path) -> Command {
    in_front_of(program, &Machine::new("A3", "1x4"))
}

/// The kernels of the `libhccl.so` that was found first, and those of the SDK's.
#[track_caller]
pub fn launches(command: &mut Command) -> String {
    output(command).split_once("launches: ").unwrap().1.trim_end().into()
}

#[test]
fn it_has_the_vendors_name_and_exports_and_needs_hcomm() {
    let dynamic = output(Command::new("readelf").arg("-d").arg(&*DROP_IN).env("LC_ALL", "C"));
    assert!(dynamic.contains("soname: [libhccl.so]"), "{dynamic}");
    assert!(dynamic.contains("library: [libhcomm.so]") && !dynamic.contains("PATH"), "{dynamic}");

    let exports = output(Command::new("nm").args(["-Dj", "--defined-only"]).arg(&*DROP_IN));
    let operators = [OPERATORS, OPERATORS_WITH_NO_GRAPH_MODE].map(|list| names("", list, ""));
    let expected =
        [operators.concat(), names("Group", "Start End", ""), forwarded().concat()].concat();
    assert_eq!(
        BTreeSet::from_iter(exports.lines().filter(|name| !name.starts_with("Oxccl"))),
        BTreeSet::from_iter(expected.iter().map(String::as_str))
    );
}

#[test]
fn a_program_that_links_the_vendors_gets_it() {
    let libraries = ["-DLINKED", "-lhccl", "-lascendcl", "-ldl"];
    let program = compile("tests/tests/ascend/finds.c", "links", &libraries);
    assert_eq!(launches(&mut in_front(&program)), "4, 0");

    let mut preloaded = run(&program, &Machine::new("A3", "1x4"));
    assert_eq!(launches(preloaded.env("LD_PRELOAD", &*DROP_IN)), "4, 0");
    // Without the drop-in, both counts are the SDK's.
    assert_eq!(launches(&mut run(&program, &Machine::new("A3", "1x4"))), "4, 4");
}

/// torch_npu opens the library by name, and also lists it as needed.
#[test]
fn a_program_that_looks_functions_up_gets_it() {
    let libraries = ["-Wl,--no-as-needed", "-lhccl", "-lascendcl", "-ldl"];
    let program = compile("tests/tests/ascend/finds.c", "looks_up", &libraries);
    for scope in ["libhccl.so", "RTLD_DEFAULT"] {
        assert_eq!(launches(in_front(&program).arg(scope)), "4, 0");
        let mut preloaded = run(&program, &Machine::new("A3", "1x4"));
        assert_eq!(launches(preloaded.env("LD_PRELOAD", &*DROP_IN).arg(scope)), "4, 0");
    }
}

/// vllm-ascend opens the library by ctypes. Given a path, it needs no change to the loader's.
#[test]
fn ctypes_gets_it_by_name_and_by_path() {
    let python = output(Command::new("python3").args(["-c", "import sys; print(sys.executable)"]));
    let (python, script) =
        (Path::new(python.trim_end()), root().join("tests/tests/ascend/finds.py"));
    assert_eq!(launches(in_front(python).arg(&script).arg("libhccl.so")), "4, 0");
    let mut by_path = run(python, &Machine::new("A3", "1x4"));
    assert_eq!(launches(by_path.args([&script, &*DROP_IN])), "4, 0");
}

#[test]
fn a_call_that_the_kernel_cannot_run_still_gives_its_result() {
    let program = compile("tests/tests/ascend/finds.c", "falls_back", &["-lascendcl", "-ldl"]);
    let mut command = in_front(&program);
    assert_eq!(launches(command.arg("libhccl.so").env("HCCL_OP_EXPANSION_MODE", "HOST")), "0, 0");
}

/// A toolkit whose `libhccl.so` has the functions `names`.
fn mock_toolkit(target: Target, folder: &str, names: &[String]) -> PathBuf {
    let home = SCRATCH.join(folder);
    let names: String = names.iter().map(|name| format!("X({name})")).collect();
    let mut compiler = target.shared_library(&home.join("lib64/libhccl.so")).unwrap();
    output(
        compiler.arg(format!("-DNAMES={names}")).arg(root().join("tests/tests/ascend/forwards.c")),
    );
    home
}

fn passed_on(names: &[String]) -> String {
    names
        .iter()
        .map(|name| format!("the vendor's {name} got 1 2 3 4 5 6 7 0.5 8 9 10: 77\n"))
        .collect()
}

/// Calls `names` with `home` as the toolkit, and gives standard output and standard error.
fn call(home: &Path, names: &[String]) -> [String; 2] {
    static PROGRAM: LazyLock<PathBuf> =
        LazyLock::new(|| compile("tests/tests/ascend/forwards.c", "forwards", &["-ldl"]));
    let ended = in_front(&PROGRAM).env("ASCEND_HOME_PATH", home).args(names).output().unwrap();
    assert!(ended.status.success(), "{ended:?}");
    [ended.stdout, ended.stderr].map(|text| String::from_utf8(text).unwrap())
}

#[test]
fn every_other_name_reaches_the_vendor_with_its_arguments() {
    let all = forwarded().concat();
    assert_eq!(call(&mock_toolkit(Target::Host, "cann-9.2", &all), &all), [&passed_on(&all), ""]);
}

#[test]
fn a_name_that_the_vendor_cannot_serve_is_not_supported() {
    let [first, later] = forwarded();
    let old = mock_toolkit(Target::Host, "cann-9.0", &first);
    assert_eq!(call(&old, &first)[0], passed_on(&first));

    // As if the drop-in had been copied over the vendor's.
    let overwritten = SCRATCH.join("overwritten");
    std::fs::create_dir_all(overwritten.join("lib64")).unwrap();
    std::fs::copy(&*DROP_IN, overwritten.join("lib64/libhccl.so")).unwrap();

    for (home, reason) in [
        (old, "lacks the function"),
        (SCRATCH.join("nowhere"), "cannot be loaded"),
        (overwritten, "is oxccl's, not the vendor's"),
    ] {
        let [statuses, said] = call(&home, &later);
        assert_eq!(statuses, "5\n".repeat(later.len()));
        assert_eq!(said.matches(reason).count(), later.len(), "{said}");
    }
}

/// The drop-in's Rust is the same on both processors, so a few lines of C stand for it here.
#[test]
fn the_jumps_of_aarch64_keep_the_arguments_too() {
    const FINDER: &str = r#"
        #include <dlfcn.h>
        #include <stdlib.h>
        void *oxccl_find_in_vendor(const char *name) {
            return dlsym(dlopen(getenv("VENDOR"), RTLD_NOW), name);
        }
        int oxccl_refuse(void) { return 5; }
    "#;
    // Building the kernel installs the compiler.
    LazyLock::force(&KERNEL);
    let [first, later] = forwarded();
    let home = mock_toolkit(Target::Aarch64, "cann-aarch64", &first);
    let (finder, program) = (home.join("finder.c"), home.join("forwards"));
    std::fs::write(&finder, FINDER).unwrap();
    package::link_drop_in(Target::Aarch64, &finder, &home).unwrap();
    Target::Aarch64.stub_library(&home.join("libhcomm.so")).unwrap();
    let mut compiler = Target::Aarch64.compiler(Language::C).unwrap();
    output(compiler.arg(root().join("tests/tests/ascend/forwards.c")).arg("-o").arg(&program));

    let mut qemu = Command::new("qemu-aarch64");
    qemu.args(["-L", "/usr/aarch64-linux-gnu", "-E"]);
    qemu.arg(format!("LD_LIBRARY_PATH={}", home.display()));
    qemu.env("VENDOR", home.join("lib64/libhccl.so")).arg(program).args(&first).arg(&later[0]);
    assert_eq!(output(&mut qemu), passed_on(&first) + "5\n");
}
