//! Hides the functions that the release of HCOMM in `OXCCL_HCOMM_VERSION` lacks.
//!
//! Each is an indirect function: the dynamic linker asks a resolver for its address. That gives null
//! to `dlsym` and to weak imports, as a card would. A program that is linked to the function would
//! jump to null, so it gets one that returns an error.
//!
//! A resolver may run before this library's thread-local storage is set up, so none is used here.

use std::ffi::CStr;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use oxccl::Status;
use oxccl_hccl::ffi::{lock, report};
use oxccl_plan::Result;
use oxccl_shared::chip::Release;

use crate::device;

/// The thread that is loading a kernel, or 0.
static KERNEL_LOADER: AtomicU64 = AtomicU64::new(0);

fn this_thread() -> u64 {
    // SAFETY: it has no preconditions.
    unsafe { libc::pthread_self() }
}

/// Runs `load`, which loads a kernel that needs no function which its release lacks. All such
/// functions are null for it, even one that the host's program is linked to.
pub(super) fn loading_kernel<T>(load: impl FnOnce() -> T) -> T {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let _turn = lock(&ONE_AT_A_TIME);
    KERNEL_LOADER.store(this_thread(), Relaxed);
    let loaded = load();
    KERNEL_LOADER.store(0, Relaxed);
    loaded
}

/// The release that the environment names. A resolver may run before the C library is set up, so
/// this allocates nothing and takes no lock. It then finds no variable, and gives the latest.
pub(super) fn named_release() -> Release {
    let read = |name: &CStr| {
        // SAFETY: the name is a C string, and so is any value.
        let value = unsafe { CStr::from_ptr(libc::getenv(name.as_ptr()).as_ref()?) };
        Some(value.to_str().ok()?.trim()).filter(|value| !value.is_empty())
    };
    let version = read(c"OXCCL_SOC").and(read(c"OXCCL_HCOMM_VERSION"));
    version.and_then(|text| text.parse().ok()).map_or(Release::V9_2, Release::of)
}

/// Whether `function` is null for the code at the address `caller`, which has called its resolver.
pub(super) fn is_hidden(function: &str, caller: usize) -> bool {
    oxccl_standin::lacks(named_release(), function)
        && (KERNEL_LOADER.load(Relaxed) == this_thread() || !is_linked(function, caller))
}

/// Whether `caller` is the dynamic linker, and not `dlsym`, and a loaded file needs `function`.
fn is_linked(function: &str, caller: usize) -> bool {
    // Not through `procfs`, whose hash maps use thread-local storage.
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap_or_default();
    let mut code = maps.lines().filter_map(|line| {
        let (addresses, rest) = line.split_once(" r-x")?;
        let (start, end) = addresses.split_once('-')?;
        let [start, end] = [start, end].map(|number| usize::from_str_radix(number, 16).ok());
        Some((start?..end?, &rest[rest.find('/')?..]))
    });
    let is_linker =
        |path: &str| path.rsplit('/').next().is_some_and(|name| name.starts_with("ld-"));
    let needs = |path| oxccl_standin::needed_symbols(Path::new(path)).unwrap_or_default();
    code.clone().any(|(addresses, path)| addresses.contains(&caller) && is_linker(path))
        && code.any(|(_, path)| needs(path).iter().any(|name| name == function))
}

/// Refuses a call of a function that the release lacks.
pub(super) fn check(function: &str) -> Result<()> {
    let release = Release::of(device::checked()?.properties().cann_version);
    if oxccl_standin::lacks(release, function) {
        let text = format_args!("HCOMM {release} has no {function}");
        return Err(report::error(Status::NotSupported, text));
    }
    Ok(())
}

/// Jumps to a function, and gives it the return address.
#[cfg(target_arch = "x86_64")]
macro_rules! jump {
    () => {
        "mov rdi, [rsp]; jmp {}"
    };
}

#[cfg(target_arch = "aarch64")]
macro_rules! jump {
    () => {
        "mov x0, x30; b {}"
    };
}

/// As `exports!`, for functions that some release lacks. One may name, after `or`, the form that it
/// has in 9.1.0.
macro_rules! since_release {
    (
        $result:ty;
        $(
            fn $name:ident($($(#[len($len:expr)])? $argument:ident: $type:ty),* $(,)?)
            $(or $older:ident)? $body:block
        )*
    ) => {
        $crate::exports::exports! { $result, "oxccl_";
            $(fn $name($($(#[len($len)])? $argument: $type),*) {
                $crate::hcomm::releases::check(stringify!($name))?;
                $body
            })*
        }

        $(const _: () = {
            use $crate::hcomm::releases;

            extern "C" fn resolve(caller: usize) -> *const () {
                $(if releases::named_release() == oxccl_shared::chip::Release::V9_1 {
                    return $older as *const ();
                })?
                let is_hidden = releases::is_hidden(stringify!($name), caller);
                if is_hidden { std::ptr::null() } else { $name as *const () }
            }

            #[unsafe(naked)]
            #[unsafe(export_name = stringify!($name))]
            extern "C" fn entry() {
                std::arch::naked_asm!(
                    concat!(".type ", stringify!($name), ", %gnu_indirect_function"),
                    releases::jump!(),
                    sym resolve,
                )
            }
        };)*
    };
}

pub(super) use {jump, since_release};
