/* What a test can ask the stand-in that OXCCL_SOC turns on. */

#ifndef OXCCL_STAND_IN_H
#define OXCCL_STAND_IN_H

#include "../hccl/hccl_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `make headers` generates what follows from the Rust. */

/**
 * Each counts from the start of the process, over all its devices.
 */
typedef struct OxcclStandInCounts {
    /**
     * Kernels launched.
     */
    uint64_t kernels;
    /**
     * Calls of `Hccl<Op>Inner`.
     */
    uint64_t innerCalls;
    /**
     * Tasks that kernels have queued.
     */
    uint64_t tasks;
    /**
     * Calls that acquire threads or channels, make a context or load a binary.
     */
    uint64_t acquisitions;
} OxcclStandInCounts;

/**
 * Gives the counts, or HCCL_E_NOT_SUPPORT without OXCCL_SOC.
 */
HcclResult OxcclStandInGetCounts(struct OxcclStandInCounts *counts);

/**
 * Gives the number of calls of a 950's current operators, which the vendor's libhccl.so has.
 * On A2 and A3 those are the Inner ones, and count as such.
 */
HcclResult OxcclStandInGetVendorCalls(uint64_t *calls);

/* The end of what is generated. */

#ifdef __cplusplus
}
#endif

#endif
