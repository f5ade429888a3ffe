/*
 * One thread drives every device, and each passes a buffer to the next. All send before they
 * receive, which would deadlock outside a group.
 */

#include <stdio.h>
#include <stdlib.h>

#include <hccl/hccl.h>

enum { RANKS = 4, COUNT = 100000 };

static int32_t values[RANKS][COUNT], result[COUNT];

static void check(int status) {
    if (status != 0) {
        const char *message = aclGetRecentErrMsg();
        fprintf(stderr, "status %d: %s\n", status, message ? message : "no message");
        exit(1);
    }
}

int main(void) {
    int32_t devices[RANKS];
    aclrtContext contexts[RANKS];
    aclrtStream streams[RANKS];
    HcclComm comms[RANKS];
    void *sent[RANKS], *received[RANKS];
    const size_t bytes = sizeof result;
    check(aclInit(NULL));
    for (int rank = 0; rank < RANKS; rank++) {
        devices[rank] = rank;
        check(aclrtSetDevice(rank));
        check(aclrtGetCurrentContext(&contexts[rank]));
        check(aclrtCreateStream(&streams[rank]));
        for (int i = 0; i < COUNT; i++) {
            values[rank][i] = rank * COUNT + i;
        }
        check(aclrtMalloc(&sent[rank], bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        check(aclrtMalloc(&received[rank], bytes, ACL_MEM_MALLOC_HUGE_FIRST));
        check(aclrtMemcpy(sent[rank], bytes, values[rank], bytes, ACL_MEMCPY_HOST_TO_DEVICE));
    }
    check(HcclCommInitAll(RANKS, devices, comms));

    check(HcclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        const int next = (rank + 1) % RANKS, previous = (rank + RANKS - 1) % RANKS;
        const HcclDataType type = HCCL_DATA_TYPE_INT32;
        check(aclrtSetCurrentContext(contexts[rank]));
        check(HcclSend(sent[rank], COUNT, type, next, comms[rank], streams[rank]));
        check(HcclRecv(received[rank], COUNT, type, previous, comms[rank], streams[rank]));
    }
    check(HcclGroupEnd());

    for (int rank = 0; rank < RANKS; rank++) {
        const int previous = (rank + RANKS - 1) % RANKS;
        check(aclrtSetCurrentContext(contexts[rank]));
        check(aclrtSynchronizeStream(streams[rank]));
        check(aclrtMemcpy(result, bytes, received[rank], bytes, ACL_MEMCPY_DEVICE_TO_HOST));
        if (memcmp(result, values[previous], bytes) != 0) {
            fprintf(stderr, "rank %d does not have what rank %d sent\n", rank, previous);
            return 1;
        }
        printf("rank %d has rank %d's buffer\n", rank, previous);
    }

    for (int rank = 0; rank < RANKS; rank++) {
        check(aclrtSetCurrentContext(contexts[rank]));
        check(HcclCommDestroy(comms[rank]));
        check(aclrtFree(sent[rank]));
        check(aclrtFree(received[rank]));
        check(aclrtDestroyStream(streams[rank]));
        check(aclrtResetDevice(rank));
    }
    check(aclFinalize());
    return 0;
}
