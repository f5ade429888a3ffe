//! The verifier's output: failures as they are found, and a table at the end.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Result, bail};
use indicatif::ProgressBar;
use oxccl::select::{DeviceType, Stage};
use oxccl::{Operation, registry};
use oxccl_verify::{Case, Cluster, Finding, RoutedCase, Rule};

use super::matrix::Suite;
use super::trials::Trial;
use super::{Algo, Verify, routes};
use crate::exit::Misuse;

/// The failures that are printed in full, for each template.
const PRINTED: u64 = 3;

#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    cases: u64,
    calls: u64,
    tasks: u64,
    failures: u64,
}

#[derive(Debug)]
pub(super) struct VerifyReport {
    /// The command's options that a case's own options leave out, for repeating a failure.
    options: String,
    tallies: Mutex<BTreeMap<Algo, Tally>>,
    start: Instant,
    progress: ProgressBar,
}

impl VerifyReport {
    pub fn new(verify: &Verify, progress: ProgressBar) -> Self {
        let options = [
            verify.bytes.map(|bytes| format!(" --bytes {bytes}")),
            verify.datatype.map(|data_type| format!(" --datatype {data_type}")),
            (verify.seed > 0).then(|| format!(" --seed {}", verify.seed)),
        ];
        Self {
            options: options.into_iter().flatten().collect(),
            tallies: Mutex::default(),
            start: Instant::now(),
            progress,
        }
    }

    /// `outcome` is the number of tasks that were checked.
    pub fn add(
        &self,
        suite: &Suite,
        operation: Operation,
        trial: &Trial,
        outcome: Result<u64, Box<Finding>>,
    ) -> Result<()> {
        let options = || suite.options(operation) + &self.options;
        let is_cpu = suite.soc == DeviceType::Cpu;
        let mut tallies = self.tallies.lock().expect("no holder panics");
        let is_first = tallies.is_empty();
        let tally = tallies.entry(suite.algo).or_default();
        (tally.cases, tally.calls) = (tally.cases + 1, tally.calls + trial.calls.len() as u64);
        let text = match outcome {
            Ok(tasks) => {
                tally.tasks += tasks;
                (suite.is_single && is_first)
                    .then(|| format!("{}\n  {}\n", options(), describe(&trial.calls[0], is_cpu)))
            }
            Err(finding) if finding.rule == Rule::Unverifiable => {
                bail!(Misuse(format!("{}: {finding}", options())))
            }
            Err(finding) => {
                tally.failures += 1;
                (tally.failures <= PRINTED).then(|| {
                    let setting = setting(trial, &finding, is_cpu);
                    format!("FAILED: oxccl verify {}\n{finding}\n{setting}", options())
                })
            }
        };
        if let Some(text) = text {
            self.progress.suspend(|| writeln!(io::stdout(), "{text}"))?;
        }
        Ok(())
    }

    /// Prints the table, and returns the number of cases and of failures.
    pub fn end(self) -> io::Result<(u64, u64)> {
        self.progress.finish_and_clear();
        let (tallies, seconds) = (self.tallies.into_inner(), self.start.elapsed().as_secs_f64());
        let mut table = String::from("algorithm            cases   calls       tasks  failed\n");
        let (mut all, mut failed) = (0, 0);
        for (algo, Tally { cases, calls, tasks, failures }) in tallies.expect("no holder panics") {
            let name = algo.name();
            table += &format!("{name:<18} {cases:>7} {calls:>7} {tasks:>11} {failures:>7}\n");
            (all, failed) = (all + cases, failed + failures);
        }
        if all > 0 {
            writeln!(
                io::stdout(),
                "{table}{} of {all} cases passed, in {seconds:.1} s",
                all - failed
            )?;
        }
        Ok((all, failed))
    }
}

/// The cluster of a trial that failed, and the calls that had a part in that.
fn setting(trial: &Trial, finding: &Finding, is_cpu: bool) -> String {
    let Cluster { staging_bytes, lanes, queue_depth, .. } = trial.cluster;
    let mut text =
        format!("with {staging_bytes} B of staging, {lanes} threads and queues of {queue_depth}\n");
    for (number, call) in (0..).zip(&trial.calls) {
        let culprits = &finding.culprits;
        if culprits.is_empty() || culprits.iter().any(|culprit| culprit.call == number) {
            text += &format!("  call {number}: {}\n", describe(call, is_cpu));
        }
    }
    text
}

/// Describes `call`, with every option that is not at its default.
fn describe(call: &RoutedCase, is_cpu: bool) -> String {
    let RoutedCase { case, route, chunk_bytes, mapped, direct_bytes, .. } = *call;
    let Case { operation, data_type, op, root, count, in_place, density, seed, .. } = case;
    let names = Vec::from_iter(routes::levels(&route).map(registry::name)).join(", ");
    let (parts, sizes): (_, Vec<u32>) = match call.groups.is_empty() {
        true => ("levels", route.sizes.into_iter().filter(|&size| size > 1).collect()),
        false => ("groups", call.groups.iter().map(|range| range.size).collect()),
    };
    let order = Vec::from_iter(call.rank_map.iter().map(|entry| entry.rank));
    let slices =
        call.slices.iter().map(|slice| slice.displacement..slice.displacement + slice.count);
    let is_batch = operation == Operation::BatchSendReceive;
    let details = [
        (true, format!("{operation} of {count} {data_type} by {names} on {parts} of {sizes:?}")),
        (operation.shape().reduces, op.to_string()),
        (operation.shape().rooted, format!("root {root}")),
        (in_place, "in place".into()),
        (call.is_strict, "strict".into()),
        (call.has_barrier, "with a barrier".into()),
        (call.is_unbatched && is_batch, "message by message".into()),
        (chunk_bytes < oxccl_verify::MAX_BYTES, format!("chunks of {chunk_bytes} B")),
        (mapped != 0 && is_cpu, format!("mapped {mapped:#x} from {direct_bytes} B")),
        (registry::needs_second_rail(&route), format!("{}% on rail 0", route.percent)),
        (call.reduces_in_transit, "reducing in transit".into()),
        (density > 0, format!("{density}% of pairs, from seed {seed}")),
        (route.nics != 0, format!("NICs {:#b}", route.nics)),
        (route.stage != Stage::Whole, format!("stage {}", route.stage)),
        (!order.is_empty(), format!("order {order:?}")),
        (!call.slices.is_empty(), format!("slices {:?}", Vec::from_iter(slices))),
    ];
    Vec::from_iter(details.into_iter().filter_map(|(applies, text)| applies.then_some(text)))
        .join(", ")
}
