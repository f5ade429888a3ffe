/* Each of the stand-in's reports, from a kernel that is wrong on purpose. */

#include "host.h"

#include <stdatomic.h>

BODY(nothing)
BODY(waits, WAIT(READY))

BODY(records_twice, RECORD(READY); COPY(call->own, call->input); RECORD(READY))
BODY(records_on_two_threads, RECORD(READY);
     TRY(HcommChannelNotifyRecordOnThread(call->side, call->channel, READY));
     TRY(HcommThreadNotifyRecordOnThread(call->side, call->main, JOIN));
     TRY(HcommThreadNotifyWaitOnThread(call->main, JOIN, FOREVER)))
BODY(forks, TRY(HcommThreadNotifyRecordOnThread(call->main, call->side, 0)))

CASE(double_record) {
    stand_in("A2", "1x2");
    REPORTED(HCCS, records_twice, INTERNAL, "double record", "thread 0 of rank 0",
             "notify 0 of the HCCS channel with rank 1 twice with no wait between");
    REPORTED(HCCS, records_on_two_threads, INTERNAL, "double record", "which is still set");
    /* The failure reaches the peer. */
    launch(&pair[1], nothing);
    FAILS(&pair[1], INTERNAL, "double record", "rank 0");

    make_pair(HCCS);
    run_pair(forks);
    launch(&pair[0], forks);
    FAILS(&pair[0], INTERNAL, "double record", "notify 0 of thread 1, which is still set");
}

static int32_t host_memory[COUNT];

BODY(copies_host_memory, COPY(call->output, host_memory))
BODY(overruns, COPY(call->output + 1, call->input))
BODY(copies_from_the_peer, COPY(call->output, pair[1].call.input))
BODY(copies_a_remote_address, COPY(call->output, call->remote))
BODY(reads_a_user_buffer, READ(call->output, pair[1].call.input))
BODY(writes_past_staging, WRITE(call->remote + call->staging_bytes / 4 - COUNT + 1, call->input))
BODY(reads_into_output, READ(call->output, call->remote))
BODY(copies_and_frees, COPY(call->output, call->input); TRY(aclrtFree(call->input)))

CASE(unreachable_address) {
    const char *rule = "unreachable address";
    stand_in("A3", "2x1");
    REPORTED(HCCS, copies_host_memory, INTERNAL, rule, "whose source is not device memory");
    REPORTED(HCCS, overruns, INTERNAL, rule, "whose target runs 4 bytes past its allocation");
    REPORTED(HCCS, copies_from_the_peer, INTERNAL, rule, "is device 1's memory");
    REPORTED(HCCS, copies_a_remote_address, INTERNAL, rule, "is not device memory");
    REPORTED(HCCS, copies_and_frees, INTERNAL, rule, "is not device memory");
    REPORTED(HCCS, reads_a_user_buffer, INTERNAL, rule, "reaches only the peer's HCCL buffer");
    REPORTED(HCCS, writes_past_staging, INTERNAL, rule, "reaches only the peer's HCCL buffer");
    REPORTED(ROCE, reads_into_output, INTERNAL, rule, "must be in its own HCCL buffer");
    make_pair(HCCS);
    run_pair(reads_into_output);
}

BODY(read_reduces, TRY(HcommReadReduceOnThread(call->main, call->channel, call->own, call->remote,
                                               1, HCOMM_DATA_TYPE_INT32, HCOMM_REDUCE_SUM)))
BODY(writes_with_notify,
     TRY(HcommWriteWithNotifyOnThread(call->main, call->channel, call->remote, call->own, 4, DONE)))
BODY(reduces_int64, TRY(HcommLocalReduceOnThread(call->main, call->output, call->input, 1,
                                                 HCOMM_DATA_TYPE_INT64, HCOMM_REDUCE_SUM)))
BODY(multiplies, TRY(HcommLocalReduceOnThread(call->main, call->output, call->input, 1,
                                              HCOMM_DATA_TYPE_FP32, HCOMM_REDUCE_PROD)))
BODY(drains, TRY(HcommChannelDrainOnThread(call->main, call->channel)))
BODY(joins, TRY(HcommThreadJoin(call->main, 100)))
/* It ignores the status, and fails all the same. */
BODY(reads_nbi, HcommReadNbiOnThread(call->main, call->channel, call->own, call->remote, 4))

CASE(missing_primitive) {
    const char *rule = "missing primitive";
    const int status = HCCL_E_NOT_SUPPORT;
    stand_in("A3", "2x1");
    REPORTED(ROCE, read_reduces, status, rule, "a read that reduces on the ROCE", "A3 lacks");
    REPORTED(HCCS, writes_with_notify, status, rule, "a write with a notify");
    REPORTED(HCCS, reduces_int64, status, rule, "the sum of int64");
    REPORTED(HCCS, multiplies, status, rule, "the prod of fp32");
    REPORTED(HCCS, drains, status, rule, "a drain on the HCCS channel");
    REPORTED(HCCS, joins, status, rule, "joins a thread");
    REPORTED(HCCS, reads_nbi, status, rule, "HcommReadNbiOnThread");
}

static void omit(int steps, CommProtocol protocol) {
    make_pair(protocol);
    pair[0].call.omits = steps;
    launch(&pair[0], nothing);
}

CASE(call_sequence) {
    stand_in("A2", "1x2");
    omit(ACQUIRE | RELEASE, HCCS);
    FAILS(&pair[0], INTERNAL, "missing acquire", "kernel \"Launch\" uses rank 0", "A2 needs");
    omit(RELEASE, HCCS);
    FAILS(&pair[0], INTERNAL, "missing release", "returned with rank 0");
    omit(BATCH_START | BATCH_END, HCCS);
    FAILS(&pair[0], INTERNAL, "batch mode", "without HcommBatchModeStart");
    omit(BATCH_END, HCCS);
    FAILS(&pair[0], INTERNAL, "batch mode", "before it ends its batch");
}

static atomic_int holders;

/* Each of these holds its communicator for long enough that the other would start. */
static int holds(const Call *call) {
    EQUAL(++holders, 1);
    usleep(200000);
    return (void)call, --holders;
}

CASE(a_kernel_waits_for_another_to_release) {
    stand_in("A2", "1x2");
    make_pair(HCCS);
    Operator other = pair[0];
    const HcclComm comm = other.rank.comm;
    ThreadHandle *stream = &other.stream_thread, *main = &other.call.main;
    OK(aclrtCreateStream(&other.rank.stream));
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 2, main));
    OK(HcclThreadAcquireWithStream(comm, COMM_ENGINE_CPU_TS, other.rank.stream, 1, stream));
    OK(HcclThreadExportToCommEngine(comm, 1, stream, COMM_ENGINE_AICPU_TS, &other.call.host));
    OK(HcclThreadExportToCommEngine(comm, 1, main, COMM_ENGINE_CPU_TS, &other.exported_main));
    launch(&pair[0], holds);
    launch(&other, holds);
    OK(aclrtSynchronizeStream(pair[0].rank.stream) || aclrtSynchronizeStream(other.rank.stream));
}

CASE(call_sequence_on_950) {
    stand_in("950", "1x2");
    omit(ACQUIRE | BATCH_START | BATCH_END | RELEASE, UB);
    OK(aclrtSynchronizeStream(pair[0].rank.stream));
    omit(ACQUIRE, UB);
    FAILS(&pair[0], INTERNAL, "missing acquire", "which it has not acquired");
    omit(BATCH_END, UB);
    FAILS(&pair[0], INTERNAL, "batch mode", "returned with batch \"test\" open");
    REPORTED(UB, joins, INTERNAL, "batch mode", "whose tasks its batch still holds");
}

BODY(waits_past_the_notifies, WAIT(NOTIFIES))
BODY(records_past_the_notifies, RECORD(NOTIFIES))
BODY(records_unexported, TRY(HcommThreadNotifyRecordOnThread(call->main, pair[0].stream_thread, 0)))
BODY(uses_the_peers_thread, TRY(HcommThreadNotifyWaitOnThread(pair[1].call.main, 0, FOREVER)))
BODY(overlaps, COPY(call->own + 1, call->own))
BODY(moves_4_gib, TRY(HcommLocalCopyOnThread(call->main, call->own, call->input, 1ULL << 32)))

CASE(bad_argument) {
    const char *rule = "bad argument";
    stand_in("A2", "1x2");
    REPORTED(HCCS, waits_past_the_notifies, INTERNAL, rule, "notify 3", "which has 3");
    REPORTED(HCCS, records_past_the_notifies, INTERNAL, rule, "whose far end has 3");
    REPORTED(HCCS, records_unexported, HCCL_E_PARA, rule, "not exported");
    REPORTED(HCCS, uses_the_peers_thread, HCCL_E_PARA, rule, "is not for kernels on device 0");
    REPORTED(HCCS, overlaps, HCCL_E_PARA, rule, "whose ends overlap");
    REPORTED(HCCS, moves_4_gib, HCCL_E_PARA, rule, "under 4 GiB");
}

static int gives_up(const Call *call) { return call->rank + 7; }
BODY(sleeps, while (true) pause())

CASE(failed_kernel) {
    stand_in("A3", "1x2");
    REPORTED(HCCS, gives_up, INTERNAL, "failed kernel", "\"Launch\" on device 0 returned 7");
    OK(HcclCommDestroy(pair[0].rank.comm));
    OK(aclrtSetOpExecuteTimeOut(2));
    REPORTED(HCCS, sleeps, HCCL_E_TIMEOUT, "timeout", "has run for more than 2 s");
    OK(HcclCommDestroy(pair[0].rank.comm));
    launch_timeout = 1;
    REPORTED(HCCS, sleeps, HCCL_E_TIMEOUT, "timeout", "has run for more than 1 s");
    OK(HcclCommDestroy(pair[0].rank.comm));
}

BODY(waits_before_it_records, WAIT(READY); RECORD(READY))

#define CYCLE                                                                          \
    "deadlock", "rank 0: thread 0 waits for notify 0 of the HCCS channel with rank 1", \
        "rank 1: thread 0 waits for notify 0 of the HCCS channel with rank 0"

CASE(deadlock) {
    stand_in("A2", "1x2");
    make_pair(HCCS);
    launch(&pair[0], waits_before_it_records);
    launch(&pair[1], waits_before_it_records);
    FAILS(&pair[0], HCCL_E_TIMEOUT, CYCLE);
    FAILS(&pair[1], HCCL_E_TIMEOUT, CYCLE);
}

CASE(deadlock_of_processes) {
    stand_in("A2", "1x2");
    Operator *self = fork_pair(HCCS);
    launch(self, waits_before_it_records);
    FAILS(self, HCCL_E_TIMEOUT, CYCLE);
    join_pair(self);
}

CASE(deadlock_on_a_record_that_never_comes) {
    stand_in("A2", "1x2");
    make_pair(HCCS);
    launch(&pair[0], waits);
    launch(&pair[1], nothing);
    FAILS(&pair[0], HCCL_E_TIMEOUT, "deadlock", "rank 0: thread 0 waits", "rank 1: has no task");
}

/* It queues all of the side thread's tasks before the record that lets the first one run. */
static int fills_a_queue(const Call *call) {
    TRY(HcommThreadNotifyWaitOnThread(call->side, 0, FOREVER));
    for (int task = 1; task <= 2048; task++) {
        TRY(HcommLocalCopyOnThread(call->side, call->output, call->input, 4));
    }
    return forks(call);
}

CASE(deadlock_on_a_full_queue) {
    stand_in("A2", "1x2");
    REPORTED(HCCS, fills_a_queue, HCCL_E_TIMEOUT, "deadlock", "room in the full queue of thread 1",
             "thread 1 waits for notify 0 of thread 1");
}

BODY(waits_a_second, TRY(HcommChannelNotifyWaitOnThread(call->main, call->channel, DONE, 1)))
BODY(waits_by_default, TRY(HcommSetNotifyWaitTimeOut(1.9f));
     TRY(HcommChannelNotifyWaitOnThreadWithDefaultTimeout(call->main, call->channel, DONE)))

BODY(waits_for_room, TRY(HcommThreadResAcquireTimeOut(1)); TRY(fills_a_queue(call)))

/* Rank 1 has been given nothing yet, so it may only be late. */
CASE(timeout) {
    const char *wait = "thread 0 waits for notify 1 of the HCCS channel with rank 1";
    stand_in("A2", "1x2");
    REPORTED(HCCS, waits_a_second, HCCL_E_TIMEOUT, "timeout: after 1 s on rank 0", wait);
    REPORTED(HCCS, waits_by_default, HCCL_E_TIMEOUT, "timeout: after 1 s on rank 0", wait);
}

/* Nobody waits for the stream, so this is not yet a deadlock either. */
static void gives_up_on_room(CommProtocol protocol, HcclResult status, const char *when) {
    HcclResult failure = HCCL_SUCCESS;
    make_pair(protocol);
    launch(&pair[0], waits_for_room);
    while (failure == HCCL_SUCCESS && usleep(10000) == 0) {
        OK(HcclGetCommAsyncError(pair[0].rank.comm, &failure));
    }
    FAILS(&pair[0], status, when, "room in the full queue of thread 1");
}

CASE(a_950_waits_for_room_as_long_as_it_asks) {
    stand_in("950", "1x2");
    gives_up_on_room(UB, HCCL_E_TIMEOUT, "timeout: after 1 s");
}

CASE(an_a2_waits_for_room_for_a_fixed_time) {
    stand_in("A2", "1x2");
    setenv("OXCCL_FULL_QUEUE_SECONDS", "2", 1);
    gives_up_on_room(HCCS, HCCL_E_AGAIN, "timeout: after 2 s");
}

CASE(lost_peer) {
    stand_in("A2", "1x2");
    Operator *self = fork_pair(HCCS);
    join_pair(self);
    launch(self, waits);
    FAILS(self, HCCL_E_REMOTE, "lost peer", "rank 1 has exited");

    make_pair(HCCS);
    launch(&pair[0], waits);
    OK(HcclCommDestroy(pair[1].rank.comm));
    FAILS(&pair[0], HCCL_E_REMOTE, "lost peer", "rank 1 has destroyed its communicator");
}

int main(void) { return run_cases(); }
