/* A stream that a test holds up until it opens the gate, so that nothing depends on timing. */

#ifndef GATE_H
#define GATE_H

#include "check.h"

typedef struct {
    aclrtStream stream, opener;
    aclrtEvent event;
} Gate;

static inline Gate closed_gate(void) {
    Gate gate;
    OK(aclrtSetDevice(0));
    OK(aclrtCreateStreamWithConfig(&gate.stream, 0, ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC));
    OK(aclrtCreateStream(&gate.opener));
    OK(aclrtCreateEventWithFlag(&gate.event, ACL_EVENT_SYNC));
    OK(aclrtStreamWaitEvent(gate.stream, gate.event));
    return gate;
}

static inline void open_gate(const Gate *gate) { OK(aclrtRecordEvent(gate->event, gate->opener)); }

static inline bool is_complete(aclrtStream stream) {
    aclrtStreamStatus status = ACL_STREAM_STATUS_RESERVED;
    OK(aclrtStreamQuery(stream, &status));
    CHECK(status == ACL_STREAM_STATUS_COMPLETE || status == ACL_STREAM_STATUS_NOT_READY);
    return status == ACL_STREAM_STATUS_COMPLETE;
}

#define EVENTUALLY(condition) \
    while (!(condition)) {    \
        usleep(1000);         \
    }

#endif
