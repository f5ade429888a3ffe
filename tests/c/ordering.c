/* Calls that are queued far ahead of their running, or out of step with their peers'. */

#include "check.h"

static const aclrtMemcpyKind COPY = ACL_MEMCPY_DEFAULT;

static Rank sub_communicator(Rank parent, const char *name) {
    uint32_t members[] = {0, 1};
    HcclCommConfig config = new_config();
    strcpy(config.hcclCommName, name);
    Rank sub = parent;
    OK(HcclCreateSubCommConfig(&parent.comm, 2, members, 5, parent.rank, &config, &sub.comm));
    return sub;
}

CASE(a_wait_is_for_the_record_before_it) {
    Rank *ranks = new_ranks(2);
    aclrtStream waiting = new_stream();
    int32_t values[] = {1, 2}, copy = 0;
    aclrtEvent event = new_event();
    OK(sum(&values[0], &ranks[0]));
    OK(aclrtRecordEvent(event, ranks[0].stream));
    OK(aclrtStreamWaitEvent(waiting, event));
    OK(aclrtMemcpyAsync(&copy, 4, &values[0], 4, COPY, waiting));
    OK(aclrtRecordEvent(event, new_stream()));
    usleep(20000);
    OK(sum(&values[1], &ranks[1]));
    OK(aclrtSynchronizeStream(waiting));
    EQUAL(copy, 3);
}

CASE(a_sync_event_can_be_used_again_before_its_waits_run) {
    Rank *ranks = new_ranks(2);
    aclrtEvent event;
    int32_t values[] = {1, 2};
    OK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    OK(sum(&values[0], &ranks[0]));
    for (int round = 0; round < 2; round++) {
        OK(aclrtRecordEvent(event, new_stream()));
        OK(aclrtStreamWaitEvent(ranks[0].stream, event));
        OK(aclrtResetEvent(event, ranks[0].stream));
    }
    OK(sum(&values[1], &ranks[1]));
    synchronize(ranks);

    OK(aclrtStreamWaitEvent(ranks[0].stream, event));
    OK(aclrtDestroyEvent(event));
    REFUSED(aclrtSynchronizeStream(ranks[0].stream), ACL_ERROR_RT_AICPU_EXCEPTION, "destroyed");
}

CASE(a_failure_reaches_those_who_wait_by_event) {
    Rank *ranks = new_ranks(2);
    aclrtStream waiting = new_stream();
    int32_t one[1] = {0}, two[2] = {0};
    aclrtEvent event = new_event();
    OK(sum(one, &ranks[0]));
    OK(aclrtRecordEvent(event, ranks[0].stream));
    OK(aclrtStreamWaitEvent(waiting, event));
    OK(HcclAllReduce(two, two, 2, INT32, SUM, ranks[1].comm, ranks[1].stream));
    REFUSED(aclrtSynchronizeEvent(event), ACL_ERROR_RT_AICPU_EXCEPTION, "EI0005");
    REFUSED(aclrtSynchronizeStream(waiting), ACL_ERROR_RT_AICPU_EXCEPTION, "EI0005");
    REFUSED(aclrtDestroyStream(ranks[0].stream), ACL_ERROR_RT_AICPU_EXCEPTION, "EI0005");
}

CASE(messages_keep_their_order_across_streams) {
    Rank *ranks = new_ranks(2);
    int32_t values[] = {1, 2}, sent[] = {10, 20}, received[2];
    OK(sum(&values[0], &ranks[0]));
    OK(HcclSend(&sent[0], 1, INT32, 1, ranks[0].comm, ranks[0].stream));
    OK(HcclSend(&sent[1], 1, INT32, 1, ranks[0].comm, new_stream()));
    OK(sum(&values[1], &ranks[1]));
    for (int i = 0; i < 2; i++) {
        OK(HcclRecv(&received[i], 1, INT32, 0, ranks[1].comm, ranks[1].stream));
    }
    synchronize(ranks);
    CHECK(received[0] == 10 && received[1] == 20);
}

CASE(one_device_can_be_far_ahead_of_another) {
    enum { CALLS = 40000 };
    static int32_t values[2][CALLS];
    Rank *ranks = new_ranks(2);
    for (int rank = 0; rank < 2; rank++) {
        for (int call = 0; call < CALLS; call++) {
            values[rank][call] = call;
            OK(sum(&values[rank][call], &ranks[rank]));
        }
    }
    synchronize(ranks);
    EQUAL(values[0][CALLS - 1], 2 * (CALLS - 1));
}

CASE(a_long_copy_may_overlap_either_way) {
    enum { COUNT = 300000, BYTES = 4 * COUNT };
    static int32_t values[COUNT + 3];
    OK(aclrtSetDevice(0));
    for (int i = 0; i < COUNT; i++) {
        values[i] = i;
    }
    OK(aclrtMemcpyAsync(values + 3, BYTES, values, BYTES, COPY, NULL));
    OK(aclrtMemcpyAsync(values + 1, BYTES, values + 3, BYTES, COPY, NULL));
    OK(aclrtSynchronizeStream(NULL));
    for (int i = 0; i < COUNT; i++) {
        EQUAL(values[i + 1], i);
    }
}

CASE(sub_communicators_with_one_id_stay_apart) {
    Rank ranks[2], first[2], second[2];
    make_ranks(2, ranks);
    for (int rank = 0; rank < 2; rank++) {
        first[rank] = sub_communicator(ranks[rank], "first");
        second[rank] = sub_communicator(ranks[rank], "second");
    }
    check_usable(first);
    check_usable(second);
}

CASE(a_call_that_waits_for_its_ranks_holds_up_no_other) {
    Rank *ranks = new_ranks(2);
    Rank lonely = sub_communicator(ranks[0], "");
    int32_t value = 7, received = 0;
    OK(HcclGroupStart());
    OK(sum(&value, &lonely));
    OK(HcclSend(&value, 1, INT32, 1, ranks[0].comm, ranks[0].stream));
    OK(HcclGroupEnd());
    OK(HcclRecv(&received, 1, INT32, 0, ranks[1].comm, ranks[1].stream));
    OK(aclrtSynchronizeStream(ranks[1].stream));
    EQUAL(received, 7);

    OK(HcclCommDestroy(lonely.comm));
    REFUSED(aclrtSynchronizeStream(lonely.stream), ACL_ERROR_RT_AICPU_EXCEPTION, "EI0006");
}

CASE(a_group_destroys_after_its_calls) {
    Rank *ranks = new_ranks(2);
    int32_t values[] = {1, 2};
    OK(HcclGroupStart());
    for (int rank = 0; rank < 2; rank++) {
        OK(sum(&values[rank], &ranks[rank]));
        OK(HcclCommDestroy(ranks[rank].comm));
    }
    OK(HcclGroupEnd());
    synchronize(ranks);
    CHECK(values[0] == 3 && values[1] == 3);
    EQUAL(sum(values, &ranks[0]), HCCL_E_PARA);
}

int main(void) { return run_cases(); }
