//! Functions that exist so that programs link and load: virtual memory management, profiling, and
//! compute operators. None succeeds.

use std::ffi::c_void;

use oxccl_hccl::ffi::{aclError, report};
use oxccl_plan::{Error, Result};

use super::RT_FEATURE_NOT_SUPPORT;
use crate::exports::unsupported;

type aclprofConfig = c_void;
type aclprofStepInfo = c_void;

fn refusal() -> Error {
    let text = "this is not supported on a CPU: oxccl's SDK has only what communication needs";
    report::error(RT_FEATURE_NOT_SUPPORT, text)
}

fn refuse<T>(_function: &str) -> Result<T> {
    Err(refusal())
}

unsupported! { aclError, refuse;
    aclrtReserveMemAddress(*mut *mut c_void, usize, usize, *mut c_void, u64);
    aclrtReleaseMemAddress(*mut c_void);
    aclrtMallocPhysical(*mut aclrtDrvMemHandle, usize, *const aclrtPhysicalMemProp, u64);
    aclrtFreePhysical(aclrtDrvMemHandle);
    aclrtMapMem(*mut c_void, usize, usize, aclrtDrvMemHandle, u64);
    aclrtUnmapMem(*mut c_void);
    aclrtMemGetAllocationGranularity(
        *mut aclrtPhysicalMemProp, aclrtMemGranularityOptions, *mut usize
    );
    aclprofInit(*const c_char, usize);
    aclprofFinalize();
    aclprofStart(*const aclprofConfig);
    aclprofStop(*const aclprofConfig);
    aclprofDestroyConfig(*const aclprofConfig);
    aclprofGetStepTimestamp(*mut aclprofStepInfo, aclprofStepTag, aclrtStream);
}
unsupported! { *mut aclprofConfig, refuse;
    aclprofCreateConfig(*mut u32, u32, aclprofAicoreMetrics, *const aclprofAicoreEvents, u64);
}
unsupported! { *mut aclprofStepInfo, refuse; aclprofCreateStepInfo(); }
unsupported! { (), refuse; aclprofDestroyStepInfo(*mut aclprofStepInfo); }

/// As [`unsupported`], for what torch_npu imports or looks up and no header declares. Each reports
/// the refusal and returns `$value`.
macro_rules! undeclared {
    ($($type:ty = $value:expr => $($name:ident)*;)*) => {$(
        oxccl_hccl::ffi::exports! { $type, "";
            $(fn $name() {
                report::publish(stringify!($name), &refusal());
                Ok($value)
            })*
        }
    )*};
}

undeclared! {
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
    *mut c_void = std::ptr::null_mut() => aclCreateDataBuffer aclCreateTensorDesc aclopCreateAttr;
    // -1: ACL_FORMAT_UNDEFINED and ACL_DT_UNDEFINED.
    u32 = u32::MAX => aclGetTensorDescFormat aclGetTensorDescType;
    u64 = 0 => MsprofGetHashId MsprofSysCycleTime aclGetTensorDescNumDims;
    () = () => aclDestroyTensorDesc aclSetTensorDescName aclopDestroyAttr;
}
