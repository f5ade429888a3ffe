/* Host functions on a stream: their thread, their order, and whether the stream waits for them. */

#include "gate.h"

#define TIMED_OUT ACL_ERROR_RT_REPORT_TIMEOUT

typedef struct {
    pthread_t thread;
    /* A byte that the stream fills, and what each call saw there. */
    char byte, seen[4];
    int calls;
} Witness;

static void look(void *argument) {
    Witness *witness = argument;
    /* Gives the stream the chance to run ahead. No right result depends on it. */
    usleep(10000);
    witness->thread = pthread_self();
    witness->seen[witness->calls++] = witness->byte;
}

static void fill(Witness *witness, char value, aclrtStream stream) {
    OK(aclrtMemsetAsync(&witness->byte, 1, value, 1, stream));
}

CASE(a_blocking_callback_holds_its_stream) {
    const Gate gate = closed_gate();
    Witness witness = {0};
    OK(aclrtSubscribeReport(pthread_self(), gate.stream));
    fill(&witness, 'a', gate.stream);
    OK(aclrtLaunchCallback(look, &witness, ACL_CALLBACK_BLOCK, gate.stream));
    fill(&witness, 'b', gate.stream);
    OK(aclrtLaunchCallback(look, &witness, ACL_CALLBACK_BLOCK, gate.stream));
    EQUAL(aclrtProcessReport(5), TIMED_OUT);
    open_gate(&gate);
    OK(aclrtProcessReport(-1));
    CHECK(witness.calls == 1 && !is_complete(gate.stream));
    OK(aclrtProcessReport(INT32_MAX) || aclrtSynchronizeStream(gate.stream));
    CHECK(!strcmp(witness.seen, "ab") && pthread_equal(witness.thread, pthread_self()));
}

CASE(another_does_not_and_is_never_lost) {
    Witness witness = {0};
    OK(aclrtSetDevice(0) || aclrtSubscribeReport(pthread_self(), NULL));
    OK(aclrtLaunchCallback(look, &witness, ACL_CALLBACK_NO_BLOCK, NULL));
    fill(&witness, 'a', NULL);
    OK(aclrtSynchronizeStream(NULL) || aclrtUnSubscribeReport(pthread_self(), NULL));
    OK(aclrtProcessReport(-1));
    CHECK(!strcmp(witness.seen, "a"));
    EQUAL(aclrtProcessReport(1), TIMED_OUT);
}

static void *process_two(void *unused) {
    OK(aclrtProcessReport(-1) || aclrtProcessReport(-1));
    return unused;
}

CASE(one_thread_serves_several_streams) {
    Witness witness = {0};
    aclrtStream streams[2];
    pthread_t thread;
    OK(aclrtSetDevice(0) || pthread_create(&thread, NULL, process_two, NULL));
    for (int i = 0; i < 2; i++) {
        OK(aclrtCreateStream(&streams[i]) || aclrtSubscribeReport(thread, streams[i]));
        OK(aclrtLaunchCallback(look, &witness, ACL_CALLBACK_BLOCK, streams[i]));
    }
    OK(aclrtSynchronizeDevice());
    CHECK(witness.calls == 2 && pthread_equal(witness.thread, thread));
    OK(pthread_join(thread, NULL));
}

CASE(a_stream_has_one_subscriber) {
    const uint64_t self = pthread_self();
    aclrtStream stream;
    OK(aclrtSetDevice(0) || aclrtCreateStream(&stream));
    REFUSED(aclrtLaunchCallback(look, NULL, ACL_CALLBACK_BLOCK, stream),
            ACL_ERROR_RT_STREAM_NO_CB_REG, "aclrtSubscribeReport");
    OK(aclrtSubscribeReport(self, stream));
    EQUAL(aclrtSubscribeReport(self + 1, stream), ACL_ERROR_RT_STREAM_SUBSCRIBE);
    EQUAL(aclrtUnSubscribeReport(self + 1, stream), ACL_ERROR_RT_STREAM_SUBSCRIBE);
    EQUAL(aclrtLaunchHostFunc(stream, look, NULL), ACL_ERROR_RT_STREAM_SUBSCRIBE);
    EQUAL(aclrtLaunchCallback(NULL, NULL, ACL_CALLBACK_BLOCK, stream), ACL_ERROR_INVALID_PARAM);
    EQUAL(aclrtLaunchCallback(look, NULL, (aclrtCallbackBlockType)2, stream),
          ACL_ERROR_INVALID_PARAM);
    OK(aclrtDestroyStream(stream) || aclrtCreateStream(&stream));
    OK(aclrtSubscribeReport(self + 1, stream));
}

static pid_t callback_thread;

static void note_thread(void *unused) { (void)unused, callback_thread = gettid(); }

CASE(host_functions_have_a_thread_until_their_stream_goes) {
    Witness witness = {0};
    aclrtStream stream;
    char path[40];
    OK(aclrtSetDevice(0) || aclrtCreateStream(&stream));
    for (char value = 'a'; value <= 'c'; value++) {
        fill(&witness, value, stream);
        OK(aclrtLaunchHostFunc(stream, look, &witness));
    }
    OK(aclrtLaunchHostFunc(stream, note_thread, NULL) || aclrtSynchronizeStream(stream));
    CHECK(!strcmp(witness.seen, "abc") && !pthread_equal(witness.thread, pthread_self()));
    sprintf(path, "/proc/self/task/%d", callback_thread);
    OK(access(path, F_OK) || aclrtDestroyStream(stream));
    EVENTUALLY(access(path, F_OK) != 0);
}

CASE(a_stream_that_has_stopped_calls_nothing) {
    Witness witness = {0};
    Rank *ranks = new_ranks(2);
    OK(aclrtSetStreamFailureMode(ranks[0].stream, ACL_STOP_ON_FAILURE));
    OK(HcclBarrier(ranks[0].comm, ranks[0].stream));
    OK(aclrtLaunchHostFunc(ranks[0].stream, look, &witness));
    OK(HcclCommDestroy(ranks[1].comm));
    EQUAL(aclrtSynchronizeStream(ranks[0].stream), ACL_ERROR_RT_AICPU_EXCEPTION);
    EQUAL(witness.calls, 0);
}

int main(void) { return run_cases(); }
