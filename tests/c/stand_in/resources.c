/* The host's calls on the stand-in: settings, the rank graph, resources and loading. */

#include "host.h"

#define PARA HCCL_E_PARA

/* Makes every rank that the topology has, and returns one. */
static HcclComm world(int rank) {
    int32_t devices[64];
    HcclComm comms[64];
    uint32_t count;
    OK(aclrtGetDeviceCount(&count));
    for (uint32_t device = 0; device < count; device++) {
        devices[device] = device;
    }
    OK(aclrtSetDevice(rank));
    OK(HcclCommInitAll(count, devices, comms));
    return comms[rank];
}

/* Each layer as "shape: own ranks / sizes / protocols of the links from `from` to `to`". */
static void check_graph(HcclComm comm, int from, int to, const char *expected) {
    char text[400], *end = text;
    uint32_t *layers, layer_count, *list, count;
    CommTopo shape;
    CommLink *links;
    OK(HcclRankGraphGetLayers(comm, &layers, &layer_count));
    for (const uint32_t *layer = layers; layer < layers + layer_count; layer++) {
        OK(HcclRankGraphGetTopoTypeByLayer(comm, *layer, &shape));
        OK(HcclRankGraphGetRanksByLayer(comm, *layer, &list, &count));
        end += sprintf(end, "[%d: %u-%u /", shape, list[0], list[count - 1]);
        OK(HcclRankGraphGetInstSizeListByLayer(comm, *layer, &list, &count));
        for (uint32_t i = 0; i < count; i++) {
            end += sprintf(end, " %u", list[i]);
        }
        end += sprintf(end, " /");
        OK(HcclRankGraphGetLinks(comm, *layer, from, to, &links, &count));
        for (uint32_t i = 0; i < count; i++) {
            static const char *names[] = {"HCCS", "ROCE", "PCIE", "SIO", "UB", "", "", "UBOE"};
            end += sprintf(end, " %s", names[links[i].linkAttr.linkProtocol]);
        }
        end += sprintf(end, "]");
    }
    CONTAINS(text, expected);
    EQUAL(strlen(text), strlen(expected));
}

static void a2_graph(void) {
    stand_in("A2", "3+5");
    const HcclComm comm = world(4);
    CONTAINS(aclrtGetSocName(), "Ascend910B");
    check_graph(comm, 4, 7, "[1: 3-7 / 3 5 / HCCS][0: 0-7 / 8 / ROCE]");
    check_graph(comm, 4, 0, "[1: 3-7 / 3 5 /][0: 0-7 / 8 / ROCE]");
}

static void a2_modules(void) {
    stand_in("A2", "1x2:2");
    check_graph(world(0), 0, 2, "[1: 0-3 / 4 / PCIE]");
}

static void a3_graph(void) {
    HcclComm comm, sub;
    HcclCommConfig config;
    EndpointDesc ends[2];
    uint32_t count = 2;
    stand_in("A3", "2x2x4");
    comm = world(4);
    CONTAINS(aclrtGetSocName(), "Ascend910_93");
    check_graph(comm, 4, 5,
                "[2: 4-7 / 4 4 4 4 / HCCS SIO][0: 0-7 / 8 8 / HCCS ROCE][0: 0-15 / 16 / ROCE]");
    check_graph(comm, 4, 9, "[2: 4-7 / 4 4 4 4 /][0: 0-7 / 8 8 /][0: 0-15 / 16 / ROCE]");
    OK(HcclRankGraphGetEndpointDesc(comm, 1, 0, &count, ends));
    CHECK(count == 2 && ends[1].protocol == ROCE && ends[1].loc.device.serverIdx == 1);
    REFUSED(HcclRankGraphGetRankSizeByLayer(comm, 3, &count), PARA, "netLayer", "0 to 2");

    /* A sub-communicator's ranks stay where they are. */
    HcclCommConfigInit(&config);
    OK(HcclCreateSubCommConfig(&comm, 3, (uint32_t[]){0, 4, 6}, 1, 1, &config, &sub));
    check_graph(sub, 1, 2, "[2: 1-2 / 1 2 / HCCS][0: 0-2 / 3 / HCCS ROCE]");
}

static void graph_of_950(void) {
    stand_in("950", "2x2x1");
    CONTAINS(aclrtGetSocName(), "Ascend950");
    check_graph(world(0), 0, 1, "[1: 0-0 / 1 1 1 1 /][0: 0-1 / 2 2 / UB][0: 0-3 / 4 / UBOE ROCE]");
}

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
    REFUSED(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 2, 40000, first), HCCL_E_UNAVAIL,
            "no resource", "notifies, of 65536");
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

static void threads_and_contexts_on_a3(void) { check_threads_and_contexts(false); }
static void threads_and_contexts_on_950(void) { check_threads_and_contexts(true); }

#define CONNECT(descs, count) HcclChannelAcquire(rank.comm, COMM_ENGINE_AICPU, descs, count, got)

static void channels(void) {
    ChannelHandle got[2];
    stand_in("A2", "2x2");
    const Rank rank = {.comm = world(0)};
    HcclChannelDesc descs[] = {describe(&rank, 1, HCCS), describe(&rank, 1, HCCS)};
    REFUSED(CONNECT(descs, 2), PARA, "asked for twice");
    OK(CONNECT(descs, 1));
    const ChannelHandle first = got[0];
    descs[1].channelProtocol = ROCE;
    OK(CONNECT(descs, 2));
    CHECK(got[0] == first && got[1] != first);
    descs[0].remoteRank = 2;
    REFUSED(CONNECT(descs, 1), PARA, "has no HCCS link with rank 2");
    descs[0].channelProtocol = UB;
    REFUSED(CONNECT(descs, 1), PARA, "A2 has no channels over UB_CTP");
    descs[1].notifyNum = 65;
    REFUSED(CONNECT(descs + 1, 1), PARA, "at most 64 notifies");
    descs[1].remoteRank = 0;
    REFUSED(CONNECT(descs + 1, 1), PARA, "no channel with rank 0");
    descs[1].header.magicWord = 0;
    REFUSED(CONNECT(descs + 1, 1), PARA, "HcclChannelDescInit");
}

static void a_950_needs_endpoints(void) {
    ChannelHandle got[1];
    stand_in("950", "1x3");
    const Rank rank = {.comm = world(0)};
    HcclChannelDesc desc = describe(&rank, 1, UB);
    OK(CONNECT(&desc, 1));
    desc.remoteRank = 2;
    REFUSED(CONNECT(&desc, 1), PARA, "remoteEndpoint");
}

static void settings(void) {
    HcclCommConfig config;
    HcclComm comm;
    HcclRootInfo info;
    int32_t number;
    void *buffer;
    uint64_t size;
    stand_in("A2", "1x1");
    setenv("OXCCL_HCOMM_VERSION", "80500000", 1);
    OK(aclsysGetVersionNum("hcomm", &number));
    EQUAL(number, 80500000);
    OK(HcclConfigGetInfo(comm = world(0), HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, 4, &number));
    OK(HcclGetHcclBuffer(comm, &buffer, &size));
    CHECK(number == HCCL_OP_EXPANSION_MODE_AI_CPU && size == 2 << 20);

    HcclCommConfigInit(&config);
    config.hcclBufferSize = 3, config.hcclOpExpansionMode = 3;
    OK(join_alone(&config, &comm));
    OK(HcclConfigGetInfo(comm, HCCL_CONFIG_TYPE_OP_EXPANSION_MODE, 4, &number));
    OK(HcclGetHcclBuffer(comm, &buffer, &size));
    CHECK(number == HCCL_OP_EXPANSION_MODE_AIV && size == 6 << 20);

    OK(HcclGetRootInfo(&info));
    REFUSED(HcclCommInitRootInfo(2, &info, 0, &comm), PARA, "OXCCL_TOPOLOGY has 1 devices");
}

static void ranks_that_disagree_about_the_buffer(void) {
    HcclCommConfig config;
    HcclRootInfo info;
    HcclComm comms[2];
    HcclResult failure;
    stand_in("A2", "1x2");
    HcclCommConfigInit(&config);
    config.hcclBufferSize = 2;
    OK(HcclGetRootInfo(&info));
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

static void a_rank_without_the_chip(void) {
    HcclRootInfo info;
    ChannelHandle got[1];
    OK(HcclGetRootInfo(&info));
    Rank rank = {.rank = fork() == 0};
    stand_in(rank.rank == 0 ? "A2" : "", "1x2");
    OK(aclrtSetDevice(rank.rank));
    OK(HcclCommInitRootInfo(2, &info, rank.rank, &rank.comm));
    join_pair(&(Operator){.rank = rank});
    const HcclChannelDesc desc = describe(&rank, 1, HCCS);
    REFUSED(CONNECT(&desc, 1), HCCL_E_UNAVAIL, "rank 1 is on another host, or runs without");
}

static void unknown_chip(void) {
    stand_in("310P", "1x1");
    REFUSED(aclInit(NULL), ACL_ERROR_INVALID_PARAM, "OXCCL_SOC", "A2, A3 or 950");
}

static void unknown_shape(void) {
    stand_in("A2", "2x512");
    REFUSED(aclInit(NULL), ACL_ERROR_INVALID_PARAM, "OXCCL_TOPOLOGY", "at most 512 devices");
}

static void without_a_chip(void) {
    ThreadHandle thread;
    aclrtBinHandle binary;
    REFUSED(HcclThreadAcquire(world(0), COMM_ENGINE_AICPU_TS, 1, 1, &thread), HCCL_E_NOT_SUPPORT,
            "set OXCCL_SOC");
    REFUSED(load("kernel.json", &binary), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "set OXCCL_SOC");
}

static void loading_and_arguments(void) {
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

int main(void) {
    RUN(a2_graph);
    RUN(a2_modules);
    RUN(a3_graph);
    RUN(graph_of_950);
    RUN(threads_and_contexts_on_a3);
    RUN(threads_and_contexts_on_950);
    RUN(channels);
    RUN(a_950_needs_endpoints);
    RUN(settings);
    RUN(ranks_that_disagree_about_the_buffer);
    RUN(a_rank_without_the_chip);
    RUN(unknown_chip);
    RUN(unknown_shape);
    RUN(without_a_chip);
    RUN(loading_and_arguments);
    return failures;
}
