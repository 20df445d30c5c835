#include "proto/fault.h"

#include "proto/utf8.h"

#include <stdarg.h>
#include <stdio.h>

#define ERROR_ROW(constant, value, code) [-(value)] = (code),
static const char *const names[] = {[0] = "ok", ISO_ERRORS(ERROR_ROW)};
enum { NAME_COUNT = sizeof names / sizeof *names };

void fault_format(struct fault *fault, int code, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(fault->text, sizeof fault->text, format, arguments);
    va_end(arguments);
    /* The text is sent as a msgpack str, which must be UTF-8, and vsnprintf may have cut a character. */
    utf8_repair(fault->text, strlen(fault->text));
    fault->code = code;
}

const char *error_name(int code) {
    return code <= 0 && code > -NAME_COUNT ? names[-code] : "unknown";
}

int error_from_name(const char *name, size_t size) {
    for (int index = 1; index < NAME_COUNT; index++)
        if (strlen(names[index]) == size && memcmp(names[index], name, size) == 0)
            return -index;
    return ISO_E_FAILED;
}
