/*
 * Sums over four ranks by an HcclAllReduce that it finds as its argument says, and prints how many
 * kernels the libhccl.so on the loader's path has launched, and how many the toolkit's.
 */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <hccl/hccl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *scope;

static void *find(void *in, const char *name) {
    void *found = dlsym(in, name);
    if (!found) {
        fprintf(stderr, "%s\n", dlerror());
        exit(1);
    }
    return found;
}

/* Unless the program links them, it finds HCOMM's functions as it finds the operator. */
#ifndef LINKED
#define FOUND(name) ((__typeof__(name) *)find(scope, #name))
#define HcclAllReduce(...) FOUND(HcclAllReduce)(__VA_ARGS__)
#define HcclGetRootInfo(...) FOUND(HcclGetRootInfo)(__VA_ARGS__)
#define HcclCommInitRootInfo(...) FOUND(HcclCommInitRootInfo)(__VA_ARGS__)
#define HcclCommDestroy(...) FOUND(HcclCommDestroy)(__VA_ARGS__)
#endif

#define main example
#include "../../../host/capi/examples/threads.c"
#undef main

static unsigned long launches(const char *path) {
    return ((uint64_t (*)(void))find(dlopen(path, RTLD_LAZY), "OxcclKernelLaunches"))();
}

int main(int count, char **arguments) {
    const int is_default = count < 2 || !strcmp(arguments[1], "RTLD_DEFAULT");
    scope = is_default ? RTLD_DEFAULT : dlopen(arguments[1], RTLD_LAZY);
    example();
    char toolkit[4096];
    snprintf(toolkit, sizeof toolkit, "%s/lib64/libhccl.so", getenv("ASCEND_HOME_PATH"));
    printf("launches: %lu, %lu\n", launches("libhccl.so"), launches(toolkit));
    return 0;
}
