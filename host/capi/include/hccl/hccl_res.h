/*
 * What a communicator owns on the stand-in that OXCCL_SOC turns on: threads, channels, a staging
 * buffer and contexts. All last until it is destroyed. Without OXCCL_SOC: HCCL_E_NOT_SUPPORT.
 */

#ifndef OXCCL_HCCL_RES_H
#define OXCCL_HCCL_RES_H

#include <netinet/in.h>

#include "hccl_comm.h"
#include "hcomm_primitives.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Who uses a resource. The stand-in has neither AIV nor CCU. */
typedef enum {
    COMM_ENGINE_RESERVED = -1,
    COMM_ENGINE_CPU = 0,
    COMM_ENGINE_CPU_TS = 1,
    COMM_ENGINE_AICPU = 2,
    COMM_ENGINE_AICPU_TS = 3,
    COMM_ENGINE_AIV = 4,
    COMM_ENGINE_CCU = 5
} CommEngine;

typedef enum {
    COMM_PROTOCOL_RESERVED = -1,
    COMM_PROTOCOL_HCCS = 0,
    COMM_PROTOCOL_ROCE = 1,
    COMM_PROTOCOL_PCIE = 2,
    COMM_PROTOCOL_SIO = 3,
    COMM_PROTOCOL_UB_CTP = 4,
    COMM_PROTOCOL_UBC_CTP = 4,
    COMM_PROTOCOL_UBC_TP = 5,
    COMM_PROTOCOL_UB_MEM = 6,
    COMM_PROTOCOL_UBOE = 7,
    COMM_PROTOCOL_HCCS_ONLY = 8,
    COMM_PROTOCOL_UB_RTP = 9,
    COMM_PROTOCOL_UBG = 9
} CommProtocol;

typedef enum {
    COMM_ADDR_TYPE_RESERVED = -1,
    COMM_ADDR_TYPE_IP_V4 = 0,
    COMM_ADDR_TYPE_IP_V6 = 1,
    COMM_ADDR_TYPE_ID = 2,
    COMM_ADDR_TYPE_EID = 3
} CommAddrType;

typedef enum {
    ENDPOINT_LOC_TYPE_RESERVED = -1,
    ENDPOINT_LOC_TYPE_DEVICE = 0,
    ENDPOINT_LOC_TYPE_HOST = 1
} EndpointLocType;

typedef enum { THREAD_TYPE_INVALID = -1, THREAD_TYPE_TS = 0 } ThreadType;

typedef enum { THREAD_RES_TYPE_INVALID = -1, THREAD_RES_TYPE_STREAM = 0 } ThreadResType;

/* The start of each record that has an initialiser below. */
typedef struct {
    uint32_t version, magicWord, size, reserved;
} CommAbiHeader;

typedef struct {
    CommAbiHeader header;
    uint16_t notifyNumPerThread;
    uint8_t reserved[14];
} ThreadConfig;

typedef struct {
    CommAddrType type;
    __extension__ union {
        uint8_t raws[36];
        struct in_addr addr;
        struct in6_addr addr6;
        uint32_t id;
        uint8_t eid[16];
    };
} CommAddr;

typedef struct {
    EndpointLocType locType;
    __extension__ union {
        uint8_t raws[60];
        struct {
            uint32_t id;
        } host;
        struct {
            uint32_t devPhyId, superDevId, serverIdx, superPodIdx;
        } device;
    };
} EndpointLoc;

/* One end of a link. */
typedef struct {
    CommProtocol protocol;
    CommAddr commAddr;
    EndpointLoc loc;
    uint8_t raws[52];
} EndpointDesc;

/* A channel to acquire. On a 950, copy protocol, commAddr and loc of both ends from a CommLink. */
typedef struct {
    CommAbiHeader header;
    uint32_t remoteRank;
    CommProtocol channelProtocol;
    EndpointDesc localEndpoint, remoteEndpoint;
    uint32_t notifyNum; /* At most 64. */
    void **memHandles;
    uint32_t memHandleNum; /* The stand-in takes none. */
    __extension__ union {
        uint8_t raws[128];
        struct {
            uint8_t pathMode;
        } ubMemAttr;
        struct {
            uint32_t queueNum, retryCnt, retryInterval;
            uint8_t tc, sl;
        } roceAttr;
    };
} HcclChannelDesc;

/* Fills a record that starts with a header, and sets the header. */
static inline void oxcclRecordInit(void *record, uint32_t size, int fill, uint32_t magic) {
    const CommAbiHeader header = {1, magic, size, 0};
    memset(record, fill, size);
    memcpy(record, &header, sizeof header);
}

/* Each of these leaves every setting of `count` records unset. */
static inline HcclResult EndpointDescInit(EndpointDesc *descs, uint32_t count) {
    if (descs) {
        memset(descs, 0xff, count * sizeof *descs);
    }
    return descs ? HCCL_SUCCESS : HCCL_E_PTR;
}

static inline HcclResult ThreadConfigInit(ThreadConfig *configs, uint32_t count) {
    for (uint32_t i = 0; configs && i < count; i++) {
        oxcclRecordInit(&configs[i], sizeof *configs, 0, 0x0f0f0f2f);
    }
    return configs ? HCCL_SUCCESS : HCCL_E_PTR;
}

static inline HcclResult HcclChannelDescInit(HcclChannelDesc *descs, uint32_t count) {
    for (uint32_t i = 0; descs && i < count; i++) {
        oxcclRecordInit(&descs[i], sizeof *descs, 0xff, 0x0f0f0f0f);
        descs[i].notifyNum = descs[i].memHandleNum = 0;
        descs[i].memHandles = NULL;
    }
    return descs ? HCCL_SUCCESS : HCCL_E_PTR;
}

/*
 * Gives threads. On A2 and A3, and under HCOMM 9.0.0, they are new. Otherwise a 950 gives the
 * communicator's existing threads first.
 */
HcclResult HcclThreadAcquire(HcclComm comm, CommEngine engine, uint32_t threadNum,
                             uint32_t notifyNumPerThread, ThreadHandle *threads);

/* The same for CPU or AICPU, with a config for each thread. */
HcclResult HcclThreadAcquireWithConfig(HcclComm comm, CommEngine engine, uint32_t threadNum,
                                       ThreadType type, const ThreadConfig *config,
                                       ThreadHandle *threads);

/*
 * Gives the CPU_TS thread whose tasks run in the order of a stream. Asking again gives the same
 * thread, with more notifies if more are asked for.
 */
HcclResult HcclThreadAcquireWithStream(HcclComm comm, CommEngine engine, aclrtStream stream,
                                       uint32_t notifyNum, ThreadHandle *thread);

/* On a 950, gives the stream of a host's thread. That of the first is the launch stream. */
HcclResult HcclThreadResGetInfo(HcclComm comm, ThreadHandle thread, ThreadResType resType,
                                uint32_t infoLen, void **info);

/* Gives a channel for each engine, peer and protocol, the same one each time. It blocks until each
 * peer has asked too. On a 950, a descriptor that is repeated gives another. */
HcclResult HcclChannelAcquire(HcclComm comm, CommEngine engine, const HcclChannelDesc *channelDescs,
                              uint32_t channelNum, ChannelHandle *channels);

/* Gives this rank's staging buffer: twice hcclBufferSize, or else twice HCCL_BUFFSIZE. */
HcclResult HcclGetHcclBuffer(HcclComm comm, void **buffer, uint64_t *size);

/*
 * Gives the staging buffer of the channel's peer. Only primitives on that channel can use the
 * address.
 */
HcclResult HcclChannelGetHcclBuffer(HcclComm comm, ChannelHandle channel, void **buffer,
                                    uint64_t *size);

/*
 * Makes a context: a block of memory, not cleared, that is found by its engine and a tag of up to
 * 255 bytes.
 */
HcclResult HcclEngineCtxCreate(HcclComm comm, const char *ctxTag, CommEngine engine, uint64_t size,
                               void **ctx);

/*
 * Finds a context. A miss writes nothing, and gives HCCL_E_NOT_FOUND on a 950, or else HCCL_E_PARA.
 */
HcclResult HcclEngineCtxGet(HcclComm comm, const char *ctxTag, CommEngine engine, void **ctx,
                            uint64_t *size);

/* Copies host memory into a context. */
HcclResult HcclEngineCtxCopy(HcclComm comm, CommEngine engine, const char *ctxTag,
                             const void *srcCtx, uint64_t size, uint64_t dstCtxOffset);

/* Frees one. */
HcclResult HcclEngineCtxDestroy(HcclComm comm, const char *ctxTag, CommEngine engine);

#ifdef __cplusplus
}
#endif

#endif
