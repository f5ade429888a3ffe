/*
 * One thread drives every device, and each passes a buffer to the next. All send before they
 * receive, which would deadlock outside a group.
 */

#include <stdio.h>
#include <stdlib.h>

#include <hccl/hccl.h>

enum { RANKS = 4, COUNT = 100000 };

static int32_t sent[RANKS][COUNT], received[RANKS][COUNT];

static void check(int status) {
    if (status != 0) {
        const char *message = aclGetRecentErrMsg();
        fprintf(stderr, "status %d: %s\n", status, message ? message : "no message");
        exit(1);
    }
}

int main(void) {
    int32_t devices[RANKS];
    aclrtStream streams[RANKS];
    HcclComm comms[RANKS];
    check(aclInit(NULL));
    for (int rank = 0; rank < RANKS; rank++) {
        devices[rank] = rank;
        check(aclrtSetDevice(rank));
        check(aclrtCreateStream(&streams[rank]));
        for (int i = 0; i < COUNT; i++) {
            sent[rank][i] = rank * COUNT + i;
        }
    }
    check(HcclCommInitAll(RANKS, devices, comms));

    check(HcclGroupStart());
    for (int rank = 0; rank < RANKS; rank++) {
        const int next = (rank + 1) % RANKS, previous = (rank + RANKS - 1) % RANKS;
        const HcclDataType type = HCCL_DATA_TYPE_INT32;
        check(HcclSend(sent[rank], COUNT, type, next, comms[rank], streams[rank]));
        check(HcclRecv(received[rank], COUNT, type, previous, comms[rank], streams[rank]));
    }
    check(HcclGroupEnd());

    for (int rank = 0; rank < RANKS; rank++) {
        const int previous = (rank + RANKS - 1) % RANKS;
        check(aclrtSynchronizeStream(streams[rank]));
        if (memcmp(received[rank], sent[previous], sizeof sent[previous]) != 0) {
            fprintf(stderr, "rank %d does not have what rank %d sent\n", rank, previous);
            return 1;
        }
        printf("rank %d has rank %d's buffer\n", rank, previous);
    }

    for (int rank = 0; rank < RANKS; rank++) {
        check(aclrtDestroyStream(streams[rank]));
        check(HcclCommDestroy(comms[rank]));
        check(aclrtResetDevice(rank));
    }
    check(aclFinalize());
    return 0;
}
