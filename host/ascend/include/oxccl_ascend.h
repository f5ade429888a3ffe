/* What oxccl's operator library for Ascend NPUs exports, beside the operators of hccl/hccl.h. */

#ifndef OXCCL_ASCEND_H
#define OXCCL_ASCEND_H

#include <hccl/hccl_types.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `make headers` generates what follows from the Rust. */

/**
 * Writes a sentence that says whether a collective on `comm` would run the kernel, and if not
 * why. With a null `comm` it uses no device, and answers for a communicator that has no
 * settings of its own. 8 KiB is always enough `room`.
 */
HcclResult OxcclExplainKernel(HcclComm comm, char *text, size_t room);

/**
 * Reads the communicator's kernel log back from the device, and writes it to standard error.
 */
HcclResult OxcclShowKernelLog(HcclComm comm);

/**
 * The kernels that this library's operators have launched. The vendor's operators add none.
 * The drop-in libhccl.so, liboxccl_ascend and the SDK's libhccl.so each keep their own count.
 */
uint64_t OxcclKernelLaunches(void);

/* The end of what is generated. */

#ifdef __cplusplus
}
#endif

#endif
