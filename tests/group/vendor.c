/* Stands for the vendor's libhccl.so and libascendcl.so in a server's process. Built as each, it
 * says when it is loaded, and ends the process if anything calls it. */

#include <stdio.h>
#include <stdlib.h>

#define MOCK(name)                                        \
    int name(void) {                                      \
        fputs("the vendor's " #name " was called\n", stderr); \
        abort();                                          \
    }

#ifdef HCCL
#define LIBRARY "libhccl"
MOCK(HcclAllGather)
MOCK(HcclAllReduce)
MOCK(HcclBroadcast)
MOCK(HcclGetRootInfo)
MOCK(HcclCommInitRootInfo)
MOCK(HcclCommDestroy)
#else
#define LIBRARY "libascendcl"
MOCK(aclInit)
MOCK(aclrtSetDevice)
MOCK(aclrtMalloc)
MOCK(aclrtCreateStream)
MOCK(aclrtSynchronizeStream)
#endif

__attribute__((constructor)) static void announce(void) { puts("the vendor's " LIBRARY " is loaded"); }
