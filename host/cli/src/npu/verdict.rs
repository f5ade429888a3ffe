//! Asks an operator library whether it would run the kernel.

use std::ffi::CStr;

use anyhow::Result;
use oxccl_hccl::ascend::Install;

use super::library::{Acl, Hcomm, Verdicts, open, open_ours};

/// Which library has answered.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Source {
    /// The `libhccl.so` on the loader's path: the drop-in, or the SDK's.
    Hccl,
    /// `liboxccl_ascend.so`, since that `libhccl.so` is the vendor's.
    Linked,
}

/// The answer of the first of those that is found. With `uses_device` it is for a communicator of
/// the first device alone.
pub fn ask_about_kernel(uses_device: bool) -> Result<Option<(Source, String)>> {
    let find = |library: Result<_>| library.and_then(|library| Verdicts::find(library, "")).ok();
    let hccl = find(open("libhccl.so")).map(|library| (Source::Hccl, library));
    let Some((source, library)) = hccl.or_else(|| Some((Source::Linked, find(open_ours())?)))
    else {
        return Ok(None);
    };
    let install = Install::toolkit();
    let (mut comm, mut text) = (0, [0; 8192]);
    // SAFETY: the communicator is null or ours, and the text has the room that is claimed.
    unsafe {
        let mut hcomm = None;
        if uses_device {
            let acl = Acl::find(open(install.acl)?, "")?;
            acl.aclInit(std::ptr::null()).and_then(|()| acl.aclrtSetDevice(0))?;
            hcomm
                .insert(Hcomm::find(open(install.hcomm)?, "")?)
                .HcclCommInitAll(1, &0, &mut comm)?;
        }
        library.OxcclExplainKernel(comm, text.as_mut_ptr(), text.len())?;
        hcomm.map_or(Ok(()), |hcomm| hcomm.HcclCommDestroy(comm))?;
    }
    Ok(Some((source, CStr::from_bytes_until_nul(&text)?.to_string_lossy().into())))
}
