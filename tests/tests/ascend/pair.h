/* Two ranks on the stand-in, and what has run on them. Include it first. */

#ifndef PAIR_H
#define PAIR_H

#include "../../c/check.h"

#include <acl/acl_kernel.h>
#include <hccl/hccl_res.h>
#include <oxccl/stand_in.h>
#include <oxccl_ascend.h>
#include <oxccl_kernel.h>

enum { SIZE = 2, COUNT = 1000 };

static Rank ranks[SIZE];

static inline void start(const char *soc) {
    setenv("OXCCL_SOC", soc, 1);
    capture_log();
    make_ranks(SIZE, ranks);
}

/* Makes the rank's device current. */
static inline const Rank *as(int rank) {
    OK(aclrtSetDevice(rank));
    return &ranks[rank];
}

/* COUNT 64-bit words in the current device's memory, which the stand-in lets the host touch. */
static inline void *filled(int32_t value) {
    int32_t *memory;
    OK(aclrtMalloc((void **)&memory, 8 * COUNT, ACL_MEM_MALLOC_HUGE_FIRST));
    for (int index = 0; index < 2 * COUNT; index++) {
        memory[index] = value;
    }
    return memory;
}

static inline OxcclStandInCounts counts(void) {
    OxcclStandInCounts counts;
    OK(OxcclStandInGetCounts(&counts));
    return counts;
}

/* Calls that have been given to our kernel, and to the vendor's operators of either kind. */
typedef struct {
    uint64_t ours, vendors;
} Calls;

static Calls earlier;

static inline Calls calls(void) {
    uint64_t current;
    OK(OxcclStandInGetVendorCalls(&current));
    CHECK(counts().kernels > 0 || OxcclKernelLaunches() == 0);
    return (Calls){OxcclKernelLaunches(), counts().innerCalls + current};
}

#define RAN(our_count, vendor_count)                            \
    do {                                                        \
        EQUAL(calls().ours - earlier.ours, our_count);          \
        EQUAL(calls().vendors - earlier.vendors, vendor_count); \
    } while (0)

static inline void make_first_calls(const Rank *self) {
    int32_t *values = filled(0);
    HcclSendRecvItem swap[] = {{HCCL_SEND, values, 1, INT32, !self->rank},
                               {HCCL_RECV, values + 1, 1, INT32, !self->rank}};
    OK(sum(values, self) || HcclBatchSendRecv(swap, 2, self->comm, self->stream));
    OK(aclrtSynchronizeStream(self->stream));
}

/* Has a pair acquire its channels, after which one thread can drive it. RAN counts from here. */
static inline void acquaint(const Rank *pair) {
    on_each(pair, make_first_calls);
    earlier = calls();
}

static struct {
    HcclDataType type;
    HcclReduceOp op;
    int32_t expected;
} reduction;

static inline void reduce_and_check(const Rank *self) {
    int32_t *values = filled(self->rank + 2);
    OK(HcclAllReduce(values, values, COUNT, reduction.type, reduction.op, self->comm,
                     self->stream));
    OK(aclrtSynchronizeStream(self->stream));
    EQUAL(values[0], reduction.expected);
    EQUAL(values[COUNT - 2], reduction.expected);
}

static inline void all_reduce(HcclDataType type, HcclReduceOp op, int32_t expected) {
    reduction.type = type, reduction.op = op, reduction.expected = expected;
    on_each(ranks, reduce_and_check);
}

/* The SDK's libhccl.so plays a 950's public operators, and says so too if it has been called. */
static inline void said_once(const char *reason) {
    uint64_t current;
    int times = 0;
    OK(OxcclStandInGetVendorCalls(&current));
    for (const char *log = logged(); (log = strstr(log, reason)); log++) {
        times++;
    }
    EQUAL(times, current > 0 ? 2 : 1);
}

static inline HcclResult graph_sum(int32_t *values, HcclDataType type, const Rank *self) {
    char name[128];
    OK(HcclGetCommName(self->comm, name));
    return HcclAllReduceGraphMode(values, values, COUNT, type, SUM, name, self->stream, "node",
                                  NULL, 0, NULL, 0);
}

#endif
