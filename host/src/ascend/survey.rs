//! What CANN a process would find, for people who ask why the kernel does not run.

#![allow(unsafe_code)]

use std::path::PathBuf;

use super::vendor::{Libraries, Vendor};
use super::{Install, Reason, Result, fallback};

/// The Ascend runtime that a process would find.
#[derive(Clone, Debug)]
pub struct Survey {
    /// The chip's name, if ACL can tell it.
    pub soc: Option<String>,
    /// HCOMM's version, as 90200000 for 9.2.0, or 0 if ACL cannot tell it.
    pub hcomm_version: i32,
    /// Where the kernel's descriptor should be.
    pub kernel: PathBuf,
    /// Why calls would go to the vendor's operators, whatever they are.
    pub declines: Option<Reason>,
}

/// Looks at the [toolkit](Install::toolkit) without setting a device. `mode` is the
/// `HcclOpExpansionMode` that the user asks for.
///
/// # Errors
///
/// If HCOMM or ACL cannot be loaded.
pub fn survey(mode: Option<u32>) -> Result<Survey> {
    let install = Install::toolkit();
    // SAFETY: those are the vendor's own names for its libraries.
    let libraries = unsafe { Libraries::open(&install) }?;
    let (soc, hcomm_version) = (libraries.soc(), libraries.hcomm_version());
    let found = Vendor::find(libraries).map_err(Reason::Missing);
    let declines = match found.and_then(|_| fallback::chip(hcomm_version, soc.as_deref())) {
        Ok((_, chip)) => fallback::wrong_mode(chip, mode),
        Err(reason) => Some(reason),
    };
    Ok(Survey { soc, hcomm_version, kernel: install.descriptor(), declines })
}
