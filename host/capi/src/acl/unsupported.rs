//! Functions that exist so that programs link and load: virtual memory management, profiling, and
//! compute operators. None succeeds.

use std::ffi::{c_char, c_void};

use super::{RT_FEATURE_NOT_SUPPORT, aclrtStream};
use crate::boundary::{Outcome, Problem, exports, guard};

type aclrtDrvMemHandle = *mut c_void;
type aclrtPhysicalMemProp = c_void;
type aclrtMemGranularityOptions = u32;
type aclprofConfig = c_void;
type aclprofStepInfo = c_void;
type aclprofStepTag = u32;

fn refuse() -> Outcome {
    Err(Problem::new(
        RT_FEATURE_NOT_SUPPORT,
        "this is not supported on a CPU: oxccl's SDK has only what communication needs",
    ))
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

    fn aclprofDestroyConfig(_config: *const aclprofConfig) {
        refuse()
    }

    fn aclprofGetStepTimestamp(_step: *mut aclprofStepInfo, _tag: aclprofStepTag, _on: aclrtStream) {
        refuse()
    }
}

/// Exports functions that report the refusal and return `$result`. They declare no parameters,
/// which is sound on x86-64 and AArch64, where the caller removes its arguments.
macro_rules! refusing {
    ($($type:ty = $result:expr => $($name:ident)*;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> $type {
            guard(stringify!($name), RT_FEATURE_NOT_SUPPORT, refuse);
            $result
        }
    )*)*};
}

// The headers declare only those of `aclprof`. The rest are what torch_npu imports or looks up.
refusing! {
    u32 = RT_FEATURE_NOT_SUPPORT =>
        MsprofRegisterCallback MsprofReportAdditionalInfo MsprofReportApi MsprofReportCompactInfo
        aclDestroyDataBuffer aclGetDeviceCapability aclGetTensorDescDimV2 aclSetCompileopt
        aclSetTensorFormat aclSetTensorPlaceMent aclSetTensorShape aclmdlFinalizeDump aclmdlInitDump
        aclmdlSetDump aclopCompileAndExecute aclopSetAttrBool aclopSetAttrDataType aclopSetAttrFloat
        aclopSetAttrInt aclopSetAttrListBool aclopSetAttrListFloat aclopSetAttrListInt
        aclopSetAttrListListInt aclopSetAttrString aclrtBinaryLoadFromData aclrtDeviceGetBareTgid
        aclrtGetFunctionAddr aclrtMemExportToShareableHandle aclrtMemImportFromShareableHandle
        aclrtMemSetPidToShareableHandle rtDevBinaryRegister rtFunctionRegister rtGetC2cCtrlAddr
        rtKernelLaunch;
    *mut c_void = std::ptr::null_mut() =>
        aclCreateDataBuffer aclCreateTensorDesc aclopCreateAttr aclprofCreateConfig
        aclprofCreateStepInfo;
    // ACL_FORMAT_UNDEFINED and ACL_DT_UNDEFINED.
    i32 = -1 => aclGetTensorDescFormat aclGetTensorDescType;
    u64 = 0 => MsprofGetHashId MsprofSysCycleTime aclGetTensorDescNumDims;
    () = () => aclDestroyTensorDesc aclSetTensorDescName aclopDestroyAttr aclprofDestroyStepInfo;
}
