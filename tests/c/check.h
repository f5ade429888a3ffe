/* Checks and set-up that the C tests share. Include it first. */

#ifndef CHECK_H
#define CHECK_H

#define _GNU_SOURCE

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <hccl/hccl.h>
#include <hccl/hccl_graph.h>

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))
#define INT32 HCCL_DATA_TYPE_INT32
#define SUM HCCL_REDUCE_SUM

enum { MAX_RANKS = 4, HANG_SECONDS = 120 };

/* Where a test is within its loops. A failure prints it. */
static _Thread_local char context[200];
#define CONTEXT(...) snprintf(context, sizeof context, __VA_ARGS__)

/* On standard output, since standard error is full of the refusals that tests provoke. */
#define FAIL(format, ...)                                                             \
    do {                                                                              \
        printf("%s:%d: " format " [%s]\n", __FILE__, __LINE__, __VA_ARGS__, context); \
        fflush(stdout);                                                               \
        _exit(1);                                                                     \
    } while (0)

#define CHECK(condition)                     \
    do {                                     \
        if (!(condition)) {                  \
            FAIL("%s is false", #condition); \
        }                                    \
    } while (0)

#define EQUAL(actual, expected)                                        \
    do {                                                               \
        const long long actual_ = (actual), expected_ = (expected);    \
        if (actual_ != expected_) {                                    \
            FAIL("%s is %lld, not %lld", #actual, actual_, expected_); \
        }                                                              \
    } while (0)

#define OK(call) EQUAL(call, 0)

#define CONTAINS(text, ...)                                             \
    do {                                                                \
        const char *text_ = (text), *parts_[] = {__VA_ARGS__};          \
        for (int part_ = 0; part_ < LENGTH(parts_); part_++) {          \
            if (!text_ || !strstr(text_, parts_[part_])) {              \
                FAIL("`%s` lacks `%s`", or_null(text_), parts_[part_]); \
            }                                                           \
        }                                                               \
    } while (0)

/* The call gives that status, and leaves a message with all those parts. */
#define REFUSED(call, status, ...)                   \
    do {                                             \
        aclGetRecentErrMsg();                        \
        EQUAL(call, status);                         \
        CONTAINS(aclGetRecentErrMsg(), __VA_ARGS__); \
    } while (0)

static inline const char *or_null(const char *text) { return text ? text : "(null)"; }

typedef struct {
    int rank, size;
    HcclComm comm;
    aclrtStream stream;
} Rank;

/* Makes all ranks of one communicator, rank i on device i, and leaves device 0 current. */
static inline void make_ranks(int size, Rank *ranks) {
    int32_t devices[MAX_RANKS] = {0, 1, 2, 3};
    HcclComm comms[MAX_RANKS];
    OK(aclrtSetDevice(0));
    OK(HcclCommInitAll(size, devices, comms));
    for (int rank = size - 1; rank >= 0; rank--) {
        ranks[rank] = (Rank){rank, size, comms[rank], NULL};
        OK(aclrtSetDevice(rank));
        OK(aclrtCreateStream(&ranks[rank].stream));
    }
}

static inline Rank *new_ranks(int size) {
    Rank *ranks = calloc(size, sizeof *ranks);
    make_ranks(size, ranks);
    return ranks;
}

static inline aclrtStream new_stream(void) {
    aclrtStream stream;
    OK(aclrtCreateStream(&stream));
    return stream;
}

static inline aclrtEvent new_event(void) {
    aclrtEvent event;
    OK(aclrtCreateEvent(&event));
    return event;
}

static inline HcclCommConfig new_config(void) {
    HcclCommConfig config;
    HcclCommConfigInit(&config);
    return config;
}

static inline HcclRootInfo new_root_info(void) {
    HcclRootInfo info;
    OK(HcclGetRootInfo(&info));
    return info;
}

/* Joins as rank `number` of `size`, on the device with that number. */
static inline Rank join_rank(const HcclRootInfo *info, int number, int size) {
    OK(aclrtSetDevice(number));
    Rank rank = {number, size, NULL, new_stream()};
    OK(HcclCommInitRootInfo(size, info, number, &rank.comm));
    return rank;
}

static inline void synchronize(const Rank *ranks) {
    for (int rank = 0; rank < ranks->size; rank++) {
        OK(aclrtSynchronizeStream(ranks[rank].stream));
    }
}

/* Queues a sum of one element in place. */
static inline HcclResult sum(int32_t *value, const Rank *rank) {
    return HcclAllReduce(value, value, 1, INT32, SUM, rank->comm, rank->stream);
}

static inline void check_usable(const Rank *ranks) {
    const int size = ranks->size;
    int32_t values[MAX_RANKS] = {1, 2, 3, 4};
    for (int rank = 0; rank < size; rank++) {
        OK(sum(&values[rank], &ranks[rank]));
    }
    synchronize(ranks);
    for (int rank = 0; rank < size; rank++) {
        EQUAL(values[rank], size * (size + 1) / 2);
    }
}

typedef struct {
    Rank rank;
    void (*body)(const Rank *);
    pthread_t thread;
} RankThread;

static inline void *visit_rank(void *argument) {
    RankThread *self = argument;
    OK(aclrtSetDevice(self->rank.rank));
    self->body(&self->rank);
    return NULL;
}

/* Runs `body` on each of `ranks`, in a thread of its own. */
static inline void on_each(const Rank *ranks, void (*body)(const Rank *)) {
    RankThread threads[MAX_RANKS];
    for (int rank = 0; rank < ranks->size; rank++) {
        threads[rank] = (RankThread){.rank = ranks[rank], .body = body};
        OK(pthread_create(&threads[rank].thread, NULL, visit_rank, &threads[rank]));
    }
    for (int rank = 0; rank < ranks->size; rank++) {
        OK(pthread_join(threads[rank].thread, NULL));
    }
}

static inline void destroy_rank(const Rank *rank) {
    OK(aclrtDestroyStream(rank->stream));
    OK(HcclCommDestroy(rank->comm));
}

/* The same on a new communicator, which is then destroyed. */
static inline void in_threads(int size, void (*body)(const Rank *)) {
    Rank ranks[MAX_RANKS];
    make_ranks(size, ranks);
    on_each(ranks, body);
    on_each(ranks, destroy_rank);
}

/* Joins a communicator of one rank on the current device. */
static inline HcclResult join_alone(const HcclCommConfig *config, HcclComm *comm) {
    HcclRootInfo info = new_root_info();
    return config ? HcclCommInitRootInfoConfig(1, &info, 0, config, comm)
                  : HcclCommInitRootInfo(1, &info, 0, comm);
}

/* Sends standard error to a file, from which `logged` reads. */
static inline void capture_log(void) {
    FILE *file = tmpfile();
    CHECK(file && dup2(fileno(file), STDERR_FILENO) >= 0);
}

/* What has been written to standard error since the last look. */
static inline const char *logged(void) {
    static char text[1 << 16];
    static off_t seen;
    const ssize_t length = pread(STDERR_FILENO, text, sizeof text - 1, seen);
    CHECK(length >= 0);
    seen += length;
    text[length] = 0;
    return text;
}

/* Runs a case in a child, where the library is unused and has yet to read the environment. */
static inline bool passes(const char *name, void (*body)(void)) {
    int status;
    fflush(stdout);
    const pid_t child = fork();
    if (child == 0) {
        alarm(HANG_SECONDS);
        body();
        exit(0);
    }
    CHECK(child > 0 && waitpid(child, &status, 0) == child);
    if (WIFSIGNALED(status)) {
        printf("%s: %s\n", name, strsignal(WTERMSIG(status)));
    } else if (status != 0) {
        printf("%s: failed\n", name);
    }
    return status == 0;
}

static int failures __attribute__((unused));
#define RUN(body) (failures += !passes(#body, body))

/* Defines a case for `run_cases`, which fails if there is none. */
#define CASE(name)                                              \
    static void name(void);                                     \
    __attribute__((constructor)) static void add_##name(void) { \
        CHECK(case_count < LENGTH(cases));                      \
        cases[case_count++] = (Case){#name, name};              \
    }                                                           \
    static void name(void)

typedef struct {
    const char *name;
    void (*body)(void);
} Case;

static Case cases[64];
static int case_count;

static inline int run_cases(void) {
    for (const Case *one = cases; one < cases + case_count; one++) {
        failures += !passes(one->name, one->body);
    }
    return failures > 0 || case_count == 0;
}

#endif
