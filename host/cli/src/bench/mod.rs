//! `oxccl bench`: times one operation over a sweep of sizes, and checks its results.

mod measure;
mod npu;
mod report;

use anyhow::Result;
use clap::ValueEnum;
use oxccl::{Algorithm, Config, DataType, Operation, ReduceOp, registry};
use oxccl_verify::{Case, Rounding};
use report::BenchReport;
use serde::Serialize;

use crate::exit::{SUCCESS, require};
use crate::options::{self, algorithm, block_count, data_type, named, size};
use crate::run::Run;

const DEFAULT_RANKS: u32 = 2;
const DEFAULT_MIN_BYTES: u64 = 8;
const DEFAULT_MAX_BYTES: u64 = 64 << 20;

/// The most sizes in one sweep.
const MAX_SIZES: usize = 10_000;

/// Times an operation between processes, and checks its results.
///
/// A size is the length of a rank's larger buffer. A time is the slowest rank's, as the median of
/// several rounds. Under `oxccl run`, torchrun, mpirun, mpiexec or srun this command is one rank of
/// that job. Otherwise it starts ranks on this host.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  oxccl bench all_reduce -n 4
  oxccl bench broadcast -n 2 -b 1K -e 16M -f 4 -r 1 --memory library --json")]
pub struct Bench {
    /// What to time. batch_send_receive has each rank send to the next
    #[arg(value_parser = named(|o| !matches!(o, Operation::Send | Operation::Receive)))]
    operation: Operation,
    /// The number of ranks [default: 2]
    #[arg(short = 'n', long, value_parser = options::ranks())]
    ranks: Option<u32>,
    /// The first size, in bytes. K, M and G are powers of 1024 [default: 8]
    #[arg(short = 'b', long, value_parser = size, value_name = "SIZE")]
    minbytes: Option<u64>,
    /// The last size [default: 64M]
    #[arg(short = 'e', long, value_parser = size, value_name = "SIZE")]
    maxbytes: Option<u64>,
    /// What each size is multiplied by for the next
    #[arg(short = 'f', long, default_value_t = 2.0, value_name = "FACTOR")]
    stepfactor: f64,
    /// The elements' type
    #[arg(short, long, default_value = "fp32", value_parser = data_type())]
    datatype: DataType,
    /// The operator of a reduction
    #[arg(short, long, default_value = "sum", value_parser = named::<ReduceOp>(|op| op.is_hccl()))]
    op: ReduceOp,
    /// The root, where there is one
    #[arg(short, long, default_value_t = 0)]
    root: u32,
    /// Where the buffers are
    #[arg(long, value_enum, default_value_t = MemoryKind::Heap)]
    memory: MemoryKind,
    /// Use one buffer for input and output
    #[arg(long)]
    in_place: bool,
    /// Force an algorithm
    #[arg(short, long, value_parser = algorithm(), visible_alias = "algo", value_name = "NAME")]
    algorithm: Option<Algorithm>,
    /// Print one JSON object in place of the table
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum MemoryKind {
    /// The program's own
    Heap,
    /// From oxccl's allocator, which peers read in place
    Library,
    /// An Ascend NPU's, through liboxccl_ascend.so. A row says whether our kernel ran, or the
    /// vendor's Inner operator
    Npu,
}

impl Bench {
    pub fn run(&self) -> Result<u8> {
        if matches!(self.memory, MemoryKind::Npu) {
            return npu::run(self, self.ranks.unwrap_or(DEFAULT_RANKS));
        }
        if oxccl::env::is_launched() {
            return self.run_rank();
        }
        let ranks = self.ranks.unwrap_or(DEFAULT_RANKS);
        // Checked here too, so that a mistake is reported once.
        self.cases(ranks)?;
        // The ranks run this program by its name and not by its resolved path, because Python finds
        // its virtual environment from the name.
        Run { ranks, command: std::env::args_os().collect() }.run()
    }

    fn run_rank(&self) -> Result<u8> {
        let mut world = Config::new().algorithm(self.algorithm).from_env()?;
        let ranks = world.size() as u32;
        require!(
            self.ranks.is_none_or(|asked| asked == ranks),
            "--ranks differs from the job's {ranks} ranks"
        );
        let cases = self.cases(ranks)?;
        measure::pin(&world);

        let begin = || BenchReport::begin(self, ranks, cases.len());
        let mut report = (world.rank() == 0).then(begin).transpose();
        // Only the usual routes on one host add floats in the reference's order.
        let is_in_order = self.algorithm.is_none() && world.hosts().iter().all(|&host| host == 0);
        for case in cases {
            // If rank 0 cannot write, the others leave with it and do not report it lost.
            let mut is_over = [u8::from(report.is_err())];
            world.broadcast(&mut is_over, 0)?;
            if is_over != [0] {
                break;
            }
            let case = if is_in_order { case } else { Case { rounding: Rounding::Never, ..case } };
            let timing = measure::measure(&mut world, &case, self.memory)?;
            if let Ok(Some(table)) = &mut report {
                let block_bytes = case.count * case.data_type.size() as usize;
                let algorithm = registry::name(world.algorithm(case.operation, block_bytes));
                report = table.add(&case, algorithm, &timing).and(report);
            }
        }
        // Rank 0 alone fails for a wrong result, so that it is not stopped before it has said so.
        Ok(report?.map_or(Ok(SUCCESS), BenchReport::end)?)
    }

    /// The call at each size of the sweep. A size is rounded down to whole elements a rank, but to
    /// no fewer than one.
    fn cases(&self, ranks: u32) -> Result<Vec<Case>> {
        let Self { operation, datatype: data_type, op, root, in_place, stepfactor, .. } = *self;
        let last = self.maxbytes.unwrap_or(DEFAULT_MAX_BYTES.max(self.minbytes.unwrap_or(0)));
        let first = self.minbytes.unwrap_or(DEFAULT_MIN_BYTES.min(last));
        require!(first <= last, "--minbytes ({first}) is above --maxbytes ({last})");
        require!(stepfactor > 1.0, "--stepfactor is {stepfactor}, but must be above 1");
        require!(root < ranks, "--root is {root}, but there are {ranks} ranks");
        require!(
            !in_place || operation != Operation::BatchSendReceive,
            "--in-place does not apply to {operation}"
        );
        if let Some(algorithm) = self.algorithm {
            require!(
                registry::serves(algorithm, operation),
                "--algorithm {} does not serve {operation}",
                registry::name(algorithm)
            );
        }
        let (needed, memory) =
            (u128::from(last) * u128::from(ranks) * (2 - u128::from(in_place)), memory_bytes()?);
        require!(
            needed <= memory.into(),
            "--maxbytes needs {needed} bytes over all ranks, but this host has {memory}"
        );

        let next = |&bytes: &u64| Some(((bytes as f64 * stepfactor) as u64).max(bytes + 1));
        let sizes = std::iter::successors(Some(first), next).take_while(|&bytes| bytes <= last);
        let count = |bytes| block_count(operation, data_type, ranks, bytes);
        let mut counts = sizes.take(MAX_SIZES + 1).map(count).collect::<Result<Vec<u64>>>()?;
        require!(counts.len() <= MAX_SIZES, "--stepfactor gives more than {MAX_SIZES} sizes");
        counts.dedup();
        let case = |count| Case {
            data_type,
            op,
            root,
            in_place,
            ..Case::new(operation, ranks, count as usize)
        };
        Ok(counts.into_iter().map(case).collect())
    }
}

fn memory_bytes() -> Result<u64> {
    Ok(<procfs::Meminfo as procfs::Current>::current()?.mem_total)
}
