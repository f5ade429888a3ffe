/*
 * A process for each device. They find each other through a rank table, and gather their squares.
 *
 *     oxccl run -n 2 -- ./processes ranks.json
 *
 * where ranks.json gives each rank the device of the same number:
 *
 *     {"version": "1.0", "status": "completed", "server_list": [{"server_id": "here", "device": [
 *         {"rank_id": "0", "device_id": "0"}, {"rank_id": "1", "device_id": "1"}]}]}
 */

#include <stdio.h>
#include <stdlib.h>

#include <hccl/hccl.h>

static void check(int status) {
    if (status != 0) {
        const char *message = aclGetRecentErrMsg();
        fprintf(stderr, "status %d: %s\n", status, message ? message : "no message");
        exit(1);
    }
}

int main(int argc, char **argv) {
    const char *rank_text = getenv("OXCCL_RANK");
    if (argc != 2 || !rank_text) {
        fprintf(stderr, "usage: oxccl run -n RANKS -- %s RANK_TABLE\n", argv[0]);
        return 2;
    }
    const uint32_t rank = atoi(rank_text);
    uint32_t size;
    HcclComm comm;
    aclrtStream stream;
    check(aclInit(NULL));
    check(aclrtSetDevice(rank));
    check(HcclCommInitClusterInfo(argv[1], rank, &comm));
    check(HcclGetRankSize(comm, &size));
    check(aclrtCreateStream(&stream));

    uint32_t square = rank * rank, *squares;
    check(aclrtMallocHost((void **)&squares, size * sizeof *squares));
    check(HcclAllGather(&square, squares, 1, HCCL_DATA_TYPE_UINT32, comm, stream));
    check(aclrtSynchronizeStream(stream));
    for (uint32_t peer = 0; peer < size; peer++) {
        if (squares[peer] != peer * peer) {
            fprintf(stderr, "rank %u has %u from rank %u\n", rank, squares[peer], peer);
            return 1;
        }
    }
    printf("rank %u has all %u squares\n", rank, size);

    check(aclrtFreeHost(squares));
    check(aclrtDestroyStream(stream));
    check(HcclCommDestroy(comm));
    check(aclrtResetDevice(rank));
    check(aclFinalize());
    return 0;
}
