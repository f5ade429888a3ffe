/* What differs between the releases of HCOMM. */

#include "host.h"

#include <dlfcn.h>

#define V9_0 "90000000"
#define V9_1_BETA "90099001"
#define V9_1 "90100000"
#define V9_2 "90200000"

static void release(const char *soc, const char *version) {
    stand_in(soc, "1x2");
    setenv("OXCCL_HCOMM_VERSION", version, 1);
}

static void *find(const char *name) { return dlsym(dlopen("libhcomm.so", RTLD_NOW), name); }

CASE(later_functions_are_missing) {
    const char *versions[] = {V9_0, V9_1_BETA, V9_1, V9_2};
    const char *added[] = {"HcclGroupStart", "HcommThreadJoin", "HcclGroupStatusGet",
                           "HcommChannelDrainOnThread"};
    for (int version = 0; version < LENGTH(versions); version++) {
        release("950", versions[version]);
        for (int since = 0; since < LENGTH(added); since++) {
            CONTEXT("%s in %s", added[since], versions[version]);
            EQUAL(find(added[since]) != NULL, since <= version);
        }
    }
}

CASE(a_kernel_that_needs_one_does_not_load) {
    aclrtBinHandle binary;
    release("950", V9_0);
    OK(aclrtSetDevice(0));
    REFUSED(load("joining.json", &binary), ACL_ERROR_RT_PARAM_INVALID,
            "undefined symbol HcommThreadJoin, which HCOMM 9.0.0 lacks");
    OK(load("kernel.json", &binary));
}

/* This program is linked to the function. The dynamic linker may bind it only now. */
CASE(a_call_of_a_missing_function_is_refused) {
    release("950", V9_0);
    CHECK(!find("HcommThreadJoin"));
    REFUSED(HcommThreadJoin(0, 1), HCCL_E_NOT_SUPPORT, "HCOMM 9.0.0 has no HcommThreadJoin");
    CHECK(!find("HcommThreadJoin"));
}

/* The same in a library that is opened once the release is known. */
CASE(a_library_that_is_linked_to_one_gets_the_refusal) {
    release("950", V9_0);
    int (*launch)(void *) = dlsym(dlopen("./libjoining.so", RTLD_NOW), "RunBody");
    REFUSED(launch(&(Call){0}), HCCL_E_NOT_SUPPORT, "HCOMM 9.0.0 has no HcommThreadJoin");
}

/* Whichever of the two that the release takes has 1 second, and the other is out of range. */
static int waits_by_default(const Call *call) {
    int (*set)(uint32_t, float) = find("HcommSetNotifyWaitTimeOut");
    const bool is_older = !find("HcommChannelDrainOnThread");
    TRY(is_older ? set(1, -1) : set(UINT32_MAX, 1));
    return HcommChannelNotifyWaitOnThreadWithDefaultTimeout(call->main, call->channel, DONE);
}

static void sets_a_timeout(const char *version) {
    release("A3", version);
    REPORTED(HCCS, waits_by_default, HCCL_E_TIMEOUT, "timeout: after 1 s");
}

CASE(a_timeout_is_an_integer_in_9_1) { sets_a_timeout(V9_1); }
CASE(a_timeout_is_a_float_in_9_2) { sets_a_timeout(V9_2); }

static ThreadHandle acquired[41];
static uint32_t wanted;

BODY(records_the_last, TRY(HcommThreadNotifyRecordOnThread(call->main, acquired[0], wanted - 1)))

static void truncates(uint32_t notifies, const char *report) {
    make_pair(UB);
    OK(HcclThreadAcquire(pair[0].rank.comm, COMM_ENGINE_AICPU_TS, 1, wanted = notifies, acquired));
    launch(&pair[0], records_the_last);
    FAILS(&pair[0], PARA, report);
}

CASE(threads_in_9_0) {
    release("950", V9_0);
    truncates(30, "which has 29");
    const HcclComm comm = world(0);
    REFUSED(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 41, 1, acquired), HCCL_E_UNAVAIL,
            "41 threads, of 40");
    REFUSED(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 5, 13, acquired), HCCL_E_UNAVAIL,
            "65 notifies, of 64");
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 1, acquired));
    OK(HcclThreadAcquire(comm, COMM_ENGINE_AICPU_TS, 1, 1, acquired + 1));
    CHECK(acquired[0] != acquired[1]);
}

CASE(threads_in_the_beta) {
    release("950", V9_1_BETA);
    truncates(185, "which has 184");
}

BODY(signals_by_1, WRITE(call->remote + COUNT, call->own); RECORD(DONE); WAIT(DONE))
BODY(signals_by_2, WRITE(call->remote + COUNT, call->own); RECORD(SPARE); WAIT(SPARE))

CASE(only_notify_1_follows_a_transfer_in_the_beta) {
    release("950", V9_1_BETA);
    make_pair(UB);
    run_pair(signals_by_1);
    REPORTED(UB, signals_by_2, INTERNAL, "early request", "only notify 1 is sure to follow");
}

CASE(every_notify_does_in_9_2) {
    release("950", V9_2);
    make_pair(UB);
    run_pair(signals_by_2);
}

/* What a grouped `Inner` all-reduce of 1 and 1 leaves, and then the public operator's. */
static void sums_in_a_group(const char *version, int32_t by_inner) {
    int32_t values[2][2] = {{1, 1}, {1, 1}};
    uint64_t current;
    OxcclStandInCounts counts;
    release("950", version);
    setenv("HCCL_OP_EXPANSION_MODE", "CCU_MS", 1);
    Rank *ranks = new_ranks(2);
    OK(HcclGroupStart());
    for (const Rank *rank = ranks; rank < ranks + 2; rank++) {
        int32_t *own = values[rank->rank];
        OK(HcclAllReduceInner(own, own, 1, INT32, SUM, rank->comm, rank->stream));
        OK(HcclAllReduce(own + 1, own + 1, 1, INT32, SUM, rank->comm, rank->stream));
    }
    OK(HcclGroupEnd());
    synchronize(ranks);
    CHECK(values[0][0] == by_inner && values[0][1] == 2);
    OK(OxcclStandInGetCounts(&counts) || OxcclStandInGetVendorCalls(&current));
    CHECK(counts.innerCalls == 2 && current == 2);
}

CASE(inner_runs_in_a_group_of_the_beta) { sums_in_a_group(V9_1_BETA, 2); }
CASE(inner_never_runs_in_a_group_of_9_1) { sums_in_a_group(V9_1, 1); }

int main(void) { return run_cases(); }
