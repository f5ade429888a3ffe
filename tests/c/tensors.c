/* The copy and the fills that torch_npu's collectives use. No header declares them. */

#include "gate.h"

void *aclCreateTensor(const int64_t *shape, uint64_t dimensions, int type, const int64_t *strides,
                      int64_t offset, int format, const int64_t *, uint64_t, void *data);
int aclDestroyTensor(void *tensor);
int aclnnInplaceCopyGetWorkspaceSize(void *target, void *source, uint64_t *size, void **executor);
int aclnnInplaceOneGetWorkspaceSize(void *target, uint64_t *size, void **executor);
int aclnnInplaceZeroGetWorkspaceSize(void *target, uint64_t *size, void **executor);
int aclnnInplaceCopy(void *workspace, uint64_t size, void *executor, aclrtStream stream);
__typeof__(aclnnInplaceCopy) aclnnInplaceOne, aclnnInplaceZero;

enum { FLOAT = 0, INT = 3, DOUBLE = 11, STRING = 13, BFLOAT16 = 27 };
enum { ND = 2, FRACTAL_NZ = 29, PARAM_INVALID = 161002 };

#define LIST(...) ((int64_t[]){__VA_ARGS__})
#define TENSOR(data, type, offset, shape, strides) \
    aclCreateTensor(shape, LENGTH(shape), type, strides, offset, ND, NULL, 0, data)

/* Tensors can go as soon as their operator is queued. */
static int copy(void *target, void *source, aclrtStream stream) {
    uint64_t size = 1;
    void *executor;
    int status = aclnnInplaceCopyGetWorkspaceSize(target, source, &size, &executor);
    if (status == 0) {
        EQUAL(size, 0);
        status = aclnnInplaceCopy(NULL, 0, executor, stream);
        EQUAL(aclnnInplaceCopy(NULL, 0, executor, stream), ACL_ERROR_RT_PARAM_INVALID);
    }
    OK(aclDestroyTensor(target) || aclDestroyTensor(source));
    return status;
}

CASE(a_copy_follows_strides_and_takes_its_turn) {
    /* More than a stream does in one step. */
    enum { ROWS = 300, COLUMNS = 401 };
    static int32_t source[ROWS][COLUMNS], transposed[COLUMNS][ROWS], inner[ROWS][COLUMNS];
    const Gate gate = closed_gate();
    OK(copy(TENSOR(transposed, INT, 0, LIST(ROWS, COLUMNS), LIST(1, ROWS)),
            TENSOR(source, INT, 0, LIST(ROWS, COLUMNS), LIST(COLUMNS, 1)), gate.stream));
    OK(copy(TENSOR(inner, INT, 1, LIST(ROWS, 1, COLUMNS - 2), LIST(COLUMNS, 5, 1)),
            TENSOR(source, INT, 2, LIST(ROWS, 1, COLUMNS - 2), LIST(COLUMNS, 7, 1)), gate.stream));
    for (int i = 0; i < ROWS * COLUMNS; i++) {
        source[i / COLUMNS][i % COLUMNS] = i + 1;
    }
    open_gate(&gate);
    OK(aclrtSynchronizeStream(gate.stream));
    for (int row = 0; row < ROWS; row++) {
        for (int column = 0; column < COLUMNS; column++) {
            const bool is_edge = column == 0 || column == COLUMNS - 1;
            EQUAL(transposed[column][row], source[row][column]);
            EQUAL(inner[row][column], is_edge ? 0 : source[row][column + 1]);
        }
    }
}

CASE(a_source_is_broadcast) {
    int32_t source[] = {1, 2}, target[12] = {0};
    OK(aclrtSetDevice(0));
    OK(copy(TENSOR(target, INT, 0, LIST(2, 2, 3), LIST(6, 3, 1)),
            TENSOR(source, INT, 0, LIST(2, 1), LIST(1, 1)), NULL));
    OK(copy(TENSOR(NULL, INT, 0, LIST(0, 2), LIST(2, 1)), TENSOR(NULL, INT, 0, LIST(2), LIST(1)),
            NULL));
    OK(copy(aclCreateTensor(NULL, 0, INT, NULL, 11, ND, NULL, 0, target),
            aclCreateTensor(NULL, 0, INT, NULL, 0, ND, NULL, 0, source), NULL));
    OK(aclrtSynchronizeStream(NULL));
    CHECK(!memcmp(target, (int32_t[]){1, 1, 1, 2, 2, 2, 1, 1, 1, 2, 2, 1}, sizeof target));
}

CASE(fills_have_their_types_values) {
    double doubles[] = {5, 5, 5};
    uint16_t halves[] = {5, 5, 5};
    uint64_t size;
    void *executor, *spaced = TENSOR(doubles, DOUBLE, 0, LIST(2), LIST(2));
    OK(aclrtSetDevice(0) || aclnnInplaceOneGetWorkspaceSize(spaced, &size, &executor));
    OK(aclnnInplaceOne(NULL, 0, executor, NULL));
    OK(aclnnInplaceOneGetWorkspaceSize(TENSOR(halves, BFLOAT16, 0, LIST(3), LIST(1)), &size,
                                       &executor));
    OK(aclnnInplaceOne(NULL, 0, executor, NULL));
    OK(aclnnInplaceZeroGetWorkspaceSize(TENSOR(halves, BFLOAT16, 1, LIST(1), LIST(1)), &size,
                                        &executor));
    OK(aclnnInplaceZero(NULL, 0, executor, NULL) || aclrtSynchronizeStream(NULL));
    CHECK(doubles[0] == 1 && doubles[1] == 5 && doubles[2] == 1);
    CHECK(halves[0] == 0x3f80 && halves[1] == 0 && halves[2] == 0x3f80);
}

CASE(what_would_be_computing_is_refused) {
    int32_t data[6];
    OK(aclrtSetDevice(0));
    REFUSED(copy(TENSOR(data, INT, 0, LIST(3), LIST(1)), TENSOR(data, FLOAT, 3, LIST(3), LIST(1)),
                 NULL),
            ACL_ERROR_RT_FEATURE_NOT_SUPPORT, "converts");
    REFUSED(copy(TENSOR(data, INT, 0, LIST(3), LIST(1)), TENSOR(data, INT, 3, LIST(2), LIST(1)),
                 NULL),
            PARAM_INVALID, "[2]", "[3]");
    CHECK(!TENSOR(data, STRING, 0, LIST(1), LIST(1)) && !TENSOR(data, INT, 0, LIST(-1), LIST(1)));
    CHECK(!aclCreateTensor(LIST(1), 1, INT, LIST(1), 0, FRACTAL_NZ, NULL, 0, data));
    EQUAL(copy(NULL, NULL, NULL), ACL_ERROR_RT_PARAM_INVALID);
}

int main(void) { return run_cases(); }
