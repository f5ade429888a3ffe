//! `ProcessGroup` from Rust, from C, and from C++ with real libtorch.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxccl::ReduceOp::{Avg, Max, Sum};
use oxccl::{ErrorKind, GroupOptions, ProcessGroup, bf16};
use oxccl_build::Language;
use oxccl_tests::aicpu::{build_workspace, compiler, output as run, root};
use oxccl_tests::{config, each, expect_error, expect_refusal, loopback};

/// Each test has an address of its own, so that no other takes its port.
fn options(address: std::net::SocketAddr, rank: usize, size: usize, master: usize) -> GroupOptions {
    GroupOptions::new(address.ip().to_string(), address.port(), rank, size, rank == master)
}

/// Runs `body` as each of three ranks, whose master is rank 1.
fn groups(body: impl Fn(ProcessGroup) + Sync) {
    let address = loopback();
    each(0..3, |rank| body(ProcessGroup::new(&options(address, rank, 3, 1)).unwrap()));
}

#[test]
fn lists_of_any_length() {
    groups(|group| {
        for (k, len) in [(1, 3), (1, 0), (2, 0), (3, 5), (2, 100_001)] {
            let input = |entry: usize| (0..len).map(|at| 7 * at + entry as i64).collect::<Vec<_>>();
            let own = || (0..k).map(|j| input(group.rank() * k + j)).collect::<Vec<_>>();
            let all: Vec<_> = (0..3 * k).map(input).collect();
            let lists = group.all_gather(&own().iter().map(Vec::as_slice).collect::<Vec<_>>());
            assert!(lists.unwrap() == vec![all.clone(); k]);

            let changed = |call: &dyn Fn(&mut [&mut [i64]]) -> oxccl::Result<()>| {
                let mut tensors = own();
                call(&mut tensors.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>()).unwrap();
                tensors
            };
            let sum: Vec<i64> =
                (0..len as usize).map(|at| all.iter().map(|one| one[at]).sum()).collect();
            assert!(changed(&|tensors| group.all_reduce(tensors, Sum)) == vec![sum; k]);
            assert!(
                changed(&|tensors| group.all_reduce(tensors, Max)) == vec![input(3 * k - 1); k]
            );
            assert!(changed(&|tensors| group.broadcast(tensors)) == vec![input(k); k]);
        }
    });
}

#[test]
fn a_list_is_rounded_once() {
    groups(|group| {
        for (op, result) in [(Sum, 261.0), (Avg, 43.5)] {
            let first = if group.rank() == 0 { 256.0 } else { 1.0 };
            let [mut a, mut b] = [[bf16::from_f32(first)], [bf16::ONE]];
            group.all_reduce(&mut [&mut a, &mut b], op).unwrap();
            assert_eq!([a, b], [[bf16::from_f32(result)]; 2]);
        }
    });
}

#[test]
fn unequal_shapes() {
    groups(|group| {
        expect_refusal(group.all_gather(&[&[1u8, 2], &[3]]), "inputs", "");
        expect_refusal(group.all_gather_into(&[&[1u8], &[2]], &mut [0; 5]), "output", "");
        expect_refusal(group.broadcast::<u8>(&mut []), "tensors", "");
        // Six elements on every rank.
        let inputs =
            if group.rank() == 2 { vec![&[0u8; 2][..]; 3] } else { vec![&[0u8; 3][..]; 2] };
        let words = ["rank 2 has a gather of 3 tensors of 2 uint8"];
        expect_error(group.all_gather(&inputs), ErrorKind::Mismatch, &words);
        expect_error(group.all_gather(&[&[0u8]]), ErrorKind::Mismatch, &words);
    });
}

#[test]
fn calls_from_several_threads_take_turns() {
    each(config().local(2).unwrap(), |world| {
        let group = ProcessGroup::from(world);
        each(0..4, |_| {
            for _ in 0..300 {
                let [mut a, mut b] = [[1u32; 40], [2; 40]];
                group.all_reduce(&mut [&mut a, &mut b], Sum).unwrap();
                assert_eq!([a, b], [[6; 40]; 2]);
            }
        });
    });
}

#[test]
fn threads_that_race_for_the_instance_get_the_same() {
    assert_eq!(ProcessGroup::instance(None).unwrap_err().argument(), Some("options"));
    let options = options(loopback(), 0, 1, 0);
    let wrong = GroupOptions { local_address: "nowhere".into(), ..options.clone() };
    assert_eq!(ProcessGroup::instance(Some(&wrong)).unwrap_err().argument(), Some("local_address"));
    for instance in each(0..4, |_| ProcessGroup::instance(Some(&options)).unwrap()) {
        assert!(std::ptr::eq(instance, ProcessGroup::instance(Some(&wrong)).unwrap()));
    }
}

/// Holds the installed library, the programs, and in `vendor` the mock libraries.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("group");
    let library = build_workspace(env!("CARGO_TARGET_TMPDIR")).join("liboxccl_group.so");
    run(Command::new(root().join("host/capi/group/install.sh")).arg(library).arg(&prefix));
    std::fs::create_dir_all(prefix.join("vendor")).unwrap();
    for (name, which) in [("libhccl.so", "-DHCCL"), ("libascendcl.so", "-DACL")] {
        let (source, mock) =
            (root().join("tests/group/vendor.c"), prefix.join("vendor").join(name));
        run(compiler(Language::C).args(["-shared", which, "-o"]).args([mock, source]));
    }
    prefix
});

/// Builds a program that has the vendor's libraries ahead of ours, as a server would.
fn compile(source: &str) -> PathBuf {
    let (source, torch) = (root().join(source), std::env::var_os("OXCCL_TEST_TORCH"));
    let torch = torch.map_or_else(|| root().join("target/torch"), PathBuf::from);
    let (program, is_c) =
        (PREFIX.join(source.file_stem().unwrap()), source.extension().unwrap() == "c");
    let mut command = compiler(if is_c { Language::C } else { Language::Cpp });
    command.arg(if is_c { "-std=c11" } else { "-std=c++20" });
    command.args(["-O0", "-pthread", "-o"]).args([&program, &source]);
    command.arg("-I").arg(PREFIX.join("include"));
    let mut folders = vec![PREFIX.join("lib"), PREFIX.join("vendor")];
    command.args(["-Wl,--no-as-needed", "-lhccl", "-lascendcl", "-loxccl_group"]);
    if !is_c {
        for folder in ["include", "include/torch/csrc/api/include"] {
            command.arg("-isystem").arg(torch.join(folder));
        }
        command.args(["-ltorch_cpu", "-lc10"]);
        folders.push(torch.join("lib"));
    }
    for folder in folders {
        command.arg("-L").arg(&folder).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(folder);
    }
    run(&mut command);
    program
}

/// Runs three ranks on one host and then over TCP, and checks that each prints what is `expected`.
fn launch(program: &Path, arguments: &str, expected: impl Fn(usize) -> String + Sync) {
    for hosts in ["3", "1"] {
        let arguments = arguments.replace("MASTER", &loopback().to_string().replace(':', " "));
        each(0..3, |rank| {
            let mut command = Command::new("timeout");
            command.arg("150").arg(program);
            command.args(arguments.replace("RANK", &rank.to_string()).split(' '));
            let output =
                run(command.env_remove("LD_LIBRARY_PATH").env("OXCCL_PRETEND_HOSTS", hosts));
            for words in ["libhccl is loaded", "libascendcl is loaded", &expected(rank)] {
                assert!(output.contains(words), "rank {rank} did not print {words:?}:\n{output}");
            }
        });
    }
}

#[test]
fn the_library_exports_only_its_header_and_needs_no_vendor_or_torch() {
    let library = PREFIX.join("lib/liboxccl_group.so");
    let symbols = run(Command::new("nm").args(["-D", "--defined-only", "-j"]).arg(&library));
    let mut exported: Vec<_> = symbols.lines().collect();
    let header = std::fs::read_to_string(PREFIX.join("include/oxccl/process_group.h")).unwrap();
    let calls = header.lines().filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    let mut declared: Vec<_> = calls.filter(|name| name.starts_with("oxccl_")).collect();
    exported.sort_unstable();
    declared.sort_unstable();
    assert_eq!(exported, declared);

    let dynamic = run(Command::new("readelf").arg("-d").arg(library));
    assert!(dynamic.contains("libc.so"));
    assert!(["torch", "hccl", "ascend", "runtime"].iter().all(|name| !dynamic.contains(name)));
}

#[test]
fn the_header_numbers_each_kind_of_error_as_rust_does() {
    let header = root().join("host/capi/group/include/oxccl/process_group.h");
    let header = std::fs::read_to_string(header).unwrap().replace('_', "");
    let kinds: Vec<_> = (1..).map_while(ErrorKind::from_repr).collect();
    let names = kinds.iter().map(|kind| format!("{kind:?}")).chain(["Internal".into()]);
    for (number, name) in (1..).zip(names) {
        assert!(header.contains(&format!("OXCCL{} = {number}", name.to_uppercase())), "{name}");
    }
}

#[test]
fn from_c() {
    launch(&compile("tests/group/group.c"), "MASTER RANK", |_| "passed".into());
}

#[test]
fn from_cpp() {
    launch(&compile("tests/group/tensors.cpp"), "MASTER RANK", |_| "passed".into());
}

#[test]
fn the_scheduler_example_with_a_master_that_is_not_rank_0() {
    let round = |round: i64| {
        let waiting = [0, 1, 2].map(|rank| (round + rank) % 5);
        let limit = waiting.iter().max().unwrap() - 1;
        (1..).zip(waiting).map(|(tens, waiting)| 10 * tens * waiting.min(limit)).sum::<i64>()
    };
    let tokens: i64 = (0..100).map(round).sum();
    let program = compile("host/capi/group/examples/scheduler.cpp");
    launch(&program, "MASTER RANK 3 1", |rank| format!("rank {rank}: {tokens} tokens, quota 3000"));
}
