/*
 * libunified_dlog.so: the log that kernels write to, which here is standard error. It is C because
 * Rust cannot define a variadic function.
 */

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const LEVELS[] = {"DEBUG", "INFO", "WARNING", "ERROR"};

/* Whether `level` is logged: errors, or all from ASCEND_GLOBAL_LOG_LEVEL up. */
int32_t CheckLogLevel(int32_t module, int32_t level) {
    const char *least = getenv("ASCEND_GLOBAL_LOG_LEVEL");
    (void)module;
    return level >= 0 && level <= 3 && level >= (least && *least ? atoi(least) : 3);
}

void DlogRecord(int32_t module, int32_t level, const char *format, ...) {
    if (format && CheckLogLevel(module, level)) {
        char line[4096];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(line, sizeof line, format, arguments);
        va_end(arguments);
        const size_t length = strlen(line);
        const int is_ended = length > 0 && line[length - 1] == '\n';
        fprintf(stderr, "[%s] %s%s", LEVELS[level], line, is_ended ? "" : "\n");
    }
}
