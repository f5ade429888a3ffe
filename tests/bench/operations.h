/* What compare.c can time: each operation through MPI, oxccl's Rust interface and HCCL's. */
#include <hccl/hccl.h>
#include <mpi.h>
#include <stdlib.h>

enum { MAX_RANKS = 64 };

/* `count` is the elements in one rank's block. The V forms take theirs from `counts`. */
#define PARAMETERS void *world, float *in, float *out, size_t count, size_t root, size_t *counts
#define UNUSED (void)world, (void)in, (void)out, (void)count, (void)root, (void)counts
typedef void Entry(PARAMETERS);

static int rank, size;
static HcclComm comm;
static aclrtStream stream;

/* `counts` and its running sums, as each library wants them. */
static size_t starts[MAX_RANKS];
static int mpi_counts[MAX_RANKS], mpi_starts[MAX_RANKS];

#define OPERATION(name, mpi, hccl)                                                                \
    Entry ox_##name;                                                                              \
    static void mpi_##name(PARAMETERS) {                                                          \
        UNUSED;                                                                                   \
        mpi;                                                                                      \
    }                                                                                             \
    static void c_##name(PARAMETERS) {                                                            \
        UNUSED;                                                                                   \
        if ((hccl) || aclrtSynchronizeStream(stream)) abort();                                    \
    }
#define ALL MPI_COMM_WORLD
#define F32 HCCL_DATA_TYPE_FP32
#define SUM HCCL_REDUCE_SUM

OPERATION(all_reduce, MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, ALL),
          HcclAllReduce(in, out, count, F32, SUM, comm, stream))
OPERATION(reduce, MPI_Reduce(in, out, count, MPI_FLOAT, MPI_SUM, root, ALL),
          HcclReduce(in, out, count, F32, SUM, root, comm, stream))
OPERATION(broadcast, MPI_Bcast(out, count, MPI_FLOAT, root, ALL),
          HcclBroadcast(out, count, F32, root, comm, stream))
OPERATION(all_gather, MPI_Allgather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, ALL),
          HcclAllGather(in, out, count, F32, comm, stream))
OPERATION(reduce_scatter, MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, ALL),
          HcclReduceScatter(in, out, count, F32, SUM, comm, stream))
OPERATION(all_to_all, MPI_Alltoall(in, count, MPI_FLOAT, out, count, MPI_FLOAT, ALL),
          HcclAlltoAll(in, count, F32, out, count, F32, comm, stream))
OPERATION(scatter, MPI_Scatter(in, count, MPI_FLOAT, out, count, MPI_FLOAT, root, ALL),
          HcclScatter(in, out, count, F32, root, comm, stream))

OPERATION(all_reduce_in_place, MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_FLOAT, MPI_SUM, ALL),
          HcclAllReduce(out, out, count, F32, SUM, comm, stream))
OPERATION(reduce_in_place,
          MPI_Reduce(rank == (int)root ? MPI_IN_PLACE : out, rank == (int)root ? out : NULL, count,
                     MPI_FLOAT, MPI_SUM, root, ALL),
          HcclReduce(out, out, count, F32, SUM, root, comm, stream))
OPERATION(all_gather_in_place,
          MPI_Allgather(MPI_IN_PLACE, count, MPI_FLOAT, out, count, MPI_FLOAT, ALL),
          HcclAllGather(out + rank * count, out, count, F32, comm, stream))

OPERATION(all_gather_v,
          MPI_Allgatherv(in, counts[rank], MPI_FLOAT, out, mpi_counts, mpi_starts, MPI_FLOAT, ALL),
          HcclAllGatherV(in, counts[rank], out, counts, starts, F32, comm, stream))
OPERATION(reduce_scatter_v, MPI_Reduce_scatter(in, out, mpi_counts, MPI_FLOAT, MPI_SUM, ALL),
          HcclReduceScatterV(in, counts, starts, out, counts[rank], F32, SUM, comm, stream))
OPERATION(all_to_all_v,
          MPI_Alltoallv(in, mpi_counts, mpi_starts, MPI_FLOAT, out, mpi_counts, mpi_starts,
                        MPI_FLOAT, ALL),
          HcclAlltoAllV(in, counts, starts, F32, out, counts, starts, F32, comm, stream))
OPERATION(barrier, MPI_Barrier(ALL), HcclBarrier(comm, stream))

/* HCCL has no gather. Its users make one of an all-to-all in which only the root receives. */
static HcclResult hccl_gather(float *in, float *out, size_t count, size_t root) {
    size_t sent[MAX_RANKS], received[MAX_RANKS], from[MAX_RANKS], to[MAX_RANKS];
    for (int peer = 0; peer < size; peer++) {
        sent[peer] = peer == (int)root ? count : 0, from[peer] = 0;
        received[peer] = rank == (int)root ? count : 0, to[peer] = peer * count;
    }
    return HcclAlltoAllV(in, sent, from, F32, out, received, to, F32, comm, stream);
}
OPERATION(gather, MPI_Gather(in, count, MPI_FLOAT, out, count, MPI_FLOAT, root, ALL),
          hccl_gather(in, out, count, root))

/* There and back, between ranks 0 and 1. */
#define PING_PONG(send, receive) (rank == 0 ? send || receive : rank == 1 && (receive || send))
OPERATION(ping_pong,
          (void)PING_PONG(MPI_Send(in, count, MPI_FLOAT, !rank, 0, ALL),
                          MPI_Recv(out, count, MPI_FLOAT, !rank, 0, ALL, MPI_STATUS_IGNORE)),
          PING_PONG(HcclSend(in, count, F32, !rank, comm, stream),
                    HcclRecv(out, count, F32, !rank, comm, stream)))

/* The seven collectives in turn, each time on another length and part of the buffers. */
enum { MIXED_CALLS = 21 };
#define MIX(via)                                                                                  \
    static void via##_mix(PARAMETERS) {                                                           \
        static Entry *const turns[] = {via##_all_reduce, via##_all_gather,     via##_reduce,      \
                                       via##_all_to_all, via##_reduce_scatter, via##_broadcast,   \
                                       via##_scatter};                                            \
        for (size_t call = 0; call < MIXED_CALLS; call++) {                                       \
            size_t part = 1 + (count - 1) * (call * 8 % MIXED_CALLS + 1) / MIXED_CALLS / 2;       \
            size_t start = (count - part) * call / MIXED_CALLS;                                   \
            turns[call % 7](world, in + start, out + start, part, root, counts);                  \
        }                                                                                         \
    }
MIX(mpi) MIX(ox) MIX(c)

/* A wide buffer has a block for each rank. A call in place starts from its output. */
enum { WIDE_INPUT = 1, WIDE_OUTPUT = 2, IN_PLACE = 4, UNEVEN = 8 };
#define ENTRIES(name) #name, mpi_##name, ox_##name, c_##name
static const struct Operation {
    const char *name;
    Entry *mpi, *rust, *c;
    int shape;
} OPERATIONS[] = {
    {ENTRIES(all_reduce), 0},
    {ENTRIES(reduce), 0},
    {ENTRIES(broadcast), IN_PLACE},
    {ENTRIES(all_gather), WIDE_OUTPUT},
    {ENTRIES(reduce_scatter), WIDE_INPUT},
    {ENTRIES(all_to_all), WIDE_INPUT | WIDE_OUTPUT},
    {ENTRIES(scatter), WIDE_INPUT},
    {ENTRIES(all_reduce_in_place), IN_PLACE},
    {ENTRIES(reduce_in_place), IN_PLACE},
    {ENTRIES(all_gather_in_place), IN_PLACE | WIDE_INPUT | WIDE_OUTPUT},
    {ENTRIES(gather), WIDE_OUTPUT},
    {ENTRIES(all_gather_v), UNEVEN | WIDE_OUTPUT},
    {ENTRIES(reduce_scatter_v), UNEVEN | WIDE_INPUT},
    {ENTRIES(all_to_all_v), UNEVEN | WIDE_INPUT | WIDE_OUTPUT},
    {ENTRIES(barrier), 0},
    {ENTRIES(ping_pong), 0},
    {ENTRIES(mix), WIDE_INPUT | WIDE_OUTPUT},
};
