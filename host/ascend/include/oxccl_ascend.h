/* What oxccl's operator library for Ascend NPUs exports, beside the operators of hccl/hccl.h. */

#ifndef OXCCL_ASCEND_H
#define OXCCL_ASCEND_H

#include <hccl/hccl_types.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * The kernels that this library's operators have launched. The vendor's operators add none. The
 * drop-in libhccl.so, liboxccl_ascend and the SDK's libhccl.so each keep their own count.
 */
uint64_t OxcclKernelLaunches(void);

/* Reads the communicator's kernel log back from the device, and writes it to standard error. */
HcclResult OxcclShowKernelLog(HcclComm comm);

#ifdef __cplusplus
}
#endif

#endif
