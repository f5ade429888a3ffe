//! Functions that exist so that programs link: virtual memory management and profiling.

use std::ffi::{c_char, c_void};

use super::RT_FEATURE_NOT_SUPPORT;
use crate::boundary::{Outcome, Problem, exports};

type aclrtDrvMemHandle = *mut c_void;
type aclrtPhysicalMemProp = c_void;
type aclrtMemGranularityOptions = u32;
type aclprofConfig = c_void;

fn refuse() -> Outcome {
    Err(Problem::new(RT_FEATURE_NOT_SUPPORT, "this is not supported on a CPU"))
}

exports! { aclError, "";
    fn aclrtReserveMemAddress(
        _result: *mut *mut c_void,
        _size: usize,
        _alignment: usize,
        _at: *mut c_void,
        _flags: u64,
    ) {
        refuse()
    }

    fn aclrtReleaseMemAddress(_address: *mut c_void) {
        refuse()
    }

    fn aclrtMallocPhysical(
        _result: *mut aclrtDrvMemHandle,
        _size: usize,
        _kind: *const aclrtPhysicalMemProp,
        _flags: u64,
    ) {
        refuse()
    }

    fn aclrtFreePhysical(_memory: aclrtDrvMemHandle) {
        refuse()
    }

    fn aclrtMapMem(
        _address: *mut c_void,
        _size: usize,
        _offset: usize,
        _memory: aclrtDrvMemHandle,
        _flags: u64,
    ) {
        refuse()
    }

    fn aclrtUnmapMem(_address: *mut c_void) {
        refuse()
    }

    fn aclrtMemGetAllocationGranularity(
        _kind: *mut aclrtPhysicalMemProp,
        _option: aclrtMemGranularityOptions,
        _result: *mut usize,
    ) {
        refuse()
    }

    fn aclprofInit(_path: *const c_char, _length: usize) {
        refuse()
    }

    fn aclprofFinalize() {
        refuse()
    }

    fn aclprofStart(_config: *const aclprofConfig) {
        refuse()
    }

    fn aclprofStop(_config: *const aclprofConfig) {
        refuse()
    }
}

#[unsafe(no_mangle)]
extern "C" fn aclprofCreateConfig(
    _devices: *mut u32,
    _count: u32,
    _metrics: u32,
    _events: *const c_void,
    _mask: u64,
) -> *mut aclprofConfig {
    crate::boundary::guard("aclprofCreateConfig", RT_FEATURE_NOT_SUPPORT, refuse);
    std::ptr::null_mut()
}
