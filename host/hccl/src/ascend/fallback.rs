//! When a call is left to the vendor's operator.
//!
//! All ranks must take the same way, so no reason depends on a rank's buffers, on its own counts,
//! or on whether its call is in a group.

use oxccl_plan::Error;
use oxccl_plan::settings::device_named;
use oxccl_shared::chip::Chip;
use oxccl_shared::{DataType, DeviceType, Rank, ReduceOp, Status};
use strum::Display;

use crate::ffi::report;

/// The first HCOMM that serves operators other than the vendor's: 9.0.0.
pub(super) const OLDEST_HCOMM: i32 = 90_000_000;

/// `HcclOpExpansionMode`, by number.
const MODES: [&str; 7] = ["AI_CPU", "AIV", "HOST", "HOST_TS", "CCU_MS", "CCU_SCHED", "AIV_ONLY"];
const AI_CPU: u32 = 0;
const HOST: u32 = 2;

/// Why the kernel does not run a call.
#[derive(Clone, Copy, Debug, Display, Eq, PartialEq)]
pub(crate) enum FallbackReason {
    /// The version is 0 if ACL cannot tell it.
    #[strum(to_string = "HCOMM's version is {0}, before 9.0.0")]
    OldHcomm(i32),
    #[strum(to_string = "this CANN lacks {0}")]
    Missing(&'static str),
    #[strum(to_string = "the chip is not an A2, A3, 950 or 960")]
    Chip,
    #[strum(to_string = "the expansion mode is {0}, not AI_CPU")]
    Mode(&'static str),
    #[strum(to_string = "the stream is being captured")]
    Capture,
    /// Such a group could hold the message's other end.
    #[strum(to_string = "a send or receive may be in a group that oxccl cannot see")]
    UnseenGroups,
    /// The hardware cannot do the reduction, and a kernel cannot wait to do it itself.
    #[strum(to_string = "the kernel has no {0} of {1} on this chip")]
    Reduction(ReduceOp, DataType),
    #[strum(to_string = "no link that the kernel can use joins ranks {0} and {1}")]
    NoLink(Rank, Rank),
    /// With several queue pairs, a record may pass the data that it follows.
    #[strum(to_string = "HCCL_RDMA_QPS_PER_CONNECTION is above 1")]
    QueuePairs,
    #[strum(to_string = "the kernel has no route for this call on so many ranks")]
    NoRoute,
    #[strum(to_string = "the communicator has no HCCL buffer that is large enough")]
    NoBuffer,
    #[strum(to_string = "so many ranks' counts do not fit a launch's arguments")]
    Ranks,
}

/// Why the kernel was not launched.
#[derive(Clone, Debug)]
pub(crate) enum Unlaunched {
    /// Nothing has been queued, and the vendor's operator should run the call.
    Fallback(FallbackReason),
    Error(Error),
}

impl Unlaunched {
    /// The error of a call that can no longer go to the vendor.
    pub(super) fn into_error(self) -> Error {
        match self {
            Self::Fallback(reason) => report::error(Status::Unavailable, reason),
            Self::Error(error) => error,
        }
    }
}

impl From<FallbackReason> for Unlaunched {
    fn from(reason: FallbackReason) -> Self {
        Self::Fallback(reason)
    }
}

impl From<Error> for Unlaunched {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

/// The chip that `aclrtGetSocName` calls `name`, if it runs kernels.
pub(super) fn chip(name: &str) -> Option<(DeviceType, Chip)> {
    // People call an A2 by this name, but to ACL it is a chip of the first generation.
    let device_type = device_named(name).filter(|_| name != "Ascend910B")?;
    Some((device_type, Chip::of(device_type)?))
}

/// Fails unless the mode that is `chosen`, or else the chip's default, runs kernels.
pub(super) fn check_mode(chip: Chip, chosen: Option<u32>) -> Result<(), FallbackReason> {
    match chosen.unwrap_or(if chip == Chip::A2 { HOST } else { AI_CPU }) {
        AI_CPU => Ok(()),
        mode => Err(FallbackReason::Mode(MODES.get(mode as usize).unwrap_or(&"unknown"))),
    }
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
            names
                .split(' ')
                .for_each(|name| assert_eq!(chip(name).map(|it| it.0), family, "{name}"));
        }
    }
}
