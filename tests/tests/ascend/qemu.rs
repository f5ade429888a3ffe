//! The aarch64 binary itself, on real data, under qemu.

use std::mem::offset_of;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use oxccl::select::DeviceType::{A2, A3, Ascend950};
use oxccl::{DataType, Operation, ReduceOp, Status};
use oxccl_build::{Language, Target};
use oxccl_hccl::ascend::Decoder;
use oxccl_shared::{KernelLog, OpParam};
use oxccl_tests::aicpu::{Cluster, output, record, root};
use oxccl_tests::templates;
use oxccl_verify::{Case, Rounding};
use zerocopy::{FromBytes, IntoBytes};

use crate::{KERNEL, SCRATCH};

/// Where the harness maps the image.
const BASE: u64 = 0x20_0000_0000;

static HARNESS: LazyLock<PathBuf> = LazyLock::new(|| {
    // Building the kernel installs the compiler.
    LazyLock::force(&KERNEL);
    // The primitives are the program's own, so the library that the kernel needs is empty.
    Target::Aarch64.stub_library(&SCRATCH.join("libccl_kernel.so")).unwrap();
    let mut compiler = Target::Aarch64.compiler(Language::C).unwrap();
    compiler
        .arg(root().join("tests/tests/ascend/harness.c"))
        .arg("-o")
        .arg(SCRATCH.join("harness"));
    output(compiler.args(["-Wno-extra", "-Werror", "-rdynamic", "-pthread", "-Wl,-z,now"]));
    SCRATCH.join("harness")
});

/// How one rank's launch ended.
#[derive(Debug)]
struct Ended {
    status: u32,
    has_freed_stream: bool,
    stack_bytes: u32,
    memories: [Vec<u8>; 2],
    log: KernelLog,
}

/// Runs all ranks of `case`, each record as `spoil` leaves it. Also gives what was printed.
fn run(cluster: &Cluster, case: &Case, spoil: impl Fn(&mut [u8])) -> (Vec<Ended>, String) {
    run_on(&KERNEL, cluster, case, spoil)
}

fn run_on(
    kernel: &Path,
    cluster: &Cluster,
    case: &Case,
    spoil: impl Fn(&mut [u8]),
) -> (Vec<Ended>, String) {
    let (size, choice) = (case.size, cluster.choice(case));
    let mut image = vec![0u8; 8 * (2 + size as usize)];
    let mut place = |bytes: &[u8]| {
        image.resize(image.len().next_multiple_of(128), 0);
        image.extend(bytes);
        BASE + (image.len() - bytes.len()) as u64
    };
    let staging: Vec<_> =
        (0..size).map(|_| place(&vec![0xa5; cluster.staging_bytes as usize])).collect();
    let (mut head, mut places) = (vec![size.into(), u64::from(cluster.lanes) - 1], Vec::new());
    for rank in 0..size {
        let mut memories = case.layout(rank).memories.map(|bytes| vec![0; bytes]);
        case.fill(rank, memories.each_mut().map(Vec::as_mut_slice));
        let (bases, log) =
            (memories.each_ref().map(|m| place(m)), place(&[0; size_of::<KernelLog>()]));
        let mut resources = cluster.resources(&choice, rank, |rank| staging[rank as usize]);
        resources.extend(cluster.aicpu_context(log, place(cluster.signature_log().as_bytes())));
        let resources = [place(resources.as_bytes()), size_of_val(&*resources) as u64];
        let mut record = record(&choice, case, rank, bases, resources);
        spoil(record.as_mut_bytes());
        head.push(place(record.as_bytes()));
        places.push((bases, log));
    }
    head.write_to_prefix(&mut image).unwrap();

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, image).unwrap();
    let libraries = format!("LD_LIBRARY_PATH={}", SCRATCH.display());
    let mut qemu = Command::new("qemu-aarch64");
    qemu.args(["-L", "/usr/aarch64-linux-gnu", "-E", &libraries]).args([&*HARNESS, kernel]);
    let (printed, image) = (output(qemu.arg(file.path())), std::fs::read(&file).unwrap());

    let from = |address: u64| &image[(address - BASE) as usize..];
    let lines = printed.lines().filter(|line| line.starts_with("status"));
    let ended = lines.zip(0..).zip(places).map(|((line, rank), (bases, log))| {
        let numbers: Vec<u32> = line.split(' ').filter_map(|word| word.parse().ok()).collect();
        let lengths = case.layout(rank).memories;
        Ended {
            status: numbers[0],
            has_freed_stream: numbers[1] == 1,
            stack_bytes: numbers[2],
            memories: [0, 1].map(|memory| from(bases[memory])[..lengths[memory]].to_vec()),
            log: KernelLog::read_from_prefix(from(log)).unwrap().0,
        }
    });
    let ended: Vec<_> = ended.collect();
    assert_eq!(ended.len(), size as usize, "{printed}");
    (ended, printed)
}

/// Checks every rank's result, and gives the most stack that one used.
fn check(cluster: &Cluster, case: Case) -> u32 {
    let case = Case { rounding: Rounding::Never, ..case };
    let (ended, printed) = run(cluster, &case, |_| ());
    for (rank, ended) in (0..).zip(&ended) {
        assert!(
            ended.status == 0 && ended.has_freed_stream,
            "{case:?}\n{}",
            decoder().expand(&printed)
        );
        assert_eq!(
            case.check(rank, ended.memories.each_ref().map(Vec::as_slice)),
            Ok(()),
            "{case:?}"
        );
    }
    ended.iter().map(|ended| ended.stack_bytes).max().unwrap()
}

fn decoder() -> Decoder {
    Decoder::open(&KERNEL).unwrap()
}

#[test]
fn all_reduce_reduce_and_scatter_give_the_right_results() {
    for (chip, shape) in [(A2, "1x8"), (A2, "2x4"), (A3, "2x2x2"), (Ascend950, "3+2")] {
        let cluster = Cluster::new(chip, shape, None);
        for operation in [Operation::AllReduce, Operation::Reduce, Operation::Scatter] {
            // Several chunks of the staging buffer, and a last one that is short.
            check(&cluster, Case { root: 3, ..Case::new(operation, cluster.size(), 20_011) });
        }
    }
}

#[test]
fn the_aicpu_reduces_what_the_hardware_cannot() {
    let cluster = Cluster::new(Ascend950, "2x2", None);
    for (data_type, op) in [
        (DataType::Int64, ReduceOp::Sum),
        (DataType::Fp64, ReduceOp::Max),
        (DataType::Fp16, ReduceOp::Prod),
        (DataType::Uint8, ReduceOp::Min),
    ] {
        check(&cluster, Case { data_type, op, ..Case::new(Operation::AllReduce, 4, 9001) });
    }
}

#[test]
fn no_template_takes_64_kib_of_stack() {
    let mut deepest = 0;
    for (index, (operation, algorithm)) in templates().enumerate() {
        // Flat, on three levels, and in unequal groups. Reducing in software goes deepest.
        let cluster = Cluster::new(Ascend950, ["1x3", "2x2x2", "3+2"][index % 3], Some(algorithm));
        let case = Case::new(operation, cluster.size(), 300);
        deepest = deepest.max(check(&cluster, Case { data_type: DataType::Int64, ..case }));
    }
    println!("the deepest launch took {deepest} bytes of stack");
    assert!((1 << 10..64 << 10).contains(&deepest), "{deepest}");
}

#[test]
fn a_launch_logs_what_it_queued() {
    let (ended, _) =
        run(&Cluster::new(A3, "2", None), &Case::new(Operation::AllGather, 2, 5), |_| ());
    let log = &ended[1].log;
    let lines = decoder().lines(&log.entries[..log.length as usize]);
    assert!(
        matches!(&*lines, [line] if line.starts_with("rank 1 of 2: all_gather of 5 fp32: queued")),
        "{lines:?}"
    );
}

#[test]
fn a_refused_launch_gives_a_status_and_logs_why() {
    let (cluster, case) = (Cluster::new(A3, "1", None), Case::new(Operation::Broadcast, 1, 5));
    let spoilt = [
        (offset_of!(OpParam, header), Status::Parameter, "cannot use its OpParam"),
        (offset_of!(OpParam, header.version), Status::NotSupported, "cannot use its OpParam"),
        (offset_of!(OpParam, header.tail_bytes) + 3, Status::Parameter, "cannot use its OpParam"),
        (offset_of!(OpParam, resources), Status::Pointer, "cannot use its resources"),
        (offset_of!(OpParam, comm_name), Status::NotFound, "HCOMM refused HcommAcquireComm"),
        (offset_of!(OpParam, root), Status::Parameter, "broadcast of 5 fp32: cannot expand it"),
    ];
    for (at, status, reason) in spoilt {
        // With a sequence number it is on a launch stream, whose failure the caller does not see.
        let (ended, printed) = run(&cluster, &case, |record| {
            record[offset_of!(OpParam, sequence)] = 1;
            record[at] ^= 7;
        });
        assert_eq!(
            (ended[0].status, ended[0].has_freed_stream),
            (status as u32, false),
            "{reason}"
        );
        let decoded = decoder().expand(&printed);
        assert!(decoded.contains(reason) && !printed.contains(reason), "{decoded}");
    }
    // The caller's own stream reports the status, once its wait has ended.
    let (ended, _) = run(&cluster, &case, |record| record[offset_of!(OpParam, root)] ^= 7);
    assert_eq!((ended[0].status, ended[0].has_freed_stream), (Status::Parameter as u32, true));
}

#[test]
fn a_custom_template_runs_in_its_own_binary_alone() {
    // First, since both builds would install a missing toolchain.
    let path = KERNEL.strip_prefix(SCRATCH.join("card")).unwrap();
    let (home, mut build) = (SCRATCH.join("pincer"), Command::new(root().join("linker/build.sh")));
    output(build.current_dir(root()).arg("aarch64").arg(&home).arg("oxccl-example"));
    let own = home.join(path);

    // This process does not register the template, since other tests run every one that is.
    let cluster = Cluster::new(A2, "1x6", Some(oxccl::Algorithm::RING));
    let first = offset_of!(OpParam, route) + offset_of!(oxccl_shared::Route, algorithms);
    let pincer = |record: &mut [u8]| 1000u32.write_to_prefix(&mut record[first..]).unwrap();
    let case = Case { rounding: Rounding::Never, ..Case::new(Operation::AllReduce, 6, 20_011) };
    for (rank, ended) in (0..).zip(run_on(&own, &cluster, &case, pincer).0) {
        let result = case.check(rank, ended.memories.each_ref().map(Vec::as_slice));
        assert_eq!((ended.status, result), (0, Ok(())));
    }
    let (refused, _) = run(&cluster, &case, pincer);
    assert!(refused.iter().all(|ended| ended.status == Status::NotSupported as u32));
}
