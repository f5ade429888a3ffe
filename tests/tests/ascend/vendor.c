/*
 * The operator library on a CANN that the stand-in cannot be. Linked with --wrap=dlsym, the static
 * form finds the stand-in's functions but for those that a case replaces.
 */

#include "pair.h"

#include <dlfcn.h>
#include <hccl/hccl_rank_graph.h>
#include <hccl/hcomm_primitives.h>

void *__real_dlsym(void *library, const char *name);

static struct {
    const char *name;
    void *function;
} swaps[8];
static int swapped;

/* A null function is one that is missing. */
static void swap(const char *name, void *function) {
    swaps[swapped].name = name;
    swaps[swapped++].function = function;
}

void *__wrap_dlsym(void *library, const char *name) {
    for (int index = 0; index < swapped; index++) {
        if (!strcmp(name, swaps[index].name)) {
            return swaps[index].function ?: __real_dlsym(library, "NoSuchFunction");
        }
    }
    return __real_dlsym(library, name);
}

static void falls_back(const char *soc, const char *reason) {
    start(soc);
    all_reduce(INT32, SUM, 5);
    all_reduce(INT32, SUM, 5);
    said_once(reason);
    EQUAL(graph_sum(filled(1), INT32, as(0)), HCCL_E_NOT_SUPPORT);
    CONTAINS(logged(), "graph mode has only the kernel", reason);
    RAN(0, 2 * SIZE);
}

CASE(a_missing_function) {
    swap("HcclChannelAcquire", NULL);
    falls_back("A3", "this CANN lacks HcclChannelAcquire");
}

CASE(what_only_graph_mode_and_the_log_need_may_be_missing) {
    swap("HcomGetCommHandleByGroup", NULL);
    swap("aclrtStreamGetId", NULL);
    setenv("HCCL_ENTRY_LOG_ENABLE", "1", 1);
    start("A3");
    all_reduce(INT32, SUM, 5);
    RAN(SIZE, 0);
    EQUAL(graph_sum(filled(1), INT32, as(0)), HCCL_E_NOT_SUPPORT);
    CONTAINS(logged(), "streamId[-1]", "this CANN lacks HcomGetCommHandleByGroup");
}

static const char *first_generation(void) { return "Ascend910B"; }

CASE(an_unknown_chip) {
    swap("aclrtGetSocName", first_generation);
    falls_back("A2", "the chip is not");
}

/* On a card only a 950 tells a communicator's mode. */
CASE(an_a2_is_in_host_mode_by_default) {
    swap("HcclConfigGetInfo", NULL);
    falls_back("A2", "mode is HOST, not");
}

CASE(the_variable_puts_an_a2_in_ai_cpu_mode) {
    swap("HcclConfigGetInfo", NULL);
    setenv("HCCL_OP_EXPANSION_MODE", "AI_CPU", 1);
    start("A2");
    all_reduce(INT32, SUM, 5);
    RAN(SIZE, 0);
}

static HcclResult roce(HcclComm comm, uint32_t layer, uint32_t from, uint32_t to, CommLink **links,
                       uint32_t *count) {
    static CommLink link = {.linkAttr.linkProtocol = COMM_PROTOCOL_ROCE};
    (void)comm, (void)layer, (void)from, (void)to;
    *links = &link, *count = 1;
    return HCCL_SUCCESS;
}

CASE(roce_on_a_950) {
    setenv("OXCCL_TOPOLOGY", "2x1", 1);
    swap("HcclRankGraphGetLinks", roce);
    start("950");
    all_reduce(INT32, SUM, 5);
    said_once("no link that the kernel can use joins ranks 0 and 1");
    EQUAL(calls().ours, 0);
}

/* Ranks 1 and 2 share only a link that kernels cannot use. Rank 0 has all that it needs. */
static HcclResult one_bad_link(HcclComm comm, uint32_t layer, uint32_t from, uint32_t to,
                               CommLink **links, uint32_t *count) {
    const HcclResult status = HcclRankGraphGetLinks(comm, layer, from, to, links, count);
    if (from * to == 2) {
        (*links)->linkAttr.linkProtocol = COMM_PROTOCOL_UB_MEM;
    }
    return status;
}

CASE(all_ranks_of_a_950_fall_back_if_two_lack_a_link) {
    swap("HcclRankGraphGetLinks", one_bad_link);
    setenv("OXCCL_SOC", "950", 1);
    capture_log();
    reduction.type = INT32, reduction.expected = 9;
    in_threads(3, reduce_and_check);
    EQUAL(calls().ours, 0);
    said_once("no link that the kernel can use joins ranks 1 and 2");
}

static HcclResult no_links(void) { return HCCL_E_PARA; }

/* A group that HcomCreateGroup has made refuses to list its links. */
CASE(a_communicator_that_lists_no_links) {
    swap("HcclRankGraphGetLinks", no_links);
    setenv("OXCCL_SOC", "A2", 1);
    setenv("OXCCL_TOPOLOGY", "2x2", 1);
    reduction.type = INT32, reduction.expected = 14;
    in_threads(4, reduce_and_check);
    RAN(4, 0);
}

/* libhccl_compat.so has a stub like this, whether or not HCOMM has the function. */
int32_t HcommThreadJoin(ThreadHandle thread, uint32_t seconds) {
    return (void)thread, (void)seconds, -1;
}

CASE(a_stub_is_not_taken_for_hcomms_function) {
    CHECK(dlsym(RTLD_DEFAULT, "HcommThreadJoin") == (void *)HcommThreadJoin);
    setenv("OXCCL_HCOMM_VERSION", "90000000", 1);
    start("950");
    all_reduce(HCCL_DATA_TYPE_INT64, SUM, 5);
    RAN(0, SIZE);
}

static bool is_spoiling;

static aclError spoil(aclrtArgsHandle handle, void *record, size_t bytes, aclrtParamHandle *made) {
    if (is_spoiling) {
        ((OxcclOpParam *)record)->route.algorithms[0] = 999;
    }
    return aclrtKernelArgsAppend(handle, record, bytes, made);
}

static void a_failed_launch_shows_its_reason(const char *soc) {
    swap("aclrtKernelArgsAppend", spoil);
    start(soc);
    acquaint(ranks);
    const Rank *self = as(0);
    const char *reason = "error: rank 0 of 2: all_reduce of 1 int32: cannot expand it";
    is_spoiling = true;
    /* The kernel may fail before its own call has been queued to the end. */
    if (sum(filled(1), self) == HCCL_SUCCESS) {
        CHECK(aclrtSynchronizeStream(self->stream) != 0);
        CHECK(!strstr(logged(), reason));
        CHECK(sum(filled(1), self) != 0);
    }
    CONTAINS(logged(), reason);
    OK(OxcclShowKernelLog(self->comm));
    CONTAINS(logged(), "all_reduce of 1 int32: queued", reason);

    /* The device is still of use to its other communicators. */
    is_spoiling = false;
    make_ranks(SIZE, ranks);
    all_reduce(INT32, SUM, 5);
}

CASE(a_failed_launch_on_an_a3) { a_failed_launch_shows_its_reason("A3"); }
CASE(a_failed_launch_on_a_950) { a_failed_launch_shows_its_reason("950"); }

static char run_log[1 << 12];

static void record_line(int module, int level, const char *format, const char *line) {
    CHECK(module == (3 | 0x01000000) && level == 1 && !strcmp(format, "%s\n"));
    strcat(run_log, line);
}

CASE(entry_lines_reach_canns_run_log) {
    swap("DlogRecord", record_line);
    setenv("HCCL_ENTRY_LOG_ENABLE", "1", 1);
    setenv("HCCL_OP_EXPANSION_MODE", "HOST", 1);
    start("A3");
    OK(sum(filled(1), as(0)));
    CONTAINS(run_log, "Entry-HcclAllReduce", "count[1]");
    OK(sum(filled(1), as(1)));
    synchronize(ranks);
}

/* Huawei's reference gives an A3's kernels no channel over SIO, though its links have that name. */
static HcclResult documented_channels(HcclComm comm, CommEngine engine,
                                      const HcclChannelDesc *wanted, uint32_t count,
                                      ChannelHandle *channels) {
    EQUAL(wanted->channelProtocol, COMM_PROTOCOL_HCCS);
    return HcclChannelAcquire(comm, engine, wanted, count, channels);
}

CASE(two_dies_of_an_a3_ask_for_hccs) {
    swap("HcclChannelAcquire", documented_channels);
    start("A3");
    all_reduce(INT32, SUM, 5);
    RAN(SIZE, 0);
}

/* Another thread may destroy a communicator just after it has been found by its name. */
static HcclComm doomed, destroyed;

static HcclResult find_then_destroy(const char *name, HcclComm *found) {
    const HcclResult status = HcclCommGetHandleWithName(name, found);
    if (status == HCCL_SUCCESS && *found == doomed) {
        OK(HcclCommDestroy(destroyed = doomed));
    }
    return status;
}

static HcclResult get_from_the_living(HcclComm comm, const char *tag, CommEngine engine,
                                      void **found, uint64_t *bytes) {
    CHECK(comm != destroyed);
    return HcclEngineCtxGet(comm, tag, engine, found, bytes);
}

static int events;

static aclError counted_creation(aclrtEvent *event, uint32_t flag) {
    return events++, aclrtCreateEventExWithFlag(event, flag);
}

static aclError counted_destruction(aclrtEvent event) { return events--, aclrtDestroyEvent(event); }

static HcclComm used_alone(void) {
    Rank alone = *as(0);
    OK(join_alone(NULL, &alone.comm));
    OK(sum(filled(1), &alone) || aclrtSynchronizeStream(alone.stream));
    return alone.comm;
}

CASE(a_sweep_uses_no_other_communicator) {
    swap("HcclCommGetHandleWithName", find_then_destroy);
    swap("HcclEngineCtxGet", get_from_the_living);
    start("A3");
    doomed = used_alone();
    used_alone();
    CHECK(destroyed == doomed);
}

CASE(a_sweep_frees_events_unless_a_reset_has) {
    swap("aclrtCreateEventExWithFlag", counted_creation);
    swap("aclrtDestroyEvent", counted_destruction);
    start("A3");
    OK(HcclCommDestroy(used_alone()));
    const int each = events;
    OK(HcclCommDestroy(used_alone()));
    CHECK(each > 0 && events == each);
    OK(aclrtResetDevice(0));
    used_alone();
    EQUAL(events, 2 * each);
}

static HcclResult no_buffer(HcclComm comm, void **buffer, uint64_t *bytes) {
    (void)comm;
    *buffer = NULL, *bytes = 0;
    return HCCL_SUCCESS;
}

CASE(no_hccl_buffer) {
    swap("HcclGetHcclBuffer", no_buffer);
    falls_back("A3", "has no HCCL buffer");
}

static HcclResult tiny_buffer(HcclComm comm, void **buffer, uint64_t *bytes) {
    return HcclGetHcclBuffer(comm, buffer, bytes) ?: (*bytes = 600, HCCL_SUCCESS);
}

CASE(an_hccl_buffer_that_is_too_small) {
    swap("HcclGetHcclBuffer", tiny_buffer);
    falls_back("A3", "no HCCL buffer that is large enough");
}

CASE(any_path_falls_back_from_a_small_buffer_too) {
    setenv("OXCCL_TOPOLOGY", "2x1", 1);
    setenv("OXCCL_ALGORITHM", "any_path", 1);
    an_hccl_buffer_that_is_too_small();
}

static void swap_with_the_peer(const Rank *self) {
    int32_t *values = filled(self->rank + 2);
    HcclSendRecvItem items[] = {{HCCL_SEND, values, 1, INT32, !self->rank},
                                {HCCL_RECV, values + 1, 1, INT32, !self->rank}};
    OK(HcclBatchSendRecv(items, 2, self->comm, self->stream));
    OK(aclrtSynchronizeStream(self->stream));
    EQUAL(values[1], 3 - self->rank);
}

CASE(a_batch_falls_back_from_a_small_buffer_too) {
    swap("HcclGetHcclBuffer", tiny_buffer);
    setenv("OXCCL_KERNEL_MESSAGES", "1", 1);
    start("A3");
    on_each(ranks, swap_with_the_peer);
    EQUAL(calls().ours, 0);
    CONTAINS(logged(), "no HCCL buffer that is large enough");
}

/* Two counts and two displacements for each of so many ranks fill 64 KiB. */
enum { MANY = 2048, SERVER = 8 };

static HcclResult many(HcclComm comm, uint32_t *size) {
    (void)comm;
    *size = MANY;
    return HCCL_SUCCESS;
}

static HcclResult servers(HcclComm comm, uint32_t layer, uint32_t **sizes, uint32_t *count) {
    static uint32_t all[MANY / SERVER];
    (void)comm, (void)layer;
    for (int server = 0; server < LENGTH(all); server++) {
        all[server] = SERVER;
    }
    *sizes = all, *count = LENGTH(all);
    return HCCL_SUCCESS;
}

CASE(counts_that_do_not_fit_a_launch) {
    static const uint64_t zeros[MANY];
    swap("HcclGetRankSize", many);
    swap("HcclRankGraphGetInstSizeListByLayer", servers);
    swap("HcclRankGraphGetLinks", roce);
    start("A2");
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        OK(HcclAlltoAllV(filled(0), zeros, zeros, INT32, filled(0), zeros, zeros, INT32, self->comm,
                         self->stream));
    }
    synchronize(ranks);
    RAN(0, SIZE);
    said_once("do not fit a launch's arguments");
}

CASE(strict_mode_on_more_ranks_than_it_takes) {
    swap("HcclGetRankSize", many);
    swap("HcclRankGraphGetInstSizeListByLayer", servers);
    swap("HcclRankGraphGetLinks", roce);
    setenv("HCCL_DETERMINISTIC", "strict", 1);
    falls_back("A2", "no route for this call on so many ranks");
}

/* Every task that the library gives a stream but the kernel goes through one of these. */
static _Thread_local uint32_t queued;

#define COUNTED(name, parameters, arguments) \
    static int counted_##name parameters { return queued++, name arguments; }
COUNTED(aclrtRecordEvent, (aclrtEvent event, aclrtStream on), (event, on))
COUNTED(aclrtStreamWaitEvent, (aclrtStream on, aclrtEvent event), (on, event))
COUNTED(HcommThreadNotifyRecordOnThread, (uint64_t on, uint64_t to, uint32_t n), (on, to, n))
COUNTED(HcommThreadNotifyWaitOnThread, (uint64_t on, uint32_t n, uint32_t limit), (on, n, limit))

CASE(sizing_gives_the_most_tasks_that_a_call_puts_on_its_stream) {
    swap("aclrtRecordEvent", counted_aclrtRecordEvent);
    swap("aclrtStreamWaitEvent", counted_aclrtStreamWaitEvent);
    swap("HcommThreadNotifyRecordOnThread", counted_HcommThreadNotifyRecordOnThread);
    swap("HcommThreadNotifyWaitOnThread", counted_HcommThreadNotifyWaitOnThread);
    start("950");
    acquaint(ranks);
    OpParamGraphMode *param;
    uint64_t bytes;
    uint32_t size = SIZE, streams, tasks, cores;
    OK(HcclCreateOpParamGraphMode(&param) || HcclSetOpParamGraphModeOpType(param, "HcomAllReduce"));
    OK(HcclSetOpParamGraphModeDataType(param, INT32));
    OK(HcclSetOpParamGraphModeRankSize(param, &size));
    OK(HcclCalcOpResOfflineGraphMode(param, &bytes, &streams, &tasks, &cores));

    /* A change of stream takes the most. */
    for (int rank = 0; rank < SIZE; rank++) {
        const Rank *self = as(rank);
        OK(aclrtCreateStream(&ranks[rank].stream));
        queued = 0;
        OK(graph_sum(filled(1), INT32, self));
        EQUAL(tasks, queued + 1 /* The kernel. */);
    }
    synchronize(ranks);
}

int main(void) { return run_cases(); }
