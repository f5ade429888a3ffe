//! This library's place among those that the program has loaded: whether its group functions are
//! the program's, and where the vendor's `libhccl.so` has the functions that it passes calls on to.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_hccl::ascend::Install;
use oxccl_hccl::ffi::{CReturn, HcclResult, Library, RTLD_NOW, Str, report};
use oxccl_hccl::operators::ascend::Installed;
use oxccl_hccl::{Result, Status};

/// The vendor's `libhccl.so`.
static VENDOR: LazyLock<Result<Library>> =
    // SAFETY: the toolkit's library is made to be loaded.
    LazyLock::new(|| unsafe { Library::open(Install::toolkit().hccl(), RTLD_NOW) });

static SEES_GROUPS: AtomicBool = AtomicBool::new(false);

/// A library that is linked or preloaded is in the program's global scope when it starts, so the
/// program finds its group functions. A library that is opened later is not yet there, and its
/// program may take them from `libhcomm.so`, as torch_npu does.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        SEES_GROUPS.store(Library::program().address("HcclGroupEnd").is_some_and(is_ours), Relaxed);
        let _ = report::CANN_LOG.set(&crate::cann::Logs);
    }
    on_load
};

/// The CANN that `ASCEND_HOME_PATH` names.
pub(crate) struct Toolkit;

// SAFETY: the vendor's library has `hccl.h`'s functions.
unsafe impl Installed for Toolkit {
    fn install() -> Result<Install> {
        Ok(Install::toolkit())
    }

    fn sees_groups() -> bool {
        // Naming the constructor keeps it in a program that links the static form.
        std::hint::black_box(&ON_LOAD);
        SEES_GROUPS.load(Relaxed)
    }

    fn vendors_operator(name: &str) -> Result<*const c_void> {
        let why = match VENDOR.as_ref().map(|library| library.address(name)) {
            Ok(Some(address)) if !is_ours(address) => return Ok(address),
            Ok(Some(_)) => "the libhccl.so in ASCEND_HOME_PATH is oxccl's, not the vendor's",
            Ok(None) => "this version of CANN's libhccl.so lacks the function",
            Err(cause) => {
                &format!("the vendor's libhccl.so cannot be loaded from ASCEND_HOME_PATH: {cause}")
            }
        };
        Err(report::error(Status::NotSupported, why))
    }
}

/// Whether `address` is in this library, or in the program that it is linked into.
fn is_ours(address: *const c_void) -> bool {
    library_at(address) == library_at((&raw const VENDOR).cast())
}

/// The start of the loaded library that holds `address`.
fn library_at(address: *const c_void) -> Option<*mut c_void> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address, and fills the record if it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init().dli_fbase) }
}

/// For `forward.c`: the vendor's function of that name, or null.
#[unsafe(no_mangle)]
extern "C" fn oxccl_find_in_vendor(name: Str<'_>) -> *const c_void {
    let name = name.optional().unwrap_or_default().to_string_lossy();
    Toolkit::vendors_operator(&name).unwrap_or_default()
}

/// For `forward.c`: reports why a function was not found, and gives the status of a call to it.
#[unsafe(no_mangle)]
extern "C" fn oxccl_refuse(name: Str<'_>) -> HcclResult {
    let name = name.optional().unwrap_or_default().to_string_lossy();
    let unlinked = || report::error(Status::NotSupported, "it was not found at load time");
    HcclResult::failure(&name, Toolkit::vendors_operator(&name).err().unwrap_or_else(unlinked))
}
