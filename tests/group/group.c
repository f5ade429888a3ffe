/* One of three ranks of the C interface, whose master is rank 2. Usage: group ADDRESS PORT RANK */

#define _GNU_SOURCE

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <oxccl/process_group.h>

#define CHECK(condition)                                                         \
    do {                                                                         \
        if (!(condition)) {                                                      \
            printf("line %d: %s\n%s\n", __LINE__, #condition, oxccl_last_error()); \
            exit(1);                                                             \
        }                                                                        \
    } while (0)
#define OK(call) CHECK((call) == OXCCL_SUCCESS)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(oxccl_last_error(), words))
#define REFUSED(call, words) FAILS(call, OXCCL_INVALID_ARGUMENT, words)

static oxccl_group_options options;

static oxccl_group *create(int timeout_seconds) {
    oxccl_group *group;
    oxccl_group_options own = options;
    own.timeout_seconds = timeout_seconds;
    OK(oxccl_group_create(&own, &group));
    return group;
}

static oxccl_status reduce(oxccl_group *group, void *data, oxccl_data_type type, oxccl_reduce_op op) {
    return oxccl_group_all_reduce(group, &data, 1, 1, type, op);
}

static oxccl_group *only_the_first_success_counts(void) {
    oxccl_group *group, *again;
    oxccl_group_options wrong = options;
    REFUSED(oxccl_group_instance(NULL, &group), "`options`");
    wrong.rank = -1;
    REFUSED(oxccl_group_instance(&wrong, &group), "`rank` is -1");
    wrong.rank = 3;
    REFUSED(oxccl_group_instance(&wrong, &group), "`rank` is 3");
    OK(oxccl_group_instance(&options, &group));
    OK(oxccl_group_instance(&wrong, &again));
    CHECK(again == group);
    oxccl_group_destroy(group);
    OK(oxccl_group_instance(NULL, &again));
    CHECK(again == group && oxccl_group_rank(group) == options.rank);
    CHECK(oxccl_group_size(group) == 3 && oxccl_group_master(group) == 2);
    return group;
}

static void bad_arguments(oxccl_group *group) {
    int64_t value = 0, all[3];
    void *one[] = {&value}, *null[] = {NULL};
    const void *input[] = {&value};
    REFUSED(oxccl_group_broadcast(NULL, one, 1, 1, OXCCL_INT64), "`group`");
    REFUSED(oxccl_group_broadcast(group, NULL, 1, 1, OXCCL_INT64), "`tensors`");
    REFUSED(oxccl_group_broadcast(group, null, 1, 1, OXCCL_INT64), "null");
    REFUSED(oxccl_group_broadcast(group, one, 0, 1, OXCCL_INT64), "empty");
    REFUSED(oxccl_group_broadcast(group, one, 1, SIZE_MAX / 2, OXCCL_INT64), "`count`");
    REFUSED(oxccl_group_broadcast(group, one, 1, 1, 99), "`type` is 99");
    REFUSED(reduce(group, &value, OXCCL_INT64, 99), "`op` is 99");
    REFUSED(reduce(group, &value, OXCCL_INT64, OXCCL_AVG), "avg");
    REFUSED(oxccl_group_all_gather(group, input, 1, 1, OXCCL_INT64, NULL), "`output`");
    OK(oxccl_group_all_gather(group, input, 1, 1, OXCCL_INT64, all));
    OK(oxccl_group_all_gather(group, (const void *[]){NULL}, 1, 0, OXCCL_INT64, NULL));
}

static void local_host_ip(void) {
    const char *nodes[] = {"10.0.0.1", "10.0.0.2", "10.0.0.3"}, *own[] = {"10.0.0.3", "10.0.0.2"};
    size_t index;
    OK(oxccl_local_host_ip(nodes, 3, own, 2, &index));
    CHECK(index == 1);
    REFUSED(oxccl_local_host_ip(nodes, 1, own, 2, &index), "10.0.0.1");
}

/* The error names both types, so this also shows that the header's numbers are the library's. */
static void mismatches(void) {
    const struct {
        oxccl_data_type type;
        oxccl_reduce_op op;
        const char *name;
    } odd[] = {
        {OXCCL_INT8, OXCCL_SUM, "has int8"},       {OXCCL_INT16, OXCCL_SUM, "has int16"},
        {OXCCL_INT64, OXCCL_SUM, "has int64"},     {OXCCL_UINT8, OXCCL_SUM, "has uint8"},
        {OXCCL_UINT16, OXCCL_SUM, "has uint16"},   {OXCCL_UINT32, OXCCL_SUM, "has uint32"},
        {OXCCL_UINT64, OXCCL_SUM, "has uint64"},   {OXCCL_FP16, OXCCL_SUM, "has fp16"},
        {OXCCL_BF16, OXCCL_SUM, "has bf16"},       {OXCCL_FP32, OXCCL_SUM, "has fp32"},
        {OXCCL_FP64, OXCCL_SUM, "has fp64"},       {OXCCL_BOOL, OXCCL_SUM, "has bool"},
        {OXCCL_COMPLEX32, OXCCL_SUM, "complex32"}, {OXCCL_COMPLEX64, OXCCL_SUM, "complex64"},
        {OXCCL_INT32, OXCCL_PROD, "has prod"},     {OXCCL_INT32, OXCCL_MAX, "has max"},
        {OXCCL_INT32, OXCCL_MIN, "has min"},       {OXCCL_INT32, OXCCL_BIT_AND, "has bit_and"},
        {OXCCL_INT32, OXCCL_BIT_OR, "has bit_or"}, {OXCCL_INT32, OXCCL_BIT_XOR, "has bit_xor"},
    };
    for (size_t index = 0; index < sizeof odd / sizeof *odd; index++) {
        oxccl_group *group = create(0);
        int64_t value = 0;
        FAILS(options.rank == 1 ? reduce(group, &value, odd[index].type, odd[index].op)
                                : reduce(group, &value, OXCCL_INT32, OXCCL_SUM),
              OXCCL_MISMATCH, odd[index].name);
        oxccl_group_destroy(group);
    }
}

static void moved_types_differ(void) {
    const struct {
        oxccl_data_type types[2];
        const char *name;
    } pairs[] = {{{OXCCL_FP8E4M3FNUZ, OXCCL_FP8E4M3}, "fp8e4m3fnuz"},
                 {{OXCCL_FP8E5M2FNUZ, OXCCL_FP8E5M2}, "fp8e5m2fnuz"},
                 {{OXCCL_FP8E8M0, OXCCL_UINT8}, "fp8e8m0"},
                 {{OXCCL_COMPLEX128, OXCCL_FP64}, "complex128"}};
    for (size_t index = 0; index < sizeof pairs / sizeof *pairs; index++) {
        oxccl_group *group = create(0);
        double own[2] = {0}, all[6];
        const oxccl_data_type type = pairs[index].types[options.rank % 2];
        FAILS(oxccl_group_all_gather(group, (const void *[]){own}, 1, 1, type, all), OXCCL_MISMATCH,
              pairs[index].name);
        oxccl_group_destroy(group);
    }
}

/* The master only sends, so its last broadcast succeeds whatever the others do. */
static void a_last_broadcast(oxccl_group *world) {
    oxccl_group *group = create(0);
    int32_t values[2] = {0};
    const bool is_master = options.is_master;
    const oxccl_status status =
        oxccl_group_broadcast(group, (void *[]){values}, 1, is_master ? 2 : 1, OXCCL_INT32);
    OK(reduce(world, values, OXCCL_INT32, OXCCL_SUM));
    const oxccl_status closed = oxccl_group_destroy(group);
    CHECK(status == OXCCL_MISMATCH ? closed == OXCCL_SUCCESS : is_master && closed == OXCCL_MISMATCH);
}

static void *abort_once_it_waits(void *group) {
    const char *table = "";
    while (!strstr(table, "begun by ranks 0, 1; not reached by rank 2")) {
        usleep(1000);
        OK(oxccl_group_flight_record(group, &table));
    }
    OK(oxccl_group_abort(group, "enough"));
    return NULL;
}

/* Rank 2 stays away from `group` until the others have failed in it. */
static void stuck(oxccl_group *world, bool aborts) {
    oxccl_group *group = create(aborts ? 0 : 3);
    pthread_t thread;
    int32_t value = 0;
    if (aborts && options.rank == 1) {
        CHECK(pthread_create(&thread, NULL, abort_once_it_waits, group) == 0);
    }
    if (options.rank != 2) {
        FAILS(reduce(group, &value, OXCCL_INT32, OXCCL_SUM), aborts ? OXCCL_ABORTED : OXCCL_TIMEOUT,
              aborts ? "enough" : "rank 2 had not reached");
        CHECK(oxccl_last_error_rank() == (aborts ? 1 : 2));
    }
    CHECK(!aborts || options.rank != 1 || pthread_join(thread, NULL) == 0);
    OK(reduce(world, &value, OXCCL_INT32, OXCCL_SUM));
    oxccl_group_destroy(group);
}

int main(int argc, char **argv) {
    CHECK(argc == 4);
    alarm(120);
    const int rank = atoi(argv[3]);
    options = (oxccl_group_options){argv[1], "127.0.0.1", atoi(argv[2]), rank, 3, rank == 2, 0};
    oxccl_group *world = only_the_first_success_counts();
    bad_arguments(world);
    local_host_ip();
    mismatches();
    moved_types_differ();
    a_last_broadcast(world);
    stuck(world, true);
    stuck(world, false);

    double mean = rank + 1;
    OK(reduce(world, &mean, OXCCL_FP64, OXCCL_AVG));
    CHECK(mean == 2);
    /* The instance is left as its process exits. */
    if (rank != 2) {
        FAILS(reduce(world, &mean, OXCCL_FP64, OXCCL_SUM), OXCCL_PEER_LOST, "rank 2 left");
        CHECK(oxccl_last_error_rank() == 2);
        OK(oxccl_group_close(world));
        FAILS(reduce(world, &mean, OXCCL_FP64, OXCCL_SUM), OXCCL_ABORTED, "is closed");
    }
    puts("passed");
}
