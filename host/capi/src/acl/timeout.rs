//! Time limits: of one wait by the host, and of every later event wait and kernel in the process.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use oxccl_hccl::ffi::{aclError, report};
use oxccl_plan::Result;

use super::RT_PARAM_INVALID;
use crate::exports::exports;

/// In seconds, with 0 for no limit.
static EVENT_WAIT: AtomicU32 = AtomicU32::new(0);
static KERNEL: AtomicU32 = AtomicU32::new(0);

/// When the host gives up a wait, or `None` for never, from a timeout in milliseconds.
pub(super) fn deadline(timeout: i32) -> Result<Option<Instant>> {
    match timeout {
        -1 => Ok(None),
        1.. => Ok(Some(Instant::now() + Duration::from_millis(timeout as u64))),
        _ => {
            let expect = "-1 for no limit, or milliseconds from 1";
            Err(report::invalid(RT_PARAM_INVALID, "timeout", timeout, expect))
        }
    }
}

/// How long a stream may wait for an event.
pub(super) fn of_event_waits() -> Option<Duration> {
    Some(Duration::from_secs(EVENT_WAIT.load(Relaxed).into())).filter(|limit| !limit.is_zero())
}

/// The seconds that a kernel may run if its launch does not say, or 0 for no limit.
pub(crate) fn of_kernels() -> u32 {
    KERNEL.load(Relaxed)
}

exports! { aclError, "";
    fn aclrtSetOpWaitTimeout(seconds: u32) {
        EVENT_WAIT.store(seconds, Relaxed);
        Ok(())
    }

    fn aclrtSetOpExecuteTimeOut(seconds: u32) {
        KERNEL.store(seconds, Relaxed);
        Ok(())
    }
}
