/* Two ranks on the stand-in, driven by one thread. Include it first. */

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

#define RAN(kernel_count, inner_count)           \
    do {                                         \
        EQUAL(counts().kernels, kernel_count);   \
        EQUAL(counts().innerCalls, inner_count); \
    } while (0)

static inline void all_reduce(HcclDataType type, HcclReduceOp op, int32_t expected) {
    int32_t *values[SIZE];
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        values[rank] = filled(rank + 2);
        OK(HcclAllReduce(values[rank], values[rank], COUNT, type, op, self->comm, self->stream));
    }
    synchronize(ranks);
    for (int rank = 0; rank < SIZE; rank++) {
        EQUAL(values[rank][0], expected);
        EQUAL(values[rank][COUNT - 2], expected);
    }
}

static inline void said_once(const char *reason) {
    const char *log = logged();
    CONTAINS(log, reason);
    CHECK(!strstr(strstr(log, reason) + 1, reason));
}

static inline HcclResult graph_sum(int32_t *values, HcclDataType type, const Rank *self) {
    char name[128];
    OK(HcclGetCommName(self->comm, name));
    return HcclAllReduceGraphMode(values, values, COUNT, type, SUM, name, self->stream, "node",
                                  NULL, 0, NULL, 0);
}

#endif
