/* HcclGroupStart and HcclGroupEnd. */

#include "check.h"

static bool in_group(void) {
    bool inside;
    OK(HcclGroupStatusGet(&inside));
    return inside;
}

static void check_outside(void) {
    CHECK(!in_group());
    EQUAL(HcclGroupEnd(), HCCL_E_NOT_SUPPORT);
}

static void *check_other_thread(void *unused) {
    check_outside();
    return unused;
}

CASE(groups_nest_and_belong_to_a_thread) {
    Rank rank;
    pthread_t other;
    int32_t in = 7, out = 0;
    make_ranks(1, &rank);
    check_outside();
    EQUAL(HcclGroupStatusGet(NULL), HCCL_E_PTR);

    OK(HcclGroupStart());
    OK(HcclGroupStart());
    OK(HcclAllGather(&in, &out, 1, INT32, rank.comm, rank.stream));
    OK(HcclGroupEnd());
    CHECK(in_group());
    OK(pthread_create(&other, NULL, check_other_thread, NULL));
    OK(pthread_join(other, NULL));
    synchronize(&rank);
    EQUAL(out, 0);

    OK(HcclGroupEnd());
    synchronize(&rank);
    EQUAL(out, 7);
    check_outside();
}

CASE(one_thread_joins_and_destroys_all_ranks) {
    Rank ranks[3];
    uint32_t id;
    OK(aclrtSetDevice(0));
    HcclRootInfo info = new_root_info();
    OK(HcclGroupStart());
    for (int rank = 0; rank < 3; rank++) {
        ranks[rank] = (Rank){rank, 3, NULL, NULL};
        OK(aclrtSetDevice(rank));
        OK(aclrtCreateStream(&ranks[rank].stream));
        OK(HcclCommInitRootInfo(3, &info, rank, &ranks[rank].comm));
    }
    OK(HcclGroupEnd());
    check_usable(ranks);

    OK(HcclGroupStart());
    for (int rank = 0; rank < 3; rank++) {
        OK(HcclCommDestroy(ranks[rank].comm));
    }
    OK(HcclGroupEnd());
    EQUAL(HcclGetRankId(ranks[2].comm, &id), HCCL_E_PARA);
}

CASE(collectives_keep_their_arguments_and_order) {
    int32_t values[2][2] = {{3, 8}, {5, 2}};
    Rank *ranks = new_ranks(2);
    OK(HcclGroupStart());
    for (Rank *r = ranks; r < ranks + 2; r++) {
        int32_t *own = values[r->rank];
        OK(HcclReduce(own, own, 2, INT32, HCCL_REDUCE_MAX, 1, r->comm, r->stream));
        EQUAL(HcclBroadcast(own, 2, INT32, 2, r->comm, r->stream), HCCL_E_PARA);
        OK(HcclBroadcast(own, 2, INT32, 1, r->comm, r->stream));
    }
    OK(HcclGroupEnd());
    synchronize(ranks);
    CHECK(values[0][0] == 5 && values[0][1] == 8);
}

/* Both send first, and too much to be buffered. The sum before them is of another kind. */
static void exchange(const Rank *rank) {
    enum { COUNT = 300000 };
    static int32_t sent[2][COUNT], received[2][COUNT];
    const int me = rank->rank, peer = 1 - me;
    int32_t one = 1;
    for (int i = 0; i < COUNT; i++) {
        sent[me][i] = 2 * i + me;
    }
    OK(HcclGroupStart());
    OK(sum(&one, rank));
    OK(HcclSend(sent[me], 1, INT32, peer, rank->comm, rank->stream));
    OK(HcclSend(sent[me] + 1, COUNT - 1, INT32, peer, rank->comm, rank->stream));
    OK(HcclRecv(received[me], 1, INT32, peer, rank->comm, rank->stream));
    OK(HcclRecv(received[me] + 1, COUNT - 1, INT32, peer, rank->comm, rank->stream));
    OK(HcclGroupEnd());
    OK(aclrtSynchronizeStream(rank->stream));
    EQUAL(one, 2);
    for (int i = 0; i < COUNT; i++) {
        EQUAL(received[me][i], 2 * i + peer);
    }
}

CASE(messages_run_together) { in_threads(2, exchange); }

int main(void) { return run_cases(); }
