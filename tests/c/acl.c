/* ACL's devices, memory and handles. */

#include "check.h"

#include <acl/acl_prof.h>

#define BAD_HANDLE ACL_ERROR_RT_PARAM_INVALID
#define BAD_ARGUMENT ACL_ERROR_INVALID_PARAM
#define UNSUPPORTED ACL_ERROR_RT_FEATURE_NOT_SUPPORT
#define POLICY ACL_MEM_MALLOC_HUGE_FIRST
#define KIND ACL_MEMCPY_DEFAULT

static void *check_fresh_thread(void *unused) {
    int32_t device;
    void *handle;
    CHECK(!aclGetRecentErrMsg());
    EQUAL(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL);
    EQUAL(aclrtCreateStream(&handle), ACL_ERROR_RT_CONTEXT_NULL);
    EQUAL(aclrtMalloc(&handle, 8, POLICY), ACL_ERROR_RT_CONTEXT_NULL);
    EQUAL(aclrtSynchronizeStream(NULL), ACL_ERROR_RT_CONTEXT_NULL);
    EQUAL(aclrtSynchronizeDevice(), ACL_ERROR_RT_CONTEXT_NULL);
    OK(aclrtSetDevice(1));
    return unused;
}

CASE(the_device_and_the_message_belong_to_a_thread) {
    uint32_t count;
    int32_t device;
    pthread_t thread;
    OK(aclInit(NULL));
    OK(aclrtGetDeviceCount(&count));
    EQUAL(count, 16);
    CHECK(strcmp(aclrtGetSocName(), "CPU") == 0);
    OK(aclrtSetDevice(15));
    EQUAL(aclrtSetDevice(-1), ACL_ERROR_RT_INVALID_DEVICEID);
    EQUAL(aclrtResetDevice(16), ACL_ERROR_RT_INVALID_DEVICEID);
    EQUAL(aclrtSetDevice(16), ACL_ERROR_RT_INVALID_DEVICEID);

    OK(pthread_create(&thread, NULL, check_fresh_thread, NULL));
    OK(pthread_join(thread, NULL));
    CONTAINS(aclGetRecentErrMsg(), "16");
    OK(aclrtGetDevice(&device));
    EQUAL(device, 15);

    /* A library may set and reset the device that its caller is using. */
    OK(aclrtSetDevice(15) || aclrtResetDevice(15) || aclrtGetDevice(&device));

    /* One of Huawei's samples ends in this order. */
    OK(aclFinalize());
    OK(aclrtResetDevice(15));
    EQUAL(aclrtGetDevice(&device), ACL_ERROR_RT_CONTEXT_NULL);
}

static void note(int32_t device, aclrtDeviceState state, void *notes) {
    sprintf(strchr(notes, 0), "%d:%d ", device, state);
}

CASE(a_callback_hears_of_sets_and_resets) {
    char notes[100] = "";
    OK(aclrtRegDeviceStateCallback("test", note, notes));
    REFUSED(aclrtRegDeviceStateCallback("test", note, notes), ACL_ERROR_RT_PARAM_INVALID, "regName");
    OK(aclrtSetDevice(3) || aclrtResetDevice(3));
    OK(aclrtRegDeviceStateCallback("test", NULL, NULL) || aclrtSetDevice(1));
    CHECK(!strcmp(notes, "3:0 3:1 3:2 3:3 "));
}

CASE(the_device_count_is_configurable) {
    uint32_t count;
    OK(setenv("OXCCL_DEVICE_COUNT", "3", 1));
    OK(aclrtGetDeviceCount(&count));
    EQUAL(count, 3);
    EQUAL(aclrtSetDevice(3), ACL_ERROR_RT_INVALID_DEVICEID);
}

CASE(copies_stay_within_their_bounds) {
    char *device, *host;
    OK(aclrtSetDevice(0));
    OK(aclrtMalloc((void **)&device, 8, POLICY));
    OK(aclrtMallocHost((void **)&host, 8));
    OK(aclrtMemset(device, 8, '-', 8));
    OK(aclrtMemcpy(device, 8, "abcdef", 3, ACL_MEMCPY_HOST_TO_DEVICE));
    EQUAL(aclrtMemcpy(device, 4, "uvwxyz", 5, KIND), BAD_ARGUMENT);
    EQUAL(aclrtMemcpyAsync(device, 4, "uvwxyz", 5, KIND, NULL), BAD_ARGUMENT);
    EQUAL(aclrtMemset(device, 4, 0, 5), BAD_ARGUMENT);
    OK(aclrtMemcpy(host, 8, device, 8, ACL_MEMCPY_DEVICE_TO_HOST));
    CHECK(memcmp(host, "abc-----", 8) == 0);

    EQUAL(aclrtFree(device + 1), BAD_HANDLE);
    OK(aclrtFree(device));
    EQUAL(aclrtFree(device), BAD_HANDLE);
    OK(aclrtFreeHost(host));
    EQUAL(aclrtFreeHost(host), BAD_HANDLE);
}

CASE(every_policy_and_kind_of_acls_is_taken) {
    void *memory;
    size_t value = 7, free, total;
    OK(aclrtSetDevice(0));
    OK(aclrtMalloc(&memory, 8, ACL_MEM_MALLOC_HUGE_FIRST_P2P));
    OK(aclrtMemcpy(memory, 8, &value, 8, ACL_MEMCPY_INTER_DEVICE_TO_DEVICE));
    EQUAL(*(size_t *)memory, 7);
    /* ACL_HBM_MEM_NORMAL, and a policy that no enum has. */
    OK(aclrtGetMemInfo((aclrtMemAttr)5, &free, &total));
    OK(aclrtMalloc(&memory, 8, (aclrtMemMallocPolicy)77));
}

CASE(memory_is_finite) {
    size_t available = 0, total = 0;
    void *memory;
    OK(aclrtSetDevice(0));
    OK(aclrtGetMemInfo(ACL_HBM_MEM, &available, &total));
    CHECK(0 < available && available <= total);
    EQUAL(aclrtMalloc(&memory, SIZE_MAX, POLICY), ACL_ERROR_RT_MEMORY_ALLOCATION);
    EQUAL(aclrtMallocHost(&memory, SIZE_MAX), ACL_ERROR_RT_MEMORY_ALLOCATION);
}

CASE(null_pointers_and_unknown_enums_are_refused) {
    void *handle;
    size_t size = 0, other = 0;
    OK(aclrtSetDevice(0));
    OK(aclrtCreateEvent(&handle));
    EQUAL(aclrtGetDeviceCount(NULL), BAD_ARGUMENT);
    EQUAL(aclrtGetDevice(NULL), BAD_ARGUMENT);
    EQUAL(aclrtMalloc(NULL, 8, POLICY), BAD_ARGUMENT);
    EQUAL(aclrtGetMemInfo((aclrtMemAttr)77, &size, &size), BAD_ARGUMENT);
    EQUAL(aclrtMallocHost(NULL, 8), BAD_ARGUMENT);
    EQUAL(aclrtGetMemInfo(ACL_HBM_MEM, NULL, &size), BAD_ARGUMENT);
    EQUAL(aclrtGetMemInfo(ACL_HBM_MEM, &size, NULL), BAD_ARGUMENT);
    EQUAL(aclrtMemcpy(NULL, 8, &size, 8, KIND), BAD_ARGUMENT);
    EQUAL(aclrtMemcpy(&size, 8, NULL, 8, KIND), BAD_ARGUMENT);
    EQUAL(aclrtMemcpyAsync(NULL, 8, &size, 8, KIND, NULL), BAD_ARGUMENT);
    EQUAL(aclrtMemset(NULL, 8, 0, 8), BAD_ARGUMENT);
    EQUAL(aclrtCreateStream(NULL), BAD_ARGUMENT);
    EQUAL(aclrtStreamGetId(NULL, NULL), BAD_ARGUMENT);
    EQUAL(aclrtCreateEvent(NULL), BAD_ARGUMENT);
    EQUAL(aclrtCreateEventWithFlag(NULL, ACL_EVENT_SYNC), BAD_ARGUMENT);
    EQUAL(aclrtEventElapsedTime(NULL, handle, handle), BAD_ARGUMENT);

    EQUAL(aclrtMemcpy(&size, 8, &other, 8, (aclrtMemcpyKind)-1), BAD_ARGUMENT);
    EQUAL(aclrtSetDeviceSatMode((aclrtFloatOverflowMode)-1), BAD_ARGUMENT);
    EQUAL(aclrtSetStreamFailureMode(NULL, 2), BAD_ARGUMENT);
}

CASE(stale_and_foreign_handles_are_refused) {
    Rank rank;
    aclrtEvent stale_event, event;
    int32_t id, other_id;
    float time;
    OK(aclrtSetDevice(0));
    aclrtStream stale_stream = new_stream();
    OK(aclrtStreamGetId(stale_stream, &other_id));
    OK(aclrtDestroyStream(stale_stream));
    OK(aclrtCreateEvent(&stale_event));
    OK(aclrtDestroyEvent(stale_event));
    make_ranks(1, &rank);
    OK(aclrtCreateEvent(&event));
    OK(aclrtRecordEvent(event, rank.stream));
    OK(aclrtSynchronizeEvent(event));

    void *streams[] = {stale_stream, event, rank.comm, &id, (void *)1, (void *)-1};
    void *events[] = {stale_event, rank.stream, rank.comm, &id, (void *)1, (void *)-1};
    for (int i = 0; i < LENGTH(streams); i++) {
        CONTEXT("handle %d", i);
        EQUAL(aclrtSynchronizeStream(streams[i]), BAD_HANDLE);
        EQUAL(aclrtStreamGetId(streams[i], &id), BAD_HANDLE);
        EQUAL(aclrtSetStreamFailureMode(streams[i], 1), BAD_HANDLE);
        EQUAL(aclrtMemcpyAsync(&id, 4, &other_id, 4, KIND, streams[i]), BAD_HANDLE);
        EQUAL(aclrtRecordEvent(event, streams[i]), BAD_HANDLE);
        EQUAL(aclrtResetEvent(event, streams[i]), BAD_HANDLE);
        EQUAL(aclrtStreamWaitEvent(streams[i], event), BAD_HANDLE);
        EQUAL(aclrtDestroyStream(streams[i]), BAD_HANDLE);
        EQUAL(aclrtRecordEvent(events[i], rank.stream), BAD_HANDLE);
        EQUAL(aclrtResetEvent(events[i], rank.stream), BAD_HANDLE);
        EQUAL(aclrtStreamWaitEvent(rank.stream, events[i]), BAD_HANDLE);
        EQUAL(aclrtSynchronizeEvent(events[i]), BAD_HANDLE);
        EQUAL(aclrtEventElapsedTime(&time, events[i], event), BAD_HANDLE);
        EQUAL(aclrtEventElapsedTime(&time, event, events[i]), BAD_HANDLE);
        EQUAL(aclrtDestroyEvent(events[i]), BAD_HANDLE);
        EQUAL(aclrtFree(events[i]), BAD_HANDLE);
    }
    CHECK(aclrtRecordEvent(NULL, rank.stream) != ACL_SUCCESS);
    CHECK(aclrtDestroyEvent(NULL) != ACL_SUCCESS);
    CHECK(aclrtDestroyStream(NULL) != ACL_SUCCESS);

    OK(aclrtStreamGetId(rank.stream, &id));
    OK(aclrtStreamGetId(NULL, &other_id));
    CHECK(id != other_id);
    check_usable(&rank);
}

CASE(stubs_never_succeed) {
    aclrtPhysicalMemProp properties = {0};
    void *handle = NULL;
    size_t size;
    OK(aclrtSetDevice(0));
    EQUAL(aclrtReserveMemAddress(&handle, 4096, 0, NULL, 0), UNSUPPORTED);
    EQUAL(aclrtReleaseMemAddress(handle), UNSUPPORTED);
    EQUAL(aclrtMallocPhysical(&handle, 4096, &properties, 0), UNSUPPORTED);
    EQUAL(aclrtFreePhysical(handle), UNSUPPORTED);
    EQUAL(aclrtMapMem(handle, 4096, 0, handle, 0), UNSUPPORTED);
    EQUAL(aclrtUnmapMem(handle), UNSUPPORTED);
    EQUAL(aclrtMemGetAllocationGranularity(&properties, 0, &size), UNSUPPORTED);
    EQUAL(aclrtSetDeviceSatMode(ACL_RT_OVERFLOW_MODE_SATURATION), UNSUPPORTED);
    EQUAL(aclprofInit(".", 1), UNSUPPORTED);
    CHECK(!aclprofCreateConfig((uint32_t[]){0}, 1, ACL_AICORE_PIPE_UTILIZATION, NULL, 0));
    EQUAL(aclprofStart(NULL), UNSUPPORTED);
    EQUAL(aclprofStop(NULL), UNSUPPORTED);
    EQUAL(aclprofFinalize(), UNSUPPORTED);
    CHECK(!aclprofCreateStepInfo());
    EQUAL(aclprofGetStepTimestamp(NULL, ACL_STEP_START, NULL), UNSUPPORTED);
    EQUAL(aclprofDestroyConfig(NULL), UNSUPPORTED);

    /* Two of those that only let torch_npu load, and that no header declares. */
    extern aclError aclopCompileAndExecute(void);
    extern void *aclCreateTensorDesc(void);
    REFUSED(aclopCompileAndExecute(), UNSUPPORTED, "not supported", "aclopCompileAndExecute");
    CHECK(!aclCreateTensorDesc());
}

int main(void) { return run_cases(); }
