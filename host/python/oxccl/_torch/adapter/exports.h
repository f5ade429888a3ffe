/* The Rust library's functions. One that can fail gives a failure, or else null. */

#pragma once

#include "records.h"

namespace oxccl {
extern "C" {

struct TorchFailure;
struct TorchRequest;
/* `make headers` generates what follows from the Rust. */

/**
 * How far a request has got.
 */
typedef enum TorchProgress {
    Unfinished,
    Succeeded,
    TimedOut,
    Failed,
} TorchProgress;

/**
 * A group, as the adapter holds it.
 */
typedef struct TorchHandle TorchHandle;

/**
 * Some bytes. `data` is null where there may be none at all.
 */
typedef struct TorchBytes {
    const uint8_t *data;
    size_t length;
} TorchBytes;

/**
 * A `c10d::Store`, which is used on another thread. Each function says whether it succeeded.
 */
typedef struct TorchStore {
    void *context;
    bool (*set)(void*, struct TorchBytes, struct TorchBytes);
    /**
     * It does not wait. The value that it gives lasts until the next call.
     */
    bool (*get)(void*, struct TorchBytes, struct TorchBytes*);
    /**
     * The name of its server, if it has one.
     */
    struct TorchBytes host;
} TorchStore;

/**
 * Joins the ranks that share `store`, and fills `group`.
 */
TorchFailure *oxccl_torch_join(struct TorchStore store,
                               struct TorchBytes name,
                               size_t rank,
                               size_t size,
                               int64_t timeout_ms,
                               struct TorchHandle **group);

/**
 * Runs `call` to its end.
 */
TorchFailure *oxccl_torch_run(const struct TorchHandle *group, const TorchCall *call);

/**
 * Gives the failure for which `call` would be refused, and makes no call.
 */
TorchFailure *oxccl_torch_check(const struct TorchHandle *group, const TorchCall *call);

/**
 * Begins `call`, and fills `request`. `release` is called once the tensors are needed no more.
 */
TorchFailure *oxccl_torch_start(const struct TorchHandle *group,
                                const TorchCall *call,
                                TorchClosure release,
                                TorchRequest **request);

/**
 * Waits for the collectives that have begun.
 */
TorchFailure *oxccl_torch_await_collectives(const struct TorchHandle *group);

/**
 * Changes how long the group's calls may go without progress.
 */
TorchFailure *oxccl_torch_set_timeout(const struct TorchHandle *group, int64_t timeout_ms);

/**
 * Gives `take` the table of the calls that each rank has reached, unless the group is closed.
 */
void oxccl_torch_flight_record(const struct TorchHandle *group,
                               void (*take)(void*, struct TorchBytes),
                               void *context);

/**
 * Finishes the group's calls, and leaves it. Gives a failure that no call has.
 */
TorchFailure *oxccl_torch_shut_down(const struct TorchHandle *group);

/**
 * Fails the group on every rank, and leaves it.
 */
TorchFailure *oxccl_torch_abort(const struct TorchHandle *group);

/**
 * Frees the handle. The group closes with the last of its requests.
 */
void oxccl_torch_drop_group(struct TorchHandle *_group);

/**
 * Waits for the call, for at most `limit_ms` if that is positive. Ctrl-C ends the wait, and
 * if it `aborts`, the group too.
 */
TorchFailure *oxccl_torch_wait(const TorchRequest *request, int64_t limit_ms, bool aborts);

/**
 * Waits for the call, on a thread that may hold the GIL.
 */
TorchFailure *oxccl_torch_finish(const TorchRequest *request);

/**
 * As `oxccl_torch_finish`, and fills `source` with a receive's sender.
 */
TorchFailure *oxccl_torch_source(const TorchRequest *request, size_t *source);

/**
 * How far the call has got, after a little work if it `polls`. A failure stays unreported.
 */
enum TorchProgress oxccl_torch_progress(const TorchRequest *request, bool polls);

/**
 * Calls `callback` once the call has ended. If it `is_awaited`, a send or receive can time out
 * from now on.
 */
void oxccl_torch_on_end(const TorchRequest *request, TorchClosure callback, bool is_awaited);

/**
 * Takes back a receive that no message has matched, and says whether it did.
 */
bool oxccl_torch_cancel(const TorchRequest *request);

/**
 * Frees the request. Its call goes on.
 */
void oxccl_torch_drop_request(TorchRequest *_request);

/**
 * The failure for an argument that the adapter cannot describe.
 */
TorchFailure *oxccl_torch_refusal(struct TorchBytes message);

/**
 * The failure's message, which lasts as long as it does.
 */
const char *oxccl_torch_message(const TorchFailure *failure);

/**
 * Frees the failure, and has this thread's next call of `raise_torch_failure` raise it.
 */
void oxccl_torch_make_pending(TorchFailure *failure);

/**
 * Frees the failure.
 */
void oxccl_torch_drop_failure(TorchFailure *_failure);

/**
 * Calls `work` with this thread in IEEE 754's default floating-point mode.
 */
void oxccl_torch_in_default_float_mode(TorchClosure work);

/* The end of what is generated. */

}
}
