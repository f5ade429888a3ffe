/*
 * The vendor's older operators, to which the public ones pass what a kernel cannot run. Each takes
 * its public form's arguments, and here runs on the CPU runtime.
 */

#ifndef OXCCL_HCCL_INNER_H
#define OXCCL_HCCL_INNER_H

#include "hccl.h"

#ifdef __cplusplus
extern "C" {
#endif

__typeof__(HcclAllReduce) HcclAllReduceInner;
__typeof__(HcclReduce) HcclReduceInner;
__typeof__(HcclBroadcast) HcclBroadcastInner;
__typeof__(HcclAllGather) HcclAllGatherInner;
__typeof__(HcclAllGatherV) HcclAllGatherVInner;
__typeof__(HcclReduceScatter) HcclReduceScatterInner;
__typeof__(HcclReduceScatterV) HcclReduceScatterVInner;
__typeof__(HcclScatter) HcclScatterInner;
__typeof__(HcclAlltoAll) HcclAlltoAllInner;
__typeof__(HcclAlltoAllV) HcclAlltoAllVInner;
__typeof__(HcclAlltoAllVC) HcclAlltoAllVCInner;
__typeof__(HcclSend) HcclSendInner;
__typeof__(HcclRecv) HcclRecvInner;
__typeof__(HcclBatchSendRecv) HcclBatchSendRecvInner;
__typeof__(HcclBarrier) HcclBarrierInner;

#ifdef __cplusplus
}
#endif

#endif
