//! Devices, and the calls that concern the whole library.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use oxccl_operators::environment::{BadVariable, Environment};
use oxccl_shared::limits::MAX_RANKS;

use super::{
    INVALID_PARAM, RT_CONTEXT_NULL, RT_INVALID_DEVICEID, RT_PARAM_INVALID, one_of, out, stream,
    string,
};
use crate::boundary::{
    Outcome, Problem, bad_variable, exports, guard, lock, take_recent, variable,
};
use crate::standin::settings;

type aclrtFloatOverflowMode = u32;
type aclrtDeviceStateCallback = Option<Callback>;
type Callback = unsafe extern "C" fn(i32, u32, *mut c_void);

/// The `aclrtDeviceState` before a device is set, and before it is reset. The next is after.
pub(crate) const SET_PRE: u32 = 0;
pub(crate) const RESET_PRE: u32 = 2;

/// By name, each with the address that it is given.
static CALLBACKS: Mutex<BTreeMap<CString, (Callback, usize)>> = Mutex::new(BTreeMap::new());

/// For each device, the calls that have set it and that no reset has undone.
static USERS: [AtomicUsize; MAX_RANKS as usize] = [const { AtomicUsize::new(0) }; _];

thread_local! {
    static CURRENT: Cell<Option<u32>> = const { Cell::new(None) };
}

/// The calling thread's device.
pub(crate) fn current() -> Outcome<u32> {
    CURRENT.get().ok_or_else(|| {
        Problem::new(RT_CONTEXT_NULL, "this thread has no device; call aclrtSetDevice first")
    })
}

/// Makes `next` the calling thread's device, between the callbacks for `state` of `device`.
fn change(device: u32, state: u32, next: Option<u32>) {
    // A copy, as a callback may register another.
    let callbacks: Vec<_> = lock(&CALLBACKS).values().copied().collect();
    let tell = |state| {
        for &(callback, data) in &callbacks {
            // SAFETY: a program vouches for the callbacks that it registers.
            unsafe { callback(device as i32, state, std::ptr::with_exposed_provenance_mut(data)) };
        }
    };
    tell(state);
    CURRENT.set(next);
    tell(state + 1);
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
        Ok(settings::get()?.filter(|_| !is_given()).map_or(count, |chip| chip.topology.size()))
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
        let device = check(device, "deviceId")?;
        USERS[device as usize].fetch_add(1, Relaxed);
        change(device, SET_PRE, Some(device));
        Ok(())
    }

    // Other threads may be using the device, so what was made on it stays.
    fn aclrtResetDevice(device: i32) {
        let device = check(device, "deviceId")?;
        let users = USERS[device as usize].fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
        let is_kept = users.is_ok_and(|users| users > 1);
        change(device, RESET_PRE, CURRENT.get().filter(|&current| is_kept || current != device));
        Ok(())
    }

    fn aclrtRegDeviceStateCallback(
        name: *const c_char,
        callback: aclrtDeviceStateCallback,
        data: *mut c_void,
    ) {
        // SAFETY: see the crate.
        let (name, mut callbacks) = (unsafe { string(name, "regName") }?, lock(&CALLBACKS));
        match callback {
            Some(_) if name.is_empty() || callbacks.contains_key(name) => {
                let name = format_args!("{name:?}");
                return Err(Problem::argument(RT_PARAM_INVALID, "regName", name, "a new name"));
            }
            Some(callback) => callbacks.insert(name.into(), (callback, data.expose_provenance())),
            None => callbacks.remove(name),
        };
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
        name = settings::get()?.map_or(c"CPU", settings::soc_name).as_ptr();
        Ok(())
    });
    name
}

#[unsafe(no_mangle)]
extern "C" fn aclGetRecentErrMsg() -> *const c_char {
    std::panic::catch_unwind(take_recent).unwrap_or(std::ptr::null())
}
