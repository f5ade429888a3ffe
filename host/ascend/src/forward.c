/*
 * The names that the drop-in libhccl.so passes on to the vendor's. Most have no published
 * prototype, so each is a jump that leaves every register and the stack as its caller set them.
 *
 * All of graph mode is here, although liboxccl_ascend has its own. A graph is sized before it is
 * known whether the kernel can run it, and only the vendor can read the handles of its sizing.
 */

#include <stdint.h>

/* In vendor.rs. */
const void *oxccl_find_in_vendor(const char *name);
uint32_t oxccl_refuse(const char *name);

/* Each jump starts with the mark that a target of an indirect call may need. */
#if defined(__x86_64__)
#define JUMP(slot) "endbr64\n jmp *" slot "(%rip)\n"
#elif defined(__aarch64__)
#define JUMP(slot) "hint 34\n adrp x16, " slot "\n ldr x16, [x16, :lo12:" slot "]\n br x16\n"
#else
#error "an Ascend host is x86-64 or aarch64"
#endif

/* The slot gets the vendor's function when this library loads, if the vendor has one. */
#define FORWARD(name)                                                                    \
    static uint32_t refuse_##name(void) { return oxccl_refuse(#name); }                  \
    __attribute__((used, visibility("hidden"))) const void *slot_##name = refuse_##name; \
    __attribute__((constructor)) static void find_##name(void) {                         \
        const void *found = oxccl_find_in_vendor(#name);                                 \
        slot_##name = found ? found : slot_##name;                                       \
    }                                                                                    \
    __asm__(".pushsection .text\n .balign 16\n .globl " #name "\n"                       \
            ".type " #name ", %function\n" #name ":\n" JUMP("slot_" #name)               \
            ".size " #name ", . - " #name "\n .popsection");

/* Since CANN 9.0.0. */
FORWARD(HcclCreateOpResCtx)
FORWARD(HcclKfcAllocOpArgs)
FORWARD(HcclKfcFreeOpArgs)
FORWARD(HcclKfcOpArgsSetAlgConfig)
FORWARD(HcclKfcOpArgsSetCommEngine)
FORWARD(HcclKfcOpArgsSetCount)
FORWARD(HcclKfcOpArgsSetDstDataType)
FORWARD(HcclKfcOpArgsSetReduceType)
FORWARD(HcclKfcOpArgsSetSrcDataType)

/* Since CANN 9.1.0. */
FORWARD(HcclAllGatherGraphMode)
FORWARD(HcclAllGatherVGraphMode)
FORWARD(HcclAllReduceGraphMode)
FORWARD(HcclAlltoAllGraphMode)
FORWARD(HcclAlltoAllVCGraphMode)
FORWARD(HcclAlltoAllVGraphMode)
FORWARD(HcclBroadcastGraphMode)
FORWARD(HcclRecvGraphMode)
FORWARD(HcclReduceGraphMode)
FORWARD(HcclReduceScatterGraphMode)
FORWARD(HcclReduceScatterVGraphMode)
FORWARD(HcclSendGraphMode)

FORWARD(HcclCalcAivCoreNumGraphMode)
FORWARD(HcclCalcOpResOfflineGraphMode)
FORWARD(HcclCalcOpResOnlineGraphMode)
FORWARD(HcclCreateOpParamGraphMode)
FORWARD(HcclDestroyOpParamGraphMode)
FORWARD(HcclGetAlgExecParamGraphMode)
FORWARD(HcclSelectAlgGraphMode)
FORWARD(HcclSetAivCoreLimitGraphMode)
FORWARD(HcclSetAivSelectOpParamGraphMode)
FORWARD(HcclSetOpParamGraphModeDataCount)
FORWARD(HcclSetOpParamGraphModeDataType)
FORWARD(HcclSetOpParamGraphModeHCCLBufferSize)
FORWARD(HcclSetOpParamGraphModeOpType)
FORWARD(HcclSetOpParamGraphModeRankSize)
