/* One of three ranks on two hosts. It joins by rank table, root info and sub-communicator.
 *
 * usage: hosts RANK TABLE */

#include "check.h"

static void check_sum(HcclComm comm, aclrtStream stream, int32_t value, int32_t expected) {
    OK(HcclAllReduce(&value, &value, 1, INT32, SUM, comm, stream));
    OK(aclrtSynchronizeStream(stream));
    EQUAL(value, expected);
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    const int rank = atoi(argv[1]);
    HcclComm world, rooted, pair;
    alarm(HANG_SECONDS);
    OK(aclrtSetDevice(rank));
    aclrtStream stream = new_stream();
    OK(HcclCommInitClusterInfo(argv[2], rank, &world));
    check_sum(world, stream, rank + 1, 6);

    static HcclRootInfo info;
    if (rank == 2) OK(HcclGetRootInfo(&info));
    OK(HcclBroadcast(&info, sizeof info, HCCL_DATA_TYPE_UINT8, 2, world, stream));
    OK(aclrtSynchronizeStream(stream));
    OK(HcclCommInitRootInfo(3, &info, 2 - rank, &rooted));
    check_sum(rooted, stream, 10 * rank, 30);

    if (rank != 1) {
        HcclCommConfig config = new_config();
        OK(HcclCreateSubCommConfig(&world, 2, (uint32_t[]){2, 0}, 1, rank == 0, &config, &pair));
        int32_t value = rank;
        OK(rank ? HcclSend(&value, 1, INT32, 1, pair, stream)
                : HcclRecv(&value, 1, INT32, 0, pair, stream));
        OK(aclrtSynchronizeStream(stream));
        check_sum(pair, stream, value, 4);
    }
    return 0;
}
