//! What runs a program's work: the CPU, or the stand-in for an Ascend chip.
//!
//! Everything in which the two differ is behind [`Device`], and [`CHOSEN`] is the one place that
//! chooses. All of a process's devices are of one kind, and ACL tells them apart by number.

mod chip_rank;
mod cpu;
mod stand_in;

use std::any::Any;
use std::ffi::CStr;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use oxccl_cpu::Allocation;
use oxccl_hccl::operators::environment::bad_variable;
use oxccl_plan::settings::{Scope, Settings};
use oxccl_plan::{Error, Result};
use oxccl_standin::Machine;

pub(crate) use self::chip_rank::{CURRENT_CALLS, ChipRank, INNER_CALLS};
use self::cpu::Cpu;
use self::stand_in::StandIn;
pub(crate) use self::stand_in::to_error;
use crate::handles::Handle;
use crate::identity::CommName;

/// A kind of device.
pub(crate) trait Device: Sync {
    fn properties(&self) -> Properties;

    /// The model behind HCOMM and kernel launches, or the error of a device that has neither.
    fn machine(&self) -> Result<&'static Machine>;

    /// Makes the first `bytes` of `allocation` the memory of the device with that `number`.
    fn add_memory(&self, number: u32, allocation: &Arc<Allocation>, bytes: usize);

    /// Takes back the memory at `start`, if it is a device's.
    fn remove_memory(&self, start: usize);

    /// Runs `wait`, in which this thread waits for `stream` with no time limit.
    fn synchronize(&self, stream: Handle, wait: &mut dyn FnMut()) -> Result<()>;

    /// Sets up what the device keeps for a rank of a new communicator, if it keeps anything.
    fn attach(&self, identity: &CommName) -> Result<Option<Arc<dyn DeviceRank>>>;
}

/// The facts of a kind of [`Device`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Properties {
    pub soc_name: &'static CStr,
    /// The release of CANN that it behaves as, numbered as by `aclsysGetVersionNum`.
    pub cann_version: i32,
    /// Whether operators run as kernels, through oxccl's Ascend backend.
    pub runs_kernels: bool,
    /// Whether one device can use another's memory.
    pub has_peer_access: bool,
    pub captures_streams: bool,
    /// Whether a stream that waits for an event fails if a task before the event has failed.
    pub forwards_failures: bool,
    /// Whether all the servers of a rank table are on this host.
    pub simulates_servers: bool,
}

/// What a device keeps for one rank of a communicator.
pub(crate) trait DeviceRank: Any + Debug + Send + Sync {
    /// The first failure of the communicator's tasks on the device.
    fn failure(&self) -> Option<Error>;

    /// Does what one of the vendor's operators does beside moving data. Says whether it runs at all.
    fn begin_vendor_call(&self, call: VendorCall) -> Result<bool>;

    /// Waits for the rank's tasks, and frees all that it has.
    fn detach(&self) -> Result<()>;
}

/// A call of one of the vendor's operators, whose data the CPU runtime moves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct VendorCall {
    /// The operator's public name.
    pub name: &'static str,
    /// Whether it is the older `Inner` form, and not that of the vendor's `libhccl.so`.
    pub is_inner: bool,
    pub is_in_group: bool,
    pub is_scatter: bool,
}

/// A task of the device's own on a stream: a kernel launch, or a primitive.
pub(crate) trait DeviceTask: Debug + Send {
    /// Does what can be done of it now, and says how it ended if it has.
    fn advance(&self) -> Option<Result<()>>;
}

/// The environment as it was when ACL first needed it, and the device that it asks for.
static CHOSEN: LazyLock<Result<(Settings, &dyn Device)>> = LazyLock::new(|| {
    let settings = Settings::from_env();
    settings.check(Scope::Acl).map_err(bad_variable)?;
    let device: &dyn Device = match &settings.stand_in {
        Some(chip) => Box::leak(Box::new(StandIn::new(chip, settings.links))),
        None => &Cpu,
    };
    RUNS_KERNELS.store(device.properties().runs_kernels, Relaxed);
    Ok((settings, device))
});

static RUNS_KERNELS: AtomicBool = AtomicBool::new(false);

/// ACL's settings. HCCL reads the environment later, for itself.
pub(crate) fn settings() -> Result<&'static Settings> {
    CHOSEN.as_ref().map(|chosen| &chosen.0).map_err(Clone::clone)
}

/// The process's device, unless one of ACL's variables is wrong.
pub(crate) fn checked() -> Result<&'static dyn Device> {
    CHOSEN.as_ref().map(|chosen| chosen.1).map_err(Clone::clone)
}

/// The process's device, for a caller whose stream or memory shows that the variables are right.
pub(crate) fn get() -> &'static dyn Device {
    checked().unwrap_or(&Cpu)
}

pub(crate) fn properties() -> Properties {
    get().properties()
}

/// [`Properties::runs_kernels`] in one load, for the short call's path. It is false until the device
/// has been chosen, which is before there is any stream or communicator.
#[inline(always)]
pub(crate) fn runs_kernels() -> bool {
    RUNS_KERNELS.load(Relaxed)
}
