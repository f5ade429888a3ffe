//! `oxccl explain`: says what the selector chooses for a call, and why.

mod footprint;
mod report;

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use oxccl::configurator::{Determinism, HcclAlgo};
use oxccl::rank_table::RankTable;
use oxccl::select::{DeviceType, Platform, RouteSpec, Selector, Settings};
use oxccl::{Algorithm, DataType, Operation, Topology};
use oxccl_shared::limits::MAX_BYTES;
use oxccl_verify::Case;

use crate::exit::{Misuse, SUCCESS, require};
use crate::options::{
    SOC_HELP, algorithm, block_count, check_topology, data_type, named, size, soc,
};
use crate::simulate::Pictures;
use footprint::Footprint;
use report::Explanation;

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
    #[arg(short, long, default_value = "1M", value_parser = size, value_name = "SIZE")]
    bytes: u64,
    /// Pods x servers x ranks, such as 8, 2x8, 2x4x8, 3+5 or 2+3/4+5
    #[arg(short, long, default_value = "1x8", value_name = "SHAPE")]
    topology: Topology,
    /// A rank table, whose servers and pods stand in place of --topology
    #[arg(long, value_name = "FILE", conflicts_with = "topology")]
    rank_table: Option<PathBuf>,
    #[arg(short, long, default_value = "a3", value_parser = soc, help = SOC_HELP)]
    soc: DeviceType,
    /// The elements' type
    #[arg(short, long, default_value = "fp32", value_parser = data_type())]
    datatype: DataType,
    /// Force one template, or one a level joined by commas
    #[arg(short, long, value_parser = algorithm(), value_delimiter = ',', value_name = "NAME")]
    #[arg(visible_alias = "algorithm")]
    algo: Vec<Algorithm>,
    /// As HCCL_ALGO
    #[arg(long, value_name = "VALUE")]
    hccl_algo: Option<HcclAlgo>,
    /// As HCCL_DETERMINISTIC
    #[arg(long, default_value = "false", value_parser = named::<Determinism>(|_| true), value_name = "MODE")]
    deterministic: Determinism,
    /// As HCCL_BUFFSIZE: half of a card's staging buffer, in MiB
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(1..=1 << 20))]
    buffsize: u32,
    #[command(flatten)]
    pictures: Pictures,
}

impl Explain {
    pub fn run(mut self) -> Result<u8> {
        if let Some(path) = &self.rank_table {
            self.topology = RankTable::load(path)?.topology(self.soc)?;
        }
        check_topology(&self.topology, self.soc)?;
        let Self { operation, bytes, .. } = self;
        require!(bytes <= MAX_BYTES, "--bytes is {bytes}, and a buffer holds at most {MAX_BYTES}");
        let count = block_count(operation, self.datatype, self.topology.size(), bytes)?;
        let selector = self.selector(self.settings()?)?;
        let block_bytes = count * self.datatype.size();
        let choice = selector.select(operation, block_bytes)?;
        let footprint = Footprint::of(&self, &selector, &choice, count)?;
        // What the settings rule out is worth seeing too.
        let free = self.selector(Settings::default())?;

        let report =
            Explanation { call: &self, selector: &selector, free: &free, choice, footprint, count };
        let mut text = report.to_string();
        let case = Case {
            data_type: self.datatype,
            ..Case::new(operation, self.topology.size(), count as usize)
        };
        let (title, staging_bytes) = (report.title(), footprint.staging_bytes);
        if let Some(seconds) =
            self.pictures.write(&selector, &choice, case, staging_bytes, &title)?
        {
            let time = Duration::from_secs_f64(seconds);
            text += &format!("\nThe pictures simulate every task, and end at {time:.1?}.\n");
        }
        io::stdout().write_all(text.as_bytes())?;
        Ok(SUCCESS)
    }

    fn settings(&self) -> Result<Settings> {
        let hccl_algo = self.hccl_algo.clone().unwrap_or_default();
        let settings =
            Settings { determinism: Some(self.deterministic), hccl_algo, ..Settings::default() };
        Ok(match self.algo[..] {
            [] => settings,
            [one] => settings.force(self.operation, one),
            [first, rest] => settings.force(self.operation, RouteSpec::levels([first, rest, rest])),
            [a, b, c] => settings.force(self.operation, RouteSpec::levels([a, b, c])),
            _ => bail!(Misuse(format!(
                "--algo names {} templates, but there are 3 levels",
                self.algo.len()
            ))),
        })
    }

    fn selector(&self, settings: Settings) -> Result<Selector> {
        let platform = Platform::new(self.soc, &self.topology);
        Ok(Selector::new(platform, self.topology.clone(), settings)?)
    }
}
