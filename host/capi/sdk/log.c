/*
 * libunified_dlog.so: the log that kernels and programs write to, which here is standard error. It
 * is C because Rust cannot define a variadic function.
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

static void write_line(int32_t level, const char *format, va_list arguments) {
    if (format && CheckLogLevel(0, level)) {
        char line[4096];
        vsnprintf(line, sizeof line, format, arguments);
        const size_t length = strlen(line);
        const int is_ended = length > 0 && line[length - 1] == '\n';
        fprintf(stderr, "[%s] %s%s", LEVELS[level], line, is_ended ? "" : "\n");
    }
}

void DlogRecord(int32_t module, int32_t level, const char *format, ...) {
    va_list arguments;
    (void)module;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}

/* A program's own lines, such as torch_npu's. */
void aclAppLog(int32_t level, const char *function, const char *file, uint32_t line,
               const char *format, ...) {
    va_list arguments;
    (void)function, (void)file, (void)line;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}
