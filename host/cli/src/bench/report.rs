//! The benchmark's output: a table as it goes, or JSON at the end.

use std::io::{self, Write};

use indicatif::ProgressBar;
use oxccl::Operation;
use oxccl::select::blocks;
use oxccl_verify::Case;
use serde::Serialize;

use super::measure::Timing;
use super::{Bench, MemoryKind};
use crate::exit::{SUCCESS, WRONG, complain};
use crate::progress;

#[derive(Debug, Serialize)]
pub struct BenchReport {
    operation: &'static str,
    ranks: u32,
    data_type: &'static str,
    op: Option<&'static str>,
    root: Option<u32>,
    memory: MemoryKind,
    in_place: bool,
    rows: Vec<Row>,
    #[serde(skip)]
    is_json: bool,
    /// Drawn only between sizes, so that no thread of its own disturbs the timings.
    #[serde(skip)]
    progress: ProgressBar,
}

#[derive(Debug, Serialize)]
struct Row {
    bytes: u64,
    count: usize,
    time_us: f64,
    algorithm_bandwidth_gb_s: f64,
    bus_bandwidth_gb_s: f64,
    algorithm: &'static str,
    correct: bool,
}

/// The length of a rank's larger buffer in `case`.
pub fn whole_bytes(case: &Case) -> u64 {
    case.count as u64 * case.data_type.size() * u64::from(blocks(case.operation, case.size))
}

/// The share of the size that the busiest rank must send or receive, which makes bandwidths
/// comparable between operations and numbers of ranks.
fn bus_factor(operation: Operation, ranks: u32) -> f64 {
    let others = f64::from(ranks - 1) / f64::from(ranks);
    match operation {
        Operation::AllReduce => 2.0 * others,
        _ if ranks > 1 && blocks(operation, ranks) == 1 => 1.0,
        _ => others,
    }
}

impl BenchReport {
    pub fn begin(bench: &Bench, ranks: u32, sizes: usize) -> io::Result<Self> {
        let shape = bench.operation.shape();
        let mut report = Self {
            operation: bench.operation.into(),
            ranks,
            data_type: bench.datatype.into(),
            op: shape.reduces.then(|| bench.op.into()),
            root: shape.rooted.then_some(bench.root),
            memory: bench.memory,
            in_place: bench.in_place,
            rows: Vec::new(),
            is_json: bench.json,
            progress: ProgressBar::hidden(),
        };
        if !report.is_json {
            let details = [
                Some(format!("{ranks} ranks, {}", report.data_type)),
                report.op.map(String::from),
                report.root.map(|root| format!("root {root}")),
                Some(format!("{:?} memory", report.memory).to_lowercase()),
                report.in_place.then(|| "in place".into()),
            ];
            let details: Vec<String> = details.into_iter().flatten().collect();
            writeln!(io::stdout(), "{}: {}", report.operation, details.join(", "))?;
            print_line([
                "size (B)",
                "count",
                "time (us)",
                "alg (GB/s)",
                "bus (GB/s)",
                "algorithm",
                "check",
            ])?;
        }
        report.progress = progress::bar(sizes, "sizes");
        Ok(report)
    }

    pub fn add(&mut self, case: &Case, algorithm: &'static str, timing: &Timing) -> io::Result<()> {
        let bytes = whole_bytes(case);
        let bandwidth = bytes as f64 / timing.time / 1e9;
        let row = Row {
            bytes,
            count: case.count,
            time_us: timing.time * 1e6,
            algorithm_bandwidth_gb_s: bandwidth,
            bus_bandwidth_gb_s: bandwidth * bus_factor(case.operation, self.ranks),
            algorithm,
            correct: timing.is_right,
        };
        if !self.is_json {
            self.progress.suspend(|| {
                print_line([
                    &row.bytes.to_string(),
                    &row.count.to_string(),
                    &format!("{:.3}", row.time_us),
                    &format!("{:.3}", row.algorithm_bandwidth_gb_s),
                    &format!("{:.3}", row.bus_bandwidth_gb_s),
                    row.algorithm,
                    if row.correct { "ok" } else { "WRONG" },
                ])
            })?;
        }
        self.rows.push(row);
        self.progress.inc(1);
        Ok(())
    }

    /// Returns the exit status.
    pub fn end(self) -> io::Result<u8> {
        self.progress.finish_and_clear();
        if self.is_json {
            writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&self)?)?;
        }
        if self.rows.iter().all(|row| row.correct) {
            return Ok(SUCCESS);
        }
        complain("some results were wrong");
        Ok(WRONG)
    }
}

fn print_line(
    [bytes, count, time, algorithmic, bus, algorithm, check]: [&str; 7],
) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{bytes:>12} {count:>11} {time:>12} {algorithmic:>11} {bus:>11}  {algorithm:<14} {check}"
    )
}
