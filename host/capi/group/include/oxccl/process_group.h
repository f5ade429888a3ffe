/* oxccl's process group: blocking collectives on CPU memory, for any thread to call.
 *
 * Link with -loxccl_group. Every name starts with oxccl_ or OXCCL_, so the library can share a
 * process with the vendor's HCCL and ACL. */

#ifndef OXCCL_PROCESS_GROUP_H
#define OXCCL_PROCESS_GROUP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Numbered as in HCCL, where it has them. To move elements of another type, move their bytes. */
typedef enum oxccl_data_type {
    OXCCL_INT8 = 0,
    OXCCL_INT16 = 1,
    OXCCL_INT32 = 2,
    OXCCL_FP16 = 3,
    OXCCL_FP32 = 4,
    OXCCL_INT64 = 5,
    OXCCL_UINT64 = 6,
    OXCCL_UINT8 = 7,
    OXCCL_UINT16 = 8,
    OXCCL_UINT32 = 9,
    OXCCL_FP64 = 10,
    OXCCL_BF16 = 11,
    OXCCL_BOOL = 128,
    OXCCL_COMPLEX32 = 256, /* These three take the sum and the average. */
    OXCCL_COMPLEX64 = 257,
    OXCCL_COMPLEX128 = 258,
    OXCCL_FP8E4M3 = 15, /* The 8-bit floats are only moved. */
    OXCCL_FP8E5M2 = 16,
    OXCCL_FP8E8M0 = 17,
    OXCCL_FP8E4M3FNUZ = 259,
    OXCCL_FP8E5M2FNUZ = 260
} oxccl_data_type;

typedef enum oxccl_reduce_op {
    OXCCL_SUM = 0,
    OXCCL_PROD = 1,
    OXCCL_MAX = 2,
    OXCCL_MIN = 3,
    OXCCL_AVG = 128,     /* Of floats. */
    OXCCL_BIT_AND = 129, /* These three, of integers. */
    OXCCL_BIT_OR = 130,
    OXCCL_BIT_XOR = 131
} oxccl_reduce_op;

typedef struct oxccl_group oxccl_group;

/* The three collectives take a list of k tensors, each of `count` elements. Calls from several
 * threads take turns, and all ranks must make them in the same order.
 *
 * After OXCCL_INVALID_ARGUMENT nothing has happened. After any other failure, every later call on
 * the group fails at once. */

/* `make headers` generates what follows from the Rust. */

typedef enum oxccl_status {
    OXCCL_SUCCESS = 0,
    OXCCL_INVALID_ARGUMENT = 1, /* An argument is wrong. */
    OXCCL_MISMATCH = 2, /* Ranks disagree about a call, or about the communicator. */
    OXCCL_PEER_LOST = 3, /* A rank died, left or gave up before it had done its part. */
    OXCCL_TIMEOUT = 4, /* A wait outlasted the timeout. */
    OXCCL_SYSTEM = 5, /* The operating system refused something, such as memory or a descriptor. */
    OXCCL_FORKED = 6, /* The communicator belongs to the process that this one was forked from. */
    OXCCL_ABORTED = 7, /* A rank aborted the communicator, or this one closed it. */
    OXCCL_CANCELLED = 9, /* The receive was cancelled. */
    OXCCL_INTERNAL = 8
} oxccl_status;

/**
 * Where a rank finds its group, and who it is there.
 */
typedef struct oxccl_group_options {
    /**
     * A host name, or an IPv4 or IPv6 address.
     */
    const char *master_address;
    /**
     * NULL or "" for the address by which this rank reaches the master.
     */
    const char *local_address;
    uint16_t master_port;
    int rank;
    int world_size;
    /**
     * Whether this rank is the master. Exactly one is, whatever its number.
     */
    bool is_master;
    /**
     * The timeout of joining, and of a call that makes no progress. 0 means 120.
     */
    int timeout_seconds;
} oxccl_group_options;

/**
 * Gives the process's own group. The first call that succeeds joins it, and later calls'
 * options are ignored. Until then, NULL options are an error.
 */
oxccl_status oxccl_group_instance(const struct oxccl_group_options *options, oxccl_group **group);

/**
 * Joins another group, at a port of its own.
 */
oxccl_status oxccl_group_create(const struct oxccl_group_options *options, oxccl_group **group);

/**
 * Leaves a group that was created. No thread may be using it. NULL and the instance are
 * ignored. It reports a mismatch that no call has, and the group is gone all the same.
 */
oxccl_status oxccl_group_destroy(oxccl_group *group);

/**
 * Leaves any group, the instance too, once other threads' calls have ended. Later calls fail.
 * It reports a mismatch that no call has. A group that was created must still be destroyed.
 */
oxccl_status oxccl_group_close(const oxccl_group *group);

/**
 * Fills `output` with k * size tensors, of which number r * k + j is input j of rank r.
 */
oxccl_status oxccl_group_all_gather(const oxccl_group *group,
                                    const void *const *inputs,
                                    size_t k,
                                    size_t count,
                                    oxccl_data_type type,
                                    void *output);

/**
 * Replaces each tensor with the reduction of all tensors of all ranks.
 */
oxccl_status oxccl_group_all_reduce(const oxccl_group *group,
                                    void *const *tensors,
                                    size_t k,
                                    size_t count,
                                    oxccl_data_type type,
                                    oxccl_reduce_op op);

/**
 * Replaces each tensor with the master's first.
 */
oxccl_status oxccl_group_broadcast(const oxccl_group *group,
                                   void *const *tensors,
                                   size_t k,
                                   size_t count,
                                   oxccl_data_type type);

/**
 * Fails the group on every rank. It ends another thread's call, and does not wait for its turn.
 */
oxccl_status oxccl_group_abort(const oxccl_group *group, const char *reason);

/**
 * Gives a table of which ranks have reached which call, without waiting for its turn. The text
 * is valid until this thread asks again.
 */
oxccl_status oxccl_group_flight_record(const oxccl_group *group, const char **table);

/**
 * Finds the first of `nodes`, the addresses of a job's hosts, that is among this host's `own`.
 */
oxccl_status oxccl_local_host_ip(const char *const *nodes,
                                 size_t node_count,
                                 const char *const *own,
                                 size_t own_count,
                                 size_t *index);

/**
 * Gives this process's rank, or -1 for a NULL group.
 */
int oxccl_group_rank(const oxccl_group *group);

/**
 * Gives the number of ranks, or -1 for a NULL group.
 */
int oxccl_group_size(const oxccl_group *group);

/**
 * Gives the master's rank, or -1 for a NULL group.
 */
int oxccl_group_master(const oxccl_group *group);

/**
 * Gives the rank at fault in this thread's last error, or -1.
 */
int oxccl_last_error_rank(void);

/**
 * Gives this thread's last error, which is valid until its next.
 */
const char *oxccl_last_error(void);

/* The end of what is generated. */

#ifdef __cplusplus
}
#endif

#endif
