//! Devices, and the calls that concern the whole library.

use std::cell::Cell;
use std::ffi::c_char;
use std::sync::LazyLock;

use oxccl_operators::environment::{BadVariable, Environment};

use super::{INVALID_PARAM, RT_CONTEXT_NULL, RT_INVALID_DEVICEID, one_of, out, stream};
use crate::boundary::{Outcome, Problem, bad_variable, exports, guard, take_recent, variable};
use crate::standin::settings;

type aclrtFloatOverflowMode = u32;

thread_local! {
    static CURRENT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The calling thread's device.
pub(crate) fn current() -> Outcome<u32> {
    CURRENT.get().ok_or_else(|| {
        Problem::new(RT_CONTEXT_NULL, "this thread has no device; call aclrtSetDevice first")
    })
}

fn count() -> Outcome<u32> {
    // A mistake in one of HCCL's variables is for HCCL's calls to report.
    static OWN: LazyLock<Result<Environment, BadVariable>> = LazyLock::new(|| {
        Environment::parse(|name| variable(name).filter(|_| name.starts_with("OXCCL_")))
    });
    let count = || {
        let count = OWN.as_ref().map_err(bad_variable)?.device_count;
        let is_given =
            || variable("OXCCL_DEVICE_COUNT").is_some_and(|text| !text.trim().is_empty());
        Ok(settings::get()?.filter(|_| !is_given()).map_or(count, |chip| chip.places.len() as u32))
    };
    count().map_err(|problem: Box<Problem>| problem.with_status(INVALID_PARAM))
}

pub(crate) fn check(device: i32, name: &'static str) -> Outcome<u32> {
    let count = count()?;
    let wrong =
        || Problem::argument(RT_INVALID_DEVICEID, name, device, format_args!("0 to {}", count - 1));
    u32::try_from(device).ok().filter(|&device| device < count).ok_or_else(wrong)
}

exports! { aclError, "";
    fn aclInit(_config_path: *const c_char) {
        count().map(drop)
    }

    // Nothing is torn down, because programs go on to reset their devices.
    fn aclFinalize() {
        Ok(())
    }

    fn aclrtGetDeviceCount(result: *mut u32) {
        // SAFETY: see the crate.
        unsafe { out(result, "count") }?.write(count()?);
        Ok(())
    }

    fn aclrtSetDevice(device: i32) {
        CURRENT.set(Some(check(device, "deviceId")?));
        Ok(())
    }

    // Other threads may be using the device, so what was made on it stays.
    fn aclrtResetDevice(device: i32) {
        let device = check(device, "deviceId")?;
        CURRENT.set(CURRENT.get().filter(|&current| current != device));
        Ok(())
    }

    fn aclrtGetDevice(result: *mut i32) {
        // SAFETY: see the crate.
        unsafe { out(result, "deviceId") }?.write(current()? as i32);
        Ok(())
    }

    fn aclrtSynchronizeDevice() {
        stream::synchronize_device(current()?)
    }

    fn aclrtSetDeviceSatMode(mode: aclrtFloatOverflowMode) {
        one_of(mode, 1, "mode")?;
        if mode == 0 {
            return Err(Problem::new(
                super::RT_FEATURE_NOT_SUPPORT,
                "floats overflow to infinity on a CPU",
            ));
        }
        Ok(())
    }
}

#[unsafe(no_mangle)]
extern "C" fn aclrtGetSocName() -> *const c_char {
    let mut name = std::ptr::null();
    guard("aclrtGetSocName", INVALID_PARAM, || {
        name = settings::get()?.map_or(c"CPU", |settings| settings.soc_name()).as_ptr();
        Ok(())
    });
    name
}

#[unsafe(no_mangle)]
extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    std::panic::catch_unwind(take_recent).unwrap_or(std::ptr::null())
}
