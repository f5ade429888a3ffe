//! Finds the functions of the vendor's `libhccl.so`: operators to fall back to, and all that
//! `forward.c` passes on in the drop-in library.

use std::ffi::{CStr, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
use oxccl_hccl::ascend::Install;
use oxccl_hccl::ffi::{CReturn, HcclResult, report};
use oxccl_plan::Status;

/// The vendor's `libhccl.so`, or why it is not loaded. That name alone would find the drop-in.
static VENDOR: LazyLock<Result<Library, String>> = LazyLock::new(|| {
    let path = Install::toolkit().home.join("lib64/libhccl.so");
    // SAFETY: the toolkit's library is made to be loaded.
    unsafe { Library::open(Some(&path), RTLD_NOW | RTLD_LOCAL) }.map_err(|error| {
        let cause = std::error::Error::source(&error).unwrap_or(&error);
        format!("the vendor's libhccl.so cannot be loaded from ASCEND_HOME_PATH: {cause}")
    })
});

pub(crate) fn find(name: &CStr) -> Result<*const c_void, String> {
    // SAFETY: any symbol is an address.
    let found = unsafe { VENDOR.as_ref()?.get::<*const c_void>(name) };
    let address = *found.or(Err("this version of CANN's libhccl.so lacks the function"))?;
    if is_ours(address) {
        return Err("the libhccl.so in ASCEND_HOME_PATH is oxccl's, not the vendor's".into());
    }
    Ok(address)
}

/// Whether `address` is in this library, or in the program that it is linked into.
pub(crate) fn is_ours(address: *const c_void) -> bool {
    library_at(address) == library_at((&raw const VENDOR).cast())
}

/// The start of the loaded library that holds `address`.
fn library_at(address: *const c_void) -> Option<*mut c_void> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: it takes any address, and fills the record if it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
}

/// The vendor's function of that name, or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_find_in_vendor(name: *const c_char) -> *const c_void {
    // SAFETY: `forward.c` passes a literal.
    find(unsafe { CStr::from_ptr(name) }).unwrap_or(std::ptr::null())
}

/// Reports why a function was not found, and gives the status of a call to it.
#[unsafe(no_mangle)]
unsafe extern "C" fn oxccl_refuse(name: *const c_char) -> u32 {
    // SAFETY: `forward.c` passes a literal.
    let name = unsafe { CStr::from_ptr(name) };
    let reason = find(name).err().unwrap_or_default();
    HcclResult::failure(&name.to_string_lossy(), report::error(Status::NotSupported, reason)).0
}
