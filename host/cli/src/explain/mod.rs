//! `oxccl explain`: says what the selector chooses for a call, and why.

mod footprint;
mod report;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use oxccl::configurator::{Determinism, HcclAlgo};
use oxccl::select::{DeviceType, Platform, RouteSpec, Selector, Settings, blocks};
use oxccl::{Algorithm, DataType, MAX_RANKS, Operation, Topology};
use oxccl_shared::limits::MAX_BYTES;
use oxccl_verify::Case;

use crate::bench::{algorithm, named, size};
use crate::simulate::Pictures;
use footprint::Footprint;
use report::Report;

/// Says which algorithm a call gets, why, and what it would cost.
///
/// Nothing is run. Times are simulated, by the cost function that makes the choice.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  oxccl explain all_reduce --bytes 64M --topology 2x4x8
  oxccl explain all_gather --bytes 1M --topology 3+5 --soc cpu
  oxccl explain reduce --topology 3x4 --soc a2 --algo mesh,nb --svg reduce.svg")]
pub struct Explain {
    /// The collective
    #[arg(value_parser = named(|one| {
        !matches!(one, Operation::Send | Operation::Receive | Operation::BatchSendReceive)
    }))]
    operation: Operation,
    /// The whole buffer, rounded to whole elements a rank. K, M and G are powers of 1024
    #[arg(long, default_value = "1M", value_parser = size, value_name = "SIZE")]
    bytes: u64,
    /// Pods x servers x ranks, such as 8, 2x8, 2x4x8, 3+5 or 2+3/4+5
    #[arg(long, default_value = "1x8", value_name = "SHAPE")]
    topology: Topology,
    /// The processor
    #[arg(long, value_enum, default_value_t = Soc::A3, ignore_case = true)]
    soc: Soc,
    /// The elements' type
    #[arg(long, default_value = "fp32", value_parser = named::<DataType>(|one| one.is_hccl()))]
    datatype: DataType,
    /// Force one template, or one a level joined by commas
    #[arg(long, value_parser = algorithm(), value_delimiter = ',', value_name = "NAME")]
    algo: Vec<Algorithm>,
    /// As HCCL_ALGO
    #[arg(long, value_name = "VALUE")]
    hccl_algo: Option<HcclAlgo>,
    /// As HCCL_DETERMINISTIC
    #[arg(long, default_value = "false", value_parser = named::<Determinism>(|_| true), value_name = "MODE")]
    deterministic: Determinism,
    /// As HCCL_BUFFSIZE: a device's staging buffer, in MiB
    #[arg(conflicts_with_all = ["svg", "trace"])]
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    buffsize: u32,
    #[command(flatten)]
    pictures: Pictures,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Soc {
    /// Ascend 910B
    A2,
    /// Ascend 910_93
    A3,
    /// Ascend 950 or 960
    #[value(name = "950")]
    Ascend950,
    /// Linux hosts, with a core for each rank
    Cpu,
}

impl Explain {
    pub fn run(&self) -> Result<ExitCode> {
        let (operation, count) = (self.operation, self.count()?);
        let selector = self.selector(self.settings()?)?;
        let block_bytes = count * self.datatype.size();
        let choice = selector.select(operation, block_bytes)?;
        let footprint = Footprint::of(self, &selector, &choice, count)?;
        // What the settings rule out is worth seeing too.
        let free = self.selector(Settings::default())?;

        let report =
            Report { call: self, selector: &selector, free: &free, choice, footprint, count };
        let mut text = report.to_string();
        let case = Case {
            data_type: self.datatype,
            ..Case::new(operation, self.topology.size(), count as usize)
        };
        if let Some(seconds) = self.pictures.write(&selector, &choice, case, &report.title())? {
            let time = Duration::from_secs_f64(seconds);
            text += &format!("\nThe pictures simulate every task, and end at {time:.1?}.\n");
        }
        match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(ExitCode::SUCCESS),
        }
    }

    /// The elements in a block: at least one, unless the buffer is empty.
    fn count(&self) -> Result<u64> {
        let Self { operation, bytes, datatype, .. } = *self;
        ensure!(bytes <= MAX_BYTES, "--bytes is {bytes}, and a buffer holds at most {MAX_BYTES}");
        ensure!(
            datatype.is_reducible() || !operation.shape().reduces,
            "--datatype {datatype} cannot be reduced"
        );
        let stride = datatype.size() * u64::from(blocks(operation, self.topology.size()));
        Ok(if operation == Operation::Barrier { 0 } else { (bytes / stride).max(bytes.min(1)) })
    }

    fn settings(&self) -> Result<Settings> {
        let hccl_algo = self.hccl_algo.clone().unwrap_or_default();
        let settings =
            Settings { determinism: self.deterministic, hccl_algo, ..Settings::default() };
        Ok(match self.algo[..] {
            [] => settings,
            [one] => settings.force(self.operation, one),
            [first, rest] => settings.force(self.operation, RouteSpec::levels([first, rest, rest])),
            [a, b, c] => settings.force(self.operation, RouteSpec::levels([a, b, c])),
            _ => bail!("--algo names {} templates, but there are 3 levels", self.algo.len()),
        })
    }

    fn selector(&self, settings: Settings) -> Result<Selector> {
        let (topology, size) = (self.topology.clone(), self.topology.size());
        let device_type = match self.soc {
            Soc::A2 => DeviceType::A2,
            Soc::A3 => DeviceType::A3,
            Soc::Ascend950 => DeviceType::Ascend950,
            Soc::Cpu if size <= MAX_RANKS => DeviceType::Cpu,
            Soc::Cpu => bail!("--topology has {size} ranks, and CPUs take at most {MAX_RANKS}"),
        };
        Ok(Selector::new(Platform::new(device_type, &topology), topology, settings)?)
    }
}
