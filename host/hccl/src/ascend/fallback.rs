//! When a call is left to the vendor's operator.
//!
//! All ranks must take the same way, so no reason depends on a rank's buffers, on its own counts,
//! or on whether its call is in a group.

use std::fmt;

use oxccl_shared::chip::Chip;
use oxccl_shared::{DataType, DeviceType, Rank, ReduceOp};

/// The first HCOMM that serves operators of others: 9.0.0.
const OLDEST_HCOMM: i32 = 90_000_000;

/// `HcclOpExpansionMode`, by number.
const MODES: [&str; 7] = ["AI_CPU", "AIV", "HOST", "HOST_TS", "CCU_MS", "CCU_SCHED", "AIV_ONLY"];
const AI_CPU: u32 = 0;
const HOST: u32 = 2;

/// Why the kernel does not run a call.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Reason {
    /// HCOMM has this version, which is before 9.0.0, or 0 if it cannot tell.
    OldHcomm(i32),
    /// HCOMM or ACL lacks this function.
    Missing(&'static str),
    /// The chip is not an A2, A3, 950 or 960.
    Chip,
    /// This `HcclOpExpansionMode` is in force.
    Mode(u32),
    /// The stream is being captured.
    Capture,
    /// It is a send or a receive, and the program may open groups that this library does not see.
    /// One of those could hold the other end.
    UnseenGroups,
    /// The hardware cannot reduce this, and on this chip a kernel cannot wait to do so itself.
    Reduction(DataType, ReduceOp),
    /// No link between these two ranks is of a kind that kernels are known to use.
    NoLink([Rank; 2]),
    /// RoCE has several queue pairs, so a record may pass the data that it follows.
    QueuePairs,
    /// No route takes so many ranks.
    NoRoute,
    /// The communicator has no HCCL buffer, or too small a one for its ranks.
    NoBuffer,
    /// There are too many ranks for their counts to fit a launch's arguments.
    Ranks,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OldHcomm(version) => write!(f, "HCOMM's version is {version}, before 9.0.0"),
            Self::Missing(function) => write!(f, "this CANN lacks {function}"),
            Self::Chip => write!(f, "the chip is not an A2, A3, 950 or 960"),
            Self::Mode(mode) => {
                let mode = MODES.get(mode as usize).unwrap_or(&"unknown");
                write!(f, "the expansion mode is {mode}, not AI_CPU")
            }
            Self::Capture => write!(f, "the stream is being captured"),
            Self::UnseenGroups => {
                write!(f, "a send or receive may be in a group that oxccl cannot see")
            }
            Self::Reduction(of, op) => write!(f, "the kernel has no {op} of {of} on this chip"),
            Self::NoLink([a, b]) => {
                write!(f, "no link that the kernel can use joins ranks {a} and {b}")
            }
            Self::QueuePairs => write!(f, "HCCL_RDMA_QPS_PER_CONNECTION is above 1"),
            Self::NoRoute => write!(f, "the kernel has no route for this call on so many ranks"),
            Self::NoBuffer => write!(f, "the communicator has no HCCL buffer that is large enough"),
            Self::Ranks => write!(f, "so many ranks' counts do not fit a launch's arguments"),
        }
    }
}

/// What the chip called `soc` is, unless no kernel can run on it under this version of HCOMM.
pub(super) fn chip(version: i32, soc: Option<&str>) -> Result<(DeviceType, Chip), Reason> {
    if version < OLDEST_HCOMM {
        return Err(Reason::OldHcomm(version));
    }
    let device_type = soc.and_then(device_type);
    device_type.zip(device_type.and_then(Chip::of)).ok_or(Reason::Chip)
}

/// The chip that `aclrtGetSocName` calls `name`, if it runs kernels.
fn device_type(name: &str) -> Option<DeviceType> {
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    Some(match name.strip_prefix("Ascend910B") {
        // With nothing after it, this is a first-generation chip.
        Some("") => return None,
        Some(_) => DeviceType::A2,
        None if has(&["Ascend910_93"]) => DeviceType::A3,
        None if has(&["Ascend950"]) => DeviceType::Ascend950,
        None if has(&["Ascend910_96", "Ascend960", "ascend960"]) => DeviceType::Ascend960,
        None => return None,
    })
}

/// The mode that is `chosen`, or else the chip's default, unless that runs kernels.
pub(super) fn wrong_mode(chip: Chip, chosen: Option<u32>) -> Option<Reason> {
    let mode = chosen.unwrap_or(if chip == Chip::A2 { HOST } else { AI_CPU });
    (mode != AI_CPU).then_some(Reason::Mode(mode))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn soc_names_give_their_families() {
        let families = [
            ("Ascend910B1 Ascend910B2C Ascend910B4-1", Some(DeviceType::A2)),
            ("Ascend910_9391 Ascend910_9362", Some(DeviceType::A3)),
            ("Ascend950PR_958b", Some(DeviceType::Ascend950)),
            ("Ascend910_96 ascend960", Some(DeviceType::Ascend960)),
            ("Ascend910 Ascend910B Ascend910ProB Ascend310P3", None),
        ];
        for (names, family) in families {
            names.split(' ').for_each(|name| assert_eq!(device_type(name), family, "{name}"));
        }
    }
}
