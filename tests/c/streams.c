/* The order of queued work, within a stream and through events. */

#include "check.h"

static aclError copy(int32_t *to, const int32_t *from, aclrtStream stream) {
    return aclrtMemcpyAsync(to, sizeof *to, from, sizeof *from, ACL_MEMCPY_DEFAULT, stream);
}

/* Gives work that should be held the chance to run early. No right result depends on it. */
static void dawdle(void) { usleep(20000); }

CASE(a_stream_orders_calls_across_communicators) {
    Rank first[2], second[2];
    int32_t values[] = {1, 2}, copied = 0;
    make_ranks(2, first);
    make_ranks(2, second);
    second[0].stream = first[0].stream;
    int32_t other = 10;
    OK(sum(&values[0], &first[0]));
    OK(sum(&values[0], &second[0]));
    OK(copy(&copied, &values[0], first[0].stream));
    /* The second communicator's peer is ready long before the first's. */
    OK(sum(&other, &second[1]));
    dawdle();
    OK(sum(&values[1], &first[1]));
    synchronize(second);
    synchronize(first);
    EQUAL(values[1], 3);
    EQUAL(other, 13);
    EQUAL(copied, 13);
}

CASE(one_communicator_serves_two_streams) {
    int32_t values[2][2] = {{1, 10}, {2, 20}};
    Rank *ranks = new_ranks(2);
    Rank aside = ranks[0];
    OK(aclrtCreateStream(&aside.stream));
    OK(sum(&values[0][0], &ranks[0]));
    OK(sum(&values[0][1], &aside));
    OK(sum(&values[1][0], &ranks[1]));
    OK(sum(&values[1][1], &ranks[1]));
    OK(aclrtSynchronizeStream(aside.stream));
    synchronize(ranks);
    CHECK(values[0][0] == 3 && values[0][1] == 30);
}

CASE(queued_calls_finish_with_nobody_waiting) {
    int32_t values[] = {1, 2};
    Rank *ranks = new_ranks(2);
    OK(sum(&values[0], &ranks[0]));
    OK(sum(&values[1], &ranks[1]));
    for (int rank = 0; rank < 2; rank++) {
        while (__atomic_load_n(&values[rank], __ATOMIC_ACQUIRE) != 3) {
            usleep(1000);
        }
    }
    synchronize(ranks);
}

CASE(a_barrier_holds_the_stream) {
    int32_t value = 0, seen = 0;
    Rank *ranks = new_ranks(2);
    OK(HcclBarrier(ranks[0].comm, ranks[0].stream));
    OK(copy(&seen, &value, ranks[0].stream));
    dawdle();
    /* This copy would hang if it waited for the stream. */
    OK(aclrtMemcpy(&value, 4, &(int32_t){5}, 4, ACL_MEMCPY_HOST_TO_DEVICE));
    OK(HcclBarrier(ranks[1].comm, ranks[1].stream));
    synchronize(ranks);
    EQUAL(seen, 5);
}

CASE(an_event_orders_two_streams) {
    aclrtEvent start, end;
    int32_t values[] = {1, 2}, seen = 0;
    float milliseconds = -1;
    Rank *ranks = new_ranks(2);
    aclrtStream aside = new_stream();
    OK(aclrtCreateEvent(&start));
    OK(aclrtCreateEvent(&end));
    OK(aclrtStreamWaitEvent(aside, end));
    OK(aclrtSynchronizeStream(aside));

    OK(aclrtRecordEvent(start, ranks[0].stream));
    OK(sum(&values[0], &ranks[0]));
    OK(aclrtRecordEvent(end, ranks[0].stream));
    OK(aclrtStreamWaitEvent(aside, end));
    OK(copy(&seen, &values[0], aside));
    dawdle();
    OK(sum(&values[1], &ranks[1]));
    OK(aclrtSynchronizeEvent(end));
    EQUAL(values[0], 3);
    OK(aclrtSynchronizeStream(aside));
    EQUAL(seen, 3);
    OK(aclrtEventElapsedTime(&milliseconds, start, end));
    CHECK(milliseconds > 0);
    synchronize(ranks);
}

CASE(a_sync_event_holds_a_stream_before_it_is_recorded) {
    aclrtStream held, other;
    aclrtEvent event;
    int32_t value = 0, seen = 0;
    OK(aclrtSetDevice(0));
    OK(aclrtCreateStream(&held));
    OK(aclrtCreateStream(&other));
    OK(aclrtCreateEventWithFlag(&event, ACL_EVENT_SYNC));
    for (int round = 1; round <= 3; round++) {
        OK(aclrtStreamWaitEvent(held, event));
        OK(aclrtResetEvent(event, held));
        OK(copy(&seen, &value, held));
        dawdle();
        value = round;
        OK(aclrtRecordEvent(event, other));
        OK(aclrtSynchronizeStream(held));
        EQUAL(seen, round);
    }
}

static void *arrive_late(void *rank) {
    dawdle();
    OK(HcclBarrier(((Rank *)rank)->comm, ((Rank *)rank)->stream));
    return NULL;
}

/* Each copy is behind a barrier, whose other rank comes only later. */
CASE(only_a_copy_of_ordinary_host_memory_is_waited_for) {
    int32_t *device, *pinned, ordinary = 5;
    Rank *ranks = new_ranks(2);
    const aclrtStream stream = ranks[0].stream;
    OK(aclrtMalloc((void **)&device, 4, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMallocHost((void **)&pinned, 8));
    for (int is_upload = 1; is_upload >= 0; is_upload--) {
        pthread_t peer;
        OK(HcclBarrier(ranks[0].comm, stream));
        OK(aclrtMemcpyAsync(pinned + 1, 4, device, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream));
        OK(pthread_create(&peer, NULL, arrive_late, &ranks[1]));
        OK(is_upload ? aclrtMemcpyAsync(device, 4, &ordinary, 4, ACL_MEMCPY_HOST_TO_DEVICE, stream)
                     : aclrtMemcpyAsync(&ordinary, 4, device, 4, ACL_MEMCPY_DEVICE_TO_HOST, stream));
        CHECK(ordinary == 5 && *device == 5);
        ordinary = 0;
        OK(pthread_join(peer, NULL));
    }
    synchronize(ranks);
}

CASE(a_stream_can_stop_after_a_failure) {
    for (int stops = 0; stops < 2; stops++) {
        int32_t value = 1, seen = 0;
        Rank *ranks = new_ranks(2);
        OK(aclrtSetStreamFailureMode(ranks[0].stream, stops));
        OK(HcclBarrier(ranks[0].comm, ranks[0].stream));
        OK(copy(&seen, &value, ranks[0].stream));
        OK(HcclCommDestroy(ranks[1].comm));
        EQUAL(aclrtSynchronizeStream(ranks[0].stream), ACL_ERROR_RT_AICPU_EXCEPTION);
        EQUAL(seen, !stops);
    }
}

CASE(other_ways_to_wait) {
    int32_t values[] = {1, 2}, seen = 0;
    Rank *ranks = new_ranks(2);
    OK(sum(&values[0], &ranks[0]));
    OK(sum(&values[1], &ranks[1]));
    OK(aclrtSynchronizeDevice());
    EQUAL(values[0], 3);
    OK(aclrtDestroyStream(ranks[1].stream));
    EQUAL(values[1], 3);

    OK(copy(&seen, &values[0], NULL));
    OK(aclrtSynchronizeStream(NULL));
    EQUAL(seen, 3);
}

int main(void) { return run_cases(); }
