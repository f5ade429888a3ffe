//! Hands the selector's choices to the verifier, and writes the pictures of a call.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use oxccl::registry;
use oxccl::select::{Choice, Selector};
use oxccl_verify::{Case, Cluster, Recording, RoutedCase, Timeline};

use crate::progress;

pub(crate) fn call(choice: &Choice<'_>, case: Case) -> RoutedCase {
    RoutedCase {
        slices: choice.slices.into(),
        rank_map: choice.rank_map.into(),
        groups: choice.groups.into(),
        chunk_bytes: choice.chunk_bytes(),
        ..RoutedCase::new(case, choice.route)
    }
}

/// Whether the host would open a second channel to each peer for `call`.
pub(crate) fn needs_second_rail(call: &RoutedCase) -> bool {
    registry::needs_second_rail(&call.route)
}

#[derive(Debug, clap::Args)]
pub(crate) struct Pictures {
    /// Draw the schedule and its simulated timeline
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Write the simulated timeline, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl Pictures {
    /// If a picture was asked for: simulates `case`, writes it, and returns the seconds it takes.
    pub fn write(
        &self,
        selector: &Selector,
        choice: &Choice<'_>,
        case: Case,
        staging_bytes: u64,
        title: &str,
    ) -> Result<Option<f64>> {
        if self.svg.is_none() && self.trace.is_none() {
            return Ok(None);
        }
        let _spinner = progress::spinner("simulating every task");
        let call = call(choice, case);
        let cluster = Cluster::of(selector.platform().hardware.device_type, selector.topology());
        let cluster =
            Cluster { staging_bytes, has_second_rail: needs_second_rail(&call), ..cluster };
        let recording = Recording::new(&cluster, &[call]).context("could not simulate the call")?;
        let timeline = Timeline::new(&recording, &selector.platform().costs)?;
        create(self.svg.as_deref(), |file| timeline.write_svg(title, file))?;
        create(self.trace.as_deref(), |file| timeline.write_trace(title, file))?;
        Ok(Some(timeline.seconds()))
    }
}

fn create(
    path: Option<&Path>,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let written = File::create(path)
        .map(BufWriter::new)
        .and_then(|mut file| write(&mut file).and_then(|()| file.flush()));
    written.with_context(|| format!("could not write {path:?}"))
}
