/*
 * Calls each function that its arguments name, on the handle of libhccl.so, and prints its status.
 * With -DNAMES='X(a) X(b)' it is instead a vendor's library that has those functions.
 */

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

/* More integers than registers hold, and a float. */
#define PARAMETERS                                                                              \
    uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, double h, \
        uint64_t i, uint64_t j, uint64_t k

#ifdef NAMES
#define X(name)                                                                          \
    uint32_t name(PARAMETERS) {                                                          \
        printf("the vendor's " #name " got %lu %lu %lu %lu %lu %lu %lu %g %lu %lu %lu: ", \
               a, b, c, d, e, f, g, h, i, j, k);                                         \
        return 77;                                                                       \
    }
NAMES
#else
int main(int count, char **names) {
    void *library = dlopen("libhccl.so", RTLD_LAZY);
    for (int index = 1; library && index < count; index++) {
        uint32_t (*function)(PARAMETERS) = dlsym(library, names[index]);
        printf("%u\n", function(1, 2, 3, 4, 5, 6, 7, 0.5, 8, 9, 10));
    }
    return !library;
}
#endif
