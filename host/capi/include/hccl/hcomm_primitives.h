/*
 * HCOMM's primitives, on the stand-in that OXCCL_SOC turns on. Each queues a task on a thread, so a
 * status of 0 says only that the task was queued. `len` is in bytes, `count` in elements, and a
 * timeout in seconds, of which 0 is for ever. A kernel that breaks a rule gets a status, and its
 * launch fails with a report.
 */

#ifndef OXCCL_HCOMM_PRIMITIVES_H
#define OXCCL_HCOMM_PRIMITIVES_H

#include <stdint.h>

#include "../acl/acl_rt.h"
#include "../securec.h"

#ifdef __cplusplus
extern "C" {
#endif

/* A queue of tasks that run in order, with notifies of one bit each. It is no OS thread. */
typedef uint64_t ThreadHandle;
/* A connection with one peer, with notifies at each end. */
typedef uint64_t ChannelHandle;

typedef enum {
    HCOMM_REDUCE_SUM = 0,
    HCOMM_REDUCE_PROD = 1,
    HCOMM_REDUCE_MAX = 2,
    HCOMM_REDUCE_MIN = 3,
    HCOMM_REDUCE_RESERVED = 255
} HcommReduceOp;

typedef enum {
    HCOMM_DATA_TYPE_INT8 = 0,
    HCOMM_DATA_TYPE_INT16 = 1,
    HCOMM_DATA_TYPE_INT32 = 2,
    HCOMM_DATA_TYPE_FP16 = 3,
    HCOMM_DATA_TYPE_FP32 = 4,
    HCOMM_DATA_TYPE_INT64 = 5,
    HCOMM_DATA_TYPE_UINT64 = 6,
    HCOMM_DATA_TYPE_UINT8 = 7,
    HCOMM_DATA_TYPE_UINT16 = 8,
    HCOMM_DATA_TYPE_UINT32 = 9,
    HCOMM_DATA_TYPE_FP64 = 10,
    HCOMM_DATA_TYPE_BFP16 = 11,
    HCOMM_DATA_TYPE_INT128 = 12,
    HCOMM_DATA_TYPE_HIF8 = 14,
    HCOMM_DATA_TYPE_FP8E4M3 = 15,
    HCOMM_DATA_TYPE_FP8E5M2 = 16,
    HCOMM_DATA_TYPE_FP8E8M0 = 17,
    HCOMM_DATA_TYPE_RESERVED = 255
} HcommDataType;

/* The kinds of entry in a batch. Each uses its own member of transferInfo. */
typedef enum {
    HCOMM_TRANSFER_TYPE_INVALID = -1,
    HCOMM_TRANSFER_TYPE_WRITE = 0,                    /* write */
    HCOMM_TRANSFER_TYPE_WRITE_REDUCE = 1,             /* reduce */
    HCOMM_TRANSFER_TYPE_WRITE_WITH_NOTIFY = 2,        /* writeWithNotify */
    HCOMM_TRANSFER_TYPE_WRITE_REDUCE_WITH_NOTIFY = 3, /* writeReduceWithNotify */
    HCOMM_TRANSFER_TYPE_READ = 4,                     /* read */
    HCOMM_TRANSFER_TYPE_READ_REDUCE = 5,              /* reduce */
    HCOMM_TRANSFER_TYPE_NOTIFY_RECORD = 6             /* notifyRecord */
} HcommTransferType;

/* The arguments of one primitive in a batch. */
typedef struct {
    HcommTransferType transType;
    uint8_t reserved[4];
    union {
        uint8_t raws[56];
        struct {
            uint64_t len;
            void *dst, *src;
        } write, read;
        struct {
            uint64_t len;
            void *dst, *src;
            uint32_t notifyIdx;
        } writeWithNotify;
        struct {
            uint64_t count;
            void *dst, *src;
            HcommReduceOp reduceOp;
            HcommDataType dataType;
            uint32_t notifyIdx;
        } reduce, writeReduceWithNotify;
        struct {
            uint32_t notifyIdx;
        } notifyRecord;
    } transferInfo;
} HcommBatchTransferDesc;

/* Locks and unlocks a communicator, by the name that HcclGetCommName gives. A2 and A3 need it. */
int32_t HcommAcquireComm(const char *commId);
int32_t HcommReleaseComm(const char *commId);

/*
 * Batch mode holds a thread's tasks back until the batch ends, or the thread has 128. A2 and A3
 * need it. A tag may be null.
 */
int32_t HcommBatchModeStart(const char *batchTag);
int32_t HcommBatchModeEnd(const char *batchTag);

/* Sets the timeout of the waits that take none, and that of a wait for room in a queue. */
int32_t HcommSetNotifyWaitTimeOut(float timeOut);
int32_t HcommThreadResAcquireTimeOut(float timeOut);

/*
 * Blocks a kernel on a 950 until the thread's submitted tasks have run. Here a timeout of 0 does
 * not mean for ever.
 */
int32_t HcommThreadJoin(ThreadHandle thread, uint32_t timeout);

/* Copies, or sets dst to `dst op src`, within the device's memory. */
int32_t HcommLocalCopyOnThread(ThreadHandle thread, void *dst, const void *src, uint64_t len);
int32_t HcommLocalReduceOnThread(ThreadHandle thread, void *dst, const void *src, uint64_t count,
                                 HcommDataType dataType, HcommReduceOp reduceOp);

/* The same, with dst in the buffer that HcclChannelGetHcclBuffer gives for the channel. */
int32_t HcommWriteOnThread(ThreadHandle thread, ChannelHandle channel, void *dst, const void *src,
                           uint64_t len);
int32_t HcommWriteReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                 const void *src, uint64_t count, HcommDataType dataType,
                                 HcommReduceOp reduceOp);

/* The same, with src there. */
int32_t HcommReadOnThread(ThreadHandle thread, ChannelHandle channel, void *dst, const void *src,
                          uint64_t len);
int32_t HcommReadReduceOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                const void *src, uint64_t count, HcommDataType dataType,
                                HcommReduceOp reduceOp);

/* A write, and then a record at the far end. Only the 950 has these. */
int32_t HcommWriteWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                     const void *src, uint64_t len, uint32_t remoteNotifyIdx);
int32_t HcommWriteReduceWithNotifyOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                           const void *src, uint64_t count, HcommDataType dataType,
                                           HcommReduceOp reduceOp, uint32_t remoteNotifyIdx);

/* One or more primitives on one channel, in order. */
int32_t HcommBatchTransferOnThread(ThreadHandle thread, ChannelHandle channel,
                                   const HcommBatchTransferDesc *transferDescs,
                                   uint32_t transferDescNum);

/* Has a channel's later transfers follow its earlier ones. */
int32_t HcommChannelFenceOnThread(ThreadHandle thread, ChannelHandle channel);

/* Waits for nothing: it fails on A2 and A3, and does nothing on a 950's RoCE. From HCOMM 9.2. */
int32_t HcommChannelDrainOnThread(ThreadHandle thread, ChannelHandle channel);

/* Sets a notify of another thread. Between host and kernel, dstThread must have been exported. */
int32_t HcommThreadNotifyRecordOnThread(ThreadHandle thread, ThreadHandle dstThread,
                                        uint32_t dstNotifyIdx);

/* Holds the thread until one of its own notifies is set, and clears that. */
int32_t HcommThreadNotifyWaitOnThread(ThreadHandle thread, uint32_t notifyIdx, uint32_t timeOut);
int32_t HcommThreadNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, uint32_t notifyIdx);

/* Sets a notify at the far end of a channel, after the thread's earlier writes on it. */
int32_t HcommChannelNotifyRecordOnThread(ThreadHandle thread, ChannelHandle channel,
                                         uint32_t remoteNotifyIdx);

/* Holds the thread until a notify at the near end is set, and clears that. */
int32_t HcommChannelNotifyWaitOnThread(ThreadHandle thread, ChannelHandle channel,
                                       uint32_t localNotifyIdx, uint32_t timeOut);
int32_t HcommChannelNotifyWaitOnThreadWithDefaultTimeout(ThreadHandle thread, ChannelHandle channel,
                                                         uint32_t localNotifyIdx);

/* These exist so that kernels link: HCCL_E_NOT_SUPPORT. */
int32_t HcommAclrtNotifyRecordOnThread(ThreadHandle thread, uint64_t dstNotifyId);
int32_t HcommAclrtNotifyWaitOnThread(ThreadHandle thread, uint64_t notifyId, uint32_t timeOut);
int32_t HcommChannelNotifyRecord(ChannelHandle channel, uint32_t remoteNotifyIdx);
int32_t HcommChannelNotifyWait(ChannelHandle channel, uint32_t localNotifyIdx, uint32_t timeOut);
int32_t HcommReadNbi(ChannelHandle channel, void *dst, const void *src, uint64_t len);
int32_t HcommWriteNbi(ChannelHandle channel, void *dst, const void *src, uint64_t len);
int32_t HcommWriteWithNotifyNbi(ChannelHandle channel, void *dst, const void *src, uint64_t len,
                                uint32_t remoteNotifyIdx);
int32_t HcommReadNbiOnThread(ThreadHandle thread, ChannelHandle channel, void *dst, const void *src,
                             uint64_t len);
int32_t HcommWriteNbiOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                              const void *src, uint64_t len);
int32_t HcommWriteWithNotifyNbiOnThread(ThreadHandle thread, ChannelHandle channel, void *dst,
                                        const void *src, uint64_t len, uint32_t remoteNotifyIdx);

#ifdef __cplusplus
}
#endif

#endif
