/* The order of calls across streams and communicators, and which of them wait for which. */

#include "pair.h"

/* Each call doubles what the one before left, so any overlap or reordering would show. */
CASE(a_communicator_keeps_its_order_across_streams) {
    enum { STREAMS = 3, CALLS = 12 };
    start("A3");
    acquaint(ranks);
    int32_t *values[SIZE];
    aclrtStream streams[SIZE][STREAMS];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        values[rank] = filled(1);
        for (int call = 0; call < CALLS; call++) {
            aclrtStream *stream = &streams[rank][call % STREAMS];
            OK(call < STREAMS ? aclrtCreateStream(stream) : 0);
            OK(HcclAllReduce(values[rank], values[rank], COUNT, INT32, SUM, self->comm, *stream));
        }
    }
    for (int rank = 0; rank < SIZE; rank++) {
        OK(aclrtSynchronizeStream(streams[rank][(CALLS - 1) % STREAMS]));
        EQUAL(values[rank][COUNT - 1], 1 << CALLS);
    }
    RAN(SIZE * CALLS, 0);
}

/* The kernel and Inner share the HCCL buffer, so a call must not pass one that is held back. */
static void keeps_its_place(HcclDataType first, HcclDataType second) {
    start("A3");
    acquaint(ranks);
    aclrtStream free[SIZE], openers[SIZE];
    aclrtEvent gates[SIZE];
    int32_t *to[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        int32_t *from = filled(7), *between = filled(0);
        OK(aclrtCreateStream(&free[rank]) || aclrtCreateStream(&openers[rank]));
        OK(aclrtCreateEventWithFlag(&gates[rank], ACL_EVENT_SYNC));
        OK(aclrtStreamWaitEvent(self->stream, gates[rank]));
        OK(HcclAllReduce(from, between, COUNT, first, SUM, self->comm, self->stream));
        OK(HcclAllReduce(between, to[rank] = filled(0), COUNT, second, SUM, self->comm, free[rank]));
    }
    /* Time in which a call that was not held back would run. */
    usleep(300000);
    OK(aclrtRecordEvent(gates[0], openers[0]) || aclrtRecordEvent(gates[1], openers[1]));
    OK(aclrtSynchronizeStream(free[0]) || aclrtSynchronizeStream(free[1]));
    EQUAL(to[0][COUNT - 1], 28);
    RAN(SIZE, SIZE);
}

CASE(inner_follows_a_kernel) { keeps_its_place(INT32, HCCL_DATA_TYPE_INT64); }
CASE(a_kernel_follows_inner) { keeps_its_place(HCCL_DATA_TYPE_INT64, INT32); }

/* The vendor's call is queued only as the group ends, and here it is held back too. */
static void sums_twice_in_a_group(const Rank *self) {
    aclrtStream free, opener;
    aclrtEvent gate;
    int32_t *values = filled(7);
    OK(aclrtCreateStream(&free) || aclrtCreateStream(&opener));
    OK(aclrtCreateEventWithFlag(&gate, ACL_EVENT_SYNC) || aclrtStreamWaitEvent(self->stream, gate));
    OK(HcclGroupStart());
    OK(HcclAllReduce(values, values, 1, HCCL_DATA_TYPE_INT64, SUM, self->comm, self->stream));
    OK(HcclAllReduce(values, values + 2, 1, INT32, SUM, self->comm, free));
    OK(HcclGroupEnd());
    usleep(300000);
    OK(aclrtRecordEvent(gate, opener) || aclrtSynchronizeStream(free));
    EQUAL(values[2], 28);
}

CASE(a_kernel_follows_inner_in_a_group) {
    start("A3");
    on_each(ranks, sums_twice_in_a_group);
    RAN(SIZE, SIZE);
}

/*
 * Rank 0 queues a call behind a receive, whose sender first needs rank 0's part in a call on
 * another communicator. The call that is held back must not touch its buffer before the message.
 */
static void holds_up_no_other(const char *soc) {
    setenv("HCCL_EXEC_TIMEOUT", "60", 1);
    start(soc);
    Rank other[SIZE];
    make_ranks(SIZE, other);
    acquaint(ranks), acquaint(other);
    int32_t *held[SIZE], *passing[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        as(rank), held[rank] = filled(5 * rank), passing[rank] = filled(1);
    }
    const Rank *self = as(0);
    OK(HcclRecv(held[0], COUNT, INT32, 1, self->comm, self->stream));
    OK(HcclAllReduce(held[0], held[0], COUNT / 2, INT32, SUM, self->comm, self->stream));
    for (int rank = 0; rank < SIZE; rank++) {
        as(rank);
        OK(sum(passing[rank], &other[rank]));
    }
    synchronize(other);
    EQUAL(passing[0][0], 2);

    self = as(1);
    OK(HcclSend(held[1], COUNT, INT32, 0, self->comm, self->stream));
    OK(HcclAllReduce(held[1], held[1], COUNT / 2, INT32, SUM, self->comm, self->stream));
    synchronize(ranks);
    CHECK(held[0][0] == 10 && held[1][COUNT / 2 - 1] == 10);
    RAN(3 * SIZE, 0);
}

CASE(a_call_behind_a_receive_on_an_a2) { holds_up_no_other("A2"); }
CASE(a_call_behind_a_receive_on_a_950) { holds_up_no_other("950"); }

/* This kernel reduces by itself, so it waits for its stream, and the device's next one for it. */
CASE(kernels_start_in_order_across_communicators) {
    start("950");
    Rank other[SIZE];
    make_ranks(SIZE, other);
    acquaint(ranks), acquaint(other);
    as(0);
    aclrtStream opener;
    aclrtEvent gate;
    OK(aclrtCreateStream(&opener) || aclrtCreateEventWithFlag(&gate, ACL_EVENT_SYNC));
    int32_t *held[SIZE], *next[SIZE], *late = filled(7);
    OK(aclrtStreamWaitEvent(ranks[0].stream, gate));
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        held[rank] = filled(1), next[rank] = filled(1);
        OK(rank ? 0
                : aclrtMemcpyAsync(held[0], 8 * COUNT, late, 8 * COUNT, ACL_MEMCPY_DEFAULT,
                                   self->stream));
        OK(HcclAllReduce(held[rank], held[rank], COUNT, HCCL_DATA_TYPE_INT64, SUM, self->comm,
                         self->stream));
        OK(sum(next[rank], &other[rank]));
    }
    /* Time in which a kernel that was not held back would run. */
    usleep(300000);
    CHECK(next[0][0] == 1 && next[1][0] == 1);
    as(0);
    OK(aclrtRecordEvent(gate, opener));
    synchronize(ranks), synchronize(other);
    CHECK(held[0][0] == 8 && held[1][2 * COUNT - 1] == 8 && next[0][0] == 2);
}

int main(void) { return run_cases(); }
