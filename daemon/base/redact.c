#include "daemon/base/redact.h"

#include "proto/utf8.h"

#include <string.h>
#include <sys/param.h>

enum { SECRET_DIGITS = 10 };

void redact(char *out, size_t capacity, const char *text) {
    size_t size = 0;
    while (*text && size + 1 < capacity) {
        size_t digits = strspn(text, "0123456789"), run = digits ? digits : strcspn(text, "0123456789");
        size_t copied = digits >= SECRET_DIGITS ? 1 : MIN(run, capacity - 1 - size);
        memcpy(out + size, digits >= SECRET_DIGITS ? "#" : text, copied);
        size += copied;
        text += run;
    }
    out[utf8_valid_prefix(out, size)] = '\0';
}
