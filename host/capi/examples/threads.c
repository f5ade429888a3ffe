/* A thread for each device. They find each other through a root info, and sum their vectors. */

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include <hccl/hccl.h>

enum { RANKS = 4, COUNT = 1024 };

static HcclRootInfo root_info;

static void check(int status) {
    if (status != 0) {
        const char *message = aclGetRecentErrMsg();
        fprintf(stderr, "status %d: %s\n", status, message ? message : "no message");
        exit(1);
    }
}

static void *run_rank(void *argument) {
    const int rank = *(int *)argument;
    HcclComm comm;
    aclrtStream stream;
    check(aclrtSetDevice(rank));
    check(HcclCommInitRootInfo(RANKS, &root_info, rank, &comm));
    check(aclrtCreateStream(&stream));

    float host[COUNT];
    for (int i = 0; i < COUNT; i++) {
        host[i] = i + rank;
    }
    void *device;
    check(aclrtMalloc(&device, sizeof host, ACL_MEM_MALLOC_HUGE_FIRST));
    check(aclrtMemcpy(device, sizeof host, host, sizeof host, ACL_MEMCPY_HOST_TO_DEVICE));
    check(HcclAllReduce(device, device, COUNT, HCCL_DATA_TYPE_FP32, HCCL_REDUCE_SUM, comm, stream));
    check(aclrtSynchronizeStream(stream));
    check(aclrtMemcpy(host, sizeof host, device, sizeof host, ACL_MEMCPY_DEVICE_TO_HOST));

    for (int i = 0; i < COUNT; i++) {
        if (host[i] != RANKS * i + RANKS * (RANKS - 1) / 2) {
            fprintf(stderr, "rank %d has %g at %d\n", rank, host[i], i);
            exit(1);
        }
    }
    printf("rank %d has %g, %g, %g, ...\n", rank, host[0], host[1], host[2]);

    check(aclrtFree(device));
    check(aclrtDestroyStream(stream));
    check(HcclCommDestroy(comm));
    check(aclrtResetDevice(rank));
    return NULL;
}

int main(void) {
    check(aclInit(NULL));
    check(aclrtSetDevice(0));
    check(HcclGetRootInfo(&root_info));

    pthread_t threads[RANKS];
    int ranks[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = rank;
        check(pthread_create(&threads[rank], NULL, run_rank, &ranks[rank]));
    }
    for (int rank = 0; rank < RANKS; rank++) {
        check(pthread_join(threads[rank], NULL));
    }
    check(aclFinalize());
    return 0;
}
