/*
 * Every collective's result, in the plain and the graph form, over rank counts, lengths and both
 * kinds of memory. Whole buffers are compared, so a write outside a block shows too.
 */

#include "check.h"

enum { UNTOUCHED = -1, GAP = 3 };

/* The case that this thread's rank is running. */
static _Thread_local struct {
    int me, size, root, n, length;
    bool graph;
    int32_t *send, *recv, *expected;
    HcclComm comm;
    aclrtStream stream;
    char name[COMM_NAME_MAX_LENGTH];
} t;

static int32_t input(int rank, int index) { return index * 8 + rank; }
static int32_t total(int index) { return t.size * index * 8 + t.size * (t.size - 1) / 2; }

#define PLAIN(op, ...) Hccl##op(__VA_ARGS__, t.comm, t.stream)
#define GRAPH(op, ...) Hccl##op##GraphMode(__VA_ARGS__, t.name, t.stream, "tag", NULL, 0, NULL, 0)
#define CALL(op, ...) OK(t.graph ? GRAPH(op, __VA_ARGS__) : PLAIN(op, __VA_ARGS__))

/* Element i of the `count` at `start` in the output must be `value`. */
#define EXPECT(start, count, value)          \
    for (int i = 0; i < (int)(count); i++) { \
        t.expected[(start) + i] = (value);   \
    }

/* Puts the input in the output buffer. */
static void copy_input(int start, int count) {
    EXPECT(start, count, t.recv[start + i] = input(t.me, i));
}

static void all_reduce(void) {
    CALL(AllReduce, t.send, t.recv, t.n, INT32, SUM);
    EXPECT(0, t.n, total(i));
}

static void all_reduce_in_place(void) {
    copy_input(0, t.n);
    CALL(AllReduce, t.recv, t.recv, t.n, INT32, SUM);
    EXPECT(0, t.n, total(i));
}

static void reduce(void) {
    CALL(Reduce, t.send, t.recv, t.n, INT32, SUM, t.root);
    EXPECT(0, t.me == t.root ? t.n : 0, total(i));
}

static void reduce_in_place(void) {
    copy_input(0, t.n);
    CALL(Reduce, t.recv, t.recv, t.n, INT32, SUM, t.root);
    EXPECT(0, t.me == t.root ? t.n : 0, total(i));
}

static void broadcast(void) {
    copy_input(0, t.n);
    CALL(Broadcast, t.recv, t.n, INT32, t.root);
    EXPECT(0, t.n, input(t.root, i));
}

static void all_gather(void) {
    CALL(AllGather, t.send, t.recv, t.n, INT32);
    EXPECT(0, t.size * t.n, input(i / t.n, i % t.n));
}

static void all_gather_in_place(void) {
    copy_input(t.me * t.n, t.n);
    CALL(AllGather, t.recv + t.me * t.n, t.recv, t.n, INT32);
    EXPECT(0, t.size * t.n, input(i / t.n, i % t.n));
}

static void reduce_scatter(void) {
    CALL(ReduceScatter, t.send, t.recv, t.n, INT32, SUM);
    EXPECT(0, t.n, total(t.me * t.n + i));
}

static void reduce_scatter_in_place(void) {
    copy_input(0, t.size * t.n);
    CALL(ReduceScatter, t.recv, t.recv + t.me * t.n, t.n, INT32, SUM);
    EXPECT(t.me * t.n, t.n, total(t.me * t.n + i));
}

static void scatter(void) {
    OK(PLAIN(Scatter, t.me == t.root ? t.send : NULL, t.recv, t.n, INT32, t.root));
    EXPECT(0, t.n, input(t.root, t.me * t.n + i));
}

static void scatter_in_place(void) {
    copy_input(0, t.size * t.n);
    OK(PLAIN(Scatter, t.recv, t.recv + t.me * t.n, t.n, INT32, t.root));
    EXPECT(t.me * t.n, t.n, input(t.root, t.me * t.n + i));
}

static void all_to_all(void) {
    CALL(AlltoAll, t.send, t.n, INT32, t.recv, t.n, INT32);
    EXPECT(0, t.size * t.n, input(i / t.n, t.me * t.n + i % t.n));
}

/* Uneven, not symmetric, and sometimes 0. */
static int count_between(int from, int to) { return t.n * (2 - (from + 2 * to) % 3) / 2; }

/* Backwards, with gaps, and not from 0 even for a single rank. */
static int displacement(int rank) { return GAP + (t.size - 1 - rank) * (t.n + GAP); }

/* The arrays are the caller's again as soon as the call has returned. */
static void scribble(volatile uint64_t *array, int length) {
    for (int i = 0; i < length; i++) {
        array[i] = UINT64_MAX;
    }
}

static void all_gather_v(void) {
    uint64_t counts[MAX_RANKS], displs[MAX_RANKS];
    for (int peer = 0; peer < t.size; peer++) {
        counts[peer] = count_between(peer, 0);
        displs[peer] = displacement(peer);
        EXPECT(displs[peer], counts[peer], input(peer, i));
    }
    void *send = counts[t.me] ? t.send : NULL;
    OK(t.graph ? GRAPH(AllGatherV, send, t.recv, counts[t.me], counts, displs, INT32)
               : PLAIN(AllGatherV, send, counts[t.me], t.recv, counts, displs, INT32));
    scribble(counts, t.size);
    scribble(displs, t.size);
}

static void reduce_scatter_v(void) {
    uint64_t counts[MAX_RANKS], displs[MAX_RANKS];
    for (int peer = 0; peer < t.size; peer++) {
        counts[peer] = count_between(peer, 0);
        displs[peer] = displacement(peer);
    }
    EXPECT(0, counts[t.me], total(displs[t.me] + i));
    void *recv = counts[t.me] ? t.recv : NULL;
    CALL(ReduceScatterV, t.send, counts, displs, recv, counts[t.me], INT32, SUM);
    scribble(counts, t.size);
    scribble(displs, t.size);
}

static void all_to_all_v(void) {
    uint64_t sent[MAX_RANKS], from[MAX_RANKS], received[MAX_RANKS], to[MAX_RANKS];
    for (int peer = 0; peer < t.size; peer++) {
        sent[peer] = count_between(t.me, peer);
        from[peer] = displacement(peer);
        received[peer] = count_between(peer, t.me);
        to[peer] = 1 + peer * t.n;
        EXPECT(to[peer], received[peer], input(peer, displacement(t.me) + i));
    }
    CALL(AlltoAllV, t.send, sent, from, INT32, t.recv, received, to, INT32);
    scribble(sent, t.size);
    scribble(from, t.size);
    scribble(received, t.size);
    scribble(to, t.size);
}

static void all_to_all_vc(void) {
    uint64_t matrix[MAX_RANKS * MAX_RANKS];
    for (int from = 0, filled = 0; from < t.size; from++) {
        int before_me = 0;
        for (int to = 0; to < t.size; to++) {
            matrix[from * t.size + to] = count_between(from, to);
            before_me += to < t.me ? count_between(from, to) : 0;
        }
        EXPECT(filled, count_between(from, t.me), input(from, before_me + i));
        filled += count_between(from, t.me);
    }
    CALL(AlltoAllVC, t.send, matrix, INT32, t.recv, INT32);
    scribble(matrix, t.size * t.size);
}

static void chain(void) {
    if (t.me > 0) {
        CALL(Recv, t.recv, t.n, INT32, t.me - 1);
        EXPECT(0, t.n, input(t.me - 1, i));
    }
    if (t.me + 1 < t.size) {
        CALL(Send, t.send, t.n, INT32, t.me + 1);
    }
}

static void empty_with_null_buffers(void) {
    const uint64_t zeros[MAX_RANKS * MAX_RANKS] = {0};
    CALL(AllReduce, NULL, NULL, 0, INT32, SUM);
    CALL(Reduce, NULL, NULL, 0, INT32, SUM, t.root);
    CALL(Broadcast, NULL, 0, INT32, t.root);
    CALL(AllGather, NULL, NULL, 0, INT32);
    OK(PLAIN(AllGatherV, NULL, 0, NULL, zeros, zeros, INT32));
    CALL(ReduceScatter, NULL, NULL, 0, INT32, SUM);
    CALL(ReduceScatterV, NULL, zeros, zeros, NULL, 0, INT32, SUM);
    OK(PLAIN(Scatter, NULL, NULL, 0, INT32, t.root));
    CALL(AlltoAll, NULL, 0, INT32, NULL, 0, INT32);
    CALL(AlltoAllV, NULL, zeros, zeros, INT32, NULL, zeros, zeros, INT32);
    CALL(AlltoAllVC, NULL, zeros, INT32, NULL, INT32);
    OK(HcclBarrier(t.comm, t.stream));
}

static int32_t *allocate(bool library) {
    void *memory = NULL;
    if (library) {
        OK(aclrtMalloc(&memory, t.length * sizeof(int32_t), ACL_MEM_MALLOC_HUGE_FIRST));
    } else {
        CHECK(memory = malloc(t.length * sizeof(int32_t)));
    }
    return memory;
}

static void release(void *memory, bool library) {
    if (library) {
        OK(aclrtFree(memory));
    } else {
        free(memory);
    }
}

static void (*collective)(void);

static void run_once(bool library) {
    t.length = t.size * (t.n + GAP) + GAP;
    t.send = allocate(library);
    t.recv = allocate(library);
    t.expected = allocate(false);
    for (int i = 0; i < t.length; i++) {
        t.send[i] = input(t.me, i);
        t.recv[i] = t.expected[i] = UNTOUCHED;
    }
    collective();
    OK(aclrtSynchronizeStream(t.stream));
    for (int i = 0; i < t.length; i++) {
        EQUAL(t.recv[i], t.expected[i]);
        EQUAL(t.send[i], input(t.me, i));
    }
    release(t.send, library);
    release(t.recv, library);
    release(t.expected, false);
}

static void run_rank(const Rank *rank) {
    const int lengths[] = {1, 1000, 70001};
    t.me = rank->rank;
    t.size = rank->size;
    t.comm = rank->comm;
    t.stream = rank->stream;
    OK(HcclGetCommName(t.comm, t.name));
    for (int i = 0; i < 4 * LENGTH(lengths); i++) {
        const bool library = i & 1;
        t.graph = i & 2;
        t.n = lengths[i / 4];
        t.root = i % t.size;
        CONTEXT("rank %d of %d, n %d, library %d, graph %d", t.me, t.size, t.n, library, t.graph);
        run_once(library);
    }
}

static void run_collective(void) {
    for (int size = 1; size <= MAX_RANKS; size++) {
        in_threads(size, run_rank);
    }
}

#define SWEEP(body) (collective = body, failures += !passes(#body, run_collective))

static void sum_subnormals(const Rank *rank) {
    uint32_t value = 1;
#ifdef __x86_64__
    __asm__ volatile("ldmxcsr %0" : : "m"((uint32_t){0x9fc0}));
#else
    __asm__ volatile("msr fpcr, %0" : : "r"((uint64_t)1 << 24));
#endif
    OK(HcclAllReduce(&value, &value, 1, HCCL_DATA_TYPE_FP32, SUM, rank->comm, rank->stream));
    OK(aclrtSynchronizeStream(rank->stream));
    EQUAL(value, 2);
}

static void flushing_to_zero_changes_nothing(void) { in_threads(2, sum_subnormals); }

int main(void) {
    RUN(flushing_to_zero_changes_nothing);
    SWEEP(all_reduce);
    SWEEP(all_reduce_in_place);
    SWEEP(reduce);
    SWEEP(reduce_in_place);
    SWEEP(broadcast);
    SWEEP(all_gather);
    SWEEP(all_gather_in_place);
    SWEEP(all_gather_v);
    SWEEP(reduce_scatter);
    SWEEP(reduce_scatter_in_place);
    SWEEP(reduce_scatter_v);
    SWEEP(scatter);
    SWEEP(scatter_in_place);
    SWEEP(all_to_all);
    SWEEP(all_to_all_v);
    SWEEP(all_to_all_vc);
    SWEEP(chain);
    SWEEP(empty_with_null_buffers);
    return failures;
}
