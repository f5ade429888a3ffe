//! Devices.
//!
//! A program names a device by its index among those that `ASCEND_RT_VISIBLE_DEVICES` leaves it.
//! Everything else here, like a rank table, uses the device's own number.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use oxccl_hccl::ffi::{Out, aclError, report};
use oxccl_plan::Result;
use oxccl_plan::settings::{Settings, variable};
use oxccl_shared::limits::MAX_RANKS;

use super::callback::announce;
use super::{
    INVALID_PARAM, RT_FEATURE_NOT_SUPPORT, RT_INVALID_DEVICEID, RT_PARAM_INVALID, context, one_of,
    stream, timeout,
};
use crate::device::{properties, settings};
use crate::exports::exports;

const VISIBLE: &str = "ASCEND_RT_VISIBLE_DEVICES";

type aclrtFloatOverflowMode = u32;

/// The `aclrtDeviceState`s just before a device is set, and reset. The state just after is the next.
pub(crate) const SET_PRE: u32 = 0;
pub(crate) const RESET_PRE: u32 = 2;

/// For each device, the calls that have set it and that no reset has undone.
static USERS: [AtomicUsize; MAX_RANKS as usize] = [const { AtomicUsize::new(0) }; _];

/// The calling thread's device.
pub(crate) fn current() -> Result<u32> {
    context::current_device()
}

/// The devices that the program can use, by index.
pub(super) fn visible() -> Result<&'static [u32]> {
    static DEVICES: LazyLock<Result<Vec<u32>>> = LazyLock::new(|| {
        let Settings { device_count, visible_devices, .. } = settings()?;
        Ok(visible_devices.clone().unwrap_or_else(|| (0..*device_count).collect()))
    });
    DEVICES.as_deref().map_err(|error| error.clone().with_status(INVALID_PARAM))
}

/// The device that the program calls `index`.
pub(crate) fn check(index: i32, name: &'static str) -> Result<u32> {
    let devices = visible()?;
    usize::try_from(index).ok().and_then(|index| devices.get(index).copied()).ok_or_else(|| {
        let count = devices.len();
        let expect = match variable(VISIBLE) {
            Some(list) => format!("an index below {count}, as {VISIBLE} is {list:?}"),
            None => format!("0 to {}", count - 1),
        };
        report::invalid(RT_INVALID_DEVICEID, name, index, expect)
    })
}

/// Whether one device can use the other's memory.
fn has_peer_access(device: u32, peer: i32) -> Result<bool> {
    if check(peer, "peerDeviceId")? == device {
        return Err(report::invalid(RT_PARAM_INVALID, "peerDeviceId", peer, "another device"));
    }
    Ok(properties().has_peer_access)
}

exports! { aclError, "";
    fn aclrtGetDeviceCount(result: Out<'_, u32>) {
        result.required("count")?.write(visible()?.len() as u32);
        Ok(())
    }

    fn aclrtSetDevice(index: i32) {
        let device = check(index, "deviceId")?;
        USERS[device as usize].fetch_add(1, Relaxed);
        announce(index, SET_PRE, || context::select(Some(device)));
        Ok(())
    }

    // The device's streams, events and memory stay, since other threads may be using them.
    fn aclrtResetDevice(index: i32) {
        let device = check(index, "deviceId")?;
        let users = USERS[device as usize].fetch_update(Relaxed, Relaxed, |n| n.checked_sub(1));
        let is_kept = users.is_ok_and(|users| users > 1);
        announce(index, RESET_PRE, || {
            if !is_kept && current().is_ok_and(|current| current == device) {
                context::select(None);
            }
        });
        Ok(())
    }

    fn aclrtGetPrimaryCtxState(index: i32, _flags: *mut u32, active: Out<'_, i32>) {
        let users = USERS[check(index, "deviceId")? as usize].load(Relaxed);
        active.required("active")?.write((users > 0).into());
        Ok(())
    }

    fn aclrtGetDevice(result: Out<'_, i32>) {
        let (result, device) = (result.required("deviceId")?, context::quietly(current())?);
        result.write(visible()?.partition_point(|&other| other < device) as i32);
        Ok(())
    }

    fn aclrtSynchronizeDevice() {
        stream::synchronize_device(current()?, None)
    }

    fn aclrtSynchronizeDeviceWithTimeout(milliseconds: i32) {
        stream::synchronize_device(current()?, timeout::deadline(milliseconds)?)
    }

    fn aclrtDeviceCanAccessPeer(result: Out<'_, i32>, index: i32, peer: i32) {
        let result = result.required("canAccessPeer")?;
        result.write(has_peer_access(check(index, "deviceId")?, peer)?.into());
        Ok(())
    }

    fn aclrtDeviceEnablePeerAccess(peer: i32, flags: u32) {
        one_of(flags, 0, "flags")?;
        if !has_peer_access(current()?, peer)? {
            let text = "a kernel on the stand-in reaches only its own device's memory";
            return Err(report::error(RT_FEATURE_NOT_SUPPORT, text));
        }
        Ok(())
    }

    fn aclrtSetDeviceSatMode(mode: aclrtFloatOverflowMode) {
        one_of(mode, 1, "mode")?;
        if mode == 0 {
            let text = "floats overflow to infinity on a CPU";
            return Err(report::error(RT_FEATURE_NOT_SUPPORT, text));
        }
        Ok(())
    }
}
