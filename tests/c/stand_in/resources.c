/* The host's calls on the stand-in: settings, threads, contexts and loading. */

#include "host.h"

static void check_threads_and_contexts(bool is_950) {
    ThreadHandle first[200], second[2];
    ThreadConfig configs[2];
    void *made, *found = NULL;
    uint64_t size = 0;
    stand_in(is_950 ? "950" : "A3", "1x1");
    const HcclComm comm = world(0);
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 1, first));
    OK(ThreadConfigInit(configs, 2));
    OK(HcclThreadAcquireWithConfig(comm, COMM_ENGINE_AICPU, 2, THREAD_TYPE_TS, configs, second));
    EQUAL(first[0] == second[0], is_950);
    EQUAL(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 200, 1, first),
          is_950 ? 0 : HCCL_E_UNAVAIL);
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 185 - is_950, first));
    REFUSED(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 186 - is_950, first), HCCL_E_MEMORY,
            "no resource", is_950 ? "at most 184 notifies" : "at most 185 notifies");
    REFUSED(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 0, 1, first), PARA, "threadNum");
    REFUSED(HcommThreadNotifyWaitOnThread(second[0], 0, 0), PARA, "the host gives it a task");

    EQUAL(HcclEngineCtxGet(comm, "tag", COMM_ENGINE_AICPU, &found, &size),
          is_950 ? HCCL_E_NOT_FOUND : PARA);
    CHECK(!found && size == 0 && !aclGetRecentErrMsg());
    OK(HcclEngineCtxCreate(comm, "tag", COMM_ENGINE_AICPU, 8, &made));
    REFUSED(HcclEngineCtxCreate(comm, "tag", COMM_ENGINE_AICPU, 8, &found), PARA, "already has");
    OK(HcclEngineCtxCreate(comm, "tag", COMM_ENGINE_CPU, 8, &found));
    OK(HcclEngineCtxCopy(comm, COMM_ENGINE_AICPU, "tag", "abc", 4, 4));
    REFUSED(HcclEngineCtxCopy(comm, COMM_ENGINE_AICPU, "tag", "abc", 4, 5), PARA, "pass the 8");
    OK(HcclEngineCtxGet(comm, "tag", COMM_ENGINE_AICPU, &found, &size));
    CHECK(found == made && size == 8 && strcmp((char *)found + 4, "abc") == 0);
    OK(HcclEngineCtxDestroy(comm, "tag", COMM_ENGINE_AICPU));
    CHECK(HcclEngineCtxGet(comm, "tag", COMM_ENGINE_AICPU, &found, &size) != 0);

    OK(HcclCommDestroy(comm));
    REFUSED(HcommThreadNotifyWaitOnThread(second[0], 0, 0), PARA, "destroyed");
}

CASE(threads_and_contexts_on_a3) { check_threads_and_contexts(false); }
CASE(threads_and_contexts_on_950) { check_threads_and_contexts(true); }

CASE(settings) {
    HcclComm comm;
    int32_t number;
    void *buffer;
    uint64_t size;
    stand_in("A2", "1x1");
    setenv("OXCCL_HCOMM_VERSION", "90100000", 1);
    OK(aclsysGetVersionNum("hcomm", &number));
    EQUAL(number, 90100000);
    OK(HcclConfigGetInfo(comm = world(0), HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, 4, &number));
    OK(HcclGetHcclBuffer(comm, &buffer, &size));
    CHECK(number == HCCL_OP_EXPANSION_MODE_AI_CPU && size == 2 << 20);

    HcclCommConfig config = new_config();
    config.hcclBufferSize = 3, config.hcclOpExpansionMode = 3;
    OK(join_alone(&config, &comm));
    OK(HcclConfigGetInfo(comm, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, 4, &number));
    OK(HcclGetHcclBuffer(comm, &buffer, &size));
    CHECK(number == HCCL_OP_EXPANSION_MODE_AIV && size == 6 << 20);

    HcclRootInfo info = new_root_info();
    REFUSED(HcclCommInitRootInfo(2, &info, 0, &comm), PARA, "OXCCL_TOPOLOGY has 1 devices");
}

CASE(ranks_that_disagree_about_the_buffer) {
    HcclComm comms[2];
    HcclResult failure;
    stand_in("A2", "1x2");
    HcclCommConfig config = new_config();
    config.hcclBufferSize = 2;
    HcclRootInfo info = new_root_info();
    OK(HcclGroupStart());
    OK(aclrtSetDevice(0));
    OK(HcclCommInitRootInfo(2, &info, 0, &comms[0]));
    OK(aclrtSetDevice(1));
    REFUSED(HcclCommInitRootInfoConfig(2, &info, 1, &config, &comms[1]), PARA,
            "HCCL buffers of 4 MiB, and another does not");
    OK(HcclGroupEnd());
    OK(HcclGetCommAsyncError(comms[0], &failure));
    EQUAL(failure, PARA);
}

static void refuses_mode(const char *soc, const char *mode) {
    HcclComm comm;
    stand_in(soc, "1x1");
    setenv("HCCL_OP_EXPANSION_MODE", mode, 1);
    OK(aclrtSetDevice(0));
    REFUSED(HcclCommInitAll(1, (int32_t[]){0}, &comm), PARA, "HCCL_OP_EXPANSION_MODE", mode);
}

CASE(a_950_has_no_host_mode) { refuses_mode("950", "HOST_TS"); }
CASE(an_a3_has_no_ccu_mode) { refuses_mode("A3", "CCU_MS"); }

CASE(unknown_chip) {
    stand_in("310P", "1x1");
    REFUSED(aclInit(NULL), ACL_ERROR_INVALID_PARAM, "OXCCL_SOC", "A2, A3 or 950");
}

CASE(unknown_shape) {
    stand_in("A2", "2x512");
    REFUSED(aclInit(NULL), ACL_ERROR_INVALID_PARAM, "OXCCL_TOPOLOGY", "at most 512 devices");
}

CASE(without_a_chip) {
    ThreadHandle thread;
    aclrtBinHandle binary;
    REFUSED(HcclThreadAcquire(world(0), COMM_ENGINE_AICPU_TS, 1, 1, &thread), HCCL_E_NOT_SUPPORT,
            "set OXCCL_SOC");
    REFUSED(load("kernel.json", &binary), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "set OXCCL_SOC");
}

CASE(loading_and_arguments) {
    static char large[64 << 10];
    const int invalid = ACL_ERROR_RT_PARAM_INVALID;
    aclrtBinHandle binary;
    aclrtFuncHandle function;
    aclrtArgsHandle arguments;
    aclrtParamHandle parameter;
    stand_in("A2", "1x1");
    OK(aclrtSetDevice(0));
    REFUSED(load("absent.json", &binary), invalid, "absent.json", "No such file");
    REFUSED(load("libkernel.so", &binary), invalid, "cannot be loaded", "line 1");
    OK(load("kernel.json", &binary));
    REFUSED(aclrtBinaryGetFunction(binary, "RunBody", &function), invalid, "no kernel \"RunBody\"");
    OK(aclrtBinaryGetFunction(binary, "Launch", &function));
    REFUSED(aclrtKernelArgsInit(binary, &arguments), invalid, "funcHandle");
    OK(aclrtKernelArgsInit(function, &arguments));
    OK(aclrtKernelArgsAppend(arguments, large, sizeof large, &parameter));
    REFUSED(aclrtKernelArgsAppend(arguments, large, 1, &parameter), invalid, "65536 bytes");
    REFUSED(aclrtLaunchKernelWithConfig(function, 1, NULL, NULL, arguments, NULL), invalid,
            "finalised");
}

int main(void) { return run_cases(); }
