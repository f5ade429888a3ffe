/* A send or receive times out only in a wait, and every wait ends. */

#include "check.h"

#include <signal.h>
#include <sys/prctl.h>

static int32_t one = 1;

static HcclResult receive(int32_t *value, const Rank *rank, aclrtStream stream) {
    return HcclRecv(value, 1, INT32, 1 - rank->rank, rank->comm, stream);
}

static HcclResult send_one(const Rank *rank) {
    return HcclSend(&one, 1, INT32, 1 - rank->rank, rank->comm, rank->stream);
}

static void a_standing_receive_outlives_the_timeout(void) {
    Rank ranks[2];
    aclrtEvent event;
    aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
    int32_t value = 0;
    OK(setenv("HCCL_EXEC_TIMEOUT", "0.05", 1));
    make_ranks(2, ranks);
    OK(aclrtCreateEvent(&event));
    OK(receive(&value, ranks, ranks->stream));
    OK(aclrtRecordEvent(event, ranks->stream));
    usleep(300000);
    EQUAL(aclrtSynchronizeStreamWithTimeout(ranks->stream, 300), ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
    OK(send_one(&ranks[1]));
    while (status == ACL_EVENT_RECORDED_STATUS_NOT_READY) {
        OK(aclrtQueryEventStatus(event, &status));
        usleep(1000);
    }
    synchronize(ranks);
    EQUAL(value, 1);
}

static void each_kind_of_wait_times_out(void) {
    OK(setenv("HCCL_EXEC_TIMEOUT", "0.05", 1));
    for (int kind = 0; kind < 4; kind++) {
        CONTEXT("kind %d", kind);
        Rank ranks[2];
        aclrtStream other;
        aclrtEvent event;
        int32_t values[3] = {0};
        make_ranks(2, ranks);
        OK(aclrtCreateStream(&other));
        OK(aclrtCreateEvent(&event));
        OK(receive(&values[0], ranks, ranks->stream));
        OK(aclrtRecordEvent(event, ranks->stream));
        if (kind == 2) {
            OK(aclrtStreamWaitEvent(other, event));
        } else if (kind == 3) {
            /* The last waits for its turn behind the second, on another stream. */
            OK(receive(&values[1], ranks, ranks->stream));
            HcclResult late = receive(&values[2], ranks, other);
            other = late == HCCL_SUCCESS ? other : ranks->stream;
        }
        REFUSED(kind == 1 ? aclrtSynchronizeEvent(event)
                          : aclrtSynchronizeStream(kind == 0 ? ranks->stream : other),
                ACL_ERROR_RT_AICPU_EXCEPTION, "EI0002");
        OK(HcclCommDestroy(ranks[0].comm));
        OK(HcclCommDestroy(ranks[1].comm));
    }
}

static void a_peer_that_leaves_fails_a_standing_receive_only_when_that_is_polled(void) {
    Rank ranks[2];
    aclrtStream other;
    aclrtStreamStatus status;
    int32_t never = 0, value = 0;
    make_ranks(2, ranks);
    OK(aclrtCreateStream(&other));
    OK(receive(&never, ranks, other));
    OK(HcclBroadcast(&one, 1, INT32, 1, ranks[1].comm, ranks[1].stream));
    OK(HcclCommDestroy(ranks[1].comm));
    usleep(300000);
    OK(HcclBroadcast(&value, 1, INT32, 1, ranks->comm, ranks->stream));
    OK(aclrtSynchronizeStream(ranks->stream));
    EQUAL(value, 1);
    while (aclrtStreamQuery(other, &status) == ACL_SUCCESS) {
        usleep(1000);
    }
    REFUSED(aclrtSynchronizeStream(other), ACL_ERROR_RT_AICPU_EXCEPTION, "rank 1 left");
}

static void *send_late(void *rank) {
    usleep(200000);
    OK(send_one(rank));
    return NULL;
}

static void destroying_waits_for_late_messages_but_not_for_ever(void) {
    Rank ranks[2];
    pthread_t sender;
    int32_t values[4] = {0};
    OK(setenv("HCCL_EXEC_TIMEOUT", "0", 1));
    make_ranks(2, ranks);
    for (int index = 0; index < LENGTH(values); index++) {
        OK(receive(&values[index], ranks, ranks->stream));
    }
    OK(pthread_create(&sender, NULL, send_late, &ranks[1]));
    OK(HcclCommDestroy(ranks[0].comm));
    OK(pthread_join(sender, NULL));
    REFUSED(aclrtSynchronizeStream(ranks->stream), ACL_ERROR_RT_AICPU_EXCEPTION, "had no message");
    CHECK(values[0] == 1 && values[1] == 0);
    OK(HcclCommDestroy(ranks[1].comm));
}

/* The sender raises `signal` when only the start of its message has gone. */
static void destroy_within_a_message(int signal, const char *cause) {
    static int32_t values[16 << 20];
    HcclRootInfo info;
    OK(HcclGetRootInfo(&info));
    const pid_t sender = fork();
    Rank rank = {.rank = sender == 0, .size = 2};
    OK(aclrtSetDevice(rank.rank));
    OK(HcclCommInitRootInfo(2, &info, rank.rank, &rank.comm));
    OK(aclrtCreateStream(&rank.stream));
    if (sender == 0) {
        OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
        OK(HcclSend(values, LENGTH(values), INT32, 0, rank.comm, rank.stream));
        raise(signal);
    }
    EQUAL(waitpid(sender, NULL, WUNTRACED), sender);
    OK(HcclRecv(values, LENGTH(values), INT32, 1, rank.comm, rank.stream));
    OK(HcclCommDestroy(rank.comm));
    REFUSED(aclrtSynchronizeStream(rank.stream), ACL_ERROR_RT_AICPU_EXCEPTION, cause);
}

static void destroying_ends_a_receive_whose_sender_has_died(void) {
    destroy_within_a_message(SIGKILL, "rank 1 exited or was killed");
}

static void destroying_ends_a_receive_whose_sender_has_stopped(void) {
    OK(setenv("HCCL_EXEC_TIMEOUT", "0.05", 1));
    destroy_within_a_message(SIGSTOP, "timed out");
}

static void short_sends_end_with_no_receive_posted(void) {
    Rank ranks[2];
    static int32_t sent[1024], received[1024];
    make_ranks(2, ranks);
    for (int index = 0; index < LENGTH(sent); index++) {
        sent[index] = index;
        OK(HcclSend(&sent[index], 1, INT32, 1, ranks->comm, ranks->stream));
    }
    synchronize(ranks);
    for (int index = 0; index < LENGTH(sent); index++) {
        OK(receive(&received[index], &ranks[1], ranks[1].stream));
    }
    synchronize(ranks);
    CHECK(memcmp(sent, received, sizeof sent) == 0);
}

int main(void) {
    RUN(a_standing_receive_outlives_the_timeout);
    RUN(each_kind_of_wait_times_out);
    RUN(a_peer_that_leaves_fails_a_standing_receive_only_when_that_is_polled);
    RUN(destroying_waits_for_late_messages_but_not_for_ever);
    RUN(destroying_ends_a_receive_whose_sender_has_died);
    RUN(destroying_ends_a_receive_whose_sender_has_stopped);
    RUN(short_sends_end_with_no_receive_posted);
    return failures;
}
