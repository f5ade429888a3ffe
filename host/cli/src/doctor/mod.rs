//! `oxccl doctor`: what a rank would find on this host, and the settings that it would refuse.

mod ascend;
mod devices;
mod probes;
mod process;

use std::fs::read_to_string;
use std::io::{self, Write};
use std::net::UdpSocket;
use std::path::PathBuf;

use anyhow::{Context, Result};
use humansize::{BINARY, format_size};
use oxccl::{Config, env};
use oxccl_hccl::ascend::Versions;
use oxccl_plan::settings::{BadVariable, Settings};
use rustix::thread::sched_getaffinity;

use crate::exit::{SUCCESS, WRONG};
use crate::{options, pytorch};

/// Reports what oxccl finds on this host, and any setting that it would refuse.
///
/// Run it in the job's environment, or under the job's launcher. It joins no rank, and uses no card
/// unless --devices asks it to. The exit status is 1 if there is a problem.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  oxccl doctor
  HCCL_SOCKET_IFNAME==lo oxccl doctor
  oxccl run -n 2 -- oxccl doctor

On a host with cards, add --devices 8.")]
pub struct Doctor {
    /// Check this rank table too
    #[arg(long, value_name = "FILE")]
    rank_table: Option<PathBuf>,
    #[command(flatten)]
    devices: devices::Devices,
}

impl Doctor {
    pub fn run(&self) -> Result<u8> {
        if let Some(outcome) = self.devices.run_as_probe() {
            return outcome;
        }
        let mut findings = vec![
            ("Version", Ok(env!("CARGO_PKG_VERSION").into())),
            ("Vectors", Ok(oxccl_cpu::vector_instructions().into())),
            ("Caches", Ok(caches())),
            ("Cores", cores()),
            ("Launcher", launcher()),
            ("Address", address()),
            ("PyTorch", pytorch::report()),
        ];
        let versions = Versions::probe();
        match &versions {
            Ok(versions) => {
                findings.push(("Ascend", Ok(ascend::runtime(versions))));
                if !ascend::is_cpu_sdk(versions) {
                    findings.push(("Kernel", ascend::kernel(versions)));
                }
            }
            // CPUs need none of it.
            Err(failure) => findings.push(("Ascend", Ok(format!("none ({failure})")))),
        }
        let chip = versions.ok().as_ref().and_then(ascend::chip);
        findings.extend(self.rank_table.iter().map(|it| ("Ranks", ascend::rank_table(it, chip))));
        let (mut text, mut status) = (String::new(), SUCCESS);
        let settings = settings().into_iter().map(|finding| ("Settings", finding));
        for (topic, finding) in findings.into_iter().chain(settings) {
            let finding = finding.unwrap_or_else(|problem| {
                status = WRONG;
                format!("PROBLEM: {problem:#}")
            });
            text += &format!("{topic:<9} {finding}\n");
        }
        // In one piece, since each rank of a job may be writing its own.
        io::stdout().write_all(text.as_bytes())?;
        let Some(count) = self.devices.count else { return Ok(status) };
        let chip = chip.context("there is no Ascend chip to probe")?;
        Ok(status.max(self.devices.probe(count, chip)?))
    }
}

/// Those of the first core that hold data.
fn caches() -> String {
    let read = |index: u32, name| {
        let path = format!("/sys/devices/system/cpu/cpu0/cache/index{index}/{name}");
        Some(read_to_string(path).ok()?.trim().to_owned())
    };
    let describe = |index| {
        let (level, cores) = (read(index, "level")?, read(index, "shared_cpu_list")?);
        let size = format_size(options::size(&read(index, "size")?).ok()?, BINARY);
        let sharing = if cores == "0" { String::new() } else { format!(" (cores {cores})") };
        Some(format!("L{level} {size}{sharing}"))
    };
    let kinds = (0..).map_while(|index| Some((index, read(index, "type")?)));
    let for_data = kinds.filter(|(_, kind)| kind != "Instruction");
    let caches: Vec<_> = for_data.filter_map(|(index, _)| describe(index)).collect();
    if caches.is_empty() { "the system does not say".into() } else { caches.join(", ") }
}

fn cores() -> Result<String> {
    let (usable, allowed) =
        (std::thread::available_parallelism()?, sched_getaffinity(None)?.count());
    Ok(match usable.get() < allowed as usize {
        true => format!("{usable} usable, by a cgroup's quota on {allowed}"),
        false => format!("{usable} usable"),
    })
}

fn launcher() -> Result<String> {
    if !env::is_launched() {
        return Ok("none".into());
    }
    let (rank, size) = Config::new().place_from_env()?;
    Ok(format!("rank {rank} of {size}"))
}

fn address() -> Result<String> {
    let address = Config::new().advertised_address()?;
    UdpSocket::bind((address, 0)).with_context(|| format!("could not listen at {address}"))?;
    Ok(match address.is_loopback() {
        true => format!("{address}, which no other host can reach"),
        false => address.to_string(),
    })
}

/// Every variable that any interface refuses.
fn settings() -> Vec<Result<String>> {
    let problem = |BadVariable { name, value, expected, .. }| {
        Err(anyhow::anyhow!("{name} is {value:?}, but must be {expected}"))
    };
    match Settings::from_env().refused {
        refused if refused.is_empty() => vec![Ok("none is refused".into())],
        refused => refused.into_iter().map(problem).collect(),
    }
}
