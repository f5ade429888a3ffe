/* A call, as the adapter describes it to the Rust library. */

#pragma once

#include <stddef.h>
#include <stdint.h>

namespace oxccl {
extern "C" {

/* `make headers` generates what follows from the Rust. */

/**
 * What a call does.
 */
typedef enum TorchOperation {
    AllReduce,
    Reduce,
    ReduceScatter,
    Broadcast,
    AllGather,
    Gather,
    Scatter,
    AllToAll,
    Send,
    Receive,
    ReceiveAny,
    Barrier,
    MonitoredBarrier,
    /**
     * An all-gather of sparse tensors' entries.
     */
    SparseGather,
} TorchOperation;

/**
 * A strided tensor on the CPU.
 */
typedef struct TorchTensor {
    void *data;
    /**
     * Each axis's length, and its stride in elements.
     */
    const int64_t *sizes;
    const int64_t *strides;
    size_t dimensions;
    size_t elements;
    uint32_t element_bytes;
    /**
     * Its `c10::ScalarType`.
     */
    uint8_t scalar_type;
    bool is_contiguous;
    bool is_conjugated;
    bool is_negated;
} TorchTensor;

/**
 * A call's input or output.
 */
typedef struct TorchOperand {
    const struct TorchTensor *tensors;
    size_t count;
    /**
     * If it is a list, the tensors in each entry. Otherwise 0.
     */
    size_t per_entry;
    /**
     * How many of its one tensor's rows belong to each rank, unless they are shared equally.
     */
    const int64_t *splits;
    size_t split_count;
} TorchOperand;

/**
 * One call. If it is in place, both operands have the same `tensors`.
 */
typedef struct TorchCall {
    enum TorchOperation operation;
    /**
     * A `c10d::ReduceOp::RedOpType`, and the factor of a premultiplied sum.
     */
    uint8_t op;
    double factor;
    struct TorchOperand input;
    struct TorchOperand output;
    /**
     * The root or peer.
     */
    int64_t root;
    int64_t tag;
    /**
     * Negative for the group's timeout.
     */
    int64_t timeout_ms;
} TorchCall;

/**
 * A function of the adapter's, and its argument. It is called once, on any thread.
 */
typedef struct TorchClosure {
    void (*function)(void*);
    void *context;
} TorchClosure;

/* The end of what is generated. */

}
}
