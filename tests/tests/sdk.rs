//! Assembles the SDK, and builds and runs the C tests and examples against it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxccl_build::Language::{C, Cpp};
use oxccl_tests::aicpu::{build_workspace, compiler, output as run, root};
use oxccl_tests::{Hosts, Job, each, rank_table};
use serde_json::json;

/// An empty folder for all that these tests make.
static SCRATCH: LazyLock<PathBuf> = LazyLock::new(|| {
    let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdk");
    if scratch.exists() {
        fs::remove_dir_all(&scratch).unwrap();
    }
    fs::create_dir_all(&scratch).unwrap();
    scratch
});

/// The folder with the runtime and the `oxccl` command.
static BUILT: LazyLock<PathBuf> = LazyLock::new(|| build_workspace(env!("CARGO_TARGET_TMPDIR")));

/// Moved after it was assembled, so that every test shows it to be relocatable.
static SDK: LazyLock<PathBuf> = LazyLock::new(|| {
    let (assembled, moved) = (SCRATCH.join("assembled"), SCRATCH.join("moved"));
    let runtime = BUILT.join("liboxccl_runtime.so");
    oxccl_build::sdk::assemble(&runtime, &assembled).unwrap();
    fs::rename(assembled, &moved).unwrap();
    moved
});

/// With no environment: the user's `HCCL_*` would change results, and Cargo's library path would
/// hide an SDK that cannot find its own runtime.
fn isolated(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("HCCL_IF_IP", "127.0.0.1").current_dir(&*SCRATCH);
    command
}

/// One of the Makefile's tools, or the system's if those are not installed.
fn tool(name: &str) -> Command {
    let installed = root().join("target/tools/bin").join(name);
    Command::new(if installed.exists() { installed.as_os_str() } else { name.as_ref() })
}

fn compile(source: &str, program: &str, libraries: &[&str]) -> PathBuf {
    let (program, lib) = (SCRATCH.join(program), SDK.join("lib64"));
    run(compiler(C)
        .args(["-std=c11", "-O1", "-g", "-pthread"])
        .args([root().join(source), "-o".into(), program.clone()])
        .arg(format!("-I{}", SDK.join("include").display()))
        .args([format!("-L{}", lib.display()), format!("-Wl,-rpath,{}", lib.display())])
        .args(libraries.iter().map(|name| format!("-l{name}"))));
    program
}

/// Makes a test of each name, which it gives to the function `$test`.
macro_rules! c_tests {
    ($test:path: $($name:ident)*) => {$(
        #[test]
        fn $name() {
            $test(stringify!($name));
        }
    )*};
}

fn run_on_cpu(name: &str) {
    run(&mut isolated(&compile(&format!("tests/c/{name}.c"), name, &["hccl", "ascendcl"])));
}

c_tests! { run_on_cpu:
    acl algorithms batches callbacks communicators config contexts entry_log faults field_reports
    graph groups ordering queries rank_tables results streams tensors types validation waits
}

/// A folder with the tests' own kernel binaries, and their descriptors.
static KERNEL: LazyLock<PathBuf> = LazyLock::new(|| {
    let (sources, folder) = (root().join("tests/c/stand_in"), SCRATCH.join("kernel"));
    fs::create_dir(&folder).unwrap();
    let descriptor = fs::read_to_string(sources.join("kernel.json")).unwrap();
    for name in ["kernel", "joining"] {
        let library = format!("lib{name}.so");
        let text = descriptor.replace("libkernel.so", &library);
        fs::write(folder.join(name).with_extension("json"), text).unwrap();
        run(compiler(C)
            .args(["-shared", "-Wl,-z,defs"])
            .args([sources.join(name).with_extension("c"), "-o".into(), folder.join(library)])
            .arg(format!("-I{}", SDK.join("include").display()))
            .args([format!("-L{}", SDK.join("devlib/device").display()), "-lccl_kernel".into()]));
    }
    folder
});

fn run_on_stand_in(name: &str) {
    let (source, program) = (format!("tests/c/stand_in/{name}.c"), format!("stand_in_{name}"));
    run(isolated(&compile(&source, &program, &["hccl", "hcomm"])).current_dir(&*KERNEL));
}

mod stand_in {
    c_tests! { super::run_on_stand_in: channels execution links releases reports resources }
}

/// Every way to make a communicator works on the stand-in, whose `Inner` operators match the CPU's.
#[test]
fn communicators_on_the_stand_in() {
    let chip = [("OXCCL_SOC", "A3"), ("OXCCL_TOPOLOGY", "2x8"), ("HCCL_OP_EXPANSION_MODE", "HOST")];
    for name in ["callbacks", "communicators", "contexts", "groups", "queries", "rank_tables"] {
        let (source, program) = (format!("tests/c/{name}.c"), format!("{name}_on_a3"));
        let mut command = isolated(&compile(&source, &program, &["hccl", "ascendcl"]));
        // Another test may be using the same rank tables.
        run(command.envs(chip).env("OXCCL_JOB", program));
    }
}

#[test]
fn each_header_stands_alone_in_c_and_cpp() {
    let include = root().join("host/capi/include");
    let headers: Vec<_> = ["acl", "hccl", "oxccl"]
        .iter()
        .flat_map(|folder| fs::read_dir(include.join(folder)).unwrap())
        .map(|entry| entry.unwrap().path())
        .chain([include.join("securec.h")])
        .collect();
    for (language, name, standards) in [(C, "c", ["c99", "c11"]), (Cpp, "c++", ["c++11", "c++17"])]
    {
        for standard in standards {
            run(compiler(language)
                .args(["-fsyntax-only", "-pedantic", &format!("-std={standard}"), "-x", name])
                .args(&headers));
        }
    }
}

#[test]
fn threads_example_links_with_the_other_library_names() {
    let libraries = ["hccl", "hcomm", "acl_rt", "msprofiler", "c_sec", "runtime"];
    let program = compile("host/capi/examples/threads.c", "threads", &libraries);
    assert_eq!(run(&mut isolated(&program)).matches("has 6, 10, 14").count(), 4);
}

#[test]
fn processes_example() {
    fs::write(SCRATCH.join("ranks.json"), rank_table(3)).unwrap();

    let program = compile("host/capi/examples/processes.c", "processes", &["hccl", "ascendcl"]);
    let mut oxccl = isolated(&BUILT.join("oxccl"));
    let output = run(oxccl.args(["run", "-n", "3", "--"]).arg(program).arg("ranks.json"));
    assert_eq!(output.matches("has all 3 squares").count(), 3);
}

#[test]
fn set_env_finds_the_sdk_and_keeps_what_the_user_has_set() {
    let sourced = |variables: &[(&str, &str)]| {
        let show = r#"echo "$ASCEND_HOME_PATH $ASCEND_OPP_PATH $LD_LIBRARY_PATH [$OXCCL_SOC]""#;
        let script = format!("set -eu; . moved/set_env.sh; . moved/set_env.sh; {show}");
        run(isolated("/bin/bash".as_ref()).args(["-c", &script]).envs(variables.iter().copied()))
    };
    let sdk = SDK.canonicalize().unwrap().display().to_string();
    let paths = format!("{sdk} {sdk}/opp {sdk}/lib64");
    assert_eq!(sourced(&[]), format!("{paths} [A3]\n"));
    assert_eq!(
        sourced(&[("OXCCL_SOC", ""), ("LD_LIBRARY_PATH", "/a")]),
        format!("{paths}:/a []\n")
    );
}

fn check_ring(program: &Path) {
    assert!(run(&mut isolated(program)).contains("rank 0 has rank 3's buffer"));
}

#[test]
fn ring_example_through_pkg_config() {
    let flags = run(tool("pkg-config")
        .env("PKG_CONFIG_PATH", SDK.join("lib64/pkgconfig"))
        .args(["--cflags", "--libs", "hccl"]));
    let program = SCRATCH.join("ring");
    run(compiler(C)
        .args([&root().join("host/capi/examples/ring.c"), Path::new("-o"), &program])
        .args(flags.split_whitespace()));
    check_ring(&program);
}

#[test]
fn ring_example_through_cmake() {
    let build = SCRATCH.join("cmake");
    run(tool("cmake")
        .args([Path::new("-S"), &root().join("tests/c"), Path::new("-B"), &build])
        .arg(format!("-DCMAKE_PREFIX_PATH={}", SDK.display())));
    run(tool("cmake").arg("--build").arg(&build));
    check_ring(&build.join("ring"));
}

#[test]
fn across_hosts() {
    let hosts = Hosts::new(2);
    let server = |host: usize, ranks: &[u32]| {
        let ip = Hosts::address(host);
        let port = |rank: u32| (u32::from(Job::PORT) + rank).to_string();
        let device = |&rank: &u32| {
            // A table must give devices addresses, which a CPU does not use.
            let (id, ip) = (rank.to_string(), format!("127.0.1.{}", rank + 1));
            json!({"rank_id": id, "device_id": id, "device_ip": ip, "host_port": port(rank)})
        };
        let devices: Vec<_> = ranks.iter().map(device).collect();
        json!({"server_id": host.to_string(), "host_ip": ip.to_string(), "device": devices})
    };
    let servers = [server(0, &[0, 1]), server(1, &[2])];
    let table = json!({"version": "1.0", "status": "completed", "server_list": servers});
    let (program, path) =
        (compile("tests/c/hosts.c", "hosts", &["hccl", "ascendcl"]), SCRATCH.join("hosts.json"));
    fs::write(&path, table.to_string()).unwrap();
    each(0..3, |rank| {
        let mut command = hosts.command(rank / 2, "sh");
        command.args(["-c", r#"exec env -i XDG_CONFIG_HOME="$XDG_CONFIG_HOME" "$@""#, "sh"]);
        run(command.arg(&program).arg(rank.to_string()).arg(&path));
    });
}
