/* What has gone wrong for users of other libraries, through the HCCL interface: over shared memory,
 * and then over TCP. */

#include "check.h"

#include <math.h>
#include <signal.h>

#define FP32 HCCL_DATA_TYPE_FP32

static void finish(const Rank *rank) { OK(aclrtSynchronizeStream(rank->stream)); }

/* The failure may be known by the time that `status` was returned, or only later. */
static void check_fails(const Rank *rank, HcclResult status, HcclResult expected, const char *first,
                        const char *second) {
    if (status == HCCL_SUCCESS && aclrtSynchronizeStream(rank->stream) == ACL_SUCCESS) {
        /* A rank that only sent learns of it in its next call. */
        CHECK(HcclBarrier(rank->comm, rank->stream) || aclrtSynchronizeStream(rank->stream));
    }
    CONTAINS(aclGetRecentErrMsg(), first, second);
    REFUSED(HcclBarrier(rank->comm, rank->stream), expected, first, second);
}

static int variant;

static void mismatched_rank(const Rank *rank) {
    static const uint64_t counts[][2] = {{1024, 1025}, {4, 1 << 20}, {0, 4}};
    const HcclComm comm = rank->comm;
    const aclrtStream stream = rank->stream;
    float *data = calloc(1 << 20, sizeof *data);
    char words[2][40] = {"rank 0 has", "rank 1 has"};
    HcclResult status;
    if (variant < 3) {
        for (int side = 0; side < 2; side++) {
            sprintf(words[side], "rank %d has %d", side, (int)counts[variant][side]);
        }
        status = HcclAllReduce(data, data, counts[variant][rank->rank], FP32, SUM, comm, stream);
    } else if (variant == 3) {
        strcpy(words[0], "the root of call 1");
        status = HcclBroadcast(data, 8, FP32, rank->rank, comm, stream);
    } else if (variant == 4) {
        strcpy(words[0], "the operation of call 1");
        status = rank->rank ? HcclBroadcast(data, 8, FP32, 0, comm, stream)
                            : HcclAllReduce(data, data, 8, FP32, SUM, comm, stream);
    } else {
        strcpy(words[0], variant == 5 ? "the data type" : "the reduce op");
        status = HcclAllReduce(data, data, 8, rank->rank && variant == 5 ? INT32 : FP32,
                               rank->rank && variant == 6 ? HCCL_REDUCE_MAX : SUM, comm, stream);
    }
    check_fails(rank, status, HCCL_E_PARA, words[0], words[1]);
    free(data);
}

static void mismatched_calls(void) {
    for (variant = 0; variant < 7; variant++) {
        in_threads(2, mismatched_rank);
    }
}

/* Runs `body` as each of `size` processes. The `victim` is not waited for, but killed at the end. */
static void in_processes(int size, int victim, void (*body)(const Rank *)) {
    pid_t children[MAX_RANKS];
    OK(aclrtSetDevice(0));
    HcclRootInfo info = new_root_info();
    for (int number = 0; number < size; number++) {
        if ((children[number] = fork()) == 0) {
            alarm(HANG_SECONDS);
            const Rank rank = join_rank(&info, number, size);
            OK(HcclBarrier(rank.comm, rank.stream));
            finish(&rank);
            body(&rank);
            exit(0);
        }
        CHECK(children[number] > 0);
    }
    int statuses = 0, status;
    for (int number = 0; number < size; number++) {
        if (number != victim) {
            statuses |= waitpid(children[number], &status, 0) > 0 ? status : 1;
        }
    }
    CHECK(kill(children[victim], SIGKILL) == 0 && waitpid(children[victim], &status, 0) > 0);
    EQUAL(statuses, 0);
}

static void dying_rank(const Rank *rank) {
    const size_t count = 16 << 20;
    void *data;
    OK(aclrtMalloc(&data, count * sizeof(float), ACL_MEM_MALLOC_HUGE_FIRST));
    const HcclResult status = HcclAllReduce(data, data, count, FP32, SUM, rank->comm, rank->stream);
    if (rank->rank == 0) {
        /* With its call queued, and nothing destroyed. */
        variant ? exit(0) : (void)raise(SIGKILL);
    }
    check_fails(rank, status, HCCL_E_REMOTE, "rank 0 exited or was killed", "call");
}

static void a_dead_peer(void) {
    for (variant = 0; variant < 2; variant++) {
        in_processes(3, 0, dying_rank);
    }
}

static void stopping_rank(const Rank *rank) {
    char own[20];
    sprintf(own, "rank %d of", rank->rank);
    if (rank->rank == 2) {
        raise(SIGSTOP);
    }
    const HcclResult status = HcclBarrier(rank->comm, rank->stream);
    CHECK(status || aclrtSynchronizeStream(rank->stream));
    CONTAINS(aclGetRecentErrMsg(), own, "barrier (call 2)", "rank 2 had", "not reached by rank 2");
}

static void a_stopped_peer(void) {
    OK(setenv("HCCL_EXEC_TIMEOUT", "3", 1));
    in_processes(4, 2, stopping_rank);
}

static void silent_errors_rank(const Rank *rank) {
    const HcclComm comm = rank->comm;
    const aclrtStream stream = rank->stream;
    float values[67], own = rank->rank + 1;

    /* Nothing, and less than an element a rank. The calls after these still match. */
    OK(HcclAllReduce(values, values, 0, FP32, SUM, comm, stream));
    OK(HcclAllGather(&own, values, 0, FP32, comm, stream));
    OK(HcclBroadcast(values, 0, FP32, 1, comm, stream));
    OK(HcclReduce(&own, &own, 1, FP32, SUM, 0, comm, stream));
    finish(rank);
    CHECK(own == (rank->rank ? rank->rank + 1 : 10));

    for (int op = HCCL_REDUCE_SUM; op <= HCCL_REDUCE_MIN; op++) {
        for (int index = 0; index < LENGTH(values); index++) {
            values[index] = (index + rank->rank) % 4 == 1 ? NAN : index;
        }
        OK(HcclAllReduce(values, values, LENGTH(values), FP32, op, comm, stream));
        finish(rank);
        for (int index = 0; index < LENGTH(values); index++) {
            CHECK(isnan(values[index]));
        }
    }

    /* In bf16, 256 + 1 + 1 + 2 is 260 only if it is rounded once. */
    const uint16_t terms[] = {0x4380, 0x3f80, 0x3f80, 0x4000};
    for (int shift = 0; shift < 4; shift++) {
        uint16_t term = terms[(rank->rank + shift) % 4];
        OK(HcclAllReduce(&term, &term, 1, HCCL_DATA_TYPE_BFP16, SUM, comm, stream));
        finish(rank);
        EQUAL(term, 0x4382);
    }

    /* 11 MiB in all, between guards. */
    const size_t count = (11 << 20) / 16;
    uint32_t *all = calloc(4 * count + 2, sizeof *all), *block = all + 1 + rank->rank * count;
    for (size_t index = 0; index < count; index++) {
        block[index] = 1 + rank->rank * count + index;
    }
    OK(HcclAllGather(block, all + 1, count, HCCL_DATA_TYPE_UINT32, comm, stream));
    finish(rank);
    for (size_t index = 0; index < 4 * count + 2; index++) {
        EQUAL(all[index], index % (4 * count + 1));
    }
    REFUSED(HcclBroadcast(all, UINT64_MAX / 2, FP32, 0, comm, stream), HCCL_E_PARA, "count");
    free(all);
}

static void silent_errors(void) { in_threads(4, silent_errors_rank); }

static void a_forked_child(void) {
    int32_t value = 0;
    int status;
    Rank *ranks = new_ranks(2);
    check_usable(ranks);
    const pid_t child = fork();
    if (child == 0) {
        exit(sum(&value, ranks) == HCCL_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    check_usable(ranks);
}

int main(void) {
    OK(setenv("HCCL_IF_IP", "127.0.0.1", 1));
    for (int over_tcp = 0; over_tcp < 2; over_tcp++) {
        CHECK(!over_tcp || (puts("over TCP:") >= 0 && setenv("OXCCL_PRETEND_HOSTS", "1", 1) == 0));
        RUN(mismatched_calls);
        RUN(a_dead_peer);
        RUN(a_stopped_peer);
        RUN(silent_errors);
        RUN(a_forked_child);
    }
    return failures;
}
