/* A communicator that other code uses too. The machine is the environment's. */

#include "pair.h"

#include <dlfcn.h>
#include <hccl/hccl_rank_graph.h>

enum { RANKS = 4, CALLS = 8 };

/* The vendor's operators ask for three notifies, and the first request fixes the number. */
static void acquire_as_the_vendor(const Rank *self) {
    for (int peer = 0; peer < RANKS; peer++) {
        HcclChannelDesc desc;
        ChannelHandle channel;
        CommLink *links;
        uint32_t count = 0;
        for (uint32_t layer = 0; peer != self->rank && count == 0; layer++) {
            OK(HcclRankGraphGetLinks(self->comm, layer, self->rank, peer, &links, &count));
        }
        if (count > 0) {
            OK(HcclChannelDescInit(&desc, 1));
            desc.remoteRank = peer, desc.notifyNum = 3;
            desc.channelProtocol = links->linkAttr.linkProtocol;
            desc.localEndpoint = links->srcEndpointDesc;
            desc.remoteEndpoint = links->dstEndpointDesc;
            OK(HcclChannelAcquire(self->comm, COMM_ENGINE_AICPU_TS, &desc, 1, &channel));
        }
    }
}

static __typeof__(HcclAllReduce) *copies[2] = {HcclAllReduce, HcclAllReduce};

/* The calls are of different lengths, so that they need different resources. */
static void takes_turns(const Rank *self) {
    const size_t most = 200000;
    int32_t *values;
    OK(aclrtMalloc((void **)&values, 4 * most, ACL_MEM_MALLOC_HUGE_FIRST));
    values[0] = 1;
    for (int call = 0; call < CALLS; call++) {
        const size_t count = call % 3 ? 1 : most;
        OK(copies[call % 2](values, values, count, INT32, SUM, self->comm, self->stream));
    }
    OK(aclrtSynchronizeStream(self->stream));
    EQUAL(values[0], 1 << 2 * CALLS);
}

CASE(with_the_vendors_operators) {
    Rank all[RANKS];
    make_ranks(RANKS, all);
    on_each(all, acquire_as_the_vendor);
    on_each(all, takes_turns);
    RAN(RANKS * CALLS, 0);
}

/* The SDK's libhccl.so is a second copy of oxccl in the process. */
CASE(with_a_second_copy_of_the_library) {
    copies[1] = dlsym(dlopen("libhccl.so", RTLD_NOW), "HcclAllReduce");
    in_threads(RANKS, takes_turns);
    RAN(RANKS * CALLS / 2, 0);
}

int main(void) { return run_cases(); }
