/* The bounds-checked functions that programs written for CANN expect its headers to bring. */

#ifndef OXCCL_SECUREC_H
#define OXCCL_SECUREC_H

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int errno_t;

#define EOK 0

/* Sets `count` bytes. If that is more than destMax, it sets only those and gives ERANGE. */
static inline errno_t memset_s(void *dest, size_t destMax, int value, size_t count) {
    if (!dest) {
        return EINVAL;
    }
    memset(dest, value, count < destMax ? count : destMax);
    return count <= destMax && destMax > 0 ? EOK : ERANGE;
}

/* Copies `count` bytes. If that is more than destMax, it clears those and gives ERANGE. */
static inline errno_t memcpy_s(void *dest, size_t destMax, const void *src, size_t count) {
    if (!dest || !src) {
        return EINVAL;
    }
    if (count > destMax || destMax == 0) {
        memset(dest, 0, destMax);
        return ERANGE;
    }
    memmove(dest, src, count);
    return EOK;
}

/* Gives the length of the text. If that does not fit, it leaves an empty one and gives -1. */
__attribute__((format(printf, 3, 4))) static inline int sprintf_s(char *dest, size_t destMax,
                                                                  const char *format, ...) {
    va_list arguments;
    int length;
    if (!dest || destMax == 0) {
        return -1;
    }
    va_start(arguments, format);
    length = format ? vsnprintf(dest, destMax, format, arguments) : -1;
    va_end(arguments);
    if (length < 0 || (size_t)length >= destMax) {
        dest[0] = 0;
        return -1;
    }
    return length;
}

#endif
