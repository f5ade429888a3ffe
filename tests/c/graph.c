/* Graph mode's look-up, tags and sizing. Its results and validation are tested with the others'. */

#include "check.h"

CASE(groups_are_found_on_the_current_device) {
    char name[COMM_NAME_MAX_LENGTH];
    HcclComm found;
    Rank *ranks = new_ranks(2);
    OK(HcclGetCommName(ranks[0].comm, name));
    for (int rank = 0; rank < 2; rank++) {
        OK(aclrtSetDevice(rank));
        OK(HcomGetCommHandleByGroup(name, &found));
        CHECK(found == ranks[rank].comm);
    }
    EQUAL(HcomGetCommHandleByGroup(NULL, &found), HCCL_E_PTR);
    EQUAL(HcomGetCommHandleByGroup(name, NULL), HCCL_E_PTR);
    EQUAL(HcomGetCommHandleByGroup("hccl_world_group", &found), HCCL_E_PTR);
    OK(aclrtSetDevice(2));
    EQUAL(HcomGetCommHandleByGroup(name, &found), HCCL_E_NOT_FOUND);
}

static HcclResult tagged(const Rank *rank, const char *tag) {
    static int32_t value;
    char name[COMM_NAME_MAX_LENGTH], scratch[8];
    void *streams[] = {rank->stream};
    OK(HcclGetCommName(rank->comm, name));
    return HcclBroadcastGraphMode(&value, 1, INT32, 0, name, rank->stream, tag, streams, 1, scratch,
                                  sizeof scratch);
}

CASE(tags_hold_191_bytes_and_are_always_logged) {
    Rank rank;
    char tag[193] = {0};
    make_ranks(1, &rank);
    REFUSED(tagged(&rank, tag), HCCL_E_PARA, "parameter[tag]");
    memset(tag, 't', 192);
    REFUSED(tagged(&rank, tag), HCCL_E_PARA, "parameter[tag]");
    tag[191] = 0;
    capture_log();
    OK(tagged(&rank, tag));
    CONTAINS(logged(), "Entry-HcclBroadcastGraphMode:", tag, "Exit-HcclBroadcastGraphMode:");
    synchronize(&rank);
}

static OpParamGraphMode *describe(const char *type, uint64_t count) {
    const uint64_t buffer_size = 200 << 20;
    const uint32_t ranks = 4;
    OpParamGraphMode *param;
    OK(HcclCreateOpParamGraphMode(&param));
    OK(HcclSetOpParamGraphModeOpType(param, type));
    OK(HcclSetOpParamGraphModeDataCount(param, &count));
    OK(HcclSetOpParamGraphModeDataType(param, INT32));
    OK(HcclSetOpParamGraphModeRankSize(param, &ranks));
    OK(HcclSetOpParamGraphModeHCCLBufferSize(param, &buffer_size));
    OK(HcclSetAivSelectOpParamGraphMode(param, 8));
    return param;
}

static uint32_t count_tasks(const char *type, uint64_t count) {
    CONTEXT("%s", type);
    OpParamGraphMode *param = describe(type, count);
    uint32_t tasks[2] = {0};
    for (int offline = 0; offline < 2; offline++) {
        uint64_t bytes = 1;
        uint32_t streams = 1, cores = 1;
        OK((offline ? HcclCalcOpResOfflineGraphMode : HcclCalcOpResOnlineGraphMode)(
            param, &bytes, &streams, &tasks[offline], &cores));
        CHECK(bytes == 0 && streams == 0 && cores == 0);
    }
    EQUAL(tasks[0], tasks[1]);
    OK(HcclDestroyOpParamGraphMode(param));
    return tasks[0];
}

CASE(calls_need_only_tasks) {
    const char *types[] = {"HcomAllReduce", "HcomReduce", "HcomAllToAllV"};
    for (int i = 0; i < LENGTH(types); i++) {
        CHECK(count_tasks(types[i], 1024) > 0);
    }
    CHECK(count_tasks("HcomAllReduce", 1 << 28) > count_tasks("HcomAllReduce", 1024));
}

CASE(sizing_refuses_bad_arguments) {
    OpParamGraphMode *param = describe("HcomAllReduce", 1), *stale = describe("HcomReduce", 1);
    uint64_t wide = 1;
    uint32_t n = 1;
    OK(HcclDestroyOpParamGraphMode(stale));
    OpParamGraphMode *bad[] = {NULL, stale, (void *)&wide, (void *)1};
    for (int i = 0; i < LENGTH(bad); i++) {
        CONTEXT("handle %d", i);
        const HcclResult status = bad[i] ? HCCL_E_PARA : HCCL_E_PTR;
        EQUAL(HcclSetOpParamGraphModeOpType(bad[i], "HcomReduce"), HCCL_E_PARA);
        EQUAL(HcclSetOpParamGraphModeDataCount(bad[i], &wide), HCCL_E_PARA);
        EQUAL(HcclSetOpParamGraphModeDataType(bad[i], INT32), HCCL_E_PARA);
        EQUAL(HcclSetOpParamGraphModeRankSize(bad[i], &n), HCCL_E_PARA);
        EQUAL(HcclSetOpParamGraphModeHCCLBufferSize(bad[i], &wide), HCCL_E_PARA);
        EQUAL(HcclSetAivSelectOpParamGraphMode(bad[i], 1), HCCL_E_PARA);
        EQUAL(HcclCalcOpResOnlineGraphMode(bad[i], &wide, &n, &n, &n), status);
        EQUAL(HcclCalcOpResOfflineGraphMode(bad[i], &wide, &n, &n, &n), status);
        EQUAL(HcclDestroyOpParamGraphMode(bad[i]), HCCL_E_PARA);
    }
    EQUAL(HcclCreateOpParamGraphMode(NULL), HCCL_E_PARA);
    EQUAL(HcclSetOpParamGraphModeOpType(param, NULL), HCCL_E_PARA);
    EQUAL(HcclSetOpParamGraphModeDataCount(param, NULL), HCCL_E_PARA);
    EQUAL(HcclSetOpParamGraphModeRankSize(param, NULL), HCCL_E_PARA);
    EQUAL(HcclSetOpParamGraphModeHCCLBufferSize(param, NULL), HCCL_E_PARA);
    EQUAL(HcclCalcOpResOnlineGraphMode(param, NULL, &n, &n, &n), HCCL_E_PTR);
    EQUAL(HcclCalcOpResOnlineGraphMode(param, &wide, NULL, &n, &n), HCCL_E_PTR);
    EQUAL(HcclCalcOpResOnlineGraphMode(param, &wide, &n, NULL, &n), HCCL_E_PTR);
    EQUAL(HcclCalcOpResOnlineGraphMode(param, &wide, &n, &n, NULL), HCCL_E_PTR);
}

int main(void) { return run_cases(); }
