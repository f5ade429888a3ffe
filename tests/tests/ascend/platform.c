/* The operator library on the stand-in: its fallbacks, graph mode, limits and failures. */

#include "pair.h"

static void falls_back(const char *soc, const char *name, const char *value, const char *reason) {
    setenv(name, value, 1);
    start(soc);
    all_reduce(INT32, SUM, 5);
    all_reduce(INT32, SUM, 5);
    RAN(0, 2 * SIZE);
    said_once(reason);
}

CASE(an_old_hcomm) {
    falls_back("A3", "OXCCL_HCOMM_VERSION", "80500000", "before 9.0.0");
}

#define MODE(soc, mode)                                                             \
    CASE(mode_##mode) {                                                             \
        falls_back(soc, "HCCL_OP_EXPANSION_MODE", #mode, "mode is " #mode ", not"); \
    }
MODE("A2", HOST)
MODE("A3", HOST_TS)
MODE("A3", AIV)
MODE("950", CCU_MS)
MODE("950", CCU_SCHED)

CASE(a_type_or_operator_that_the_chip_cannot_reduce) {
    start("A3");
    all_reduce(HCCL_DATA_TYPE_INT64, SUM, 5);
    said_once("no sum of int64");
    all_reduce(INT32, HCCL_REDUCE_PROD, 6);
    said_once("no prod of int32");
    RAN(0, 2 * SIZE);
    all_reduce(INT32, SUM, 5);
    RAN(SIZE, 2 * SIZE);
}

CASE(a_stream_under_capture) {
    start("A3");
    int32_t *values[SIZE];
    aclmdlRI models[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        OK(aclmdlRICaptureBegin(self->stream, ACL_MODEL_RI_CAPTURE_MODE_RELAXED));
        OK(sum(values[rank] = filled(rank + 2), self));
        OK(aclmdlRICaptureEnd(self->stream, &models[rank]));
        OK(aclmdlRIExecuteAsync(models[rank], self->stream));
    }
    synchronize(ranks);
    EQUAL(values[1][0], 5);
    RAN(0, SIZE);
    said_once("being captured");
    all_reduce(INT32, SUM, 5);
    RAN(SIZE, SIZE);
}

CASE(a_variable_asks_for_the_kernel_in_any_mode) {
    setenv("HCCL_OP_EXPANSION_MODE", "AIV", 1);
    setenv("OXCCL_FORCE_KERNEL", "1", 1);
    start("A2");
    all_reduce(INT32, SUM, 5);
    RAN(SIZE, 0);
}

CASE(a_950_falls_back_to_the_public_operator) {
    falls_back("950", "HCCL_OP_EXPANSION_MODE", "AIV", "mode is AIV");
    EQUAL(counts().innerCalls, 0);
}

CASE(a_950_that_cannot_join_a_thread) {
    setenv("OXCCL_HCOMM_VERSION", "90000000", 1);
    start("950");
    all_reduce(HCCL_DATA_TYPE_INT64, SUM, 5);
    said_once("no sum of int64");
    all_reduce(INT32, SUM, 5);
    RAN(SIZE, SIZE);
}

CASE(several_queue_pairs) {
    setenv("OXCCL_TOPOLOGY", "2x1", 1);
    falls_back("A2", "HCCL_RDMA_QPS_PER_CONNECTION", "4", "QPS_PER_CONNECTION is above 1");
}

CASE(two_modules_with_no_link_between) {
    falls_back("A2", "OXCCL_TOPOLOGY", "1x1:1", "no link that the kernel can use joins ranks 0 and 1");
}

CASE(one_rank_needs_no_threads_and_no_launch) {
    start("A3");
    Rank alone = *as(0);
    int32_t *from = filled(7), *to = filled(0);
    OK(join_alone(NULL, &alone.comm));
    OK(HcclAllReduce(from, to, COUNT, INT32, SUM, alone.comm, alone.stream));
    OK(aclrtSynchronizeStream(alone.stream));
    CHECK(to[COUNT - 1] == 7 && to[COUNT] == 0);
    /* The one acquisition is of the context by which the library knows the communicator. */
    CHECK(counts().kernels == 0 && counts().acquisitions == 1);
    RAN(0, 0);
}

CASE(one_thread_cannot_make_both_first_calls) {
    start("A3");
    EQUAL(sum(filled(1), as(0)), HCCL_E_TIMEOUT);
    CONTAINS(logged(), "give each rank a thread of its own");
}

CASE(the_barrier_falls_back_too) {
    setenv("HCCL_OP_EXPANSION_MODE", "HOST", 1);
    start("A2");
    for (int rank = 0; rank < SIZE; rank++) {
        OK(HcclBarrier(as(rank)->comm, ranks[rank].stream));
    }
    synchronize(ranks);
    RAN(0, SIZE);
}

CASE(graph_mode_runs_the_kernel_or_nothing) {
    start("A3");
    acquaint(ranks);
    int32_t *values[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        values[rank] = filled(rank + 2);
        EQUAL(graph_sum(values[rank], HCCL_DATA_TYPE_INT64, self), HCCL_E_NOT_SUPPORT);
        OK(graph_sum(values[rank], INT32, self));
    }
    synchronize(ranks);
    EQUAL(values[0][COUNT - 1], 5);
    RAN(SIZE, 0);
    CONTAINS(logged(), "graph mode has only the kernel", "no sum of int64");
}

CASE(graph_mode_runs_on_what_sizing_asks_for_and_refuses_more) {
    start("A3");
    acquaint(ranks);
    OpParamGraphMode *param;
    uint64_t bytes = 1;
    uint32_t size = 4096, streams = 1, tasks, cores = 1;
    OK(HcclCreateOpParamGraphMode(&param) || HcclSetOpParamGraphModeOpType(param, "HcomAllReduce"));
    OK(HcclSetOpParamGraphModeDataType(param, INT32));
    OK(HcclSetOpParamGraphModeRankSize(param, &size));
    OK(HcclCalcOpResOnlineGraphMode(param, &bytes, &streams, &tasks, &cores));
    OK(HcclDestroyOpParamGraphMode(param));
    CHECK(bytes == 0 && streams == 0 && cores == 0 && tasks > 0);

    int32_t *values[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        char name[128];
        void *other, *scratch = filled(0), *own = values[rank] = filled(rank + 2);
        OK(HcclGetCommName(self->comm, name) || aclrtCreateStream(&other));
#define OFFER(...) \
    HcclAllReduceGraphMode(own, own, COUNT, INT32, SUM, name, self->stream, "node", __VA_ARGS__)
        EQUAL(OFFER(&other, 1, NULL, 0), HCCL_E_NOT_SUPPORT);
        CONTAINS(logged(), "parameter[streamCount]");
        EQUAL(OFFER(NULL, 0, scratch, 512), HCCL_E_NOT_SUPPORT);
        CONTAINS(logged(), "parameter[scratchMemSize]");
        OK(OFFER(&other, streams, scratch, bytes));
    }
    synchronize(ranks);
    EQUAL(values[0][COUNT - 1], 5);
    RAN(SIZE, 0);
}

/* The operators that the Rust tests, which make one call on all ranks, leave out. */
static void messages_and_a_count_matrix(const char *soc, const char *shape) {
    setenv("OXCCL_TOPOLOGY", shape, 1);
    start(soc);
    acquaint(ranks);
    const uint64_t matrix[] = {1, 2, 3, 4};
    int32_t *own[SIZE], *got[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        own[rank] = filled(rank + 2), got[rank] = filled(0);
        OK(HcclAlltoAllVC(own[rank], matrix, INT32, got[rank], INT32, self->comm, self->stream));
        OK((rank ? HcclRecv : HcclSend)(own[rank], COUNT, INT32, !rank, self->comm, self->stream));
    }
    synchronize(ranks);
    const int32_t expected[SIZE][7] = {{2, 3, 3, 3, 0, 0, 0}, {2, 2, 3, 3, 3, 3, 0}};
    CHECK(!memcmp(got[0], expected[0], 28) && !memcmp(got[1], expected[1], 28));
    EQUAL(own[1][COUNT - 1], 2);
    EQUAL(own[1][COUNT], 3);
    RAN(2 * SIZE, 0);
}

#define MESSAGES(soc, shape) \
    CASE(messages_##soc##_##shape) { messages_and_a_count_matrix(#soc, #shape); }
MESSAGES(A2, 1x2)
MESSAGES(A2, 2x1)
MESSAGES(A3, 1x2)
MESSAGES(A3, 2x1x1)
MESSAGES(950, 1x2)
MESSAGES(950, 2x1)

/* The batch has more items than a launch takes, and each lane more tasks than its queue holds. */
CASE(a_long_batch) {
    enum { ITEMS = 4000 };
    start("A2");
    acquaint(ranks);
    static HcclSendRecvItem items[ITEMS];
    int32_t *got[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        int32_t *own = filled(rank + 2);
        got[rank] = filled(0);
        for (int index = 0; index < ITEMS; index++) {
            int32_t *buffer = (index % 2 ? got[rank] : own) + index / 2;
            items[index] =
                (HcclSendRecvItem){index % 2 ? HCCL_RECV : HCCL_SEND, buffer, 1, INT32, !rank};
        }
        OK(HcclBatchSendRecv(items, ITEMS, self->comm, self->stream));
    }
    synchronize(ranks);
    for (int index = 0; index < ITEMS / 2; index++) {
        CHECK(got[0][index] == 3 && got[1][index] == 2);
    }
    RAN(SIZE, 0);
}

/* The peer is later than an A3 waits for room in a queue. */
CASE(a_call_of_more_tasks_than_a_queue_holds) {
    const size_t count = 30 << 20;
    setenv("OXCCL_FULL_QUEUE_SECONDS", "1", 1);
    start("A3");
    acquaint(ranks);
    int32_t *values[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        OK(aclrtMalloc((void **)&values[rank], 4 * count * SIZE, ACL_MEM_MALLOC_HUGE_FIRST));
        values[rank][rank * count + count - 1] = rank + 2;
        sleep(3 * rank);
        OK(HcclAllGather(values[rank] + rank * count, values[rank], count, INT32, self->comm,
                         self->stream));
    }
    synchronize(ranks);
    CHECK(values[0][2 * count - 1] == 3 && values[1][count - 1] == 2);
    CHECK(counts().tasks > SIZE * 2048);
}

CASE(overlapping_buffers_are_refused_in_hccls_words) {
    start("A3");
    int32_t *values = filled(1);
    const Rank *self = as(0);
    REFUSED(HcclAllReduce(values, values + 1, COUNT, INT32, SUM, self->comm, self->stream),
            HCCL_E_PARA, "EI0003", "overlapping");
    CONTAINS(logged(), "EI0003", "overlapping");
    all_reduce(INT32, SUM, 5);
}

CASE(a_new_communicator_may_have_the_name_of_an_old_one) {
    start("A3");
    uint64_t acquired[4];
    for (int round = 0; round < 4; round++) {
        const uint64_t before = counts().acquisitions;
        all_reduce(INT32, SUM, 5);
        acquired[round] = counts().acquisitions - before;
        for (int rank = 0; rank < SIZE; rank++) {
            OK(HcclCommDestroy(as(rank)->comm) || aclrtDestroyStream(ranks[rank].stream));
            OK(round % 2 ? aclrtResetDevice(rank) : 0);
        }
        make_ranks(SIZE, ranks);
    }
    /* Each device loads the kernel when it is first used, and again after a reset. */
    CHECK(acquired[0] == acquired[1] + SIZE && acquired[1] > 0);
    CHECK(acquired[2] == acquired[0] && acquired[3] == acquired[1]);
}

CASE(errors_reach_an_older_error_manager) {
    setenv("OXCCL_HCOMM_VERSION", "90000000", 1);
    start("A3");
    REFUSED(sum(NULL, as(0)), HCCL_E_PTR, "EU0000", "sendBuf");
}

CASE(a_missing_kernel_is_named) {
    setenv("ASCEND_HOME_PATH", "/no/such/toolkit", 1);
    start("A3");
    EQUAL(sum(filled(1), as(0)), HCCL_E_RUNTIME);
    CONTAINS(logged(), "cannot load the kernel by /no/such/toolkit/opp/vendors/oxccl");
}

int main(void) { return run_cases(); }
