/* What a test can ask the stand-in that OXCCL_SOC turns on. */

#ifndef OXCCL_STAND_IN_H
#define OXCCL_STAND_IN_H

#include "../hccl/hccl_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Each counts from the start of the process, over all its devices. */
typedef struct {
    uint64_t kernels;      /* Kernels launched. */
    uint64_t innerCalls;   /* Calls of Hccl<Op>Inner. */
    uint64_t tasks;        /* Tasks that kernels have queued. */
    uint64_t acquisitions; /* Calls that acquire threads or channels, make a context or load. */
} OxcclStandInCounts;

/* Gives the counts, or HCCL_E_NOT_SUPPORT without OXCCL_SOC. */
HcclResult OxcclStandInGetCounts(OxcclStandInCounts *counts);

/* Gives the calls of a 950's current operators, which the vendor's libhccl.so has. They are not
 * Inner, as those of A2 and A3 are. */
HcclResult OxcclStandInGetVendorCalls(uint64_t *calls);

#ifdef __cplusplus
}
#endif

#endif
