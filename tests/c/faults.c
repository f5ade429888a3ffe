/* Faults that show only after a call was queued, and a bad environment. */

#include "check.h"

static HcclResult async_error(const Rank *rank) {
    HcclResult error = HCCL_E_RESERVED;
    OK(HcclGetCommAsyncError(rank->comm, &error));
    return error;
}

/* The stream reports the failure once, and the communicator from then on. */
static void check_failed(const Rank *rank, HcclResult status, const char *code) {
    int32_t value = 0;
    REFUSED(aclrtSynchronizeStream(rank->stream), ACL_ERROR_RT_AICPU_EXCEPTION, code);
    OK(aclrtSynchronizeStream(rank->stream));
    EQUAL(async_error(rank), status);
    EQUAL(sum(&value, rank), status);
    OK(HcclCommDestroy(rank->comm));
}

/* Rank 0 sums one int32, and rank 1 does this. */
static void disagree(uint64_t count, HcclDataType type, HcclReduceOp op) {
    CONTEXT("count %d, type %d, operator %d", (int)count, type, op);
    int32_t values[2][2] = {0};
    Rank *ranks = new_ranks(2);
    /* Agreeing once must not turn the comparison off. */
    check_usable(ranks);
    EQUAL(async_error(ranks), HCCL_SUCCESS);
    OK(sum(values[0], &ranks[0]));
    OK(HcclAllReduce(values[1], values[1], count, type, op, ranks[1].comm, ranks[1].stream));
    check_failed(&ranks[0], HCCL_E_PARA, "EI0005");
    check_failed(&ranks[1], HCCL_E_PARA, "EI0005");
}

CASE(ranks_disagree) {
    disagree(2, INT32, SUM);
    disagree(1, HCCL_DATA_TYPE_FP32, SUM);
    disagree(1, INT32, HCCL_REDUCE_MAX);
}

CASE(only_one_rank_is_empty) { disagree(0, INT32, SUM); }

CASE(two_roots_of_a_last_broadcast) {
    int32_t values[2] = {0};
    Rank *ranks = new_ranks(2);
    for (int root = 0; root < 2; root++) {
        OK(HcclBroadcast(&values[root], 1, INT32, root, ranks[root].comm, ranks[root].stream));
    }
    synchronize(ranks);
    REFUSED(HcclCommDestroy(ranks[0].comm), HCCL_E_PARA, "EI0005", "root");
    REFUSED(HcclCommDestroy(ranks[1].comm), HCCL_E_PARA, "EI0005", "root");
}

CASE(a_peer_leaves) {
    int32_t value = 0;
    Rank *ranks = new_ranks(2);
    OK(sum(&value, ranks));
    OK(HcclCommDestroy(ranks[1].comm));
    check_failed(ranks, HCCL_E_REMOTE, "rank 1");
}

CASE(a_peer_never_calls) {
    OK(setenv("HCCL_EXEC_TIMEOUT", "0.05", 1));
    Rank *ranks = new_ranks(2);
    OK(HcclBarrier(ranks[0].comm, ranks[0].stream));
    while (async_error(ranks) == HCCL_SUCCESS) {
        usleep(1000);
    }
    check_failed(ranks, HCCL_E_TIMEOUT, "EI0002");
}

CASE(the_configured_timeout_beats_the_environment) {
    Rank ranks[2];
    OK(setenv("HCCL_EXEC_TIMEOUT", "0", 1));
    HcclCommConfig config = new_config();
    config.hcclExecTimeOut = 1;
    OK(aclrtSetDevice(0));
    HcclRootInfo info = new_root_info();
    OK(aclrtCreateStream(&ranks[0].stream));
    OK(HcclGroupStart());
    for (int rank = 0; rank < 2; rank++) {
        OK(aclrtSetDevice(rank));
        OK(HcclCommInitRootInfoConfig(2, &info, rank, &config, &ranks[rank].comm));
    }
    OK(HcclGroupEnd());
    OK(HcclBarrier(ranks[0].comm, ranks[0].stream));
    check_failed(ranks, HCCL_E_TIMEOUT, "EI0002");
}

CASE(a_peer_never_joins) {
    HcclComm comm;
    OK(setenv("HCCL_CONNECT_TIMEOUT", "1", 1));
    OK(aclrtSetDevice(0));
    HcclRootInfo info = new_root_info();
    REFUSED(HcclCommInitRootInfo(2, &info, 0, &comm), HCCL_E_TIMEOUT, "EI0006");
}

CASE(a_sub_communicator_that_timed_out_can_be_made_again) {
    Rank world[2], pair[2];
    uint32_t both[] = {0, 1};
    int32_t value = 0;
    OK(setenv("HCCL_CONNECT_TIMEOUT", "2", 1));
    HcclCommConfig config = new_config();
    make_ranks(2, world);
    pair[0] = world[0], pair[1] = world[1];
    OK(HcclCreateSubCommConfig(&world[0].comm, 2, both, 1, 0, &config, &pair[0].comm));
    const HcclResult status = sum(&value, &pair[0]);
    CHECK(status != HCCL_SUCCESS || aclrtSynchronizeStream(pair[0].stream) != ACL_SUCCESS);
    OK(HcclCommDestroy(pair[0].comm));
    for (int rank = 0; rank < 2; rank++) {
        OK(HcclCreateSubCommConfig(&world[rank].comm, 2, both, 1, rank, &config, &pair[rank].comm));
    }
    check_usable(pair);
}

CASE(the_environment_is_checked_before_the_pointers) {
    HcclComm comm;
    OK(setenv("HCCL_BUFFSIZE", "lots", 1));
    OK(aclrtSetDevice(0));
    REFUSED(HcclCommInitAll(1, (int32_t[]){0}, &comm), HCCL_E_PARA, "EI0001", "HCCL_BUFFSIZE",
            "lots");
    REFUSED(HcclReduce(NULL, NULL, 1, INT32, SUM, 0, NULL, NULL), HCCL_E_PARA, "EI0001");
}

int main(void) { return run_cases(); }
