/*
 * Every step of every operator's validation order, in the plain and the graph form. A step is made
 * wrong alone, and then together with all later ones; either way it must be the one reported.
 */

#include "check.h"

#define TOO_MANY (1ULL << 35)

enum { COUNT = 4 };

typedef enum {
    END,
    NULL_STREAM,
    NULL_COMM,
    NULL_SEND,
    NULL_SEND_AT_ROOT,
    NULL_RECV,
    NULL_SEND_COUNTS,
    NULL_SEND_DISPLS,
    NULL_RECV_COUNTS,
    NULL_RECV_DISPLS,
    NULL_MATRIX,
    NULL_ITEMS,
    HUGE_COUNT,
    HUGE_SEND_COUNTS,
    HUGE_SEND_DISPLS,
    HUGE_RECV_COUNTS,
    HUGE_RECV_DISPLS,
    HUGE_MATRIX,
    NOT_OWN_COUNT,
    COUNTS_DIFFER,
    TYPES_DIFFER,
    BAD_TYPE,
    BAD_RECV_TYPE,
    BAD_OP,
    BAD_ROOT,
    OWN_PEER,
    BAD_PEER,
    BAD_DIRECTION,
    SAME_BUFFER,
    OVERLAP,
    NULL_GROUP,
    UNKNOWN_GROUP,
    NULL_TAG,
} Fault;

typedef struct {
    Fault fault;
    HcclResult status;
    const char *parameter;
} Step;

typedef struct {
    void *send, *recv;
    uint64_t count, extra_count;
    uint64_t *send_counts, *send_displs, *recv_counts, *recv_displs, *matrix;
    HcclDataType type, recv_type;
    HcclReduceOp op;
    uint32_t root, peer;
    HcclSendRecvType direction;
    bool no_items;
    HcclComm comm;
    aclrtStream stream;
    const char *group, *tag;
} Arguments;

static Rank ranks[2];
static char name[COMM_NAME_MAX_LENGTH];

static Arguments right_arguments(void) {
    static int32_t send[4 * COUNT], recv[4 * COUNT];
    static uint64_t counts[] = {COUNT, COUNT, COUNT, COUNT}, displs[] = {0, COUNT};
    return (Arguments){
        .send = send, .recv = recv, .count = COUNT, .matrix = counts,
        .send_counts = counts, .send_displs = displs, .recv_counts = counts, .recv_displs = displs,
        .type = INT32, .recv_type = INT32, .op = SUM, .peer = 1, .direction = HCCL_SEND,
        .comm = ranks[0].comm, .stream = ranks[0].stream, .group = name, .tag = "tag",
    };
}

static void spoil(Arguments *a, Fault fault) {
    /* Only the peer's entry is wrong, so a check of the own entry alone would miss it. */
    static uint64_t huge[] = {COUNT, TOO_MANY, COUNT, COUNT};
    switch (fault) {
    case END: break;
    case NULL_STREAM: a->stream = NULL; break;
    case NULL_COMM: a->comm = NULL; break;
    case NULL_SEND: a->send = NULL; break;
    case NULL_SEND_AT_ROOT: a->send = NULL, a->root = 0; break;
    case NULL_RECV: a->recv = NULL; break;
    case NULL_SEND_COUNTS: a->send_counts = NULL; break;
    case NULL_SEND_DISPLS: a->send_displs = NULL; break;
    case NULL_RECV_COUNTS: a->recv_counts = NULL; break;
    case NULL_RECV_DISPLS: a->recv_displs = NULL; break;
    case NULL_MATRIX: a->matrix = NULL; break;
    case NULL_ITEMS: a->no_items = true; break;
    case HUGE_COUNT: a->count = TOO_MANY; break;
    case HUGE_SEND_COUNTS: a->send_counts = huge; break;
    case HUGE_SEND_DISPLS: a->send_displs = huge; break;
    case HUGE_RECV_COUNTS: a->recv_counts = huge; break;
    case HUGE_RECV_DISPLS: a->recv_displs = huge; break;
    case HUGE_MATRIX: a->matrix = huge; break;
    case NOT_OWN_COUNT: a->count = COUNT - 1; break;
    case COUNTS_DIFFER: a->extra_count = 1; break;
    case TYPES_DIFFER: a->recv_type = HCCL_DATA_TYPE_FP32; break;
    case BAD_TYPE: a->type = a->recv_type = HCCL_DATA_TYPE_RESERVED; break;
    case BAD_RECV_TYPE: a->recv_type = HCCL_DATA_TYPE_RESERVED; break;
    case BAD_OP: a->op = HCCL_REDUCE_RESERVED; break;
    case BAD_ROOT: a->root = 2; break;
    case OWN_PEER: a->peer = 0; break;
    case BAD_PEER: a->peer = 2; break;
    case BAD_DIRECTION: a->direction = HCCL_SEND_RECV_RESERVED; break;
    case SAME_BUFFER: a->send = a->recv = right_arguments().send; break;
    case OVERLAP: a->recv = (int32_t *)right_arguments().send + 1; break;
    case NULL_GROUP: a->group = NULL; break;
    case UNKNOWN_GROUP: a->group = "nobody"; break;
    case NULL_TAG: a->tag = NULL; break;
    }
}

#define PLAIN(op, ...) Hccl##op(__VA_ARGS__, a.comm, a.stream)
#define GRAPH(op, ...) Hccl##op##GraphMode(__VA_ARGS__, a.group, a.stream, a.tag, NULL, 0, NULL, 0)
#define CALL(name, call) \
    static HcclResult name(Arguments a) { return call; }
#define BOTH(op, ...) CALL(op, PLAIN(op, __VA_ARGS__)) CALL(op##Graph, GRAPH(op, __VA_ARGS__))

BOTH(AllReduce, a.send, a.recv, a.count, a.type, a.op)
BOTH(Reduce, a.send, a.recv, a.count, a.type, a.op, a.root)
BOTH(Broadcast, a.send, a.count, a.type, a.root)
BOTH(AllGather, a.send, a.recv, a.count, a.type)
CALL(AllGatherV, PLAIN(AllGatherV, a.send, a.count, a.recv, a.recv_counts, a.recv_displs, a.type))
CALL(AllGatherVGraph,
     GRAPH(AllGatherV, a.send, a.recv, a.count, a.recv_counts, a.recv_displs, a.type))
BOTH(ReduceScatter, a.send, a.recv, a.count, a.type, a.op)
BOTH(ReduceScatterV, a.send, a.send_counts, a.send_displs, a.recv, a.count, a.type, a.op)
CALL(Scatter, PLAIN(Scatter, a.send, a.recv, a.count, a.type, a.root))
BOTH(AlltoAll, a.send, a.count, a.type, a.recv, a.count + a.extra_count, a.recv_type)
BOTH(AlltoAllV, a.send, a.send_counts, a.send_displs, a.type, a.recv, a.recv_counts, a.recv_displs,
     a.recv_type)
BOTH(AlltoAllVC, a.send, a.matrix, a.type, a.recv, a.recv_type)
BOTH(Send, a.send, a.count, a.type, a.peer)
BOTH(Recv, a.recv, a.count, a.type, a.peer)
CALL(Barrier, HcclBarrier(a.comm, a.stream))

static HcclResult BatchSendRecv(Arguments a) {
    HcclSendRecvItem items[] = {{HCCL_RECV, a.recv, COUNT, INT32, 1},
                                {a.direction, a.send, a.count, a.type, a.peer}};
    return PLAIN(BatchSendRecv, a.no_items ? NULL : items, 2);
}

#define PTR(fault, parameter) {fault, HCCL_E_PTR, parameter}
#define PARA(fault, parameter) {fault, HCCL_E_PARA, parameter}
#define UNSUPPORTED(fault, parameter) {fault, HCCL_E_NOT_SUPPORT, parameter}
#define STREAM PTR(NULL_STREAM, "stream")
#define COMM PTR(NULL_COMM, "comm")
#define SEND PTR(NULL_SEND, "sendBuf")
#define RECV PTR(NULL_RECV, "recvBuf")
#define TYPE UNSUPPORTED(BAD_TYPE, "dataType")
#define OP UNSUPPORTED(BAD_OP, "op")
#define ROOT PARA(BAD_ROOT, "root")
#define SAME PARA(SAME_BUFFER, "recvBuf")
/* The report may name either buffer. */
#define APART PARA(OVERLAP, NULL)
#define BOTH_TYPES                                                             \
    UNSUPPORTED(BAD_TYPE, "sendType"), UNSUPPORTED(BAD_RECV_TYPE, "recvType"), \
        PARA(TYPES_DIFFER, "recvType")

enum { MAX_STEPS = 20 };

static const struct {
    const char *api;
    HcclResult (*plain)(Arguments), (*graph)(Arguments);
    Step steps[MAX_STEPS];
} rows[] = {
    {"HcclAllReduce", AllReduce, AllReduceGraph,
     {STREAM, COMM, SEND, RECV, PARA(HUGE_COUNT, "count"), TYPE, OP, APART}},
    {"HcclReduceScatter", ReduceScatter, ReduceScatterGraph,
     {STREAM, COMM, SEND, RECV, PARA(HUGE_COUNT, "recvCount"), TYPE, OP, APART}},
    {"HcclReduce", Reduce, ReduceGraph,
     {COMM, SEND, RECV, STREAM, PARA(HUGE_COUNT, "count"), TYPE, OP, ROOT, APART}},
    {"HcclBroadcast", Broadcast, BroadcastGraph,
     {COMM, PTR(NULL_SEND, "buf"), STREAM, ROOT, PARA(HUGE_COUNT, "count"), TYPE}},
    {"HcclAllGather", AllGather, AllGatherGraph,
     {STREAM, COMM, SEND, RECV, PARA(HUGE_COUNT, "sendCount"), TYPE, APART}},
    {"HcclAllGatherV", AllGatherV, AllGatherVGraph,
     {COMM, PTR(NULL_RECV_COUNTS, "recvCounts"), PTR(NULL_RECV_DISPLS, "recvDispls"), STREAM, SEND,
      RECV, PARA(HUGE_COUNT, "sendCount"), PARA(HUGE_RECV_COUNTS, "recvCounts"),
      PARA(HUGE_RECV_DISPLS, "recvDispls"), PARA(NOT_OWN_COUNT, "sendCount"), TYPE, APART}},
    {"HcclReduceScatterV", ReduceScatterV, ReduceScatterVGraph,
     {STREAM, COMM, PTR(NULL_SEND_COUNTS, "sendCounts"), PTR(NULL_SEND_DISPLS, "sendDispls"), RECV,
      SEND, PARA(HUGE_COUNT, "recvCount"), PARA(HUGE_SEND_COUNTS, "sendCounts"),
      PARA(HUGE_SEND_DISPLS, "sendDispls"), PARA(NOT_OWN_COUNT, "recvCount"), TYPE, OP, APART}},
    {"HcclScatter", Scatter, NULL,
     {COMM, RECV, PTR(NULL_SEND_AT_ROOT, "sendBuf"), STREAM, ROOT, PARA(HUGE_COUNT, "recvCount"),
      TYPE, APART}},
    {"HcclAlltoAll", AlltoAll, AlltoAllGraph,
     {COMM, SEND, RECV, PARA(COUNTS_DIFFER, "recvCount"), PARA(TYPES_DIFFER, "recvType"), STREAM,
      SAME, PARA(HUGE_COUNT, "sendCount"), UNSUPPORTED(BAD_TYPE, "sendType"), APART}},
    {"HcclAlltoAllV", AlltoAllV, AlltoAllVGraph,
     {COMM, PTR(NULL_SEND_COUNTS, "sendCounts"), PTR(NULL_SEND_DISPLS, "sdispls"),
      PTR(NULL_RECV_COUNTS, "recvCounts"), PTR(NULL_RECV_DISPLS, "rdispls"), STREAM, SAME, SEND,
      RECV, PARA(HUGE_SEND_COUNTS, "sendCounts"), PARA(HUGE_SEND_DISPLS, "sdispls"),
      PARA(HUGE_RECV_COUNTS, "recvCounts"), PARA(HUGE_RECV_DISPLS, "rdispls"), BOTH_TYPES, APART}},
    {"HcclAlltoAllVC", AlltoAllVC, AlltoAllVCGraph,
     {COMM, PTR(NULL_MATRIX, "sendCountMatrix"), STREAM, SAME, PARA(HUGE_MATRIX, "sendCountMatrix"),
      SEND, RECV, BOTH_TYPES, APART}},
    {"HcclSend", Send, SendGraph,
     {COMM, SEND, STREAM, PARA(HUGE_COUNT, "count"), TYPE, UNSUPPORTED(OWN_PEER, "destRank"),
      PARA(BAD_PEER, "destRank")}},
    {"HcclRecv", Recv, RecvGraph,
     {COMM, RECV, STREAM, PARA(HUGE_COUNT, "count"), TYPE, UNSUPPORTED(OWN_PEER, "srcRank"),
      PARA(BAD_PEER, "srcRank")}},
    {"HcclBatchSendRecv", BatchSendRecv, NULL,
     {STREAM, COMM, PTR(NULL_ITEMS, "sendRecvInfo"), PARA(HUGE_COUNT, "count"), TYPE,
      PARA(BAD_PEER, "remoteRank"), PTR(NULL_SEND, "buf"), PARA(BAD_DIRECTION, "sendRecvType")}},
    {"HcclBarrier", Barrier, NULL, {STREAM, COMM}},
};

static void set_up(void) {
    make_ranks(2, ranks);
    OK(HcclGetCommName(ranks[0].comm, name));
}

static void check_order(const char *api, HcclResult (*call)(Arguments), const Step *steps) {
    int length = 0;
    while (steps[length].fault != END) {
        length++;
    }
    for (int step = 0; step < length; step++) {
        char op[64], parameter[64] = "Buf], expect[buffers that are apart";
        snprintf(op, sizeof op, "EI0003: ccl_op[%s]", api);
        if (steps[step].parameter) {
            snprintf(parameter, sizeof parameter, "parameter[%s]", steps[step].parameter);
        }
        for (int last = step; last < length; last++) {
            CONTEXT("%s with steps %d to %d wrong", api, step, last);
            Arguments arguments = right_arguments();
            /* Backwards, so that the earlier of two faults in one argument stays. */
            for (int wrong = last; wrong >= step; wrong--) {
                spoil(&arguments, steps[wrong].fault);
            }
            REFUSED(call(arguments), steps[step].status, op, parameter);
        }
    }
}

CASE(plain_forms) {
    set_up();
    for (int row = 0; row < LENGTH(rows); row++) {
        check_order(rows[row].api, rows[row].plain, rows[row].steps);
    }
    check_usable(ranks);
}

static bool has_step(int row, Fault fault) {
    const Step *step = rows[row].steps;
    while (step->fault != END && step->fault != fault) {
        step++;
    }
    return step->fault == fault;
}

CASE(graph_forms) {
    set_up();
    for (int row = 0; row < LENGTH(rows); row++) {
        if (!rows[row].graph) {
            continue;
        }
        Step steps[MAX_STEPS + 3] = {PTR(NULL_GROUP, "group"),
                                     {UNKNOWN_GROUP, HCCL_E_NOT_FOUND, "group"}};
        int length = 2;
        bool has_tag = false;
        for (const Step *step = rows[row].steps; step->fault != END; step++) {
            /* The tag comes before the first count. */
            if (!has_tag && step->fault >= HUGE_COUNT && step->fault <= HUGE_MATRIX) {
                steps[length++] = (Step)PTR(NULL_TAG, "tag");
                has_tag = true;
            }
            if (step->fault != NULL_COMM) {
                steps[length++] = *step;
            }
        }
        CHECK(has_tag);
        char api[40];
        snprintf(api, sizeof api, "%sGraphMode", rows[row].api);
        check_order(api, rows[row].graph, steps);
    }
    check_usable(ranks);
}

CASE(handles_are_checked_even_if_nothing_moves) {
    static uint64_t zeros[4];
    set_up();
    Rank stale;
    make_ranks(1, &stale);
    OK(HcclCommDestroy(stale.comm));
    OK(aclrtDestroyStream(stale.stream));
    aclrtEvent event = new_event();
    void *comms[] = {NULL, stale.comm, ranks[0].stream, event, zeros, (void *)1, (void *)-1};
    void *streams[] = {NULL, stale.stream, ranks[0].comm, event, zeros, (void *)1, (void *)-1};

    for (int row = 0; row < LENGTH(rows); row++) {
        for (int i = 0; i < 2 * LENGTH(comms); i++) {
            CONTEXT("%s, case %d", rows[row].api, i);
            const HcclResult status = comms[i / 2] ? HCCL_E_PARA : HCCL_E_PTR;
            Arguments a = right_arguments();
            if (i % 2) {
                a.count = 0;
                a.send_counts = a.recv_counts = a.matrix = zeros;
            }
            a.comm = comms[i / 2];
            REFUSED(rows[row].plain(a), status, "parameter[comm]");
            a.comm = ranks[0].comm;
            a.stream = streams[i / 2];
            REFUSED(rows[row].plain(a), status, "parameter[stream]");
        }
    }
    check_usable(ranks);
}

CASE(enums_out_of_range) {
    const int types[] = {13, 18, 254, 256, 256 + INT32, -1, INT32_MIN};
    const int ops[] = {4, 254, 256, -1, INT32_MIN};
    const HcclDataType only_moved[] = {HCCL_DATA_TYPE_INT128, HCCL_DATA_TYPE_HIF8,
                                       HCCL_DATA_TYPE_FP8E4M3, HCCL_DATA_TYPE_FP8E5M2,
                                       HCCL_DATA_TYPE_FP8E8M0};
    set_up();
    for (int row = 0; row < LENGTH(rows); row++) {
        CONTEXT("%s", rows[row].api);
        Arguments a = right_arguments();
        for (int i = 0; has_step(row, BAD_TYPE) && i < LENGTH(types); i++) {
            a.type = a.recv_type = types[i];
            REFUSED(rows[row].plain(a), HCCL_E_NOT_SUPPORT, "Type]");
        }
        for (int i = 0; has_step(row, BAD_OP) && i < LENGTH(only_moved); i++) {
            a.type = only_moved[i];
            REFUSED(rows[row].plain(a), HCCL_E_NOT_SUPPORT, "parameter[dataType]");
        }
        a.type = INT32;
        for (int i = 0; has_step(row, BAD_OP) && i < LENGTH(ops); i++) {
            a.op = ops[i];
            REFUSED(rows[row].plain(a), HCCL_E_NOT_SUPPORT, "parameter[op]");
        }
    }
    check_usable(ranks);
}

CASE(reduce_needs_an_output_off_the_root) {
    set_up();
    Arguments a = right_arguments();
    a.root = 1;
    a.recv = NULL;
    REFUSED(Reduce(a), HCCL_E_PTR, "parameter[recvBuf]");
}

CASE(a_refusal_is_one_line_and_is_read_once) {
    const char *report = "EI0003: ccl_op[HcclAllReduce], value[nullptr], parameter[sendBuf], "
                         "expect[non-null pointer]";
    set_up();
    capture_log();
    CHECK(!aclGetRecentErrMsg());
    Arguments a = right_arguments();
    a.send = NULL;
    EQUAL(AllReduce(a), HCCL_E_PTR);
    const char *message = aclGetRecentErrMsg(), *log = logged();
    CHECK(message && strcmp(message, report) == 0);
    CHECK(!aclGetRecentErrMsg());
    CONTAINS(log, report);
    CHECK(strchr(log, '\n') == log + strlen(log) - 1);
}

int main(void) { return run_cases(); }
