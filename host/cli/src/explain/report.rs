//! The text of an explanation.

use std::fmt::{self, Formatter};
use std::time::Duration;

use humansize::{BINARY, format_size};
use oxccl::registry;
use oxccl::select::{Choice, PricedPhase, Selector, Sharing, blocks};

use super::{Explain, Footprint};

/// Rivals past this many are only counted.
const MAX_RIVALS: usize = 8;

const REACHES: [&str; 3] = ["in a module", "between modules", "between pods"];

pub(super) struct Explanation<'a> {
    pub call: &'a Explain,
    pub selector: &'a Selector,
    /// The selector that the same machine has with no settings.
    pub free: &'a Selector,
    pub choice: Choice<'a>,
    pub footprint: Footprint,
    /// Elements in a block.
    pub count: u64,
}

fn bytes(bytes: u64) -> String {
    format_size(bytes, BINARY)
}

fn time(choice: &Choice<'_>) -> String {
    format!("{:.1?}", Duration::from_secs_f64(choice.seconds))
}

fn steps(choice: &Choice<'_>) -> u32 {
    choice.phases().iter().map(|phase| phase.leg.cost.steps).sum()
}

/// The templates from the innermost level outwards, each with the members of a group.
fn route(choice: &Choice<'_>) -> String {
    let names = choice.route.algorithms.map(registry::name);
    if let [_, ..] = choice.groups {
        return format!(
            "AHC: {} inside, {} between {} groups",
            names[0],
            names[1],
            choice.groups.len()
        );
    }
    let levels = names.into_iter().zip(choice.route.sizes).filter(|&(_, size)| size > 1);
    let levels: Vec<_> = levels.map(|(name, size)| format!("{name}({size})")).collect();
    if levels.is_empty() { "a local copy".into() } else { levels.join(" > ") }
}

impl Explanation<'_> {
    fn block_bytes(&self) -> u64 {
        self.count * self.call.datatype.size()
    }

    fn whole_bytes(&self) -> u64 {
        self.block_bytes() * u64::from(blocks(self.call.operation, self.call.topology.size()))
    }

    pub fn title(&self) -> String {
        let Explain { operation, datatype, topology, .. } = self.call;
        let (whole, device) =
            (bytes(self.whole_bytes()), self.selector.platform().hardware.device_type);
        format!(
            "{operation} of {whole} of {datatype} on {device}, {topology} ({} ranks)",
            topology.size()
        )
    }

    fn summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (Explain { operation, topology, .. }, choice) = (self.call, &self.choice);
        let (hardware, configurator) =
            (self.selector.platform().hardware, self.selector.configurator());
        writeln!(f, "{}\n", self.title())?;

        let sizes = topology.hierarchy(hardware.layout()).sizes().map(|size| size.to_string());
        let levels = sizes[..hardware.layout().levels()].join(", ");
        let is_unequal = topology.has_unequal_modules() || topology.has_unequal_pods();
        let split = if is_unequal { ", if unequal groups are split by their gcd" } else { "" };
        writeln!(
            f,
            "Levels        {levels}, from the innermost{split}; topology type {}",
            configurator.topo_type()
        )?;
        let entry = configurator.entry(*operation);
        let asked = (0..3).filter(|&level| entry.is_asked[level]);
        let asked: String = asked.map(|level| format!("; level {level} was asked for")).collect();
        writeln!(f, "Configurator  {}: {}{asked}", entry.alg_type, entry.rule)?;
        for warning in configurator.warnings() {
            writeln!(f, "Warning       {warning}")?;
        }
        writeln!(f, "Chosen        {}: {}", route(choice), choice.reason)?;
        writeln!(f, "Time          {} (simulated)", time(choice))?;
        let Footprint { chunks, peers, scratch_bytes, staging_bytes } = self.footprint;
        writeln!(f, "Steps         {} a chunk; chunks: {chunks}", steps(choice))?;
        let [scratch, staging] = [scratch_bytes, staging_bytes].map(bytes);
        writeln!(f, "Scratch       {scratch} of rank 0's {staging}; its peers: {peers}")
    }

    fn phases(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nLevel  Phase           Template          Ranks  Steps  Bytes a link")?;
        for PricedPhase { leg, reach, load, .. } in self.choice.phases() {
            let link = match self.selector.platform().costs.links[reach].sharing {
                Sharing::Pair => "a pair's wire",
                Sharing::Rank => "a rank's port",
                Sharing::Server => "a server's NIC",
            };
            writeln!(
                f,
                "{:<5}  {:<14}  {:<16}  {:>5}  {:>5}  {:>12}  {link}, {}",
                leg.level,
                leg.operation,
                registry::name(leg.algorithm),
                leg.members,
                leg.cost.steps,
                bytes((load * self.whole_bytes() as f64).round() as u64),
                REACHES[reach],
            )?;
        }
        Ok(())
    }

    fn rivals(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rivals = vec![(self.choice, "chosen")];
        for (selector, note) in [(self.selector, ""), (self.free, "ruled out by the settings")] {
            for rival in selector.rivals(self.call.operation, self.block_bytes()) {
                if rivals.iter().all(|(other, _)| route(other) != route(&rival)) {
                    rivals.push((rival, note));
                }
            }
        }
        rivals[1..].sort_by(|a, b| a.0.seconds.total_cmp(&b.0.seconds));
        let hidden = rivals.drain(rivals.len().min(1 + MAX_RIVALS)..).count();
        writeln!(f, "\nSimulated time  Steps  Route")?;
        for (rival, note) in &rivals {
            let line =
                format!("{:>14}  {:>5}  {}  {note}", time(rival), steps(rival), route(rival));
            writeln!(f, "{}", line.trim_end())?;
        }
        if hidden > 0 {
            writeln!(f, "and {hidden} more, none cheaper than the last")
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Explanation<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.summary(f)?;
        self.phases(f)?;
        self.rivals(f)
    }
}
