/* The records that oxccl's host hands to its kernel. The Rust crate oxccl-shared documents each
 * field, and its tests check this file against it. */
#ifndef OXCCL_KERNEL_H
#define OXCCL_KERNEL_H

#include <stdint.h>

#define OXCCL_OP_PARAM_MAGIC 0x504f584fu /* "OXOP" */
#define OXCCL_OP_PARAM_VERSION 2u
#define OXCCL_RESOURCE_CONTEXT_MAGIC 0x4352584fu /* "OXRC" */
#define OXCCL_RESOURCE_CONTEXT_VERSION 1u

enum { OXCCL_OP_MODE_SINGLE = 0, OXCCL_OP_MODE_GRAPH = 1 };

enum {
    OXCCL_DEVICE_ASCEND910 = 0,
    OXCCL_DEVICE_A2 = 2,
    OXCCL_DEVICE_A3 = 4,
    OXCCL_DEVICE_ASCEND950 = 6,
    OXCCL_DEVICE_ASCEND960 = 8,
    OXCCL_DEVICE_CPU = 255
};

enum {
    OXCCL_ALGORITHM_MESH = 0,
    OXCCL_ALGORITHM_RING = 1,
    OXCCL_ALGORITHM_NB = 2,
    OXCCL_ALGORITHM_NHR = 3,
    OXCCL_ALGORITHM_RING_DIRECT = 4,
    OXCCL_ALGORITHM_DOUBLE_RING = 5,
    OXCCL_ALGORITHM_HALVING_DOUBLING = 6,
    OXCCL_ALGORITHM_BINARY_BLOCK = 7,
    OXCCL_ALGORITHM_PAIRWISE = 8,
    OXCCL_ALGORITHM_PIPELINE = 9,
    OXCCL_ALGORITHM_STAR = 10,
    OXCCL_ALGORITHM_ANY_PATH = 11,
    OXCCL_ALGORITHM_MESH_ONE_SHOT = 12,
    OXCCL_ALGORITHM_TREE = 13,
    OXCCL_ALGORITHM_CHAIN = 14
};

enum { OXCCL_STAGE_WHOLE = 0, OXCCL_STAGE_REDUCE_SCATTER = 1, OXCCL_STAGE_ALL_GATHER = 2 };

enum {
    OXCCL_MODE_NO_BARRIER = 1,
    OXCCL_MODE_INPUT_MAPPED = 2,
    OXCCL_MODE_OUTPUT_MAPPED = 4,
    OXCCL_MODE_LOCAL_REDUCE = 16,
    OXCCL_MODE_SIGNED = 64,
    OXCCL_MODE_COMPARE_ONLY = 128
};

enum {
    OXCCL_CAPABILITY_ANY_LOCAL = 1,
    OXCCL_CAPABILITY_READ_REDUCE = 2,
    OXCCL_CAPABILITY_FUSED = 4,
    OXCCL_CAPABILITY_INLINE = 8,
    OXCCL_CAPABILITY_DIRECT = 16,
    OXCCL_CAPABILITY_FRAMED = 32,
    OXCCL_CAPABILITY_POSTED = 64,
    OXCCL_CAPABILITY_ORDERED = 128
};

typedef struct OxcclRecordHeader {
    uint32_t magic;
    uint32_t version;
    uint64_t tail_bytes;
} OxcclRecordHeader;

typedef struct OxcclRoute {
    uint32_t sizes[3];
    uint32_t algorithms[3]; /* OXCCL_ALGORITHM_, or 1000 to 1999 */
    uint32_t stage;         /* OXCCL_STAGE_ */
    uint32_t nics;
    uint32_t percent;
    uint32_t slices;
    /* The second name of each is that of release 0.1. */
    __extension__ union {
        uint32_t rank_map, seats;
    };
    __extension__ union {
        uint32_t groups, spans;
    };
} OxcclRoute;

typedef struct OxcclTaskIndex {
    uint32_t round;
    uint32_t task;
} OxcclTaskIndex;

/* All zeros for the whole call. */
typedef struct OxcclWindow {
    OxcclTaskIndex start;
    OxcclTaskIndex end;
} OxcclWindow;

/* Followed by an OxcclBlock a rank for each uneven buffer, input first; then by the route's slices
 * (also OxcclBlocks), rank map and groups; then by a batch's items. */
typedef struct OxcclOpParam {
    OxcclRecordHeader header;
    char comm_name[128];
    char tag[192];
    uint32_t operation;   /* HcclCMDType */
    uint32_t op_mode;     /* OXCCL_OP_MODE_ */
    uint32_t device_type; /* OXCCL_DEVICE_ */
    uint32_t modes;       /* OXCCL_MODE_ bits */
    uint64_t input;
    uint64_t input_bytes;
    uint64_t output;
    uint64_t output_bytes;
    uint64_t count;
    uint32_t data_type; /* HcclDataType */
    uint32_t reduce_op; /* HcclReduceOp */
    uint32_t root;
    uint32_t rank;
    uint32_t rank_size;
    OxcclRoute route;
    uint32_t reserved;
    uint64_t chunk_bytes;
    uint64_t direct_bytes;
    uint64_t stream;
    uint64_t resources;
    uint64_t resources_bytes;
    uint64_t sequence;
    OxcclWindow window;
} OxcclOpParam;

typedef struct OxcclBlock {
    uint64_t count;
    uint64_t displacement;
} OxcclBlock;

typedef struct __attribute__((aligned(8))) OxcclRankMapEntry {
    uint32_t rank;
    uint32_t position;
} OxcclRankMapEntry;

typedef struct __attribute__((aligned(8))) OxcclGroupRange {
    uint32_t first;
    uint32_t size;
} OxcclGroupRange;

typedef struct OxcclItem {
    uint64_t address;
    uint64_t bytes;
    uint32_t direction; /* HcclSendRecvType */
    uint32_t peer;
} OxcclItem;

/* Followed by a uint64_t thread handle a lane and an OxcclChannel a rank and rail, or by nothing. */
typedef struct OxcclResourceContext {
    OxcclRecordHeader header;
    uint64_t staging;
    uint64_t staging_bytes;
    uint64_t inline_bytes;
    uint32_t lanes;
    uint32_t capabilities; /* OXCCL_CAPABILITY_ bits */
} OxcclResourceContext;

typedef struct OxcclChannel {
    uint64_t handle;
    uint64_t staging;
    uint32_t capabilities; /* OXCCL_CAPABILITY_ bits */
    uint32_t reserved;
} OxcclChannel;

/* The last bytes of an AICPU's resources. */
typedef struct OxcclAicpuContext {
    uint64_t log;        /* OxcclKernelLog * */
    uint64_t signatures; /* OxcclSignatureLog *, or 0 */
    uint32_t timeout;
    uint32_t start;
} OxcclAicpuContext;

typedef struct __attribute__((aligned(8))) OxcclKernelLog {
    uint32_t failure; /* HcclResult */
    uint32_t length;
    uint8_t entries[4088];
} OxcclKernelLog;

typedef struct OxcclSignature {
    uint64_t count;
    uint16_t root;
    uint8_t operation;
    uint8_t data_type;
    uint8_t reduce_op;
    uint8_t settings[3];
} OxcclSignature;

typedef struct OxcclComparison {
    OxcclSignature own;
    OxcclSignature theirs;
    uint32_t peer;
    uint32_t reserved;
} OxcclComparison;

/* Followed by `capacity` words of uint64_t. */
typedef struct OxcclSignatureLog {
    uint64_t capacity;
    uint64_t filled;
    uint64_t compared;
    uint64_t has_mismatch;
    OxcclComparison mismatch;
} OxcclSignatureLog;

/* The names of release 0.1. */
typedef OxcclRecordHeader OxcclHeader;
typedef OxcclRankMapEntry OxcclSeat;
typedef OxcclGroupRange OxcclSpan;
#define OXCCL_MODE_CLOSE_BARRIER OXCCL_MODE_NO_BARRIER
#define OXCCL_CAPABILITY_STREAM OXCCL_CAPABILITY_FRAMED

#endif
