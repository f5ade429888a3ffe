/* What HCCL_ENTRY_LOG_ENABLE writes. */

#include "check.h"

static Rank ranks[2];
static char name[COMM_NAME_MAX_LENGTH], expected[512];
static int32_t input[8], output[8];

#define FORMAT(...) (snprintf(expected, sizeof expected, __VA_ARGS__), expected)

static void set_up(void) {
    OK(setenv("HCCL_ENTRY_LOG_ENABLE", "1", 1));
    make_ranks(2, ranks);
    OK(HcclGetCommName(ranks[0].comm, name));
    capture_log();
}

CASE(each_call_is_logged_with_its_arguments) {
    set_up();
    const Rank *rank = &ranks[1];
    int32_t id;
    OK(aclrtSetDevice(1));
    OK(aclrtStreamGetId(rank->stream, &id));
    for (int repeat = 0; repeat < 2; repeat++) {
        OK(HcclReduce(input, output, 3, HCCL_DATA_TYPE_BFP16, HCCL_REDUCE_MAX, 0, rank->comm,
                      rank->stream));
        const char *log = logged();
        CONTAINS(log, "Entry-HcclReduce:",
                 FORMAT("tag[Reduce_%s], sendBuf[%p], recvBuf[%p], count[3], dataType[bfloat16], "
                        "reduceOp[max], root[0], streamId[%d], deviceId[1]\n",
                        name, (void *)input, (void *)output, id));
        CONTAINS(log, "Exit-HcclReduce: time[", FORMAT(" us], tag[Reduce_%s]\n", name));
    }
}

CASE(a_message_is_tagged_with_both_ends) {
    set_up();
    OK(HcclSend(input, 1, INT32, 1, ranks[0].comm, ranks[0].stream));
    CONTAINS(logged(), "Entry-HcclSend:", FORMAT("tag[SendRecv_%s_0_1]", name), "destRank[1]");
    OK(HcclRecv(output, 1, INT32, 0, ranks[1].comm, ranks[1].stream));
    CONTAINS(logged(), "Entry-HcclRecv:", FORMAT("tag[SendRecv_%s_0_1]", name), "srcRank[0]");
}

CASE(arrays_follow_on_their_own_lines) {
    const uint64_t counts[] = {2, 3}, displs[] = {0, 4};
    set_up();
    OK(HcclAlltoAllV(input, counts, displs, INT32, output, counts, displs, INT32, ranks[0].comm,
                     ranks[0].stream));
    CONTAINS(logged(), FORMAT("tag[ALLTOALLV_%s]", name), "sendCounts[0..1]/2=[2, 3]\n",
             "rdispls[0..1]/2=[0, 4]\n");
}

CASE(a_refused_call_is_not_logged) {
    set_up();
    EQUAL(sum(NULL, ranks), HCCL_E_PTR);
    CHECK(!strstr(logged(), "Entry-"));
}

CASE(the_log_is_off_by_default) {
    capture_log();
    make_ranks(2, ranks);
    check_usable(ranks);
    CHECK(!*logged());
}

int main(void) { return run_cases(); }
