/*
 * HCCL's graph mode, for frameworks that name a communicator and size a call's resources ahead.
 *
 * A graph form takes its operator's leading parameters, then `group`, the name of a communicator of
 * the current device, and a `tag` of 1 to 191 bytes for the log, which it always writes. No
 * algorithm needs the auxiliary `streams` or the scratch memory, so sizing asks for none. A CPU
 * leaves any that it is given unused, and an Ascend chip refuses them with HCCL_E_NOT_SUPPORT.
 */

#ifndef OXCCL_HCCL_GRAPH_H
#define OXCCL_HCCL_GRAPH_H

#include "../acl/acl.h"
#include "hccl_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Finds a communicator of the current device. An unknown name gives HCCL_E_NOT_FOUND. */
HcclResult HcomGetCommHandleByGroup(const char *group, HcclComm *comm);

/* HcclAllReduce on a named communicator. */
HcclResult HcclAllReduceGraphMode(void *sendBuf, void *recvBuf, uint64_t count,
                                  HcclDataType dataType, HcclReduceOp op, const char *group,
                                  aclrtStream stream, const char *tag, void **streams,
                                  size_t streamCount, void *scratchMemAddr,
                                  uint64_t scratchMemSize);

/* HcclReduce on a named communicator. */
HcclResult HcclReduceGraphMode(void *sendBuf, void *recvBuf, uint64_t count, HcclDataType dataType,
                               HcclReduceOp op, uint32_t root, const char *group,
                               aclrtStream stream, const char *tag, void **streams,
                               size_t streamCount, void *scratchMemAddr, uint64_t scratchMemSize);

/* HcclBroadcast on a named communicator. */
HcclResult HcclBroadcastGraphMode(void *buf, uint64_t count, HcclDataType dataType, uint32_t root,
                                  const char *group, aclrtStream stream, const char *tag,
                                  void **streams, size_t streamCount, void *scratchMemAddr,
                                  uint64_t scratchMemSize);

/* HcclAllGather on a named communicator. */
HcclResult HcclAllGatherGraphMode(void *sendBuf, void *recvBuf, uint64_t sendCount,
                                  HcclDataType dataType, const char *group, aclrtStream stream,
                                  const char *tag, void **streams, size_t streamCount,
                                  void *scratchMemAddr, uint64_t scratchMemSize);

/* HcclAllGatherV on a named communicator. Unlike there, recvBuf comes before sendCount. */
HcclResult HcclAllGatherVGraphMode(void *sendBuf, void *recvBuf, uint64_t sendCount,
                                   const void *recvCounts, const void *recvDispls,
                                   HcclDataType dataType, const char *group, aclrtStream stream,
                                   const char *tag, void **streams, size_t streamCount,
                                   void *scratchMemAddr, uint64_t scratchMemSize);

/* HcclReduceScatter on a named communicator. */
HcclResult HcclReduceScatterGraphMode(void *sendBuf, void *recvBuf, uint64_t recvCount,
                                      HcclDataType dataType, HcclReduceOp op, const char *group,
                                      aclrtStream stream, const char *tag, void **streams,
                                      size_t streamCount, void *scratchMemAddr,
                                      uint64_t scratchMemSize);

/* HcclReduceScatterV on a named communicator. */
HcclResult HcclReduceScatterVGraphMode(void *sendBuf, const void *sendCounts,
                                       const void *sendDispls, void *recvBuf, uint64_t recvCount,
                                       HcclDataType dataType, HcclReduceOp op, const char *group,
                                       aclrtStream stream, const char *tag, void **streams,
                                       size_t streamCount, void *scratchMemAddr,
                                       uint64_t scratchMemSize);

/* HcclAlltoAll on a named communicator. */
HcclResult HcclAlltoAllGraphMode(const void *sendBuf, uint64_t sendCount, HcclDataType sendType,
                                 const void *recvBuf, uint64_t recvCount, HcclDataType recvType,
                                 const char *group, aclrtStream stream, const char *tag,
                                 void **streams, size_t streamCount, void *scratchMemAddr,
                                 uint64_t scratchMemSize);

/* HcclAlltoAllV on a named communicator. */
HcclResult HcclAlltoAllVGraphMode(const void *sendBuf, const void *sendCounts, const void *sdispls,
                                  HcclDataType sendType, const void *recvBuf,
                                  const void *recvCounts, const void *rdispls,
                                  HcclDataType recvType, const char *group, aclrtStream stream,
                                  const char *tag, void **streams, size_t streamCount,
                                  void *scratchMemAddr, uint64_t scratchMemSize);

/* HcclAlltoAllVC on a named communicator. */
HcclResult HcclAlltoAllVCGraphMode(const void *sendBuf, const void *sendCountMatrix,
                                   HcclDataType sendType, const void *recvBuf,
                                   HcclDataType recvType, const char *group, aclrtStream stream,
                                   const char *tag, void **streams, size_t streamCount,
                                   void *scratchMemAddr, uint64_t scratchMemSize);

/* HcclSend on a named communicator. */
HcclResult HcclSendGraphMode(void *sendBuf, uint64_t count, HcclDataType dataType,
                             uint32_t destRank, const char *group, aclrtStream stream,
                             const char *tag, void **streams, size_t streamCount,
                             void *scratchMemAddr, uint64_t scratchMemSize);

/* HcclRecv on a named communicator. */
HcclResult HcclRecvGraphMode(void *recvBuf, uint64_t count, HcclDataType dataType, uint32_t srcRank,
                             const char *group, aclrtStream stream, const char *tag, void **streams,
                             size_t streamCount, void *scratchMemAddr, uint64_t scratchMemSize);

/* The description of a call that is to be sized. */
typedef struct OpParamGraphMode OpParamGraphMode;

/* Makes an empty description. */
HcclResult HcclCreateOpParamGraphMode(OpParamGraphMode **opParam);

/* Frees a description. */
HcclResult HcclDestroyOpParamGraphMode(OpParamGraphMode *opParam);

/* Names the operator: "HcomAllReduce", "HcomAllToAllV" and so on. */
HcclResult HcclSetOpParamGraphModeOpType(OpParamGraphMode *opParam, const char *opType);

/* Sets the number of elements. */
HcclResult HcclSetOpParamGraphModeDataCount(OpParamGraphMode *opParam, const uint64_t *dataCount);

/* Sets their type. */
HcclResult HcclSetOpParamGraphModeDataType(OpParamGraphMode *opParam, HcclDataType dataType);

/* Sets the number of ranks. */
HcclResult HcclSetOpParamGraphModeRankSize(OpParamGraphMode *opParam, const uint32_t *rankSize);

/* Sets the size of the communicator's buffer, in bytes. */
HcclResult HcclSetOpParamGraphModeHCCLBufferSize(OpParamGraphMode *opParam,
                                                 const uint64_t *hcclBufferSize);

/* Limits the vector cores, of which no call uses any. */
HcclResult HcclSetAivSelectOpParamGraphMode(OpParamGraphMode *opParam, uint32_t aivCoreLimit);

/* Gives the scratch bytes, auxiliary streams, tasks and vector cores that the call needs. */
HcclResult HcclCalcOpResOnlineGraphMode(OpParamGraphMode *opParam, uint64_t *opMemSize,
                                        uint32_t *streamNum, uint32_t *taskNum,
                                        uint32_t *aivCoreNum);

/* The same, for a graph that is compiled ahead of its run. */
HcclResult HcclCalcOpResOfflineGraphMode(OpParamGraphMode *opParam, uint64_t *opMemSize,
                                         uint32_t *streamNum, uint32_t *taskNum,
                                         uint32_t *aivCoreNum);

#ifdef __cplusplus
}
#endif

#endif
