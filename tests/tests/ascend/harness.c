/*
 * Runs a kernel binary on all ranks of one call, as the least HCOMM that can: queues of tasks, and
 * notifies of one bit. It is built for aarch64, where the stand-in would be dear to build.
 *
 * usage: harness KERNEL IMAGE
 *
 * The image is the memory of all devices, mapped at BASE. It starts with the number of launches,
 * the notify that starts one, and the address of each one's OpParam. Handles are as
 * tests/src/aicpu.rs makes them.
 *
 * For each launch it prints the status, whether the stream was let go, and the stack that it used.
 */

#define _GNU_SOURCE

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define BASE ((uint64_t *)0x2000000000)
#define REQUIRE(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "harness:%d: %s\n", __LINE__, #condition), _exit(1)))

enum { RANKS = 16, RAILS = 3, LANES = 256, STREAM = 255, NOTIFIES = 64 };
enum { INT32 = 2, FP32 = 4, SUM = 0, HANG_SECONDS = 120, STACK = 1 << 20, PAINT = 0xa5 };

typedef uint64_t Handle;

typedef struct Task {
    enum { COPY, ADD_INT32, ADD_FP32, RECORD, WAIT } kind;
    void *to; /* or the notify */
    const void *from;
    uint64_t length;
    struct Task *next;
} Task;

static struct {
    Task *first, *last;
} queues[RANKS * LANES];
static bool thread_notifies[RANKS * LANES][NOTIFIES], channel_notifies[RANKS][RAILS][RANKS][NOTIFIES];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queued = PTHREAD_COND_INITIALIZER;
static _Thread_local bool is_held, is_batching;

static int push(Handle thread, Task task) {
    REQUIRE(is_held && is_batching && thread < RANKS * LANES);
    Task *added = memcpy(malloc(sizeof task), &task, sizeof task);
    pthread_mutex_lock(&lock);
    *(queues[thread].first ? &queues[thread].last->next : &queues[thread].first) = added;
    queues[thread].last = added;
    pthread_mutex_unlock(&lock);
    return 0;
}

static bool step(const Task *task) {
    bool *notify = task->to;
    switch (task->kind) {
    case COPY:
        memmove(task->to, task->from, task->length);
        return true;
    case ADD_INT32:
        for (uint64_t i = 0; i < task->length; i++) {
            ((uint32_t *)task->to)[i] += ((uint32_t *)task->from)[i];
        }
        return true;
    case ADD_FP32:
        for (uint64_t i = 0; i < task->length; i++) {
            ((float *)task->to)[i] += ((float *)task->from)[i];
        }
        return true;
    case RECORD:
        REQUIRE(!*notify);
        return *notify = true;
    default:
        return *notify && !(*notify = false);
    }
}

/* Runs every task that can run. The lock is held. */
static void run(void) {
    for (bool has_run = true; has_run;) {
        has_run = false;
        for (int thread = 0; thread < RANKS * LANES; thread++) {
            for (Task *task; (task = queues[thread].first) && step(task); has_run = true) {
                queues[thread].first = task->next;
                free(task);
            }
        }
    }
    pthread_cond_broadcast(&queued);
}

static int toggle(bool *state, bool to) {
    REQUIRE(*state != to);
    *state = to;
    return 0;
}

static int add(Handle on, void *to, const void *from, uint64_t count, int type, int op) {
    REQUIRE(op == SUM && (type == INT32 || type == FP32));
    return push(on, (Task){type == INT32 ? ADD_INT32 : ADD_FP32, to, from, count, NULL});
}

static int copy(Handle on, void *to, const void *from, uint64_t bytes) {
    return push(on, (Task){COPY, to, from, bytes, NULL});
}

static int notify(Handle on, int kind, bool *notifies, uint32_t index) {
    REQUIRE(index < NOTIFIES);
    return push(on, (Task){kind, &notifies[index], NULL, 0, NULL});
}

int HcommAcquireComm(const char *name) {
    return strcmp(name, "cluster") ? 6 : toggle(&is_held, true);
}
int HcommReleaseComm(const char *name) { return toggle(&is_held, false); }
int HcommBatchModeStart(const char *tag) { return toggle(&is_batching, true); }
int HcommThreadResAcquireTimeOut(float seconds) { return 0; }

int HcommBatchModeEnd(const char *tag) {
    pthread_mutex_lock(&lock);
    run();
    pthread_mutex_unlock(&lock);
    return toggle(&is_batching, false);
}

int HcommThreadJoin(Handle thread, uint32_t seconds) {
    pthread_mutex_lock(&lock);
    while (queues[thread].first) {
        pthread_cond_wait(&queued, &lock);
    }
    return pthread_mutex_unlock(&lock);
}

int HcommThreadNotifyRecordOnThread(Handle on, Handle owner, uint32_t index) {
    return notify(on, RECORD, thread_notifies[owner], index);
}

int HcommThreadNotifyWaitOnThread(Handle on, uint32_t index, uint32_t seconds) {
    return notify(on, WAIT, thread_notifies[on], index);
}

int HcommChannelNotifyRecordOnThread(Handle on, Handle by, uint32_t index) {
    return notify(on, RECORD, channel_notifies[by & 255][by >> 8 & 255][by >> 16], index);
}

int HcommChannelNotifyWaitOnThread(Handle on, Handle by, uint32_t index, uint32_t seconds) {
    return notify(on, WAIT, channel_notifies[by >> 16][by >> 8 & 255][by & 255], index);
}

int HcommLocalCopyOnThread(Handle on, void *to, const void *from, uint64_t bytes) {
    return copy(on, to, from, bytes);
}

int HcommReadOnThread(Handle on, Handle by, void *to, const void *from, uint64_t bytes) {
    return copy(on, to, from, bytes);
}

int HcommWriteOnThread(Handle on, Handle by, void *to, const void *from, uint64_t bytes) {
    return copy(on, to, from, bytes);
}

int HcommLocalReduceOnThread(Handle on, void *to, const void *from, uint64_t count, int type,
                             int op) {
    return add(on, to, from, count, type, op);
}

int HcommReadReduceOnThread(Handle on, Handle by, void *to, const void *from, uint64_t count,
                            int type, int op) {
    return add(on, to, from, count, type, op);
}

void DlogRecord(int module, int level, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
}

static unsigned (*kernel)(void *);

typedef struct {
    pthread_t thread;
    void *param;
    unsigned char *stack, *top;
    unsigned status;
} Launch;

static void *launch(void *argument) {
    Launch *self = argument;
    self->top = __builtin_frame_address(0);
    self->status = kernel(self->param);
    REQUIRE(!is_held && !is_batching);
    return NULL;
}

int main(int count, char **arguments) {
    alarm(HANG_SECONDS);
    REQUIRE(count == 3);
    void *library = dlopen(arguments[1], RTLD_NOW);
    REQUIRE(library || !puts(dlerror()));
    REQUIRE((kernel = dlsym(library, "LaunchAicpuKernel")));
    const int image = open(arguments[2], O_RDWR), flags = MAP_SHARED | MAP_FIXED_NOREPLACE;
    REQUIRE(mmap(BASE, lseek(image, 0, SEEK_END), PROT_READ | PROT_WRITE, flags, image, 0) == BASE);

    const int size = BASE[0], start = BASE[1];
    Launch launches[RANKS];
    REQUIRE(size <= RANKS);
    for (int rank = 0; rank < size; rank++) {
        thread_notifies[rank * LANES][start] = true;
    }
    for (int rank = 0; rank < size; rank++) {
        Launch *self = &launches[rank];
        *self = (Launch){.param = (void *)BASE[2 + rank], .stack = aligned_alloc(4096, STACK)};
        pthread_attr_t attributes;
        pthread_attr_init(&attributes);
        pthread_attr_setstack(&attributes, memset(self->stack, PAINT, STACK), STACK);
        REQUIRE(!pthread_create(&self->thread, &attributes, launch, self));
    }
    for (int rank = 0; rank < size; rank++) {
        pthread_join(launches[rank].thread, NULL);
    }

    for (int rank = 0; rank < size; rank++) {
        const unsigned char *deepest = launches[rank].stack;
        while (*deepest == PAINT) {
            deepest++;
        }
        /* The stream would now consume its notify. */
        bool *ended = thread_notifies[rank * LANES + STREAM];
        printf("status %u ended %d stack %td\n", launches[rank].status, *ended,
               launches[rank].top - deepest);
        thread_notifies[rank * LANES][start] &= *ended;
        *ended = false;
    }
    for (int thread = 0; thread < RANKS * LANES; thread++) {
        REQUIRE(!queues[thread].first);
    }
    REQUIRE(!memchr(thread_notifies, true, sizeof thread_notifies));
    REQUIRE(!memchr(channel_notifies, true, sizeof channel_notifies));
    return 0;
}
