/* Each type's number means that type: in its width, its sign and its arithmetic. */

#include "check.h"

typedef enum { SIGNED, UNSIGNED, FLOAT, OPAQUE } Kind;

typedef struct {
    HcclDataType number;
    int bytes;
    Kind kind;
    int mantissa_bits;
} Type;

static const Type types[] = {
    {HCCL_DATA_TYPE_INT8, 1, SIGNED, 0},     {HCCL_DATA_TYPE_UINT8, 1, UNSIGNED, 0},
    {HCCL_DATA_TYPE_INT16, 2, SIGNED, 0},    {HCCL_DATA_TYPE_UINT16, 2, UNSIGNED, 0},
    {HCCL_DATA_TYPE_INT32, 4, SIGNED, 0},    {HCCL_DATA_TYPE_UINT32, 4, UNSIGNED, 0},
    {HCCL_DATA_TYPE_INT64, 8, SIGNED, 0},    {HCCL_DATA_TYPE_UINT64, 8, UNSIGNED, 0},
    {HCCL_DATA_TYPE_FP16, 2, FLOAT, 10},     {HCCL_DATA_TYPE_BFP16, 2, FLOAT, 7},
    {HCCL_DATA_TYPE_FP32, 4, FLOAT, 23},     {HCCL_DATA_TYPE_FP64, 8, FLOAT, 52},
    {HCCL_DATA_TYPE_INT128, 16, OPAQUE, 0},  {HCCL_DATA_TYPE_HIF8, 1, OPAQUE, 0},
    {HCCL_DATA_TYPE_FP8E4M3, 1, OPAQUE, 0},  {HCCL_DATA_TYPE_FP8E5M2, 1, OPAQUE, 0},
    {HCCL_DATA_TYPE_FP8E8M0, 1, OPAQUE, 0},
};

/* The bits of a small number other than 0. */
static uint64_t encode(Type type, int value) {
    const int bits = 8 * type.bytes, mantissa = type.mantissa_bits;
    if (type.kind != FLOAT) {
        return (uint64_t)value & UINT64_MAX >> (64 - bits);
    }
    const uint64_t magnitude = abs(value), bias = (1 << (bits - mantissa - 2)) - 1;
    const int exponent = 63 - __builtin_clzll(magnitude);
    const uint64_t fraction = (magnitude << (mantissa - exponent)) - (1ULL << mantissa);
    return (uint64_t)(value < 0) << (bits - 1) | (bias + exponent) << mantissa | fraction;
}

static void reduce_each(const Rank *rank) {
    const HcclReduceOp ops[] = {SUM, HCCL_REDUCE_PROD, HCCL_REDUCE_MAX, HCCL_REDUCE_MIN};
    for (const Type *type = types; type->kind != OPAQUE; type++) {
        const bool wraps = type->kind == UNSIGNED;
        const int results[] = {2, -15, wraps ? -3 : 5, wraps ? 5 : -3};
        for (int op = 0; op < LENGTH(ops); op++) {
            CONTEXT("type %d, operator %d", type->number, ops[op]);
            uint64_t in = encode(*type, rank->rank ? 5 : -3), out = 0;
            OK(HcclAllReduce(&in, &out, 1, type->number, ops[op], rank->comm, rank->stream));
            OK(aclrtSynchronizeStream(rank->stream));
            EQUAL(out, encode(*type, results[op]));
        }
    }
}

static void move_each(const Rank *rank) {
    for (const Type *type = types; type < types + LENGTH(types); type++) {
        CONTEXT("type %d", type->number);
        _Alignas(16) uint8_t in[3 * 16], out[3 * sizeof in] = {0};
        memset(in, rank->rank + 1, sizeof in);
        OK(HcclAllGather(in, out, 3, type->number, rank->comm, rank->stream));
        OK(aclrtSynchronizeStream(rank->stream));
        for (int i = 0; i < LENGTH(out); i++) {
            const int block = i / (3 * type->bytes);
            EQUAL(out[i], block < rank->size ? block + 1 : 0);
        }
    }
}

CASE(reductions) { in_threads(2, reduce_each); }
CASE(movement) { in_threads(2, move_each); }

int main(void) { return run_cases(); }
