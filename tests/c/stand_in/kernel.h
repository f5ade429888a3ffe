/* The arguments of the tests' kernel. */

#ifndef KERNEL_H
#define KERNEL_H

#include <hccl/hcomm_primitives.h>

enum { BYTES = 1024, COUNT = BYTES / sizeof(int32_t), FOREVER = 0 };

/* A channel's notifies, and those of the main thread. */
enum { READY, DONE, SPARE, NOTIFIES };
enum { JOIN, START };

/* Steps of the call sequence, which a kernel can be told to leave out. */
enum { ACQUIRE = 1, BATCH_START = 2, BATCH_END = 4, RELEASE = 8 };

typedef struct Call Call;
struct Call {
    /* The algorithm. It is the test's, so that each wrong one stands beside its report. */
    int (*body)(const Call *);
    int omits, rank;
    char name[128];
    ThreadHandle main, side, host;
    ChannelHandle channel;
    int32_t *input, *output, *own, *remote;
    uint64_t staging_bytes;
};

#define TRY(call)                   \
    do {                            \
        const int status_ = (call); \
        if (status_ != 0) {         \
            return status_;         \
        }                           \
    } while (0)

#endif
