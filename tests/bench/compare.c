/* Times oxccl and one MPI in the same processes, in alternating short rounds.
 *
 * usage: compare OPERATION ROUNDS BYTES...
 *
 * Rank 0 prints one line a round:
 *     bytes  latency_before  latency_after  mpi  rust_heap  rust_library  c_heap  c_library  copy
 * All times are nanoseconds, and a call's time is the slowest rank's. MPI is timed on heap memory.
 * The latency is that of one cache line between ranks 0 and 1, and the copy is a memcpy of as many
 * bytes as a rank's output holds, on all ranks at once. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "operations.h"

void *ox_join(const char *id, size_t rank, size_t size);
float *ox_allocate(size_t count);

/* Up to this size calls run back to back. Above it each is timed alone, with the input rewritten
 * before it and the output read after it. */
enum { BACK_TO_BACK_BYTES = 1024, WARMED_BYTES = 1 << 20, LIBRARIES = 5, CONTENDERS = 6 };
enum { TUNING_CALLS = 400, TUNING_BYTES = 1 << 29 };
static const double ROUND_NS = 1.5e6;

typedef struct {
    Entry *entry;
    float *input, *output;
} Contender;

/* The harness's own shared counters, so that it synchronises through neither library. */
typedef struct {
    _Alignas(128) _Atomic long value;
} Line;
static struct {
    Line ball, arrived[MAX_RANKS];
} *counters;

static const struct Operation *operation;
static void *world;
static int crowded;
static size_t count, input_count, output_count, counts[MAX_RANKS];

static void fail(const char *message) {
    fprintf(stderr, "compare: rank %d: %s\n", rank, message);
    MPI_Abort(ALL, 1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void await(Line *line, long value) {
    while (atomic_load_explicit(&line->value, memory_order_acquire) < value)
        if (crowded) sched_yield();
}

static void barrier(void) {
    static long passed;
    atomic_store_explicit(&counters->arrived[rank].value, ++passed, memory_order_release);
    for (int peer = 0; peer < size; peer++) await(&counters->arrived[peer], passed);
}

static double line_latency(void) {
    enum { TRIPS = 100 };
    static long hits;
    if (crowded) return 0;
    barrier();
    double start = now();
    for (int trip = 0; trip < TRIPS && rank < 2; trip++, hits += 2) {
        await(&counters->ball, hits + rank);
        atomic_store_explicit(&counters->ball.value, hits + rank + 1, memory_order_release);
    }
    return (now() - start) / (2 * TRIPS);
}

/* Small whole numbers, whose sum is exact in any order. */
static void write_input(const Contender *contender, unsigned salt) {
    float *data = operation->shape & IN_PLACE ? contender->output : contender->input;
    unsigned first = salt + 7 * rank, end = first + input_count;
    for (unsigned value = first; value < end; value++) *data++ = (int)(value & 0xffff);
}

static void read_output(const Contender *contender) {
    static volatile float sink;
    unsigned all = 0, word;
    for (size_t i = 0; i < output_count; i++) {
        memcpy(&word, &contender->output[i], sizeof word);
        all ^= word;
    }
    sink += all;
}

/* Each of oxccl's results must equal MPI's, for every root. */
static void check(const Contender *contenders, float *expected) {
    for (int root = 0; root < size; root++)
        for (int which = 0; which < LIBRARIES; which++) {
            const Contender *contender = &contenders[which];
            memset(contender->output, 0, output_count * sizeof(float));
            write_input(contender, root);
            contender->entry(world, contender->input, contender->output, count, root, counts);
            if (which == 0) memcpy(expected, contender->output, output_count * sizeof(float));
            if (memcmp(expected, contender->output, output_count * sizeof(float)))
                fail("oxccl and MPI gave different results");
        }
}

static void agree(double *times, int length, MPI_Op op) {
    MPI_Allreduce(MPI_IN_PLACE, times, length, MPI_DOUBLE, op, ALL);
}

/* Nanoseconds a call, over `calls` of them with the root rotating. Each batch takes as long as its
 * own slowest rank, so a root that returns early gains nothing by it. */
static double time_calls(const Contender *contender, int calls, int batch) {
    int root = 0, batches = calls / batch;
    double begins[batches], times[batches], spent = 0;
    for (int done = 0; done < batches; done++) {
        write_input(contender, done);
        barrier();
        begins[done] = now();
        for (int call = 0; call < batch; call++, root = root + 1 == size ? 0 : root + 1)
            contender->entry(world, contender->input, contender->output, count, root, counts);
        times[done] = now();
        /* On a shared core one rank's reading would otherwise count as another's call. */
        if (crowded) barrier();
        read_output(contender);
    }
    /* There a rank also starts late, by as long as the others work. */
    if (crowded) agree(begins, batches, MPI_MIN);
    for (int done = 0; done < batches; done++) times[done] -= begins[done];
    agree(times, batches, MPI_MAX);
    for (int done = 0; done < batches; done++) spent += times[done];
    return spent / calls;
}

static void copy(PARAMETERS) {
    UNUSED;
    memcpy(out, in, output_count * sizeof(float));
}

/* Sizes the blocks so that the longer buffer has about `bytes`. Uneven ones are in turn a half and
 * three halves of the mean, and equal for the two directions of a pair. */
static void shape(size_t bytes) {
    int shape = operation->shape, is_pairwise = shape & WIDE_INPUT && shape & WIDE_OUTPUT;
    count = bytes / sizeof(float) / (shape & (WIDE_INPUT | WIDE_OUTPUT) ? size : 1);
    count += count == 0;
    size_t total = 0;
    for (int peer = 0; peer < size; total += counts[peer++]) {
        size_t lean = shape & UNEVEN ? count / 2 : 0;
        counts[peer] = (peer + is_pairwise * rank) % 2 ? count + lean : count - lean;
        mpi_counts[peer] = counts[peer], mpi_starts[peer] = starts[peer] = total;
    }
    input_count = shape & WIDE_INPUT ? total : counts[rank];
    output_count = shape & WIDE_OUTPUT ? total : counts[rank];
}

static void compare(const Contender *contenders, float *expected, size_t bytes, int rounds) {
    shape(bytes);
    check(contenders, expected);

    /* Whole turns of the root, and the same number of calls for every contender. */
    int alone = bytes > BACK_TO_BACK_BYTES, trial = alone ? size : 100 * size;
    double once = time_calls(contenders, trial, alone ? 1 : trial);
    int calls = size * (1 + (int)(ROUND_NS / size / once));
    /* Short calls take milliseconds to touch all of an MPI's shared memory once. */
    for (int which = 0; bytes <= WARMED_BYTES && which < LIBRARIES; which++)
        time_calls(&contenders[which], 4 * calls, 4 * calls);
    /* oxccl chooses its tactics by timing a program's first calls. */
    int tuning = bytes > TUNING_BYTES / TUNING_CALLS ? TUNING_BYTES / bytes : TUNING_CALLS;
    for (int which = 1; alone && which < LIBRARIES; which++)
        time_calls(&contenders[which], tuning, 1);
    for (int round = 0; round < rounds; round++) {
        double times[CONTENDERS], before = line_latency();
        for (int turn = 0; turn < CONTENDERS; turn++) {
            int which = (round + turn) % CONTENDERS, warm = 1 + calls / 8;
            time_calls(&contenders[which], warm, alone ? 1 : warm);
            times[which] = time_calls(&contenders[which], calls, alone ? 1 : calls);
        }
        double after = line_latency();
        if (rank != 0) continue;
        printf("%zu %.1f %.1f", bytes, before, after);
        for (int which = 0; which < CONTENDERS; which++) printf(" %.1f", times[which]);
        printf("\n");
    }
}

/* Joins oxccl's communicators and maps the counters, which rank 0 shares through its descriptor. */
static void set_up(void) {
    cpu_set_t cores;
    sched_getaffinity(0, sizeof cores, &cores);
    MPI_Allreduce(MPI_IN_PLACE, &cores, sizeof cores, MPI_BYTE, MPI_BOR, ALL);
    crowded = size > CPU_COUNT(&cores);

    char path[64];
    int file = memfd_create("counters", 0);
    if (file < 0 || ftruncate(file, sizeof *counters)) fail("could not make the counters");
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), file);
    MPI_Bcast(path, sizeof path, MPI_CHAR, 0, ALL);
    counters = mmap(NULL, sizeof *counters, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    if (counters == MAP_FAILED) fail("could not map the counters");
    world = ox_join(path, rank, size);

    static HcclRootInfo root;
    if (aclInit(NULL) || aclrtSetDevice(0) || HcclGetRootInfo(&root)) fail("could not start ACL");
    MPI_Bcast(&root, sizeof root, MPI_BYTE, 0, ALL);
    if (aclrtCreateStream(&stream) || HcclCommInitRootInfo(size, &root, rank, &comm))
        fail("could not make an HCCL communicator");
}

static float *acl_allocate(size_t bytes) {
    void *memory;
    if (aclrtMalloc(&memory, bytes, ACL_MEM_MALLOC_HUGE_FIRST)) fail("out of memory");
    return memory;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(ALL, &rank);
    MPI_Comm_size(ALL, &size);
    for (size_t i = 0; argc > 3 && i < sizeof OPERATIONS / sizeof *OPERATIONS; i++)
        if (!strcmp(argv[1], OPERATIONS[i].name)) operation = &OPERATIONS[i];
    if (!operation || size < 2 || size > MAX_RANKS)
        fail("usage: compare OPERATION ROUNDS BYTES..., on 2 to 64 ranks");
    set_up();

    size_t room = size * sizeof(float);
    for (int i = 3; i < argc; i++)
        if ((size_t)atol(argv[i]) > room) room = atol(argv[i]);
    /* Uneven blocks of an odd number of ranks can come to more. */
    room += room / 4;
    float *input = malloc(room), *output = malloc(room), *expected = malloc(room);
    if (!input || !output || !expected) fail("out of memory");
    const Contender contenders[CONTENDERS] = {
        {operation->mpi, input, output},
        {operation->rust, input, output},
        {operation->rust, ox_allocate(room / sizeof(float)), ox_allocate(room / sizeof(float))},
        {operation->c, input, output},
        {operation->c, acl_allocate(room), acl_allocate(room)},
        {copy, input, output},
    };
    for (int i = 3; i < argc; i++) compare(contenders, expected, atol(argv[i]), atoi(argv[2]));
    MPI_Finalize();
    return 0;
}
