/* ACL's contexts, visible devices, options and version. */

#include "table.h"

#define BAD_HANDLE ACL_ERROR_RT_PARAM_INVALID
#define NO_CONTEXT ACL_ERROR_RT_CONTEXT_NULL

static int32_t current_device(void) {
    int32_t device;
    OK(aclrtGetDevice(&device));
    return device;
}

static aclrtStream default_stream(void) {
    aclrtStream stream;
    OK(aclrtCtxGetCurrentDefaultStream(&stream));
    return stream;
}

static void in_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, argument));
    OK(pthread_join(thread, NULL));
}

static void *adopt(void *given) {
    aclrtContext current;
    /* Frameworks ask this of every new thread, so it leaves no message. */
    EQUAL(aclrtGetCurrentContext(&current), NO_CONTEXT);
    EQUAL(aclrtGetDevice(&(int32_t){0}), NO_CONTEXT);
    CHECK(!aclGetRecentErrMsg());
    OK(aclrtSetCurrentContext(given));
    OK(aclrtGetCurrentContext(&current));
    CHECK(current == given);
    EQUAL(current_device(), 3);
    return NULL;
}

CASE(a_device_has_one_primary_context) {
    aclrtContext first, other, again;
    int32_t is_active;
    OK(aclrtGetPrimaryCtxState(3, NULL, &is_active));
    EQUAL(is_active, 0);
    OK(aclrtSetDevice(3) || aclrtGetCurrentContext(&first));
    OK(aclrtSetDevice(1) || aclrtGetCurrentContext(&other));
    OK(aclrtSetDevice(3) || aclrtGetCurrentContext(&again));
    CHECK(first == again && first != other);
    OK(aclrtGetPrimaryCtxState(3, NULL, &is_active));
    EQUAL(is_active, 1);
    in_thread(adopt, first);
    REFUSED(aclrtDestroyContext(first), BAD_HANDLE, "aclrtCreateContext");
}

CASE(a_created_context_has_its_own_default_stream) {
    aclrtContext primary, created;
    HcclComm comm;
    int32_t value = 7, id, null_id;
    OK(aclrtSetDevice(3) || aclrtGetCurrentContext(&primary));
    const aclrtStream primary_stream = default_stream();
    OK(aclrtSetDevice(0) || aclrtCreateContext(&created, 3));
    EQUAL(current_device(), 3);
    in_thread(adopt, created);

    const aclrtStream stream = default_stream();
    CHECK(stream != primary_stream);
    OK(aclrtStreamGetId(stream, &id) || aclrtStreamGetId(NULL, &null_id));
    EQUAL(id, null_id);
    OK(join_alone(NULL, &comm));
    OK(HcclAllReduce(&value, &id, 1, INT32, SUM, comm, stream));
    OK(aclrtDestroyContext(created));
    EQUAL(id, 7);

    EQUAL(aclrtGetDevice(&id), NO_CONTEXT);
    EQUAL(aclrtSynchronizeStream(stream), BAD_HANDLE);
    EQUAL(aclrtSetCurrentContext(created), BAD_HANDLE);
    EQUAL(aclrtDestroyContext(created), BAD_HANDLE);
    EQUAL(aclrtSetCurrentContext(primary_stream), BAD_HANDLE);
    EQUAL(aclrtCreateContext(&created, 16), ACL_ERROR_RT_INVALID_DEVICEID);
    OK(aclrtSetCurrentContext(primary));
    CHECK(default_stream() == primary_stream);
}

static aclError init_with(const char *config) {
    char path[] = "acl-XXXXXX";
    const int file = mkstemp(path);
    CHECK(file >= 0 && dprintf(file, "%s", config) >= 0 && close(file) == 0);
    const aclError status = aclInit(path);
    OK(unlink(path));
    return status;
}

static void *use_the_default_device(void *unused) {
    EQUAL(current_device(), 2);
    new_stream();
    OK(aclrtSetDevice(1));
    EQUAL(current_device(), 1);
    return unused;
}

CASE(a_file_can_name_a_default_device) {
    int32_t device;
    capture_log();
    OK(aclInit("") || init_with("{\"dump\": {}}"));
    CHECK(!*logged());
    OK(aclInit("absent.json"));
    CONTAINS(logged(), "ignores", "absent.json");
    REFUSED(init_with("{\"defaultDevice\": {\"default_device\": \"x\"}}"), ACL_ERROR_INVALID_PARAM,
            "default_device");
    REFUSED(init_with("{\"defaultDevice\": {\"default_device\": 16}}"),
            ACL_ERROR_RT_INVALID_DEVICEID, "default_device");
    EQUAL(aclrtGetDevice(&device), NO_CONTEXT);
    OK(init_with("{\"defaultDevice\": {\"default_device\": \"2\"}}"));
    in_thread(use_the_default_device, NULL);
}

static void note(int32_t device, aclrtDeviceState state, void *last) {
    (void)state;
    *(int32_t *)last = device;
}

CASE(visible_devices_are_numbered_from_0) {
    uint32_t count;
    int32_t told = -1;
    HcclComm comms[2];
    OK(setenv("ASCEND_RT_VISIBLE_DEVICES", "2,5", 1));
    OK(aclrtGetDeviceCount(&count));
    EQUAL(count, 2);
    REFUSED(aclrtSetDevice(2), ACL_ERROR_RT_INVALID_DEVICEID, "ASCEND_RT_VISIBLE_DEVICES", "2,5");
    OK(aclrtRegDeviceStateCallback("test", note, &told) || aclrtSetDevice(1));
    CHECK(current_device() == 1 && told == 1);
    EQUAL(HcclCommInitAll(2, (int32_t[]){2, 5}, comms), HCCL_E_PARA);
    OK(HcclCommInitAll(2, (int32_t[]){0, 1}, comms));

    /* A rank table has the device's own number. */
    EQUAL(join_table(TABLE("1.0", "\"rank_id\": 0, \"device_id\": 1"), 0, NULL, comms), HCCL_E_PARA);
    OK(join_table(TABLE("1.0", "\"rank_id\": 0, \"device_id\": 5"), 0, NULL, comms));
}

static const char *list;
static int expected_count;

static void count_visible_devices(void) {
    uint32_t count;
    CONTEXT("%s", list);
    OK(setenv("ASCEND_RT_VISIBLE_DEVICES", list, 1));
    if (expected_count < 0) {
        REFUSED(aclInit(NULL), ACL_ERROR_INVALID_PARAM, "EI0001", "VISIBLE_DEVICES", "rising");
        return;
    }
    OK(aclInit(NULL) || aclrtGetDeviceCount(&count));
    EQUAL(count, expected_count);
    EQUAL(aclrtSetDevice(count), ACL_ERROR_RT_INVALID_DEVICEID);
}

CASE(options_are_kept_by_process_and_by_context) {
    aclrtContext other;
    int64_t value = -1;
    OK(aclrtGetSysParamOpt(ACL_OPT_DETERMINISTIC, &value));
    EQUAL(value, 0);
    EQUAL(aclrtCtxSetSysParamOpt(ACL_OPT_DETERMINISTIC, 1), NO_CONTEXT);
    OK(aclrtSetDevice(0) || aclrtSetSysParamOpt(ACL_OPT_DETERMINISTIC, 2));
    OK(aclrtCtxSetSysParamOpt(ACL_OPT_DETERMINISTIC, 1));
    OK(aclrtCtxGetSysParamOpt(ACL_OPT_DETERMINISTIC, &value));
    EQUAL(value, 1);
    OK(aclrtGetSysParamOpt(ACL_OPT_DETERMINISTIC, &value));
    EQUAL(value, 2);
    OK(aclrtCreateContext(&other, 0));
    EQUAL(aclrtCtxGetSysParamOpt(ACL_OPT_DETERMINISTIC, &value), BAD_HANDLE);
    EQUAL(aclrtSetSysParamOpt((aclSysParamOpt)3, 1), ACL_ERROR_INVALID_PARAM);
}

CASE(only_cpu_devices_share_their_memory) {
    const bool is_cpu = !getenv("OXCCL_SOC");
    int32_t can = -1;
    aclrtRunMode mode = ACL_DEVICE;
    OK(aclrtSetDevice(0) || aclrtDeviceCanAccessPeer(&can, 0, 1));
    EQUAL(can, is_cpu);
    EQUAL(aclrtDeviceEnablePeerAccess(1, 0), is_cpu ? 0 : ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    EQUAL(aclrtDeviceEnablePeerAccess(0, 0), BAD_HANDLE);
    OK(aclrtGetRunMode(&mode));
    EQUAL(mode, ACL_HOST);
}

CASE(the_version_is_that_of_the_interface) {
    aclCANNPackageVersion got;
    const bool is_cpu = !getenv("OXCCL_SOC");
    OK(setenv("OXCCL_HCOMM_VERSION", "90000000", 1));
    OK(aclsysGetCANNVersion(ACL_PKG_NAME_CANN, &got));
    CHECK(!strcmp(got.version, is_cpu ? "9.2.0" : "9.0.0") && !strcmp(got.majorVersion, "9"));
    CHECK(!strcmp(got.minorVersion, is_cpu ? "2" : "0") && !strcmp(got.releaseVersion, "0"));
    OK(aclsysGetCANNVersion(ACL_PKG_NAME_RUNTIME, &got));
    OK(aclsysGetCANNVersion(ACL_PKG_NAME_HCCL, &got));
    EQUAL(aclsysGetCANNVersion(ACL_PKG_NAME_DRIVER, &got), ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
}

int main(void) {
    /* As on a card, a list ends before anything that is not one of the 16 devices. */
    const struct {
        const char *list;
        int count;
    } lists[] = {{"15", 1},     {"0,1,2\r", 3}, {"1, 2,3", 1}, {"1,3,16,4", 2}, {"1,,2", 1},
                 {"", 0},       {"-1", 0},      {"2,1", -1},   {"1,1", -1}};
    for (int i = 0; i < LENGTH(lists); i++) {
        list = lists[i].list, expected_count = lists[i].count;
        RUN(count_visible_devices);
    }
    return run_cases();
}
