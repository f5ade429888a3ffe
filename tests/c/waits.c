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

CASE(a_standing_receive_outlives_the_timeout) {
    aclrtEventRecordedStatus status = ACL_EVENT_RECORDED_STATUS_NOT_READY;
    int32_t value = 0;
    OK(setenv("HCCL_EXEC_TIMEOUT", "0.05", 1));
    Rank *ranks = new_ranks(2);
    aclrtEvent event = new_event();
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

CASE(each_kind_of_wait_times_out) {
    OK(setenv("HCCL_EXEC_TIMEOUT", "0.05", 1));
    for (int kind = 0; kind < 4; kind++) {
        CONTEXT("kind %d", kind);
        int32_t values[3] = {0};
        Rank *ranks = new_ranks(2);
        aclrtStream other = new_stream();
        aclrtEvent event = new_event();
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

CASE(a_peer_that_leaves_fails_a_standing_receive_only_when_that_is_polled) {
    aclrtStreamStatus status;
    int32_t never = 0, value = 0;
    Rank *ranks = new_ranks(2);
    aclrtStream other = new_stream();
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

CASE(destroying_waits_for_late_messages_but_not_for_ever) {
    pthread_t sender;
    int32_t values[4] = {0};
    OK(setenv("HCCL_EXEC_TIMEOUT", "0", 1));
    Rank *ranks = new_ranks(2);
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
    HcclRootInfo info = new_root_info();
    const pid_t sender = fork();
    const Rank rank = join_rank(&info, sender == 0, 2);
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

CASE(destroying_ends_a_receive_whose_sender_has_died) {
    destroy_within_a_message(SIGKILL, "rank 1 exited or was killed");
}

CASE(destroying_ends_a_receive_whose_sender_has_stopped) {
    OK(setenv("HCCL_EXEC_TIMEOUT", "0.05", 1));
    destroy_within_a_message(SIGSTOP, "timed out");
}

CASE(short_sends_end_with_no_receive_posted) {
    static int32_t sent[1024], received[1024];
    Rank *ranks = new_ranks(2);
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

int main(void) { return run_cases(); }
