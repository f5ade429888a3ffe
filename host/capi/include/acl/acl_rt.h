/*
 * The part of ACL's runtime that programs need around HCCL: devices, contexts, memory, streams,
 * events and callbacks. A device is only a number, and all of its memory is the host's. A null
 * out-pointer gives ACL_ERROR_INVALID_PARAM, and a stale or foreign handle
 * ACL_ERROR_RT_PARAM_INVALID. A signed `timeout` is in milliseconds, from 1, or -1 for no limit.
 */

#ifndef OXCCL_ACL_RT_H
#define OXCCL_ACL_RT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef int aclError;

#define ACL_SUCCESS 0
#define ACL_ERROR_NONE 0
#define ACL_ERROR_INVALID_PARAM 100000
#define ACL_ERROR_REPEAT_INITIALIZE 100002
#define ACL_ERROR_RT_PARAM_INVALID 107000
#define ACL_ERROR_RT_INVALID_DEVICEID 107001
#define ACL_ERROR_RT_CONTEXT_NULL 107002
#define ACL_ERROR_RT_STREAM_SUBSCRIBE 107011
#define ACL_ERROR_RT_STREAM_NO_CB_REG 107015
#define ACL_ERROR_RT_FEATURE_NOT_SUPPORT 207000
#define ACL_ERROR_RT_MEMORY_ALLOCATION 207001
#define ACL_ERROR_RT_REPORT_TIMEOUT 507012
#define ACL_ERROR_RT_AICPU_EXCEPTION 507018
#define ACL_ERROR_RT_STREAM_SYNC_TIMEOUT 507046
#define ACL_ERROR_RT_EVENT_SYNC_TIMEOUT 507047

/* A device with a default stream and options. Each thread has a current one. */
typedef void *aclrtContext;
/* A queue whose work runs in order. In these functions, null is the current context's default. */
typedef void *aclrtStream;
/* A point in a stream that the host and other streams can wait for. */
typedef void *aclrtEvent;
/* A handle on physical memory. */
typedef void *aclrtDrvMemHandle;

/* An event with this flag holds a stream that waits for it even before it is recorded. */
#define ACL_EVENT_SYNC 1U
/* These flags are accepted, and ask for abilities that every event here has. */
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS 2U
#define ACL_EVENT_TIME_LINE 8U

/* These flags of a stream change nothing here. */
#define ACL_STREAM_FAST_LAUNCH 1U
#define ACL_STREAM_FAST_SYNC 2U
#define ACL_STREAM_HUGE 8U
/* These are not supported. */
#define ACL_STREAM_PERSISTENT 4U
#define ACL_STREAM_CPU_SCHEDULE 0x10U
#define ACL_STREAM_DEVICE_USE_ONLY 0x20U

#define ACL_CONTINUE_ON_FAILURE 0U
#define ACL_STOP_ON_FAILURE 1U

typedef enum aclrtStreamStatus {
    ACL_STREAM_STATUS_COMPLETE = 0,
    ACL_STREAM_STATUS_NOT_READY = 1,
    ACL_STREAM_STATUS_RESERVED = 0xFFFF
} aclrtStreamStatus;

typedef enum aclrtEventRecordedStatus {
    ACL_EVENT_RECORDED_STATUS_NOT_READY = 0,
    ACL_EVENT_RECORDED_STATUS_COMPLETE = 1
} aclrtEventRecordedStatus;

typedef enum aclrtEventWaitStatus {
    ACL_EVENT_WAIT_STATUS_COMPLETE = 0,
    ACL_EVENT_WAIT_STATUS_NOT_READY = 1,
    ACL_EVENT_WAIT_STATUS_RESERVED = 0xFFFF
} aclrtEventWaitStatus;

typedef enum aclrtCallbackBlockType {
    ACL_CALLBACK_NO_BLOCK = 0,
    ACL_CALLBACK_BLOCK = 1
} aclrtCallbackBlockType;

typedef void (*aclrtCallback)(void *userData);
typedef void (*aclrtHostFunc)(void *args);

typedef enum aclrtRunMode { ACL_DEVICE = 0, ACL_HOST = 1 } aclrtRunMode;

typedef enum {
    ACL_OPT_DETERMINISTIC = 0,
    ACL_OPT_ENABLE_DEBUG_KERNEL = 1,
    ACL_OPT_STRONG_CONSISTENCY = 2
} aclSysParamOpt;

typedef enum aclrtMemcpyKind {
    ACL_MEMCPY_HOST_TO_HOST = 0,
    ACL_MEMCPY_HOST_TO_DEVICE = 1,
    ACL_MEMCPY_DEVICE_TO_HOST = 2,
    ACL_MEMCPY_DEVICE_TO_DEVICE = 3,
    ACL_MEMCPY_DEFAULT = 4,
    ACL_MEMCPY_HOST_TO_BUF_TO_DEVICE = 5,
    ACL_MEMCPY_INNER_DEVICE_TO_DEVICE = 6,
    ACL_MEMCPY_INTER_DEVICE_TO_DEVICE = 7
} aclrtMemcpyKind;

typedef enum aclrtMemMallocPolicy {
    ACL_MEM_MALLOC_HUGE_FIRST = 0,
    ACL_MEM_MALLOC_HUGE_ONLY = 1,
    ACL_MEM_MALLOC_NORMAL_ONLY = 2,
    ACL_MEM_MALLOC_HUGE_FIRST_P2P = 3,
    ACL_MEM_MALLOC_HUGE_ONLY_P2P = 4,
    ACL_MEM_MALLOC_NORMAL_ONLY_P2P = 5
} aclrtMemMallocPolicy;

typedef enum aclrtMemAttr {
    ACL_DDR_MEM = 0,
    ACL_HBM_MEM = 1,
    ACL_DDR_MEM_HUGE = 2,
    ACL_HBM_MEM_HUGE = 4
} aclrtMemAttr;

typedef enum aclrtFloatOverflowMode {
    ACL_RT_OVERFLOW_MODE_SATURATION = 0,
    ACL_RT_OVERFLOW_MODE_INFNAN = 1
} aclrtFloatOverflowMode;

typedef enum aclrtMemHandleType { ACL_MEM_HANDLE_TYPE_NONE = 0 } aclrtMemHandleType;
typedef enum aclrtMemAllocationType { ACL_MEM_ALLOCATION_TYPE_PINNED = 0 } aclrtMemAllocationType;
typedef enum aclrtMemLocationType { ACL_MEM_LOCATION_TYPE_DEVICE = 1 } aclrtMemLocationType;

typedef enum aclrtMemGranularityOptions {
    ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM = 0,
    ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED = 1
} aclrtMemGranularityOptions;

typedef struct aclrtMemLocation {
    uint32_t id;
    aclrtMemLocationType type;
} aclrtMemLocation;

typedef struct aclrtPhysicalMemProp {
    aclrtMemHandleType handleType;
    aclrtMemAllocationType allocationType;
    aclrtMemAttr memAttr;
    aclrtMemLocation location;
    uint64_t reserve;
} aclrtPhysicalMemProp;

typedef enum {
    ACL_RT_DEVICE_STATE_SET_PRE = 0,
    ACL_RT_DEVICE_STATE_SET_POST = 1,
    ACL_RT_DEVICE_STATE_RESET_PRE = 2,
    ACL_RT_DEVICE_STATE_RESET_POST = 3
} aclrtDeviceState;

typedef void (*aclrtDeviceStateCallback)(int32_t deviceId, aclrtDeviceState state, void *args);

/*
 * Gives the number of devices: OXCCL_DEVICE_COUNT, or else 16, or all that the stand-in has. Under
 * ASCEND_RT_VISIBLE_DEVICES only those that it lists count, and a deviceId is an index into them.
 */
aclError aclrtGetDeviceCount(uint32_t *count);

/* Makes a device's primary context current on this thread. */
aclError aclrtSetDevice(int32_t deviceId);

/*
 * Undoes one aclrtSetDevice. When the last is undone, this thread has no device. The device's
 * streams, events and memory stay.
 */
aclError aclrtResetDevice(int32_t deviceId);

/*
 * Has `callback` called before and after each aclrtSetDevice and aclrtResetDevice. Each callback
 * needs a name of its own, and a null callback removes the one with that name.
 */
aclError aclrtRegDeviceStateCallback(const char *regName, aclrtDeviceStateCallback callback,
                                     void *args);

/* Gives this thread's device, or ACL_ERROR_RT_CONTEXT_NULL if it has none. */
aclError aclrtGetDevice(int32_t *deviceId);

/* Returns "CPU", or under OXCCL_SOC the name of such a chip. */
const char *aclrtGetSocName(void);

/* Accepts ACL_RT_OVERFLOW_MODE_INFNAN. Saturation is not supported. */
aclError aclrtSetDeviceSatMode(aclrtFloatOverflowMode mode);

/* Waits for every stream of the current device. */
aclError aclrtSynchronizeDevice(void);

/* The same, or ACL_ERROR_RT_STREAM_SYNC_TIMEOUT. The work goes on. */
aclError aclrtSynchronizeDeviceWithTimeout(int32_t timeout);

/* Gives 1, or 0 on the stand-in, whose kernels reach only their own device's memory. */
aclError aclrtDeviceCanAccessPeer(int32_t *canAccessPeer, int32_t deviceId, int32_t peerDeviceId);

/* Succeeds where the current device can access the peer. `flags` is 0. */
aclError aclrtDeviceEnablePeerAccess(int32_t peerDeviceId, uint32_t flags);

/* Gives ACL_HOST. */
aclError aclrtGetRunMode(aclrtRunMode *runMode);

/* Makes a context, and makes it current on this thread. */
aclError aclrtCreateContext(aclrtContext *context, int32_t deviceId);

/*
 * Frees a context from aclrtCreateContext, once its default stream's work has ended. Other streams,
 * events and memory stay.
 */
aclError aclrtDestroyContext(aclrtContext context);

/* Makes a context current on this thread, and so its device. */
aclError aclrtSetCurrentContext(aclrtContext context);

/* Gives this thread's context, or ACL_ERROR_RT_CONTEXT_NULL if it has none. */
aclError aclrtGetCurrentContext(aclrtContext *context);

/* Gives the stream that null stands for, as a handle that HCCL takes too. */
aclError aclrtCtxGetCurrentDefaultStream(aclrtStream *stream);

/* Gives 1 if a call of aclrtSetDevice has not been undone, or else 0. `flags` is not used. */
aclError aclrtGetPrimaryCtxState(int32_t deviceId, uint32_t *flags, int32_t *active);

/*
 * Set and get options for compute operators, of the process or of the current context. The
 * process's options start as 0, and a context's start unset. Collectives are repeatable whatever
 * their values.
 */
aclError aclrtSetSysParamOpt(aclSysParamOpt opt, int64_t value);
aclError aclrtGetSysParamOpt(aclSysParamOpt opt, int64_t *value);
aclError aclrtCtxSetSysParamOpt(aclSysParamOpt opt, int64_t value);
aclError aclrtCtxGetSysParamOpt(aclSysParamOpt opt, int64_t *value);

/* Has every later aclrtStreamWaitEvent fail its stream after so many seconds. 0 is never. */
aclError aclrtSetOpWaitTimeout(uint32_t timeout);

/* Sets the seconds that a kernel may run if its launch does not say. 0 is for ever. */
aclError aclrtSetOpExecuteTimeOut(uint32_t timeout);

/*
 * Allocates memory that other ranks can map, which spares collectives a copy. The policy is
 * ignored.
 */
aclError aclrtMalloc(void **devPtr, size_t size, aclrtMemMallocPolicy policy);

/* The same, with the size rounded up to a multiple of 32. */
aclError aclrtMallocAlign32(void **devPtr, size_t size, aclrtMemMallocPolicy policy);

/* Frees what aclrtMalloc or aclrtMallocAlign32 gave. */
aclError aclrtFree(void *devPtr);

/* Allocates host memory. */
aclError aclrtMallocHost(void **hostPtr, size_t size);

/* Frees what aclrtMallocHost gave. */
aclError aclrtFreeHost(void *hostPtr);

/*
 * Gives the free and the total memory in bytes: the host's, or a cgroup's if that is less. Every
 * `attr` has the same.
 */
aclError aclrtGetMemInfo(aclrtMemAttr attr, size_t *free, size_t *total);

/* Copies `count` bytes, which must not exceed destMax, at once: it waits for no stream. */
aclError aclrtMemcpy(void *dst, size_t destMax, const void *src, size_t count,
                     aclrtMemcpyKind kind);

/*
 * Queues such a copy on a stream. If `kind` says that one end is the host's and the other the
 * device's, and the host's is not from aclrtMallocHost, it also waits for the copy.
 */
aclError aclrtMemcpyAsync(void *dst, size_t destMax, const void *src, size_t count,
                          aclrtMemcpyKind kind, aclrtStream stream);

/* Sets `count` bytes, which must not exceed maxCount, to `value`. */
aclError aclrtMemset(void *ptr, size_t maxCount, int32_t value, size_t count);

/* Queues such a fill on a stream. */
aclError aclrtMemsetAsync(void *devPtr, size_t maxCount, int32_t value, size_t count,
                          aclrtStream stream);

/* Makes a stream on the current device. */
aclError aclrtCreateStream(aclrtStream *stream);

/* The same, with ACL_STREAM_ flags. The priority is not used. */
aclError aclrtCreateStreamWithConfig(aclrtStream *stream, uint32_t priority, uint32_t flag);

/* Gives up the stream's work, and frees it. An unfinished call fails its communicator. */
aclError aclrtDestroyStreamForce(aclrtStream stream);

/* Waits for the stream's work, then frees it. */
aclError aclrtDestroyStream(aclrtStream stream);

/* Waits for the stream's work. Reports a failed call once, as ACL_ERROR_RT_AICPU_EXCEPTION. */
aclError aclrtSynchronizeStream(aclrtStream stream);

/* The same, or ACL_ERROR_RT_STREAM_SYNC_TIMEOUT. The work goes on. */
aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout);

/* Tells whether the stream's work has ended. Reports a failure that no wait has reported yet. */
aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus *status);

/* Gives the number by which the entry log knows the stream. */
aclError aclrtStreamGetId(aclrtStream stream, int32_t *streamId);

/* Chooses whether a stream goes on (0) or stops (1) after a call has failed. */
aclError aclrtSetStreamFailureMode(aclrtStream stream, uint64_t mode);

/* Makes an event. Waiting for it does nothing until it has been recorded. */
aclError aclrtCreateEvent(aclrtEvent *event);

/* Makes an event with flags such as ACL_EVENT_SYNC. */
aclError aclrtCreateEventWithFlag(aclrtEvent *event, uint32_t flag);

/* Makes an event that needs no reset: a wait is for its latest record, if there is one. */
aclError aclrtCreateEventExWithFlag(aclrtEvent *event, uint32_t flag);

/* Frees an event. */
aclError aclrtDestroyEvent(aclrtEvent event);

/* Has the event happen once the stream has done the work queued so far. */
aclError aclrtRecordEvent(aclrtEvent event, aclrtStream stream);

/* Makes the event unrecorded again, in the stream's order. */
aclError aclrtResetEvent(aclrtEvent event, aclrtStream stream);

/* Holds the stream's later work until the event has happened. */
aclError aclrtStreamWaitEvent(aclrtStream stream, aclrtEvent event);

/* Waits until the event has happened. */
aclError aclrtSynchronizeEvent(aclrtEvent event);

/* The same, or ACL_ERROR_RT_EVENT_SYNC_TIMEOUT. */
aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout);

/*
 * Tells whether the work before the event's latest record, if any, has ended, and reports a failure
 * of that work.
 */
aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus *status);

/* Tells whether no stream waits for the event. It refuses one from aclrtCreateEventExWithFlag. */
aclError aclrtQueryEventWaitStatus(aclrtEvent event, aclrtEventWaitStatus *status);

/* Gives the milliseconds between two events that have happened. */
aclError aclrtEventElapsedTime(float *ms, aclrtEvent start, aclrtEvent end);

/*
 * Subscribe and unsubscribe the thread with that pthread_t, to run the stream's callbacks. A stream
 * has at most one such thread.
 */
aclError aclrtSubscribeReport(uint64_t threadId, aclrtStream stream);
aclError aclrtUnSubscribeReport(uint64_t threadId, aclrtStream stream);

/* Queues a call for the subscribed thread. With ACL_CALLBACK_BLOCK the stream waits for its end. */
aclError aclrtLaunchCallback(aclrtCallback fn, void *userData, aclrtCallbackBlockType blockType,
                             aclrtStream stream);

/* Runs this thread's next callback, or gives ACL_ERROR_RT_REPORT_TIMEOUT. */
aclError aclrtProcessReport(int32_t timeout);

/* Queues a blocking call for a thread of the library's, on a stream with no subscribed thread. */
aclError aclrtLaunchHostFunc(aclrtStream stream, aclrtHostFunc fn, void *args);

/* Virtual memory management exists so that programs link: ACL_ERROR_RT_FEATURE_NOT_SUPPORT. */
aclError aclrtReserveMemAddress(void **virPtr, size_t size, size_t alignment, void *expectPtr,
                                uint64_t flags);
aclError aclrtReleaseMemAddress(void *virPtr);
aclError aclrtMallocPhysical(aclrtDrvMemHandle *handle, size_t size,
                             const aclrtPhysicalMemProp *prop, uint64_t flags);
aclError aclrtFreePhysical(aclrtDrvMemHandle handle);
aclError aclrtMapMem(void *virPtr, size_t size, size_t offset, aclrtDrvMemHandle handle,
                     uint64_t flags);
aclError aclrtUnmapMem(void *virPtr);
aclError aclrtMemGetAllocationGranularity(aclrtPhysicalMemProp *prop,
                                          aclrtMemGranularityOptions option, size_t *granularity);

#ifdef __cplusplus
}
#endif

#include "acl_kernel.h"

#endif
