//! `oxccl bench --memory npu`: the first check of a card.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use oxccl_verify::{Case, Rounding};

use super::Bench;
use super::measure::Outcome;
use super::report::Report;
use crate::npu::Cards;

/// Calls that are timed for each row.
const REPEATS: u32 = 20;

pub fn run(bench: &Bench, ranks: u32) -> Result<ExitCode> {
    let cases = bench.cases(ranks)?;
    ensure!(bench.algorithm.is_none(), "on an NPU, force an algorithm with OXCCL_ALGORITHM");
    let form = if bench.in_place { " in place" } else { "" };
    ensure!(cases.iter().all(Cards::serves), "HCCL has no {}{form}", bench.operation);

    let cards = Cards::open(ranks)?;
    let (mut report, mut is_right) = (Report::begin(bench, ranks)?, true);
    for case in cases {
        // Neither the route nor the vendor promises an order, so the values are exact in any.
        let trial = cards.run(&Case { rounding: Rounding::Never, ..case }, REPEATS)?;
        trial.fault.iter().for_each(|fault| eprintln!("oxccl: {fault}"));
        let time = trial.time.as_secs_f64() / f64::from(REPEATS);
        let outcome = Outcome { time, is_right: trial.fault.is_none() };
        report.add(&case, if trial.is_kernel { "kernel" } else { "Inner" }, &outcome)?;
        is_right &= outcome.is_right;
    }
    report.end()?;
    cards.close()?;
    ensure!(is_right, "some results were wrong");
    Ok(ExitCode::SUCCESS)
}
