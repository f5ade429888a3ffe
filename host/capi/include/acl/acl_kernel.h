/*
 * ACL's kernel launch and stream capture, which acl_rt.h includes. They need the stand-in that
 * OXCCL_SOC turns on, and otherwise give ACL_ERROR_RT_FEATURE_NOT_SUPPORT.
 */

#ifndef OXCCL_ACL_KERNEL_H
#define OXCCL_ACL_KERNEL_H

#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef void *aclrtBinHandle;
typedef void *aclrtFuncHandle;
typedef void *aclrtArgsHandle;
typedef void *aclrtParamHandle;
/* What has been captured from a stream. */
typedef void *aclmdlRI;

typedef enum aclrtBinaryLoadOptionType {
    ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE = 3
} aclrtBinaryLoadOptionType;

typedef struct aclrtBinaryLoadOption {
    aclrtBinaryLoadOptionType type;
    union {
        int32_t cpuKernelMode;
        uint32_t rsv[4];
    } value;
} aclrtBinaryLoadOption;

typedef struct aclrtBinaryLoadOptions {
    aclrtBinaryLoadOption *options;
    size_t numOpt;
} aclrtBinaryLoadOptions;

typedef enum aclrtLaunchKernelAttrId {
    ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT = 7
} aclrtLaunchKernelAttrId;

typedef struct aclrtLaunchKernelAttr {
    aclrtLaunchKernelAttrId id;
    union {
        uint16_t timeout; /* Seconds that the kernel may run, or 0 for ever. */
        uint32_t rsv[4];
    } value;
} aclrtLaunchKernelAttr;

typedef struct aclrtLaunchKernelCfg {
    aclrtLaunchKernelAttr *attrs;
    size_t numAttrs;
} aclrtLaunchKernelCfg;

typedef enum aclmdlRICaptureMode {
    ACL_MODEL_RI_CAPTURE_MODE_GLOBAL = 0,
    ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL = 1,
    ACL_MODEL_RI_CAPTURE_MODE_RELAXED = 2
} aclmdlRICaptureMode;

typedef enum aclmdlRICaptureStatus {
    ACL_MODEL_RI_CAPTURE_STATUS_NONE = 0,
    ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE = 1,
    ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED = 2
} aclmdlRICaptureStatus;

/* Gives the version of the package "hcomm": 90200000 for 9.2.0, or OXCCL_HCOMM_VERSION. */
aclError aclsysGetVersionNum(char *pkgName, int32_t *versionNum);

/*
 * Loads the kernels that a JSON descriptor lists, built for this host. In mode 0 each kernelSo is
 * in ../kernel from the descriptor, or else beside it. In mode 1 the library has the descriptor's
 * name, with .so for its extension.
 */
aclError aclrtBinaryLoadFromFile(const char *binPath, aclrtBinaryLoadOptions *options,
                                 aclrtBinHandle *binHandle);

/* Finds a kernel by its key in the descriptor. */
aclError aclrtBinaryGetFunction(aclrtBinHandle binHandle, const char *kernelName,
                                aclrtFuncHandle *funcHandle);

/*
 * Build a launch's arguments. A thread has one handle for them, which holds up to 128 arguments of
 * 64 KiB in all, with no padding between them.
 */
aclError aclrtKernelArgsInit(aclrtFuncHandle funcHandle, aclrtArgsHandle *argsHandle);
aclError aclrtKernelArgsAppend(aclrtArgsHandle argsHandle, void *param, size_t paramSize,
                               aclrtParamHandle *paramHandle);
aclError aclrtKernelArgsFinalize(aclrtArgsHandle argsHandle);

/*
 * Queues one block of a kernel, on a copy of the arguments. `cfg` may be null, and `reserve` must
 * be.
 */
aclError aclrtLaunchKernelWithConfig(aclrtFuncHandle funcHandle, uint32_t numBlocks,
                                     aclrtStream stream, aclrtLaunchKernelCfg *cfg,
                                     aclrtArgsHandle argsHandle, void *reserve);

/* Between these, a stream's copies and operators go into a model and do not run. */
aclError aclmdlRICaptureBegin(aclrtStream stream, aclmdlRICaptureMode mode);
aclError aclmdlRICaptureEnd(aclrtStream stream, aclmdlRI *modelRI);

/* Tells whether a stream is under capture. modelRI may be null. */
aclError aclmdlRICaptureGetInfo(aclrtStream stream, aclmdlRICaptureStatus *status,
                                aclmdlRI *modelRI);

/* Queues what a model holds. */
aclError aclmdlRIExecuteAsync(aclmdlRI modelRI, aclrtStream stream);

/* Frees a model. */
aclError aclmdlRIDestroy(aclmdlRI modelRI);

#ifdef __cplusplus
}
#endif

#endif
