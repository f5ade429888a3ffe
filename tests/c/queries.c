/* Polling streams and events, waits with a limit, queued fills, and giving a stream up. */

#include "gate.h"

#include <hccl/hccl_res.h>
#include <hccl/hcomm_primitives.h>

#define FAILED ACL_ERROR_RT_AICPU_EXCEPTION

static bool has_happened(aclrtEvent event) {
    aclrtEventRecordedStatus status;
    OK(aclrtQueryEventStatus(event, &status));
    return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
}

static bool is_awaited(aclrtEvent event) {
    aclrtEventWaitStatus status;
    OK(aclrtQueryEventWaitStatus(event, &status));
    return status == ACL_EVENT_WAIT_STATUS_NOT_READY;
}

CASE(polling_alone_sees_work_end) {
    const Gate gate = closed_gate();
    aclrtEvent event;
    aclrtEventWaitStatus status;
    OK(aclrtCreateEventExWithFlag(&event, ACL_EVENT_TIME_LINE));
    CHECK(has_happened(event) && is_complete(gate.opener));
    OK(aclrtRecordEvent(event, gate.stream));
    CHECK(!has_happened(event) && !is_complete(gate.stream) && is_awaited(gate.event));
    open_gate(&gate);
    EVENTUALLY(has_happened(event));
    CHECK(is_complete(gate.stream) && !is_awaited(gate.event));
    EQUAL(aclrtQueryEventWaitStatus(event, &status), ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
}

CASE(polling_reports_a_failure) {
    aclrtEventRecordedStatus recorded;
    aclrtStreamStatus status;
    Rank *ranks = new_ranks(2);
    aclrtEvent event = new_event();
    OK(HcclBarrier(ranks[0].comm, ranks[0].stream));
    OK(aclrtRecordEvent(event, ranks[0].stream));
    OK(HcclCommDestroy(ranks[1].comm));
    EVENTUALLY(aclrtQueryEventStatus(event, &recorded) == FAILED);
    REFUSED(aclrtStreamQuery(ranks[0].stream, &status), FAILED, "rank 1");
    EQUAL(aclrtSynchronizeStream(ranks[0].stream), FAILED);
    CHECK(is_complete(ranks[0].stream));
}

CASE(a_wait_can_give_up_and_the_work_goes_on) {
    const Gate gate = closed_gate();
    char byte = 0;
    aclrtEvent event = new_event();
    OK(aclrtMemsetAsync(&byte, 1, 9, 1, gate.stream));
    OK(aclrtRecordEvent(event, gate.stream));
    EQUAL(aclrtSynchronizeStreamWithTimeout(gate.stream, 5), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    EQUAL(aclrtSynchronizeDeviceWithTimeout(5), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    EQUAL(aclrtSynchronizeEventWithTimeout(event, 5), ACL_ERROR_RT_EVENT_SYNC_TIMEOUT);
    REFUSED(aclrtSynchronizeStreamWithTimeout(gate.stream, 0), ACL_ERROR_RT_PARAM_INVALID, "timeout");
    REFUSED(aclrtSynchronizeDeviceWithTimeout(-2), ACL_ERROR_RT_PARAM_INVALID, "timeout");
    EQUAL(byte, 0);
    open_gate(&gate);
    OK(aclrtSynchronizeEventWithTimeout(event, INT32_MAX));
    EQUAL(byte, 9);
    OK(aclrtSynchronizeStreamWithTimeout(gate.stream, -1) || aclrtSynchronizeDeviceWithTimeout(-1));
}

CASE(only_later_event_waits_take_the_limit) {
    const Gate earlier = closed_gate();
    OK(aclrtSetOpWaitTimeout(1));
    const Gate later = closed_gate();
    REFUSED(aclrtSynchronizeStream(later.stream), FAILED, "aclrtSetOpWaitTimeout");
    CHECK(!is_complete(earlier.stream));
}

CASE(a_fill_takes_its_turn) {
    /* Longer than the piece that a stream does at a time. */
    enum { BYTES = 700001 };
    const Gate gate = closed_gate();
    char *bytes;
    OK(aclrtMallocAlign32((void **)&bytes, BYTES + 2, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMemset(bytes, BYTES + 2, 1, BYTES + 2));
    EQUAL(aclrtMemsetAsync(bytes, 4, 0, 5, gate.stream), ACL_ERROR_INVALID_PARAM);
    EQUAL(aclrtMemsetAsync(NULL, 4, 0, 4, gate.stream), ACL_ERROR_INVALID_PARAM);
    OK(aclrtMemsetAsync(bytes + 1, BYTES, 0x107, BYTES, gate.stream));
    EQUAL(bytes[1], 1);
    open_gate(&gate);
    OK(aclrtSynchronizeStream(gate.stream));
    for (int i = 0; i < BYTES + 2; i++) {
        EQUAL(bytes[i], i == 0 || i > BYTES ? 1 : 7);
    }
}

CASE(streams_that_the_host_cannot_start_are_refused) {
    const uint32_t flags[] = {ACL_STREAM_PERSISTENT, ACL_STREAM_CPU_SCHEDULE,
                              ACL_STREAM_DEVICE_USE_ONLY};
    aclrtStream stream;
    OK(aclrtSetDevice(0) || aclrtCreateStreamWithConfig(&stream, 7, ACL_STREAM_HUGE));
    for (int i = 0; i < LENGTH(flags); i++) {
        EQUAL(aclrtCreateStreamWithConfig(&stream, 0, flags[i]), ACL_ERROR_RT_FEATURE_NOT_SUPPORT);
    }
}

CASE(force_gives_up_a_streams_work) {
    const Gate gate = closed_gate();
    aclrtStream next;
    char byte = 0;
    aclrtEvent event = new_event();
    OK(aclrtMemsetAsync(&byte, 1, 9, 1, gate.stream));
    OK(aclrtRecordEvent(event, gate.stream));
    OK(aclrtDestroyStreamForce(gate.stream));
    EQUAL(aclrtDestroyStreamForce(gate.stream), ACL_ERROR_RT_PARAM_INVALID);
    REFUSED(aclrtSynchronizeEvent(event), FAILED, "by force");
    EQUAL(byte, 0);

    /* The next stream takes its place, and none of its fate. */
    OK(aclrtCreateStream(&next) || aclrtMemsetAsync(&byte, 1, 3, 1, next));
    OK(aclrtSynchronizeStream(next));
    EQUAL(byte, 3);
}

CASE(force_fails_unfinished_calls_on_every_rank) {
    int32_t values[] = {1, 2, 3};
    HcclResult error;
    Rank *ranks = new_ranks(2);
    OK(HcclRecv(&values[0], 1, INT32, 1, ranks[0].comm, ranks[0].stream));
    OK(sum(&values[1], &ranks[0]));
    OK(sum(&values[2], &ranks[1]));
    OK(aclrtDestroyStreamForce(ranks[0].stream));
    OK(HcclGetCommAsyncError(ranks[0].comm, &error));
    EQUAL(error, HCCL_E_RUNTIME);
    REFUSED(aclrtSynchronizeStream(ranks[1].stream), FAILED, "rank 0", "stream was destroyed");
    OK(HcclCommDestroy(ranks[0].comm));
}

CASE(force_is_refused_while_the_stand_in_has_tasks) {
    Rank rank;
    ThreadHandle thread;
    OK(setenv("OXCCL_SOC", "A3", 1));
    make_ranks(1, &rank);
    OK(HcclThreadAcquireWithStream(rank.comm, COMM_ENGINE_CPU_TS, rank.stream, 1, &thread));
    OK(HcommThreadNotifyWaitOnThread(thread, 0, 0));
    REFUSED(aclrtDestroyStreamForce(rank.stream), ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "synchronise");
    CHECK(!is_complete(rank.stream));
}

int main(void) { return run_cases(); }
