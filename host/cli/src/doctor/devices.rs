//! `oxccl doctor --devices`: runs each probe by oxccl and by the vendor, and prints a table.

use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, TypedValueParser};
use oxccl::MAX_RANKS;
use oxccl_shared::chip::Chip;

use super::probes::{CLEARED, FORCED, JOINING, NOT_PROBED, PROBES, Probe};
use super::process::{self, Ending, Message, ProbeRun};
use crate::exit::{SUCCESS, WRONG};
use crate::npu::{Cards, Provider, Results};
use crate::options::one_of;
use crate::progress;

#[derive(Debug, clap::Args)]
pub struct Devices {
    /// Probe what the kernel assumes of a card, on devices 0 to N - 1
    #[arg(long = "devices", id = "devices", value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(2..=i64::from(MAX_RANKS)))]
    pub count: Option<u32>,
    /// Run only these probes
    #[arg(long, requires = "devices", value_parser = probe(), value_delimiter = ',')]
    #[arg(value_name = "NAME")]
    probe: Vec<&'static Probe>,
    /// Seconds that one probe's calls may take
    #[arg(long, requires = "devices", default_value_t = 20, value_name = "SECONDS")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    timeout: u16,
    /// Makes this process the one that runs the last probe named
    #[arg(long, hide = true, requires = "probe", value_enum)]
    provider: Option<Provider>,
}

fn probe() -> impl TypedValueParser<Value = &'static Probe> {
    let listed = PROBES.iter().map(|probe| (probe, PossibleValue::new(probe.name)));
    one_of(listed.chain([(&JOINING, PossibleValue::new(JOINING.name).hide(true))]))
}

impl Devices {
    /// Does the work of a probe's own process, if this is one.
    pub fn run_as_probe(&self) -> Option<Result<u8>> {
        let (count, probe, provider) = (self.count?, *self.probe.last()?, self.provider?);
        let run = || {
            let size = count.min(probe.most_devices);
            let cards = Cards::open(size)?;
            Message::Started.send()?;
            let mut calls = (probe.calls)(size);
            if provider == Provider::Vendor {
                calls.iter_mut().for_each(|call| call.0 = provider);
            }
            Message::Finished(
                cards.run_sequence(&calls, probe.delay, || _ = Message::Failed.send())?,
            )
            .send()?;
            cards.close().map(|()| SUCCESS)
        };
        Some(run())
    }

    /// Prints a row for each probe as it ends, and then what went wrong.
    pub fn probe(&self, count: u32, chip: Chip) -> Result<u8> {
        let joined = self.run(&JOINING, Provider::Vendor)?;
        ensure!(joined.has_started, "{count} devices cannot be joined:\n{}", joined.log.join("\n"));

        let is_asked = |probe: &&Probe| {
            self.probe.is_empty() || self.probe.iter().any(|asked| asked.name == probe.name)
        };
        let probes = Vec::from_iter(PROBES.iter().filter(is_asked));
        let bar = progress::bar(probes.len(), "probes");
        bar.enable_steady_tick(progress::TICK);
        let row = |[name, ours, vendor, assumption]: [&str; 4]| {
            let line = format!("| {name:<12} | {ours:<9} | {vendor:<9} | {assumption} |");
            bar.suspend(|| writeln!(io::stdout(), "{line}"))
        };
        writeln!(io::stdout())?;
        row(["Probe", "oxccl", "Vendor", &format!("Assumption, on {count} devices")])?;
        row(["---"; 4])?;

        let (mut notes, mut status) = (String::new(), SUCCESS);
        for probe in bar.wrap_iter(probes.into_iter()) {
            if !probe.chips.contains(&chip) {
                row([probe.name, "not used", "", probe.assumption])?;
                continue;
            }
            // The vendor's first, since a failure of ours may leave a device in a bad state.
            let vendor = self.run(probe, Provider::Vendor)?;
            let ours = self.run(probe, Provider::Oxccl)?;
            let verdicts = [Verdict::of(&ours, Some(&vendor)), Verdict::of(&vendor, None)];
            row([probe.name, verdicts[0].word, verdicts[1].word, probe.assumption])?;
            for (verdict, (run, by)) in verdicts.iter().zip([(&ours, "oxccl"), (&vendor, "vendor")])
            {
                let Some(reason) = &verdict.reason else { continue };
                notes += &format!("\n{} by {by}: {reason}\n", probe.name);
                notes.extend(run.log.iter().map(|line| format!("    {line}\n")));
            }
            if ![OK, FELL_BACK].contains(&verdicts[0].word) {
                status = WRONG;
            }
        }
        drop(bar);
        writeln!(io::stdout(), "{notes}\nNot probed: {NOT_PROBED}")?;
        Ok(status)
    }

    fn run(&self, probe: &Probe, provider: Provider) -> Result<ProbeRun> {
        // This program is run by its name and not by its resolved path, because Python finds its
        // virtual environment from the name.
        let mut arguments = std::env::args_os();
        let mut command = Command::new(arguments.next().unwrap_or_default());
        command.args(arguments).args(["--probe", probe.name, "--provider", provider.into()]);
        CLEARED.iter().for_each(|name| _ = command.env_remove(name));
        // So that a wait on the device ends by itself, and says what it was for.
        let waits = probe.delay + Duration::from_secs(self.timeout.div_ceil(2).into());
        command.env("HCCL_EXEC_TIMEOUT", waits.as_secs().to_string());
        command.envs(FORCED).envs(probe.variables.iter().copied());
        process::run(command, probe.delay + Duration::from_secs(self.timeout.into()))
    }
}

/// The two verdicts that are not problems. The others are written in capitals.
const OK: &str = "ok";
const FELL_BACK: &str = "fell back";

/// One cell of the table.
struct Verdict {
    word: &'static str,
    /// Why it is not `ok`.
    reason: Option<String>,
}

impl Verdict {
    /// `vendor` is the vendor's run of the same probe, if `run` is oxccl's.
    fn of(run: &ProbeRun, vendor: Option<&ProbeRun>) -> Self {
        let (word, reason) = match &run.ending {
            Ending::Finished(Results { is_kernel: false, fault: None, .. }) => {
                (FELL_BACK, "the kernel did not run every call".into())
            }
            Ending::Finished(results) => {
                let Some(fault) = &results.fault else { return Self { word: OK, reason: None } };
                let comparison = match vendor.map(|vendor| &vendor.ending) {
                    Some(Ending::Finished(theirs)) if theirs.digest == results.digest => {
                        ", as it is in the vendor's result"
                    }
                    Some(Ending::Finished(_)) => ", and the vendor's result differs",
                    _ => "",
                };
                ("WRONG", format!("{fault}{comparison}"))
            }
            Ending::Failed if run.has_started => ("ERROR", "a call failed".into()),
            Ending::Failed => ("ERROR", "the devices could not be joined".into()),
            &Ending::Crashed(signal) => {
                let name = signal_hook::low_level::signal_name(signal).unwrap_or("a signal");
                ("CRASH", format!("{name} ended its process"))
            }
            Ending::Hung(limit) => ("HANG", format!("it was killed after {limit:?}")),
        };
        Self { word, reason: Some(reason) }
    }
}
