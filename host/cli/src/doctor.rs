//! `oxccl doctor`: what a rank would find on this host, and the settings that it would refuse.

use std::fs::read_to_string;
use std::io::{self, Write};
use std::net::UdpSocket;

use anyhow::{Context, Result};
use humansize::{BINARY, format_size};
use oxccl::ascend::{Survey, survey};
use oxccl::{Config, env};
use oxccl_operators::environment::{BadVariable, Environment, StandIn, variable};
use rustix::thread::sched_getaffinity;

use crate::exit::{SUCCESS, WRONG};
use crate::options;

/// Reports what oxccl finds on this host, and any setting that it would refuse.
///
/// Run it in the job's environment, or under the job's launcher. It joins no rank and uses no card.
/// The exit status is 1 if there is a problem.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  oxccl doctor
  HCCL_SOCKET_IFNAME==lo oxccl doctor
  oxccl run -n 2 -- oxccl doctor")]
pub struct Doctor {}

impl Doctor {
    pub fn run(&self) -> Result<u8> {
        let findings = [
            ("Version", Ok(env!("CARGO_PKG_VERSION").into())),
            ("Vectors", Ok(oxccl_cpu::vector_instructions().into())),
            ("Caches", Ok(caches())),
            ("Cores", cores()),
            ("Launcher", launcher()),
            ("Address", address()),
            ("Ascend", Ok(ascend())),
        ];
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
        Ok(status)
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

/// Never a problem, since CPUs need none of it.
fn ascend() -> String {
    let mode = Environment::parse(variable).ok().and_then(|parsed| parsed.expansion_mode);
    let Survey { soc, hcomm_version, kernel, declines } = match survey(mode) {
        Ok(found) => found,
        Err(failure) => return format!("none ({failure})"),
    };
    let verdict = match declines {
        Some(reason) => format!("oxccl's kernel would not run, because {reason}"),
        None if kernel.exists() => format!("oxccl's kernel would run, from {kernel:?}"),
        None => format!("oxccl's kernel is not installed, as {kernel:?} is missing"),
    };
    format!("{}, HCOMM {hcomm_version}: {verdict}", soc.as_deref().unwrap_or("no chip"))
}

/// Every variable that the C interface refuses, where it would stop at the first.
fn settings() -> Vec<Result<String>> {
    let mut refused: Vec<BadVariable> = Vec::new();
    loop {
        let is_refused = |name: &str| refused.iter().any(|bad| bad.name == name);
        let lookup = |name: &str| variable(name).filter(|_| !is_refused(name));
        match StandIn::parse(lookup).and_then(|_| Environment::parse(lookup)) {
            // One that is required is still wrong when it is hidden.
            Err(bad) if !is_refused(bad.name) => refused.push(bad),
            _ if refused.is_empty() => return vec![Ok("none is refused".into())],
            _ => break,
        }
    }
    let problem = |BadVariable { name, value, expected }| {
        Err(anyhow::anyhow!("{name} is {value:?}, but must be {expected}"))
    };
    refused.into_iter().map(problem).collect()
}
