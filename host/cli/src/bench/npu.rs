//! `oxccl bench --memory npu`: the first check of a card.

use anyhow::Result;
use oxccl_verify::{Case, Rounding};

use super::Bench;
use super::measure::Timing;
use super::report::BenchReport;
use crate::exit::{complain, require};
use crate::npu::Cards;

/// Calls that are timed for each row.
const REPEATS: u32 = 20;

pub fn run(bench: &Bench, ranks: u32) -> Result<u8> {
    let cases = bench.cases(ranks)?;
    require!(bench.algorithm.is_none(), "on an NPU, force an algorithm with OXCCL_ALGORITHM");
    let form = if bench.in_place { " in place" } else { "" };
    require!(cases.iter().all(Cards::serves), "HCCL has no {}{form}", bench.operation);

    let cards = Cards::open(ranks)?;
    let mut report = BenchReport::begin(bench, ranks, cases.len())?;
    for case in cases {
        // Neither the route nor the vendor promises an order, so the values are exact in any.
        let trial = cards.run(&Case { rounding: Rounding::Never, ..case }, REPEATS)?;
        trial.fault.iter().for_each(complain);
        let time = trial.time.as_secs_f64() / f64::from(REPEATS);
        let timing = Timing { time, is_right: trial.fault.is_none() };
        report.add(&case, if trial.is_kernel { "kernel" } else { "Inner" }, &timing)?;
    }
    let status = report.end()?;
    cards.close()?;
    Ok(status)
}
