//! Devices.
//!
//! A program names a device by its index among those that `ASCEND_RT_VISIBLE_DEVICES` leaves it.
//! Everything else here, like a rank table, uses the device's own number.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use oxccl_plan::settings::{Settings, variable};
use oxccl_shared::limits::MAX_RANKS;

use super::{
    INVALID_PARAM, RT_FEATURE_NOT_SUPPORT, RT_INVALID_DEVICEID, RT_PARAM_INVALID, context, one_of,
    out, stream, string, timeout,
};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::standin::settings;

const VISIBLE: &str = "ASCEND_RT_VISIBLE_DEVICES";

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

/// The calling thread's device.
pub(crate) fn current() -> Outcome<u32> {
    context::current_device()
}

/// Runs `action` between the callbacks for `state` of the device with that index.
fn change(index: i32, state: u32, action: impl FnOnce()) {
    // A copy, as a callback may register another.
    let callbacks: Vec<_> = lock(&CALLBACKS).values().copied().collect();
    let tell = |state| {
        for &(callback, data) in &callbacks {
            // SAFETY: a program vouches for the callbacks that it registers.
            unsafe { callback(index, state, std::ptr::with_exposed_provenance_mut(data)) };
        }
    };
    tell(state);
    action();
    tell(state + 1);
}

/// The devices that the program can use, by index.
pub(super) fn visible() -> Outcome<&'static [u32]> {
    static DEVICES: LazyLock<Outcome<Vec<u32>>> = LazyLock::new(|| {
        let Settings { device_count, visible_devices, .. } = settings::acl()?;
        Ok(visible_devices.clone().unwrap_or_else(|| (0..*device_count).collect()))
    });
    DEVICES.as_deref().map_err(|problem| problem.clone().with_status(INVALID_PARAM))
}

/// The device that the program calls `index`.
pub(crate) fn check(index: i32, name: &'static str) -> Outcome<u32> {
    let devices = visible()?;
    usize::try_from(index).ok().and_then(|index| devices.get(index).copied()).ok_or_else(|| {
        let count = devices.len();
        let expect = match variable(VISIBLE) {
            Some(list) => format!("an index below {count}, as {VISIBLE} is {list:?}"),
            None => format!("0 to {}", count - 1),
        };
        Problem::argument(RT_INVALID_DEVICEID, name, index, expect)
    })
}

/// Whether one device can use the other's memory. A kernel on the stand-in reaches only its own.
fn has_peer_access(device: u32, peer: i32) -> Outcome<bool> {
    if check(peer, "peerDeviceId")? == device {
        return Err(Problem::argument(RT_PARAM_INVALID, "peerDeviceId", peer, "another device"));
    }
    Ok(!settings::is_on())
}

exports! { aclError, "";
    fn aclrtGetDeviceCount(result: *mut u32) {
        // SAFETY: see the crate.
        unsafe { out(result, "count") }?.write(visible()?.len() as u32);
        Ok(())
    }

    fn aclrtSetDevice(index: i32) {
        let device = check(index, "deviceId")?;
        USERS[device as usize].fetch_add(1, Relaxed);
        change(index, SET_PRE, || context::select(Some(device)));
        Ok(())
    }

    // Other threads may be using the device, so what was made on it stays.
    fn aclrtResetDevice(index: i32) {
        let device = check(index, "deviceId")?;
        let users = USERS[device as usize].fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
        let is_kept = users.is_ok_and(|users| users > 1);
        change(index, RESET_PRE, || {
            if !is_kept && current().is_ok_and(|current| current == device) {
                context::select(None);
            }
        });
        Ok(())
    }

    fn aclrtGetPrimaryCtxState(index: i32, _flags: *mut u32, active: *mut i32) {
        let users = USERS[check(index, "deviceId")? as usize].load(Relaxed);
        // SAFETY: see the crate.
        unsafe { out(active, "active") }?.write((users > 0).into());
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
        let (result, device) = (unsafe { out(result, "deviceId") }?, context::quietly(current())?);
        result.write(visible()?.partition_point(|&other| other < device) as i32);
        Ok(())
    }

    fn aclrtSynchronizeDevice() {
        stream::synchronize_device(current()?, None)
    }

    fn aclrtSynchronizeDeviceWithTimeout(milliseconds: i32) {
        stream::synchronize_device(current()?, timeout::deadline(milliseconds)?)
    }

    fn aclrtDeviceCanAccessPeer(result: *mut i32, index: i32, peer: i32) {
        // SAFETY: see the crate.
        let result = unsafe { out(result, "canAccessPeer") }?;
        result.write(has_peer_access(check(index, "deviceId")?, peer)?.into());
        Ok(())
    }

    fn aclrtDeviceEnablePeerAccess(peer: i32, flags: u32) {
        one_of(flags, 0, "flags")?;
        if !has_peer_access(current()?, peer)? {
            let text = "a kernel on the stand-in reaches only its own device's memory";
            return Err(Problem::new(RT_FEATURE_NOT_SUPPORT, text));
        }
        Ok(())
    }

    fn aclrtSetDeviceSatMode(mode: aclrtFloatOverflowMode) {
        one_of(mode, 1, "mode")?;
        if mode == 0 {
            return Err(Problem::new(
                RT_FEATURE_NOT_SUPPORT,
                "floats overflow to infinity on a CPU",
            ));
        }
        Ok(())
    }
}
