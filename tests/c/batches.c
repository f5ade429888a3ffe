/* How HcclBatchSendRecv pairs its items. */

#include "check.h"

#define UINT32 HCCL_DATA_TYPE_UINT32

static HcclResult batch(const Rank *rank, HcclSendRecvItem *items, int length) {
    return HcclBatchSendRecv(items, length, rank->comm, rank->stream);
}

static void check_sorted_pairs(int receiver) {
    Rank *ranks = new_ranks(2);
    int32_t sent[] = {1, 2, 3, 4, 5}, received[5] = {0};
    HcclSendRecvItem items[] = {
        {HCCL_SEND, &sent[0], 1, INT32, receiver}, {HCCL_SEND, &sent[1], 1, UINT32, receiver},
        {HCCL_SEND, &sent[2], 2, INT32, receiver}, {HCCL_SEND, &sent[4], 1, INT32, receiver},
        {HCCL_RECV, &received[2], 2, INT32, 0},    {HCCL_RECV, &received[0], 1, INT32, 0},
        {HCCL_RECV, &received[4], 1, INT32, 0},    {HCCL_RECV, &received[1], 1, UINT32, 0},
    };
    if (receiver == 0) {
        OK(batch(&ranks[0], items, 8));
    } else {
        OK(batch(&ranks[0], items, 4));
        OK(batch(&ranks[1], items + 4, 4));
    }
    memset(items, 0xff, sizeof items);
    synchronize(ranks);
    CHECK(memcmp(received, sent, sizeof sent) == 0);
}

CASE(items_pair_by_count_then_type_then_order) { check_sorted_pairs(1); }
CASE(items_with_oneself_pair_likewise) { check_sorted_pairs(0); }

CASE(unpaired_items_with_oneself_are_refused) {
    Rank *ranks = new_ranks(2);
    int32_t sent[2] = {1, 2}, received[2] = {0};
    HcclSendRecvItem items[] = {{HCCL_SEND, sent, 2, INT32, 0}, {HCCL_RECV, received, 1, INT32, 0}};
    REFUSED(batch(ranks, items, 1), HCCL_E_PARA, "EI0003");
    REFUSED(batch(ranks, items + 1, 1), HCCL_E_PARA, "EI0003");
    REFUSED(batch(ranks, items, 2), HCCL_E_PARA, "EI0003");
    items[1] = (HcclSendRecvItem){HCCL_RECV, received, 2, UINT32, 0};
    REFUSED(batch(ranks, items, 2), HCCL_E_PARA, "EI0003");
    check_usable(ranks);
    EQUAL(received[0], 0);
}

CASE(empty_messages_need_no_partner) {
    Rank *ranks = new_ranks(2);
    HcclSendRecvItem items[] = {{HCCL_SEND, NULL, 0, INT32, 0}, {HCCL_RECV, NULL, 0, INT32, 1}};
    OK(batch(ranks, items, 2));
    OK(batch(ranks, items, 0));
    OK(HcclSend(NULL, 0, INT32, 1, ranks[0].comm, ranks[0].stream));
    OK(HcclRecv(NULL, 0, INT32, 1, ranks[0].comm, ranks[0].stream));
    check_usable(ranks);

    items[1].remoteRank = 2;
    REFUSED(batch(ranks, items, 2), HCCL_E_PARA, "parameter[remoteRank]");
    REFUSED(HcclSend(NULL, 0, INT32, 2, ranks[0].comm, ranks[0].stream), HCCL_E_PARA, "destRank");
}

/* Too long to be buffered, so a rank that finished its sends before it received would hang. */
static void exchange_with_all(const Rank *rank) {
    enum { COUNT = 300000 };
    static int32_t sent[3][COUNT], received[3][3][COUNT];
    HcclSendRecvItem items[6];
    for (int i = 0; i < COUNT; i++) {
        sent[rank->rank][i] = 3 * i + rank->rank;
    }
    for (int peer = 0; peer < 3; peer++) {
        items[peer] = (HcclSendRecvItem){HCCL_SEND, sent[rank->rank], COUNT, INT32, peer};
        items[3 + peer] =
            (HcclSendRecvItem){HCCL_RECV, received[rank->rank][peer], COUNT, INT32, peer};
    }
    OK(batch(rank, items, 6));
    OK(aclrtSynchronizeStream(rank->stream));
    for (int i = 0; i < 3 * COUNT; i++) {
        EQUAL(received[rank->rank][i % 3][i / 3], i);
    }
}

CASE(sends_and_receives_progress_together) { in_threads(3, exchange_with_all); }

int main(void) { return run_cases(); }
