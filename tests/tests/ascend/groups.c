/* Groups, whose calls go the same way as those outside them. The machine is the environment's. */

#include "pair.h"

/* Several chunks of the HCCL buffer, so that a send ends only once its receive has started. */
enum { RANKS = 4, LONG = 300000 };

static int32_t *long_buffer(int32_t value) {
    int32_t *memory;
    OK(aclrtMalloc((void **)&memory, 4 * LONG, ACL_MEM_MALLOC_HUGE_FIRST));
    for (int index = 0; index < LONG; index++) {
        memory[index] = value;
    }
    return memory;
}

static void only_the_sender_has_a_group(const Rank *self) {
    int32_t *values = filled(self->rank + 2);
    if (self->rank % 2 == 0) {
        OK(HcclGroupStart());
        OK(HcclSend(values, COUNT, INT32, self->rank + 1, self->comm, self->stream));
        OK(HcclGroupEnd());
    } else {
        OK(HcclRecv(values, COUNT, INT32, self->rank - 1, self->comm, self->stream));
    }
    OK(aclrtSynchronizeStream(self->stream));
    EQUAL(values[COUNT - 1], self->rank / 2 * 2 + 2);
}

CASE(a_send_in_a_group_matches_a_receive_outside) {
    in_threads(RANKS, only_the_sender_has_a_group);
    RAN(RANKS, 0);
}

CASE(so_it_does_when_all_messages_are_the_vendors) {
    setenv("OXCCL_KERNEL_MESSAGES", "0", 1);
    capture_log();
    in_threads(RANKS, only_the_sender_has_a_group);
    RAN(0, RANKS);
    CONTAINS(logged(), "may be in a group that oxccl cannot see");
}

static int32_t *received[RANKS][2], *sums[RANKS];

/* Both sends come first, and the second is on another stream. Ranks differ in where they sum. */
static void queue_ring_and_sum(const Rank *self) {
    const int rank = self->rank, peers[] = {(rank + 1) % RANKS, (rank + RANKS - 1) % RANKS};
    aclrtStream streams[] = {self->stream, NULL};
    OK(aclrtCreateStream(&streams[1]) || HcclGroupStart());
    OK(rank % 2 ? sum(sums[rank] = filled(rank), self) : 0);
    for (int way = 0; way < 2; way++) {
        OK(HcclSend(long_buffer(rank), LONG, INT32, peers[way], self->comm, streams[way]));
    }
    OK(rank % 2 ? 0 : sum(sums[rank] = filled(rank), self));
    for (int way = 0; way < 2; way++) {
        int32_t *to = received[rank][way] = long_buffer(-1);
        OK(HcclRecv(to, LONG, INT32, peers[way], self->comm, self->stream));
    }
    OK(HcclGroupEnd());
}

static void check_ring_and_sum(const Rank *all) {
    synchronize(all);
    for (int rank = 0; rank < RANKS; rank++) {
        EQUAL(received[rank][0][LONG - 1], (rank + 1) % RANKS);
        EQUAL(received[rank][1][LONG - 1], (rank + RANKS - 1) % RANKS);
        EQUAL(*sums[rank], 6);
    }
}

CASE(a_groups_messages_make_progress_side_by_side) {
    Rank all[RANKS];
    make_ranks(RANKS, all);
    on_each(all, queue_ring_and_sum);
    check_ring_and_sum(all);
    RAN(5 * RANKS, 0);
}

CASE(one_thread_makes_all_first_calls_in_a_group) {
    Rank all[RANKS];
    make_ranks(RANKS, all);
    OK(HcclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        OK(aclrtSetDevice(rank));
        queue_ring_and_sum(&all[rank]);
    }
    EQUAL(counts().kernels, 0);
    OK(HcclGroupEnd());
    check_ring_and_sum(all);
}

CASE(a_group_that_falls_back_still_runs) {
    Rank all[RANKS];
    setenv("HCCL_OP_EXPANSION_MODE", "AIV", 1);
    make_ranks(RANKS, all);
    on_each(all, queue_ring_and_sum);
    check_ring_and_sum(all);
    RAN(0, 5 * RANKS);
}

int main(void) { return run_cases(); }
