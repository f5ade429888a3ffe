/* Ranks that disagree about a call. The machine is the environment's. */

#include "pair.h"

#include <stdatomic.h>

enum { RANKS = 4, ODD = 2 };

/* A call in which one rank differs from the others. */
static HcclResult (*disagree)(const Rank *self, bool is_odd, void *from, void *to);

static bool next_call_fails(const Rank *self) {
    return sum(filled(1), self) || aclrtSynchronizeStream(self->stream);
}

/* Ranks that have had an error by the call after the one that gave `status`. */
static atomic_int told;

/* On a 950, a rank that compared no wrong signature may finish that call, but no later one. */
static void check_failure(const Rank *self, HcclResult status) {
    const bool has_failed = status || next_call_fails(self);
    told += has_failed;
    CHECK(has_failed || (strstr(aclrtGetSocName(), "950") && next_call_fails(self)));
}

static void fails_by_the_next_call(const Rank *self) {
    CHECK(!next_call_fails(self));
    check_failure(self, disagree(self, self->rank == ODD, filled(1), filled(0)));
    OK(OxcclShowKernelLog(self->comm));
}

#define ON self->comm, self->stream
#define MISMATCH(name, call, ...)                                                     \
    static HcclResult name##_call(const Rank *self, bool odd, void *from, void *to) { \
        return (void)to, call;                                                        \
    }                                                                                 \
    CASE(name) {                                                                      \
        Rank all[RANKS];                                                              \
        capture_log();                                                                \
        make_ranks(RANKS, all);                                                       \
        disagree = name##_call;                                                       \
        on_each(all, fails_by_the_next_call);                                         \
        CHECK(told > 0);                                                              \
        CONTAINS(logged(), __VA_ARGS__);                                              \
    }

MISMATCH(count, HcclAllReduce(from, to, odd ? 99 : 100, INT32, SUM, ON), "EI0005",
         "all_reduce of 99 int32", "all_reduce of 100 int32")
MISMATCH(type, HcclAllReduce(from, to, 100, odd ? HCCL_DATA_TYPE_FP32 : INT32, SUM, ON), "EI0005",
         "of 100 fp32", "of 100 int32")
MISMATCH(op, HcclAllReduce(from, to, 100, INT32, odd ? HCCL_REDUCE_MAX : SUM, ON), "EI0005",
         "by max", "by sum")
MISMATCH(message,
         self->rank % 2 ? HcclRecv(from, 100, INT32, self->rank - 1, ON)
                        : HcclSend(from, odd ? 99 : 100, INT32, self->rank + 1, ON),
         "EI0005", "a message of 396 bytes", "a message of 400 bytes")
/* Calls that disagree in these ways may never finish, and are then reported as timeouts. */
MISMATCH(operation,
         odd ? HcclAllGather(from, to, 100, INT32, ON)
             : HcclReduceScatter(from, to, 100, INT32, SUM, ON),
         "oxccl")
MISMATCH(root, HcclBroadcast(from, 100, INT32, odd, ON), "oxccl")

/* The first message leaves the signature that the second receive expects. */
static void receives_a_broadcast(const Rank *self) {
    int32_t *values = filled(1);
    OK((self->rank ? HcclRecv : HcclSend)(values, 100, INT32, !self->rank, ON));
    OK(aclrtSynchronizeStream(self->stream));
    check_failure(self, (self->rank ? HcclRecv : HcclBroadcast)(values, 100, INT32, 0, ON));
}

CASE(an_earlier_signature_hides_nothing) {
    capture_log();
    make_ranks(SIZE, ranks);
    on_each(ranks, receives_a_broadcast);
    CHECK(told > 0);
}

int main(void) {
    setenv("HCCL_CONNECT_TIMEOUT", "10", 1);
    return run_cases();
}
