//! The operator library for a card: every `Hccl<Op>`, in place of the vendor's `libhccl.so`.
//!
//! Communicators, streams and memory stay the vendor's, so of HCOMM and ACL it exports only the two
//! group functions. It loads those libraries by name when the first operator is called. The drop-in `libhccl.so` is this library
//! linked with `forward.c`.

#![allow(unsafe_code, non_snake_case)]

mod cann;
mod vendor;

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use oxccl_hccl::ascend::Install;
use oxccl_hccl::ffi::HcclResult;
use oxccl_hccl::ffi::report::CANN_LOG;
use oxccl_hccl::operators::ascend::{Ascend, Installed};
use oxccl_hccl::operators::boundary::{Outcome, Problem};
use oxccl_hccl::operators::types::HcclComm;
use oxccl_plan::Status;

struct Toolkit;

impl Installed for Toolkit {
    fn install() -> Outcome<Install> {
        Ok(Install::toolkit())
    }

    fn sees_groups() -> bool {
        // Naming the constructor keeps it in a program that links the static form.
        std::hint::black_box(&ON_LOAD);
        SEES_GROUPS.load(Relaxed)
    }

    fn vendors_operator(name: &CStr) -> Result<*const c_void, String> {
        vendor::find(name)
    }
}

static SEES_GROUPS: AtomicBool = AtomicBool::new(false);

/// A library that is linked or preloaded is in the program's global scope when it starts, and so
/// has the group functions that the program finds. One that is opened later is not yet there, and
/// its program may take them from `libhcomm.so`, as torch_npu does.
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn on_load() {
        let program = libloading::os::unix::Library::this();
        // SAFETY: any symbol is an address.
        let found = unsafe { program.get::<*const c_void>("HcclGroupEnd") };
        SEES_GROUPS.store(found.is_ok_and(|found| vendor::is_ours(*found)), Relaxed);
        let _ = CANN_LOG.set(&cann::Installed);
    }
    on_load
};

/// Calls HCOMM's `HcclGroupStart` or `HcclGroupEnd`, since its own calls may be in the group too.
fn in_hcomm(is_start: bool) -> Outcome {
    static FOUND: LazyLock<[Option<extern "C" fn() -> u32>; 2]> = LazyLock::new(|| {
        // SAFETY: HCOMM declares them so.
        ["HcclGroupEnd", "HcclGroupStart"].map(|name| unsafe { cann::find("libhcomm.so", name) })
    });
    let missing =
        || Problem::new(Status::NotSupported, "libhcomm.so cannot be loaded, or has no groups");
    match FOUND[usize::from(is_start)].ok_or_else(missing)?() {
        0 => Ok(()),
        status => Err(Problem::silent(status)),
    }
}

type Card = Ascend<Toolkit>;

oxccl_hccl::export_operators!(Card);

/// The vendor's would ask for streams that the kernel cannot run on.
mod sizing {
    use oxccl_hccl::ffi::HcclResult;

    oxccl_hccl::export_sizing!(oxccl_hccl::exports, oxccl_hccl::operators::ascend::count_tasks);
}

oxccl_hccl::exports! { HcclResult, "";
    fn HcclGroupStart() {
        in_hcomm(true).map(|()| Card::start_group())
    }

    fn HcclGroupEnd() {
        in_hcomm(false).and(Card::end_group())
    }

    fn OxcclExplainKernel(comm: HcclComm, text: *mut c_char, room: usize) {
        // SAFETY: the header asks for that much room.
        unsafe { Card::explain(comm, text, room) }
    }

    fn OxcclShowKernelLog(comm: HcclComm) {
        Card::show_log(comm)
    }
}

#[unsafe(no_mangle)]
extern "C" fn OxcclKernelLaunches() -> u64 {
    Card::launches()
}
