//! What `oxccl doctor` says of CANN, of the kernel, and of a rank table.

use std::path::Path;

use anyhow::{Result, ensure};
use oxccl::rank_table::RankTable;
use oxccl::select::{DeviceType, Platform, Selector};
use oxccl::{Config, env};
use oxccl_hccl::ascend::Versions;
use oxccl_plan::settings::{Settings, chip_named};
use oxccl_shared::chip::Chip;

use crate::npu::{self, Responder};
use crate::options::device_type;

pub fn chip(versions: &Versions) -> Option<Chip> {
    versions.soc.as_deref().and_then(chip_named)
}

/// Whether CANN's names lead to oxccl's SDK with no stand-in, which is for CPUs.
pub fn is_cpu_sdk(versions: &Versions) -> bool {
    versions.is_sdk && chip(versions).is_none()
}

pub fn runtime(versions: &Versions) -> String {
    let (soc, version) = (versions.soc.as_deref().unwrap_or("no chip"), versions.hcomm);
    match versions.is_sdk {
        _ if is_cpu_sdk(versions) => "oxccl's SDK, on CPUs. OXCCL_SOC turns on the stand-in".into(),
        true => format!("{soc}, HCOMM {version}: the stand-in, not a card"),
        false => format!("{soc}, HCOMM {version}"),
    }
}

/// The answer of the library that a program's operators would come from.
pub fn kernel(versions: &Versions) -> Result<String> {
    // A communicator has settings of its own, and on the stand-in making one takes no card.
    let Some((source, verdict)) = npu::ask_about_kernel(versions.is_sdk)? else {
        return Ok("oxccl's kernel would not run, because neither its libhccl.so nor \
                   liboxccl_ascend.so is on LD_LIBRARY_PATH"
            .into());
    };
    Ok(match source {
        Responder::Hccl => verdict,
        Responder::Linked => format!(
            "libhccl.so is not oxccl's, so put oxccl's lib64 first on LD_LIBRARY_PATH. \
             In a program that links liboxccl_ascend, {verdict}"
        ),
    })
}

/// The table's shape, and whatever the settings cannot do with it.
pub fn rank_table(path: &Path, chip: Option<Chip>) -> Result<String> {
    let (table, device_type) = (RankTable::load(path)?, chip.map_or(DeviceType::Cpu, device_type));
    let topology = table.topology(device_type)?;
    crate::options::check_topology(&topology, device_type)?;
    let size = topology.size();
    // The lines for the launcher and the settings report their own faults.
    if let Some(Ok((_, launched))) = env::is_launched().then(|| Config::new().place_from_env()) {
        ensure!(launched == size as usize, "it has {size} ranks, but the launcher has {launched}");
    }
    let text = format!("{size} ranks, as {topology}");
    let platform = Platform::new(device_type, &topology);
    let selector = Selector::new(platform, topology, Settings::from_env())?;
    Ok([&[text], selector.configurator().warnings()].concat().join("; "))
}
