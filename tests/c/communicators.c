/* Making, naming, splitting, suspending and destroying communicators. */

#include "check.h"

CASE(creation_checks_its_arguments) {
    HcclRootInfo info, garbage;
    HcclComm comms[2];
    HcclCommConfig config = new_config();
    memset(&garbage, 0xaa, sizeof garbage);
    OK(aclrtSetDevice(0));
    OK(HcclGetRootInfo(&info));
    EQUAL(HcclGetRootInfo(NULL), HCCL_E_PTR);
    EQUAL(HcclCommInitRootInfo(0, NULL, 0, NULL), HCCL_E_PARA);
    EQUAL(HcclCommInitRootInfo(2, NULL, 2, NULL), HCCL_E_PARA);
    EQUAL(HcclCommInitRootInfo(513, &info, 0, comms), HCCL_E_PARA);
    EQUAL(HcclCommInitRootInfo(1, NULL, 0, comms), HCCL_E_PTR);
    EQUAL(HcclCommInitRootInfo(1, &info, 0, NULL), HCCL_E_PTR);
    EQUAL(HcclCommInitRootInfo(1, &garbage, 0, comms), HCCL_E_PARA);
    EQUAL(HcclCommInitRootInfoConfig(1, &info, 0, NULL, comms), HCCL_E_PARA);
    EQUAL(HcclCommInitClusterInfo(NULL, 0, comms), HCCL_E_PTR);
    EQUAL(HcclCommInitClusterInfo("table", 0, NULL), HCCL_E_PTR);
    EQUAL(HcclCommInitClusterInfoConfig(NULL, 0, &config, comms), HCCL_E_PTR);
    EQUAL(HcclCommInitAll(0, (int32_t[]){0}, comms), HCCL_E_PARA);
    EQUAL(HcclCommInitAll(2, (int32_t[]){1, 1}, comms), HCCL_E_PARA);
    EQUAL(HcclCommInitAll(2, (int32_t[]){0, 16}, comms), HCCL_E_PARA);
    EQUAL(HcclCommInitAll(2, (int32_t[]){0, -1}, comms), HCCL_E_PARA);
    EQUAL(HcclCommInitAll(1, NULL, comms), HCCL_E_PTR);
    EQUAL(HcclCommInitAll(1, (int32_t[]){0}, NULL), HCCL_E_PTR);
}

static void *join_without_device(void *info) {
    HcclComm comm;
    EQUAL(HcclCommInitRootInfo(1, info, 0, &comm), HCCL_E_RUNTIME);
    return NULL;
}

CASE(creation_needs_a_device) {
    pthread_t thread;
    OK(aclrtSetDevice(0));
    HcclRootInfo info = new_root_info();
    OK(pthread_create(&thread, NULL, join_without_device, &info));
    OK(pthread_join(thread, NULL));
}

CASE(bad_handles_are_refused) {
    Rank stale, live;
    HcclComm child;
    HcclResult error;
    uint32_t number = 0;
    char name[COMM_NAME_MAX_LENGTH];
    HcclCommConfig config = new_config();
    make_ranks(1, &stale);
    OK(HcclCommDestroy(stale.comm));
    /* It may get the stale one's place, and must not answer to its handle. */
    make_ranks(1, &live);
    HcclComm bad[] = {NULL, stale.comm, live.stream, name, (void *)1, (void *)-1};
    for (int i = 0; i < LENGTH(bad); i++) {
        CONTEXT("handle %d", i);
        const HcclResult status = bad[i] ? HCCL_E_PARA : HCCL_E_PTR;
        EQUAL(HcclGetRankSize(bad[i], &number), status);
        EQUAL(HcclGetRankId(bad[i], &number), status);
        EQUAL(HcclGetCommName(bad[i], name), status);
        EQUAL(HcclGetCommAsyncError(bad[i], &error), status);
        EQUAL(HcclCommSuspend(bad[i]), status);
        EQUAL(HcclCommResume(bad[i]), status);
        EQUAL(HcclCreateSubCommConfig(&bad[i], 1, &number, 1, 0, &config, &child), status);
        EQUAL(HcclCommDestroy(bad[i]), bad[i] ? HCCL_E_PARA : HCCL_SUCCESS);
    }
    EQUAL(HcclGetRankSize(live.comm, NULL), HCCL_E_PTR);
    EQUAL(HcclGetRankId(live.comm, NULL), HCCL_E_PTR);
    EQUAL(HcclGetCommName(live.comm, NULL), HCCL_E_PTR);
    EQUAL(HcclGetCommAsyncError(live.comm, NULL), HCCL_E_PTR);
    check_usable(&live);
}

CASE(names_are_unique_on_a_device) {
    HcclComm first, second, found;
    HcclCommStatus status;
    HcclCommConfig config = new_config();
    strcpy(config.hcclCommName, "model");
    OK(aclrtSetDevice(0));
    OK(join_alone(&config, &first));
    REFUSED(join_alone(&config, &second), HCCL_E_PARA, "model");

    OK(aclrtSetDevice(1));
    EQUAL(HcclCommGetHandleWithName("model", &found), HCCL_E_PARA);
    OK(join_alone(&config, &second));
    OK(HcclCommGetHandleWithName("model", &found));
    CHECK(found == second && found != first);
    EQUAL(HcclCommGetHandleWithName(NULL, &found), HCCL_E_PTR);
    EQUAL(HcclCommGetHandleWithName("model", NULL), HCCL_E_PTR);
    EQUAL(HcclCommGetStatus(NULL, &status), HCCL_E_PTR);
    EQUAL(HcclCommGetStatus("model", NULL), HCCL_E_PTR);

    OK(HcclCommDestroy(second));
    EQUAL(HcclCommGetHandleWithName("model", &found), HCCL_E_PARA);
    OK(join_alone(&config, &second));
}

static void split(const Rank *parents, uint32_t *members, int size, uint64_t id, Rank *children) {
    HcclCommConfig config = new_config();
    for (int rank = 0; rank < size; rank++) {
        Rank parent = parents[members[rank]], *child = &children[rank];
        uint32_t number;
        *child = (Rank){rank, size, NULL, parent.stream};
        OK(HcclCreateSubCommConfig(&parent.comm, size, members, id, rank, &config, &child->comm));
        OK(HcclGetRankId(child->comm, &number));
        EQUAL(number, rank);
        OK(HcclGetRankSize(child->comm, &number));
        EQUAL(number, size);
    }
}

CASE(one_thread_splits_and_splits_again) {
    Rank world[4], three[3], two[2];
    char parent[COMM_NAME_MAX_LENGTH], child[COMM_NAME_MAX_LENGTH];
    make_ranks(4, world);
    split(world, (uint32_t[]){3, 0, 2}, 3, 7, three);
    split(three, (uint32_t[]){2, 0}, 2, 1, two);
    check_usable(two);
    check_usable(three);
    check_usable(world);

    OK(HcclGetCommName(world[0].comm, parent));
    OK(HcclGetCommName(three[0].comm, child));
    CHECK(strncmp(child, parent, strlen(parent)) == 0);
    CHECK(strcmp(child + strlen(parent), "_sub_7") == 0);

    for (int rank = 0; rank < 4; rank++) {
        OK(HcclCommDestroy(world[rank].comm));
    }
    check_usable(three);
}

CASE(splitting_checks_its_arguments) {
    Rank world[2];
    HcclCommConfig config;
    HcclComm child = &config, *parent = &world[0].comm;
    uint32_t both[] = {0, 1}, twice[] = {0, 0}, outside[] = {0, 2};
    HcclCommConfigInit(&config);
    make_ranks(2, world);
    OK(HcclCreateSubCommConfig(parent, 1, NULL, UINT32_MAX, 0, &config, &child));
    EQUAL(HcclCreateSubCommConfig(parent, 2, NULL, 1, 0, &config, &child), HCCL_E_PARA);
    EQUAL(HcclCreateSubCommConfig(parent, 2, both, UINT32_MAX, 0, &config, &child), HCCL_E_PARA);
    EQUAL(HcclCreateSubCommConfig(parent, 0, both, 1, 0, &config, &child), HCCL_E_PARA);
    EQUAL(HcclCreateSubCommConfig(parent, 2, both, 1, 2, &config, &child), HCCL_E_PARA);
    EQUAL(HcclCreateSubCommConfig(parent, 2, both, 1, 1, &config, &child), HCCL_E_PARA);
    EQUAL(HcclCreateSubCommConfig(parent, 2, twice, 1, 0, &config, &child), HCCL_E_PARA);
    EQUAL(HcclCreateSubCommConfig(parent, 2, outside, 1, 0, &config, &child), HCCL_E_PARA);
    EQUAL(HcclCreateSubCommConfig(NULL, 2, both, 1, 0, &config, &child), HCCL_E_PTR);
    EQUAL(HcclCreateSubCommConfig(parent, 2, both, 1, 0, &config, NULL), HCCL_E_PTR);
    CHECK(child == &config);
}

CASE(a_suspended_communicator_refuses_operators) {
    HcclCommStatus status;
    char name[COMM_NAME_MAX_LENGTH];
    int32_t value = 0;
    Rank *ranks = new_ranks(2);
    OK(HcclGetCommName(ranks[0].comm, name));
    OK(HcclCommSuspend(ranks[0].comm));
    OK(HcclCommGetStatus(name, &status));
    EQUAL(status, HCCL_COMM_STATUS_SUSPENDING);
    EQUAL(sum(&value, ranks), HCCL_E_SUSPENDING);
    EQUAL(HcclSend(&value, 1, INT32, 1, ranks[0].comm, ranks[0].stream), HCCL_E_SUSPENDING);

    OK(HcclCommResume(ranks[0].comm));
    OK(HcclCommGetStatus(name, &status));
    EQUAL(status, HCCL_COMM_STATUS_READY);
    check_usable(ranks);
}

CASE(destroying_waits_for_queued_calls) {
    int32_t values[] = {1, 2};
    Rank *ranks = new_ranks(2);
    OK(sum(&values[0], &ranks[0]));
    OK(sum(&values[1], &ranks[1]));
    for (int rank = 0; rank < 2; rank++) {
        OK(HcclCommDestroy(ranks[rank].comm));
        EQUAL(values[rank], 3);
    }
    synchronize(ranks);
}

CASE(every_status_has_a_text) {
    const char *unknown = HcclGetErrorString((HcclResult)-1);
    CHECK(unknown && *unknown);
    for (HcclResult code = HCCL_SUCCESS; code <= HCCL_E_OOM; code++) {
        CHECK(strcmp(HcclGetErrorString(code), unknown) != 0);
    }
}

CASE(stubs_never_succeed) {
    Rank rank;
    HcclCommSymWindow window = NULL;
    char memory[8];
    make_ranks(1, &rank);
    EQUAL(HcclCommSetMemoryRange(rank.comm, memory, 8, 0, 0), HCCL_E_NOT_SUPPORT);
    EQUAL(HcclCommUnsetMemoryRange(rank.comm, memory), HCCL_E_NOT_SUPPORT);
    EQUAL(HcclCommActivateCommMemory(rank.comm, memory, 8, 0, memory, 0), HCCL_E_NOT_SUPPORT);
    EQUAL(HcclCommDeactivateCommMemory(rank.comm, memory), HCCL_E_NOT_SUPPORT);
    EQUAL(HcclCommSymWinRegister(rank.comm, memory, 8, &window, 0), HCCL_E_NOT_SUPPORT);
    EQUAL(HcclCommSymWinDeregister(window), HCCL_E_NOT_SUPPORT);
}

int main(void) { return run_cases(); }
