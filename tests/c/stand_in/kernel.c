/* A kernel binary: HCOMM's call sequence, around the algorithm that its arguments name. */

#include "kernel.h"

#define STEP(step, call) TRY(arguments->omits & (step) ? 0 : (call))

unsigned RunBody(const Call *arguments) {
    STEP(ACQUIRE, HcommAcquireComm(arguments->name));
    STEP(BATCH_START, HcommBatchModeStart("test"));
    TRY(HcommThreadNotifyWaitOnThread(arguments->main, START, FOREVER));
    TRY(arguments->body(arguments));
    TRY(HcommThreadNotifyRecordOnThread(arguments->main, arguments->host, 0));
    STEP(BATCH_END, HcommBatchModeEnd("test"));
    STEP(RELEASE, HcommReleaseComm(arguments->name));
    return 0;
}
