//! Times `LaunchAicpuKernel`, built for this host, against primitives that do nothing.
//!
//! Run it with `make bench-kernel`. An argument keeps only the rows that contain it.

#![allow(unsafe_code)]

use std::path::Path;
use std::time::{Duration, Instant};

use libloading::Library;
use oxccl::select::DeviceType;
use oxccl::{Operation, registry};
use oxccl_build::Target;
use oxccl_shared::KernelLog;
use oxccl_tests::aicpu::{Cluster, build_kernel, output, record, root};
use oxccl_verify::Case;
use strum::VariantArray;
use zerocopy::FromZeros;

/// `f32`s in a block: 4 KiB and 1 MiB.
const COUNTS: [usize; 2] = [1 << 10, 1 << 18];
const ROUNDS: usize = 9;
const ROUND_TIME: Duration = Duration::from_millis(2);

/// HCCL's default.
const STAGING_BYTES: u64 = 400 << 20;

struct Kernel {
    launch: unsafe extern "C" fn(*const u64) -> u32,
    tasks: *const u64,
}

impl Kernel {
    fn load() -> Self {
        let home = Path::new(env!("CARGO_TARGET_TMPDIR")).join("expansion");
        let (kernel, idle) = (build_kernel(Target::Host, &home), home.join("liboxccl_runtime.so"));
        let source = root().join("tests/benches/idle_hcomm.c");
        output(
            Target::Host.shared_library(&idle).unwrap().arg("-Wno-unused-parameter").arg(source),
        );
        // SAFETY: both were just built, have these symbols, and stay loaded.
        unsafe {
            let [idle, kernel] =
                [idle, kernel].map(|path| &*Box::leak(Box::new(Library::new(&path).unwrap())));
            Self {
                launch: *kernel.get("LaunchAicpuKernel").unwrap(),
                tasks: *idle.get("idle_tasks").unwrap(),
            }
        }
    }

    /// The tasks of one launch of `record`, and its median time.
    fn measure(&self, record: &[u64]) -> (u64, Duration) {
        // SAFETY: the record's resources are valid, and no primitive follows an address.
        let launch = || assert_eq!(unsafe { (self.launch)(record.as_ptr()) }, 0);
        // SAFETY: only this thread counts.
        let tasks = || unsafe { self.tasks.read_volatile() };
        let time = |calls: u32| {
            let start = Instant::now();
            (0..calls).for_each(|_| launch());
            start.elapsed() / calls
        };
        let before = tasks();
        launch();
        let (queued, calls) = (tasks() - before, ROUND_TIME.div_duration_f64(time(2)) as u32);
        let mut times = [(); ROUNDS].map(|()| time(calls.max(1)));
        times.sort();
        (queued, times[ROUNDS / 2])
    }
}

fn main() {
    let (kernel, mut log) = (Kernel::load(), KernelLog::new_zeroed());
    let filter = std::env::args().skip(1).find(|word| !word.starts_with('-')).unwrap_or_default();
    let is_lone =
        |operation: &&Operation| matches!(operation, Operation::Send | Operation::Receive);
    println!(
        "{:<5} {:<20} {:>8} {:<28} {:>6} {:>9} {:>8}",
        "ranks", "operation", "block", "route", "tasks", "time (us)", "ns a task"
    );
    for shape in ["1x8", "8x8"] {
        let cluster =
            Cluster { staging_bytes: STAGING_BYTES, ..Cluster::new(DeviceType::A2, shape, None) };
        let (size, mut each) = (cluster.size(), Vec::new());
        for &operation in Operation::VARIANTS.iter().filter(|operation| !is_lone(operation)) {
            for count in COUNTS {
                let case = Case::new(operation, size, count);
                let choice = cluster.choice(&case);
                let levels = choice.route.sizes.iter().zip(choice.route.algorithms);
                let route: Vec<_> = levels
                    .filter(|level| *level.0 > 1)
                    .map(|level| registry::name(level.1))
                    .collect();
                let row = format!(
                    "{size:<5} {:<20} {:>8} {:<28}",
                    operation.to_string(),
                    4 * count,
                    route.join(", ")
                );
                if !row.contains(&filter) {
                    continue;
                }
                let mut resources = cluster.resources(&choice, 0, |rank| u64::from(rank + 1) << 32);
                let mut signatures = cluster.signature_log();
                let logs = [
                    (&raw mut log).expose_provenance(),
                    signatures.as_mut_ptr().expose_provenance(),
                ];
                resources.extend(cluster.aicpu_context(logs[0] as u64, logs[1] as u64));
                let place = [resources.as_ptr().expose_provenance(), size_of_val(&*resources)];
                let record = record(&choice, &case, 0, [1 << 44, 1 << 45], place.map(|n| n as u64));
                let (tasks, time) = kernel.measure(&record);
                let (micros, per_task) =
                    (time.as_secs_f64() * 1e6, time.as_secs_f64() * 1e9 / tasks as f64);
                println!("{row} {tasks:>6} {micros:>9.2} {per_task:>8.1}");
                each.push(per_task);
            }
        }
        let mean = (each.iter().map(|time| time.ln()).sum::<f64>() / each.len() as f64).exp();
        let worst = each.iter().copied().fold(0.0, f64::max);
        println!("{size} ranks: {mean:.1} ns a task as a geometric mean, and {worst:.1} at worst");
    }
}
