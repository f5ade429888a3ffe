//! `oxccl verify`: checks every task of the kernel's templates, with no data and no hardware.

mod matrix;
mod report;
mod routes;
mod trials;

use anyhow::Result;
use clap::builder::TypedValueParser;
use oxccl::select::DeviceType;
use oxccl::{Algorithm, DataType, Operation, Topology, registry};
use oxccl_verify::Recording;
use rayon::prelude::*;
use report::VerifyReport;

use crate::exit::{SUCCESS, WRONG, require};
use crate::options::{SOC_HELP, data_type, named, one_of, size, soc};
use crate::progress;

/// Checks the kernel's tasks for deadlocks, races, stray accesses and wrong results.
///
/// With no options it runs the built-in matrix. Each option fixes one of its dimensions. Above 128
/// ranks, a dimension that is left open has one value: all_reduce, auto, 64M, and a2 (a3 if there
/// are pods).
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  oxccl verify
  oxccl verify --topology 7x3 --algo nhr
  oxccl verify --topology 128x8 --op all_reduce --bytes 1G --soc a2")]
pub struct Verify {
    /// Where the ranks are: 8, 7x3 (servers x devices), 2x4x8 (pods first), 3+5 or 2+3/4+5
    #[arg(short, long, value_name = "SHAPE")]
    topology: Option<Topology>,
    /// A rank's larger buffer, rounded down to whole elements a rank. K, M and G are powers of 1024
    #[arg(short, long, value_parser = size, value_name = "SIZE")]
    bytes: Option<u64>,
    /// The operation. batch_send_receive has each rank send to the next, and covers send and
    /// receive
    #[arg(long, value_parser = named(|operation: &Operation| !operation.is_message()))]
    op: Option<Operation>,
    /// A template, or the selector's own choices
    #[arg(short, long, value_parser = algo(), visible_alias = "algorithm")]
    algo: Option<Algo>,
    #[arg(short, long, value_parser = soc, help = SOC_HELP)]
    soc: Option<DeviceType>,
    /// The elements' type
    #[arg(short, long, value_parser = data_type())]
    datatype: Option<DataType>,
    /// Check a seeded part of the cases: about one in N
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    sample: u64,
    /// Draws other sizes, roots, orders and types for the same cases, and another sample
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

/// What decides a call's route.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Algo {
    Template(Algorithm),
    Auto,
}

impl Algo {
    fn name(self) -> &'static str {
        match self {
            Self::Template(id) => registry::name(id),
            Self::Auto => "auto",
        }
    }

    fn all() -> impl Iterator<Item = Self> {
        registry::all().map(|template| Self::Template(template.id)).chain([Self::Auto])
    }
}

fn algo() -> impl TypedValueParser<Value = Algo> {
    one_of(Algo::all().map(|algo| (algo, algo.name().into())))
}

impl Verify {
    pub fn run(&self) -> Result<u8> {
        let suites = self.suites()?;
        let bar = progress::bar(suites.len(), "shapes and algorithms");
        bar.enable_steady_tick(progress::TICK);
        let report = VerifyReport::new(self, bar.clone());
        suites.par_iter().with_max_len(1).try_for_each(|suite| {
            let checked = |recording: Recording| recording.check().map(|()| recording.tasks());
            let outcome = suite.each_trial(self, |operation, trial| {
                let tasks = Recording::new(&trial.cluster, &trial.calls).and_then(checked);
                report.add(suite, operation, &trial, tasks)
            });
            bar.inc(1);
            outcome
        })?;
        let (cases, failures) = report.end()?;
        require!(cases > 0, "no case has all of these options");
        Ok(if failures == 0 { SUCCESS } else { WRONG })
    }
}
