/* The part of hccl_res.h that CANN keeps apart. */

#ifndef OXCCL_HCCL_RES_EXPT_H
#define OXCCL_HCCL_RES_EXPT_H

#include "hccl_res.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Gives, for 1 to 40 threads, the handles by which another engine can record to them. */
HcclResult HcclThreadExportToCommEngine(HcclComm comm, uint32_t threadNum,
                                        const ThreadHandle *threads, CommEngine dstCommEngine,
                                        ThreadHandle *exportedThreads);

#ifdef __cplusplus
}
#endif

#endif
