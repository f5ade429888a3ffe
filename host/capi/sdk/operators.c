/*
 * libhccl.so: the operators' public names, each a jump into the runtime. They are a library apart
 * because they are in CANN, where everything else comes from the libraries beneath it.
 */

#include <hccl/hccl.h>
#include <hccl/hccl_graph.h>

/* The parameters of a function that has those types, and the arguments that pass them on. */
#define PARAMETERS_2(A, B) A a, B b
#define PARAMETERS_4(A, B, C, D) PARAMETERS_2(A, B), C c, D d
#define PARAMETERS_5(A, B, C, D, E) PARAMETERS_4(A, B, C, D), E e
#define PARAMETERS_6(A, B, C, D, E, F) PARAMETERS_5(A, B, C, D, E), F f
#define PARAMETERS_7(A, B, C, D, E, F, G) PARAMETERS_6(A, B, C, D, E, F), G g
#define PARAMETERS_8(A, B, C, D, E, F, G, H) PARAMETERS_7(A, B, C, D, E, F, G), H h
#define ARGUMENTS_2 a, b
#define ARGUMENTS_4 ARGUMENTS_2, c, d
#define ARGUMENTS_5 ARGUMENTS_4, e
#define ARGUMENTS_6 ARGUMENTS_5, f
#define ARGUMENTS_7 ARGUMENTS_6, g
#define ARGUMENTS_8 ARGUMENTS_7, h

/* The compiler checks each definition against the header's declaration. */
#define FORWARD(name, parameters, arguments) \
    extern __typeof__(name) oxccl_##name;    \
    HcclResult name parameters { return oxccl_##name arguments; }

#define OPERATOR(name, n, ...)                                                            \
    FORWARD(Hccl##name, (PARAMETERS_##n(__VA_ARGS__), HcclComm comm, aclrtStream stream), \
            (ARGUMENTS_##n, comm, stream))

#define GRAPH_FORM(name, n, ...)                                                                  \
    FORWARD(Hccl##name##GraphMode,                                                                \
            (PARAMETERS_##n(__VA_ARGS__), const char *group, aclrtStream stream, const char *tag, \
             void **streams, size_t streamCount, void *scratch, uint64_t scratchSize),            \
            (ARGUMENTS_##n, group, stream, tag, streams, streamCount, scratch, scratchSize))

#define BOTH(...) OPERATOR(__VA_ARGS__) GRAPH_FORM(__VA_ARGS__)

typedef void *Buffer;
typedef const void *Const;
typedef uint64_t Count;
typedef uint32_t Rank;
typedef HcclDataType Type;
typedef HcclReduceOp Op;

BOTH(AllReduce, 5, Buffer, Buffer, Count, Type, Op)
BOTH(Reduce, 6, Buffer, Buffer, Count, Type, Op, Rank)
BOTH(Broadcast, 4, Buffer, Count, Type, Rank)
BOTH(AllGather, 4, Buffer, Buffer, Count, Type)
OPERATOR(AllGatherV, 6, Buffer, Count, Buffer, Const, Const, Type)
GRAPH_FORM(AllGatherV, 6, Buffer, Buffer, Count, Const, Const, Type)
BOTH(ReduceScatter, 5, Buffer, Buffer, Count, Type, Op)
BOTH(ReduceScatterV, 7, Buffer, Const, Const, Buffer, Count, Type, Op)
OPERATOR(Scatter, 5, Buffer, Buffer, Count, Type, Rank)
BOTH(AlltoAll, 6, Const, Count, Type, Const, Count, Type)
BOTH(AlltoAllV, 8, Const, Const, Const, Type, Const, Const, Const, Type)
BOTH(AlltoAllVC, 5, Const, Const, Type, Const, Type)
BOTH(Send, 4, Buffer, Count, Type, Rank)
BOTH(Recv, 4, Buffer, Count, Type, Rank)
OPERATOR(BatchSendRecv, 2, HcclSendRecvItem *, uint32_t)
FORWARD(HcclBarrier, (HcclComm comm, aclrtStream stream), (comm, stream))

/* As oxccl_ascend.h declares them. They answer for this library's operators alone. */
HcclResult OxcclExplainKernel(HcclComm comm, char *text, size_t room);
FORWARD(OxcclExplainKernel, (HcclComm comm, char *text, size_t room), (comm, text, room))
uint64_t oxccl_OxcclKernelLaunches(void);
uint64_t OxcclKernelLaunches(void) { return oxccl_OxcclKernelLaunches(); }
