//! What CANN a process would find, for people who ask why the kernel does not run.

#![allow(unsafe_code)]

use std::ffi::c_void;

use super::vendor::Libraries;
use super::{Install, Member, Platform, Reason, Result, lock};

/// The Ascend runtime that a process would find.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The chip's name, if ACL can tell it.
    pub soc: Option<String>,
    /// HCOMM's version, as 90200000 for 9.2.0, or 0 if ACL cannot tell it.
    pub hcomm_version: i32,
    /// Whether it is oxccl's SDK, whose chip is the stand-in.
    pub is_sdk: bool,
}

/// Looks at the [toolkit](Install::toolkit) without setting a device.
///
/// # Errors
///
/// If HCOMM or ACL cannot be loaded.
pub fn survey() -> Result<Survey> {
    // SAFETY: those are the vendor's own names for its libraries, and any symbol is an address.
    unsafe {
        let libraries = Libraries::open(&Install::toolkit())?;
        let is_sdk = libraries.hcomm.get::<*const c_void>("OxcclStandInGetCounts").is_ok();
        Ok(Survey { soc: libraries.soc(), hcomm_version: libraries.hcomm_version(), is_sdk })
    }
}

impl Platform {
    /// Says whether the kernel would run a plain collective of `member`, or of a communicator with
    /// no settings of its own. It takes the steps that [`launch`](Self::launch) does.
    pub fn explain(&self, install: &Install, member: Option<Member>) -> Result<String> {
        let mut reason = match &self.aicpu {
            Ok(aicpu) => aicpu.declines_mode(member),
            &Err(reason) => Some(reason),
        };
        if let (None, Ok(aicpu), Some(member)) = (reason, &self.aicpu, member) {
            reason = lock(&*self.communicator(aicpu, member)?).as_ref().err().copied();
        }
        Ok(match (reason, install.fault()) {
            (Some(reason @ Reason::Mode(_)), _) => {
                format!("oxccl's kernel would not run, because {reason}. Set OXCCL_FORCE_KERNEL=1")
            }
            (Some(reason), _) => format!("oxccl's kernel would not run, because {reason}"),
            (None, Some(fault)) => format!("oxccl's kernel would not load, because {fault}"),
            (None, None) => {
                format!("oxccl's kernel would run, from {}", install.descriptor().display())
            }
        })
    }
}
