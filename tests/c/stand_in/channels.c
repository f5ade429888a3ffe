/* Acquiring channels, and the order in which their requests take effect. */

#include "host.h"

#define CONNECT(rank, engine, descs, count, got) \
    HcclChannelAcquire((rank)->comm, COMM_ENGINE_##engine, descs, count, got)

CASE(bad_requests) {
    ChannelHandle got[2];
    stand_in("A2", "2x2");
    const Rank rank = {.comm = world(0)};
    HcclChannelDesc descs[] = {describe(&rank, 1, HCCS), describe(&rank, 1, HCCS)};
    REFUSED(CONNECT(&rank, AICPU, descs, 2, got), PARA, "asked for twice");
    descs[0].channelProtocol = COMM_PROTOCOL_PCIE;
    REFUSED(CONNECT(&rank, AICPU, descs, 1, got), PARA, "A2 has no channels over PCIE");
    descs[0].channelProtocol = UB;
    REFUSED(CONNECT(&rank, AICPU, descs, 1, got), PARA, "A2 has no channels over UB_CTP");
    descs[1].notifyNum = 65;
    REFUSED(CONNECT(&rank, AICPU, descs + 1, 1, got), PARA, "at most 64 notifies");
    descs[1].remoteRank = 2;
    REFUSED(CONNECT(&rank, AICPU, descs + 1, 1, got), PARA, "has no HCCS link with rank 2");
    descs[1].remoteRank = 0;
    REFUSED(CONNECT(&rank, AICPU, descs + 1, 1, got), PARA, "no channel with rank 0");
    descs[1].header.magicWord = 0;
    REFUSED(CONNECT(&rank, AICPU, descs + 1, 1, got), PARA, "HcclChannelDescInit");
}

CASE(a_950_needs_endpoints) {
    ChannelHandle got;
    stand_in("950", "1x3");
    const Rank rank = {.comm = world(0)};
    HcclChannelDesc desc = describe(&rank, 1, UB);
    desc.remoteRank = 2;
    REFUSED(CONNECT(&rank, AICPU, &desc, 1, &got), PARA, "remoteEndpoint");
}

CASE(a_rank_without_the_chip) {
    ChannelHandle got[1];
    HcclRootInfo info = new_root_info();
    Rank rank = {.rank = fork() == 0};
    stand_in(rank.rank == 0 ? "A2" : "", "1x2");
    OK(aclrtSetDevice(rank.rank));
    OK(HcclCommInitRootInfo(2, &info, rank.rank, &rank.comm));
    join_pair(&(Operator){.rank = rank});
    const HcclChannelDesc desc = describe(&rank, 1, HCCS);
    REFUSED(CONNECT(&rank, AICPU, &desc, 1, got), HCCL_E_UNAVAIL,
            "rank 1 is on another host, or runs without");
}

CASE(one_thread_cannot_acquire_both_ends) {
    ChannelHandle got;
    stand_in("A3", "1x2");
    const Rank rank = {.comm = world(0)};
    const HcclChannelDesc desc = describe(&rank, 1, HCCS);
    REFUSED(CONNECT(&rank, AICPU, &desc, 1, &got), HCCL_E_TIMEOUT, "deadlock",
            "give each rank a thread of its own");
}

static void acquires_alone(const Rank *rank) {
    ChannelHandle got;
    const HcclChannelDesc desc = describe(rank, 1 - rank->rank, HCCS);
    if (rank->rank == 0) {
        REFUSED(CONNECT(rank, AICPU, &desc, 1, &got), HCCL_E_TIMEOUT, "after 1 s on rank 0",
                "the peer has not acquired");
    }
}

CASE(acquiring_gives_up_on_a_peer_that_never_asks) {
    stand_in("A3", "1x2");
    setenv("HCCL_CONNECT_TIMEOUT", "1", 1);
    in_threads(2, acquires_alone);
}

/* The graph lists no RoCE link within a super-pod, and acquiring never looks. */
static void acquires_again(const Rank *rank) {
    ChannelHandle got[2], first = pair[rank->rank].call.channel;
    const int peer = 1 - rank->rank;
    HcclChannelDesc descs[] = {describe(rank, peer, HCCS), describe(rank, peer, ROCE)};
    descs[0].notifyNum = 2 * NOTIFIES;
    OK(CONNECT(rank, AICPU_TS, descs, 2, got));
    CHECK(got[0] == first && got[1] != first);
    OK(CONNECT(rank, AICPU, descs, 1, got));
    CHECK(got[0] != first);
}

BODY(waits_past_the_notifies, WAIT(NOTIFIES))

CASE(a_channel_is_reused_by_engine_peer_and_protocol_with_its_first_notifies) {
    stand_in("A3", "2x1");
    make_pair(HCCS);
    on_each((Rank[]){pair[0].rank, pair[1].rank}, acquires_again);
    launch(&pair[0], waits_past_the_notifies);
    FAILS(&pair[0], INTERNAL, "notify 3", "which has 3");
}

/* By rank: the channel of `pair` under a new handle, and a second one. */
static ChannelHandle twins[2][2];

static void acquires_twins(const Rank *rank) {
    const HcclChannelDesc desc = describe(rank, 1 - rank->rank, UB);
    OK(CONNECT(rank, AICPU_TS, ((HcclChannelDesc[]){desc, desc}), 2, twins[rank->rank]));
    CHECK(twins[rank->rank][0] != pair[rank->rank].call.channel);
}

/* The side thread's record is made first and is reached last, after the main thread's. */
static int records_out_of_turn(const Call *call, ChannelHandle channel) {
    TRY(HcommThreadNotifyWaitOnThread(call->side, 0, FOREVER));
    TRY(HcommChannelNotifyRecordOnThread(call->side, channel, READY));
    TRY(HcommThreadNotifyRecordOnThread(call->side, call->main, JOIN));
    RECORD(DONE);
    TRY(HcommThreadNotifyRecordOnThread(call->main, call->side, 0));
    TRY(HcommThreadNotifyWaitOnThread(call->main, JOIN, FOREVER));
    TRY(HcommChannelNotifyWaitOnThread(call->main, channel, READY, FOREVER));
    WAIT(DONE);
    return 0;
}

BODY(shares_a_channel, TRY(records_out_of_turn(call, call->channel)))
BODY(shares_it_by_another_handle, TRY(records_out_of_turn(call, twins[call->rank][0])))
BODY(uses_a_second_channel, TRY(records_out_of_turn(call, twins[call->rank][1])))

#define EARLY "early request", "also releases a request that thread 1 made earlier"

CASE(a_repeated_descriptor_gives_a_950_a_second_ring) {
    stand_in("950", "1x2");
    make_pair(UB);
    on_each((Rank[]){pair[0].rank, pair[1].rank}, acquires_twins);
    run_pair(uses_a_second_channel);
    launch(&pair[0], shares_it_by_another_handle);
    FAILS(&pair[0], INTERNAL, EARLY);
}

CASE(roce_has_one_ring_and_hccs_none) {
    stand_in("A3", "2x1");
    REPORTED(ROCE, shares_a_channel, INTERNAL, EARLY);
    make_pair(HCCS);
    run_pair(shares_a_channel);
}

BODY(drains, TRY(HcommChannelDrainOnThread(call->main, call->channel)))
BODY(reads, READ(call->own, call->remote))
BODY(writes_and_reduces, TRY(HcommWriteReduceOnThread(call->main, call->channel, call->remote,
                                                      call->own, 1, HCOMM_DATA_TYPE_INT32,
                                                      HCOMM_REDUCE_SUM)))
BODY(reuses_a_source, WRITE(call->remote, call->own); RECORD(DONE); COPY(call->own, call->input))
BODY(ends_unanswered, WRITE(call->remote, call->own); RECORD(DONE))
BODY(writes_a_long_way, TRY(HcommWriteOnThread(call->main, call->channel, call->remote, call->own,
                                               (512 << 10) + 1)))

CASE(roce_only_writes_and_is_answered) {
    const char *rule = "unfinished transfer";
    stand_in("A2", "2x1");
    setenv("HCCL_RDMA_QPS_PER_CONNECTION", "2", 1);
    REPORTED(ROCE, drains, HCCL_E_PTR, "a drain on the ROCE channel");
    REPORTED(ROCE, reads, INTERNAL, rule, "nothing tells when a read has finished");
    REPORTED(ROCE, writes_and_reduces, INTERNAL, rule, "may arrive before its reduction");
    REPORTED(ROCE, reuses_a_source, INTERNAL, rule, "while a write of 1024", "not been answered");
    REPORTED(ROCE, writes_a_long_way, INTERNAL, rule, "on another queue pair");

    make_pair(ROCE);
    launch(&pair[0], ends_unanswered);
    CHECK(aclrtSynchronizeStream(pair[0].rank.stream) != 0);
    CONTAINS(aclGetRecentErrMsg(), rule, "ends its call, while a write of 1024");
}

BODY(reads_and_reduces, TRY(HcommReadReduceOnThread(call->main, call->channel, call->own,
                                                    call->remote, 1, HCOMM_DATA_TYPE_INT32,
                                                    HCOMM_REDUCE_SUM)))
BODY(writes_its_input, WRITE(call->remote, call->input))

CASE(roce_on_a_950) {
    stand_in("950", "2x1x1");
    REPORTED(ROCE, reads_and_reduces, HCCL_E_NOT_SUPPORT, "a read that reduces on the ROCE");
    REPORTED(ROCE, writes_its_input, INTERNAL, "must be in its own HCCL buffer");
}

int main(void) { return run_cases(); }
