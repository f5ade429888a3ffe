/* The host's half of a custom operator for two ranks. Programs run beside the descriptor. */

#ifndef HOST_H
#define HOST_H

#include "../check.h"

#include <hccl/hccl_inner.h>
#include <hccl/hccl_rank_graph.h>
#include <hccl/hccl_res_expt.h>
#include <oxccl/stand_in.h>

#include "kernel.h"

#define HCCS COMM_PROTOCOL_HCCS
#define ROCE COMM_PROTOCOL_ROCE
#define UB COMM_PROTOCOL_UB_CTP
#define PARA HCCL_E_PARA
#define INTERNAL HCCL_E_INTERNAL

typedef int Body(const Call *);

typedef struct {
    Rank rank;
    Call call;
    ThreadHandle stream_thread, exported_main;
} Operator;

static Operator pair[2];

static inline void stand_in(const char *soc, const char *topology) {
    setenv("OXCCL_SOC", soc, 1);
    setenv("OXCCL_TOPOLOGY", topology, 1);
    setenv("HCCL_BUFFSIZE", "1", 1);
}

/* Makes every rank that the topology has, and returns one. */
static inline HcclComm world(int rank) {
    int32_t devices[64];
    HcclComm comms[64];
    uint32_t count;
    OK(aclrtGetDeviceCount(&count));
    for (uint32_t device = 0; device < count; device++) {
        devices[device] = device;
    }
    OK(aclrtSetDevice(rank));
    OK(HcclCommInitAll(count, devices, comms));
    return comms[rank];
}

static inline int32_t *device_memory(int first) {
    int32_t *memory;
    OK(aclrtMalloc((void **)&memory, BYTES, ACL_MEM_MALLOC_HUGE_FIRST));
    for (int i = 0; i < COUNT; i++) {
        memory[i] = first + i;
    }
    return memory;
}

/* Describes a channel with `peer`, with the endpoints of a link over `protocol` if there is one. */
static inline HcclChannelDesc describe(const Rank *rank, int peer, CommProtocol protocol) {
    HcclChannelDesc desc;
    uint32_t *layers, layer_count, count;
    CommLink *links;
    OK(HcclChannelDescInit(&desc, 1));
    desc.remoteRank = peer, desc.channelProtocol = protocol, desc.notifyNum = NOTIFIES;
    OK(HcclRankGraphGetLayers(rank->comm, &layers, &layer_count));
    for (uint32_t layer = 0; layer < layer_count; layer++) {
        OK(HcclRankGraphGetLinks(rank->comm, layers[layer], rank->rank, peer, &links, &count));
        for (const CommLink *link = links; link < links + count; link++) {
            if (link->linkAttr.linkProtocol == protocol) {
                desc.localEndpoint = link->srcEndpointDesc;
                desc.remoteEndpoint = link->dstEndpointDesc;
            }
        }
    }
    return desc;
}

/* Acquires all that the kernel needs. Rank r's input counts up from 1000 (r + 1). */
static inline void equip(Operator *self, Rank rank, CommProtocol protocol) {
    const HcclComm comm = rank.comm;
    const HcclChannelDesc desc = describe(&rank, 1 - rank.rank, protocol);
    Call *call = &self->call;
    ThreadHandle threads[2];
    OK(aclrtSetDevice(rank.rank));
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 2, 2, threads));
    *self = (Operator){.rank = rank, .call = {.main = threads[0], .side = threads[1]}};
    call->rank = rank.rank;
    call->input = device_memory(1000 * (rank.rank + 1));
    call->output = device_memory(0);
    OK(HcclGetCommName(comm, call->name));
    OK(HcclThreadAcquireWithStream(comm, COMM_ENGINE_CPU_TS, rank.stream, 1, &self->stream_thread));
    OK(HcclThreadExportToCommEngine(comm, 1, &self->stream_thread, COMM_ENGINE_AICPU_TS,
                                    &call->host));
    OK(HcclThreadExportToCommEngine(comm, 1, threads, COMM_ENGINE_CPU_TS, &self->exported_main));
    OK(HcclChannelAcquire(comm, COMM_ENGINE_AICPU_TS, &desc, 1, &call->channel));
    OK(HcclGetHcclBuffer(comm, (void **)&call->own, &call->staging_bytes));
    OK(HcclChannelGetHcclBuffer(comm, call->channel, (void **)&call->remote, &call->staging_bytes));
}

static CommProtocol pair_protocol;

static inline void equip_in_pair(const Rank *rank) { equip(&pair[rank->rank], *rank, pair_protocol); }

/* Makes `pair` anew, for this one thread to drive. */
static inline void make_pair(CommProtocol protocol) {
    Rank ranks[2];
    make_ranks(2, ranks);
    pair_protocol = protocol;
    on_each(ranks, equip_in_pair);
}

/* Makes two processes, each with its own one of `pair`, and returns that. */
static inline Operator *fork_pair(CommProtocol protocol) {
    const HcclRootInfo info = new_root_info();
    const bool is_child = fork() == 0;
    alarm(HANG_SECONDS);
    const Rank rank = join_rank(&info, is_child, 2);
    equip(&pair[rank.rank], rank, protocol);
    return &pair[rank.rank];
}

/* Ends the child of `fork_pair`, and has the parent check that it passed. */
static inline void join_pair(const Operator *self) {
    int status;
    if (self->rank.rank == 1) {
        _exit(0);
    }
    CHECK(wait(&status) > 0 && status == 0);
}

static inline aclError load(const char *path, aclrtBinHandle *binary) {
    aclrtBinaryLoadOption mode = {.type = ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE};
    return aclrtBinaryLoadFromFile(path, &(aclrtBinaryLoadOptions){&mode, 1}, binary);
}

/* Seconds that a kernel may run. With FOREVER the launch names no limit. */
static uint16_t launch_timeout = FOREVER;

/* The last step is refused if the kernel has failed by then, which the stream reports anyway. */
static inline void launch(Operator *self, Body *body) {
    static aclrtBinHandle binary;
    aclrtFuncHandle function;
    aclrtArgsHandle arguments;
    aclrtParamHandle parameter;
    aclrtLaunchKernelAttr limit = {ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT, {.timeout = launch_timeout}};
    self->call.body = body;
    OK(binary ? 0 : load("kernel.json", &binary));
    OK(aclrtBinaryGetFunction(binary, "Launch", &function));
    OK(aclrtKernelArgsInit(function, &arguments));
    OK(aclrtKernelArgsAppend(arguments, &self->call, sizeof self->call, &parameter));
    OK(aclrtKernelArgsFinalize(arguments));
    HcommThreadNotifyRecordOnThread(self->stream_thread, self->exported_main, START);
    OK(aclrtLaunchKernelWithConfig(function, 1, self->rank.stream,
                                   &(aclrtLaunchKernelCfg){&limit, launch_timeout != FOREVER},
                                   arguments, NULL));
    HcommThreadNotifyWaitOnThread(self->stream_thread, 0, FOREVER);
}

/* Runs `body` on both ranks, and checks that it succeeds. */
static inline void run_pair(Body *body) {
    launch(&pair[0], body);
    launch(&pair[1], body);
    OK(aclrtSynchronizeStream(pair[0].rank.stream));
    OK(aclrtSynchronizeStream(pair[1].rank.stream));
}

/* The stream of `self` fails with a report that has those parts, and its communicator with it. */
#define FAILS(self, status, ...)                                                           \
    do {                                                                                   \
        HcclResult failure;                                                                \
        REFUSED(aclrtSynchronizeStream((self)->rank.stream), ACL_ERROR_RT_AICPU_EXCEPTION, \
                __VA_ARGS__);                                                              \
        OK(HcclGetCommAsyncError((self)->rank.comm, &failure));                            \
        EQUAL(failure, status);                                                            \
    } while (0)

/* The same for `body` on rank 0 of a new pair. */
#define REPORTED(protocol, body, ...) \
    do {                              \
        make_pair(protocol);          \
        launch(&pair[0], body);       \
        FAILS(&pair[0], __VA_ARGS__); \
    } while (0)

/* Shorthand for tasks on the main thread. */
#define COPY(dst, src) TRY(HcommLocalCopyOnThread(call->main, dst, src, BYTES))
#define READ(dst, src) TRY(HcommReadOnThread(call->main, call->channel, dst, src, BYTES))
#define WRITE(dst, src) TRY(HcommWriteOnThread(call->main, call->channel, dst, src, BYTES))
#define RECORD(notify) TRY(HcommChannelNotifyRecordOnThread(call->main, call->channel, notify))
#define WAIT(notify) TRY(HcommChannelNotifyWaitOnThread(call->main, call->channel, notify, FOREVER))

/* Defines an algorithm that is only those statements. */
#define BODY(name, ...)                 \
    static int name(const Call *call) { \
        (void)call;                     \
        __VA_ARGS__;                    \
        return 0;                       \
    }

#endif
