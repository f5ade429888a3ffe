/*
 * liberror_manager.so: the report of an error in a library's own words, which aclGetRecentErrMsg
 * then gives. It is C because Rust cannot define a variadic function.
 */

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

void oxccl_report_error(const char *line);

/* C++'s error_message::ReportUserDefinedErrMsg. As in CANN, a message is under 1,024 bytes. */
int32_t _ZN13error_message23ReportUserDefinedErrMsgEPKcS1_z(const char *code, const char *format,
                                                            ...) {
    char message[1024], line[sizeof message + 8];
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (length < 0 || length >= (int)sizeof message) {
        return -1;
    }
    snprintf(line, sizeof line, "%.6s: %s", code, message);
    oxccl_report_error(line);
    return 0;
}
