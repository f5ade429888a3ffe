/*
 * HCCL's communicators. Each belongs to the device that was current on the thread that made it.
 * A null pointer or handle gives HCCL_E_PTR, and a stale or foreign handle HCCL_E_PARA.
 */

#ifndef OXCCL_HCCL_COMM_H
#define OXCCL_HCCL_COMM_H

#include <stdbool.h>
#include <string.h>

#include "../acl/acl.h"
#include "hccl_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Leaves every setting unset. Does nothing if `config` is null. */
static inline void HcclCommConfigInit(HcclCommConfig *config) {
    const size_t size = sizeof *config;
    const uint32_t magic = HCCL_COMM_CONFIG_MAGIC_WORD, version = HCCL_COMM_CONFIG_VERSION;
    if (!config) {
        return;
    }
    memset(config, 0, size);
    memcpy(config->reserved, &size, sizeof size);
    memcpy(config->reserved + 8, &magic, sizeof magic);
    memcpy(config->reserved + 12, &version, sizeof version);
    config->hcclBufferSize = UINT32_MAX;
    config->hcclDeterministic = UINT32_MAX;
    config->hcclRdmaTrafficClass = UINT32_MAX;
    config->hcclRdmaServiceLevel = UINT32_MAX;
    config->hcclExecTimeOut = -1;
    config->hcclQos = UINT32_MAX;
    config->hcclSymWinMaxMemSizePerRank = 16;
    config->hcclChannelSqDepth = UINT32_MAX;
}

/* Makes the identity of one new communicator. The caller passes it to every rank. */
HcclResult HcclGetRootInfo(HcclRootInfo *rootInfo);

/* Joins the communicator that `rootInfo` stands for, and waits for the other ranks. */
HcclResult HcclCommInitRootInfo(uint32_t nRanks, const HcclRootInfo *rootInfo, uint32_t rank,
                                HcclComm *comm);

/* The same, with settings. */
HcclResult HcclCommInitRootInfoConfig(uint32_t nRanks, const HcclRootInfo *rootInfo, uint32_t rank,
                                      const HcclCommConfig *config, HcclComm *comm);

/* Joins "hccl_world_group", whose ranks are in the rank table at the path `clusterInfo`. */
HcclResult HcclCommInitClusterInfo(const char *clusterInfo, uint32_t rank, HcclComm *comm);

/* The same, with settings. */
HcclResult HcclCommInitClusterInfoConfig(const char *clusterInfo, uint32_t rank,
                                         HcclCommConfig *config, HcclComm *comm);

/* Makes all ranks in this process: comms[i] is rank i, on devices[i]. */
HcclResult HcclCommInitAll(uint32_t ndev, int32_t *devices, HcclComm *comms);

/*
 * Makes a communicator whose rank i is rank rankIds[i] of *comm, without waiting for its members.
 * A rank that is no member may pass null and a subCommId of 0xFFFFFFFF, which does nothing.
 */
HcclResult HcclCreateSubCommConfig(HcclComm *comm, uint32_t rankNum, uint32_t *rankIds,
                                   uint64_t subCommId, uint32_t subCommRankId,
                                   HcclCommConfig *config, HcclComm *subComm);

/* Waits for the communicator's queued calls, then frees it. Null succeeds. */
HcclResult HcclCommDestroy(HcclComm comm);

/* Gives the number of ranks. */
HcclResult HcclGetRankSize(HcclComm comm, uint32_t *rankSize);

/* Gives this handle's rank. */
HcclResult HcclGetRankId(HcclComm comm, uint32_t *rank);

/* Writes the name into a buffer of COMM_NAME_MAX_LENGTH bytes. */
HcclResult HcclGetCommName(HcclComm comm, char *commName);

/* Finds a communicator of the current device. An unknown name gives HCCL_E_PARA. */
HcclResult HcclCommGetHandleWithName(const char *commName, HcclComm *comm);

/* Gives the status with which a queued call failed, or HCCL_SUCCESS if none has. */
HcclResult HcclGetCommAsyncError(HcclComm comm, HcclResult *asyncError);

/* Returns a static description of any status. */
const char *HcclGetErrorString(HcclResult code);

/* Changes a setting of the process, unless the environment has fixed it. */
HcclResult HcclSetConfig(HcclConfig config, HcclConfigValue configValue);

/* Reads a setting of the process. */
HcclResult HcclGetConfig(HcclConfig config, HcclConfigValue *configValue);

/* Returns the first HcclCommConfigCapability that the library does not know. */
uint32_t HcclGetCommConfigCapability(void);

/* Makes operators give HCCL_E_SUSPENDING until HcclCommResume. */
HcclResult HcclCommSuspend(HcclComm comm);

/* Undoes HcclCommSuspend. */
HcclResult HcclCommResume(HcclComm comm);

/* Tells whether the current device's communicator of that name is suspended. */
HcclResult HcclCommGetStatus(const char *commId, HcclCommStatus *status);

/* Holds back this thread's calls until the matching HcclGroupEnd. Groups nest. */
HcclResult HcclGroupStart(void);

/* Closes a group. Closing the outermost launches its calls together. */
HcclResult HcclGroupEnd(void);

/* Tells whether this thread is inside a group. */
HcclResult HcclGroupStatusGet(bool *inGroup);

/* Holds the stream until every rank has reached its barrier. */
HcclResult HcclBarrier(HcclComm comm, aclrtStream stream);

/*
 * Gives the HcclOpExpansionMode in force, which is AI_CPU unless the config or the environment
 * chooses another, or the text of the config's hcclAlgo. `info` has room for infoLen bytes.
 */
HcclResult HcclConfigGetInfo(HcclComm comm, HcclConfigType cfgType, uint32_t infoLen, void *info);

/* Zero-copy ranges and symmetric windows exist so that programs link: HCCL_E_NOT_SUPPORT. */
HcclResult HcclCommSetMemoryRange(HcclComm comm, void *baseVirPtr, size_t size, size_t alignment,
                                  uint64_t flags);
HcclResult HcclCommUnsetMemoryRange(HcclComm comm, void *baseVirPtr);
HcclResult HcclCommActivateCommMemory(HcclComm comm, void *virPtr, size_t size, size_t offset,
                                      aclrtDrvMemHandle handle, uint64_t flags);
HcclResult HcclCommDeactivateCommMemory(HcclComm comm, void *virPtr);
HcclResult HcclCommSymWinRegister(HcclComm comm, void *addr, uint64_t size,
                                  HcclCommSymWindow *window, uint32_t flag);
HcclResult HcclCommSymWinDeregister(HcclCommSymWindow window);

#ifdef __cplusplus
}
#endif

#endif
