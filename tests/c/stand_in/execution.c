/* Kernels that are right, and when the stand-in runs their tasks. */

#include "host.h"

#define I32_SUM HCOMM_DATA_TYPE_INT32, HCOMM_REDUCE_SUM

/* Each of these leaves the sum of both inputs in the output. */
static int pulls(const Call *call) {
    COPY(call->own, call->input);
    COPY(call->output, call->input);
    RECORD(READY);
    WAIT(READY);
    TRY(HcommReadReduceOnThread(call->main, call->channel, call->output, call->remote, COUNT,
                                I32_SUM));
    RECORD(DONE);
    WAIT(DONE);
    return 0;
}

/* The last pair of notifies is the answer, after which the source can be used again. */
static int pushes(const Call *call) {
    COPY(call->own, call->input);
    RECORD(READY);
    WAIT(READY);
    WRITE(call->remote + COUNT, call->own);
    RECORD(DONE);
    WAIT(DONE);
    COPY(call->output, call->own + COUNT);
    TRY(HcommLocalReduceOnThread(call->main, call->output, call->input, COUNT, I32_SUM));
    RECORD(SPARE);
    WAIT(SPARE);
    return 0;
}

static int pushes_and_reduces(const Call *call) {
    COPY(call->own, call->input);
    RECORD(READY);
    WAIT(READY);
    TRY(HcommWriteReduceOnThread(call->main, call->channel, call->remote, call->input, COUNT,
                                 I32_SUM));
    RECORD(DONE);
    WAIT(DONE);
    COPY(call->output, call->own);
    return 0;
}

static int pushes_with_notify(const Call *call) {
    COPY(call->own, call->input);
    RECORD(READY);
    WAIT(READY);
    TRY(HcommWriteReduceWithNotifyOnThread(call->main, call->channel, call->remote, call->input,
                                           COUNT, HCOMM_DATA_TYPE_UINT32, HCOMM_REDUCE_SUM, DONE));
    WAIT(DONE);
    COPY(call->output, call->own);
    return 0;
}

static int pushes_a_batch(const Call *call) {
    int32_t *const there = call->remote;
    const HcommBatchTransferDesc batch[] = {
        {HCOMM_TRANSFER_TYPE_WRITE_WITH_NOTIFY,
         .transferInfo.writeWithNotify = {BYTES, there, call->input, SPARE}},
        {HCOMM_TRANSFER_TYPE_WRITE_REDUCE_WITH_NOTIFY,
         .transferInfo.writeReduceWithNotify = {COUNT, there + COUNT, call->input, HCOMM_REDUCE_SUM,
                                                HCOMM_DATA_TYPE_INT32, DONE}},
    };
    COPY(call->own + COUNT, call->input);
    RECORD(READY);
    WAIT(READY);
    TRY(HcommBatchTransferOnThread(call->main, call->channel, batch, LENGTH(batch)));
    WAIT(SPARE);
    WAIT(DONE);
    COPY(call->output, call->own + COUNT);
    return 0;
}

static int adds_in_software(const Call *call) {
    COPY(call->own, call->input);
    RECORD(READY);
    WAIT(READY);
    READ(call->output, call->remote);
    RECORD(DONE);
    WAIT(DONE);
    TRY(HcommBatchModeEnd("test"));
    TRY(HcommBatchModeStart("test"));
    TRY(HcommThreadJoin(call->main, HANG_SECONDS));
    for (int i = 0; i < COUNT; i++) {
        call->output[i] += call->input[i];
    }
    return 0;
}

static void check_sum(Operator *self) {
    OK(aclrtSynchronizeStream(self->rank.stream));
    for (int i = 0; i < COUNT; i++) {
        EQUAL(self->call.output[i], 3000 + 2 * i);
        self->call.output[i] = 0;
    }
}

/* Several calls, with all of one rank's queued before the other's first. */
static void sums(CommProtocol protocol, Body *body) {
    make_pair(protocol);
    for (int call = 0; call < 8; call++) {
        launch(&pair[call / 4], body);
    }
    check_sum(&pair[0]);
    check_sum(&pair[1]);
    OK(HcclCommDestroy(pair[0].rank.comm));
    OK(HcclCommDestroy(pair[1].rank.comm));
}

CASE(on_a2) {
    stand_in("A2", "2x1");
    sums(ROCE, pushes);
}

CASE(on_a3) {
    stand_in("A3", "1x2");
    sums(HCCS, pulls);
    sums(COMM_PROTOCOL_SIO, pushes_and_reduces);
}

CASE(on_950) {
    stand_in("950", "2x1");
    sums(UB, pulls);
    sums(UB, pushes_with_notify);
    sums(UB, pushes_a_batch);
    sums(UB, adds_in_software);
}

/* Neither destroys its communicator, and one starts later than a deadlock takes to be reported. */
CASE(in_processes) {
    stand_in("A3", "2x1");
    Operator *self = fork_pair(ROCE);
    for (int call = 0; call < 20; call++) {
        sleep(call == 1 && self->rank.rank == 1 ? 3 : 0);
        launch(self, pushes);
        check_sum(self);
    }
    join_pair(self);
}

static int32_t peek(const int32_t *value) { return __atomic_load_n(value, __ATOMIC_SEQ_CST); }

/* The side thread needs no start, so only the batch holds its copies back. */
static int counts_a_batch(const Call *call) {
    for (int task = 1; task < 128; task++) {
        TRY(HcommLocalCopyOnThread(call->side, call->output, call->input, 4));
    }
    usleep(100000);
    EQUAL(peek(call->output), 0);
    TRY(HcommLocalCopyOnThread(call->side, call->output, call->input, 4));
    while (peek(call->output) == 0) {
        usleep(1000);
    }
    return 0;
}

static int outruns_its_queue(const Call *call) {
    for (int task = 0; task < 5000; task++) {
        TRY(HcommLocalReduceOnThread(call->main, call->output, call->input, 1, I32_SUM));
    }
    /* It has had to wait for all but a queue's worth. */
    CHECK(peek(call->output) >= (5000 - 2048) * call->input[0]);
    return 0;
}

CASE(batches_and_queues) {
    OxcclStandInCounts counts;
    stand_in("A2", "1x2");
    make_pair(HCCS);
    run_pair(counts_a_batch);
    make_pair(HCCS);
    run_pair(outruns_its_queue);
    EQUAL(pair[0].call.output[0], 5000 * 1000);
    OK(OxcclStandInGetCounts(&counts));
    EQUAL(counts.kernels, 4);
    EQUAL(counts.tasks, 2 * (128 + 2) + 2 * (5000 + 2));
    EQUAL(counts.innerCalls, 0);
}

/* Two threads write one place with no notify between them. */
static int races(const Call *call) {
    TRY(HcommThreadNotifyRecordOnThread(call->main, call->side, 0));
    TRY(HcommThreadNotifyWaitOnThread(call->side, 0, FOREVER));
    TRY(HcommLocalCopyOnThread(call->side, call->output, call->input + 1, 4));
    TRY(HcommLocalCopyOnThread(call->main, call->output, call->input, 4));
    TRY(HcommThreadNotifyRecordOnThread(call->side, call->main, JOIN));
    return HcommThreadNotifyWaitOnThread(call->main, JOIN, FOREVER);
}

CASE(a_race_goes_both_ways) {
    int wins[2] = {0};
    stand_in("A2", "1x2");
    make_pair(HCCS);
    for (int call = 0; call < 1000 && !(wins[0] && wins[1]); call++) {
        run_pair(races);
        wins[pair[0].call.output[0] - 1000]++;
    }
    CHECK(wins[0] && wins[1]);
}

CASE(captured_calls_run_only_with_their_model) {
    aclmdlRI models[2];
    aclmdlRICaptureStatus status;
    OxcclStandInCounts counts;
    int32_t values[2] = {1, 2}, copies[2] = {0, 0};
    stand_in("A3", "1x2");
    Rank *ranks = new_ranks(2);
    for (int rank = 0; rank < 2; rank++) {
        const aclrtStream stream = ranks[rank].stream;
        int32_t *value = &values[rank];
        OK(aclmdlRICaptureBegin(stream, ACL_MODEL_RI_CAPTURE_MODE_GLOBAL));
        OK(aclmdlRICaptureGetInfo(stream, &status, NULL));
        EQUAL(status, ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE);
        OK(HcclAllReduceInner(value, value, 1, INT32, SUM, ranks[rank].comm, stream));
        OK(aclrtMemcpyAsync(&copies[rank], 4, value, 4, ACL_MEMCPY_DEFAULT, stream));
        ThreadHandle thread;
        OK(HcclThreadAcquireWithStream(ranks[rank].comm, COMM_ENGINE_CPU_TS, stream, 1, &thread));
        REFUSED(HcommThreadNotifyWaitOnThread(thread, 0, FOREVER), HCCL_E_NOT_SUPPORT,
                "under capture");
        OK(aclmdlRICaptureEnd(stream, &models[rank]));
        OK(aclmdlRICaptureGetInfo(stream, &status, NULL));
        EQUAL(status, ACL_MODEL_RI_CAPTURE_STATUS_NONE);
    }
    synchronize(ranks);
    CHECK(values[0] == 1 && copies[0] == 0);
    for (int run = 0; run < 4; run++) {
        OK(aclmdlRIExecuteAsync(models[run % 2], ranks[run % 2].stream));
    }
    synchronize(ranks);
    CHECK(copies[0] == 6 && copies[1] == 6);
    OK(aclmdlRIDestroy(models[0]));
    REFUSED(aclmdlRIExecuteAsync(models[0], NULL), ACL_ERROR_RT_PARAM_INVALID, "modelRI");
    OK(OxcclStandInGetCounts(&counts));
    CHECK(counts.innerCalls == 2 && counts.kernels == 0);
}

int main(void) { return run_cases(); }
