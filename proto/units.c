#include "proto/units.h"

#include <stdbool.h>
#include <string.h>

struct unit {
    const char *suffix;
    uint64_t factor;
};

/* Far above any real setting, and small enough that no sum or conversion to nanoseconds overflows. */
static const uint64_t MAX_VALUE = UINT64_C(1) << 42;

static uint64_t greatest_common_divisor(uint64_t one, uint64_t other) {
    return other ? greatest_common_divisor(other, one % other) : one;
}

/* The number is digits / divisor. With at most 18 digits, both fit in 64 bits. */
static bool parse(const char *text, const struct unit *units, uint64_t *result) {
    uint64_t digits = 0, divisor = 1;
    size_t whole = strspn(text, "0123456789");
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, "0123456789") : 0;
    if (!whole || whole + fraction > 18)
        return false;
    const char *suffix = text + whole + (fraction ? fraction + 1 : 0);
    for (; text < suffix; text++)
        if (*text != '.')
            digits = digits * 10 + (unsigned)(*text - '0');
    while (fraction--)
        divisor *= 10;
    while (units->suffix && strcmp(units->suffix, suffix) != 0)
        units++;
    if (!units->suffix && (*suffix || digits)) /* only zero needs no unit */
        return false;
    /* A fraction must come out whole. Cancelling first keeps digits * factor from overflowing. */
    uint64_t common = greatest_common_divisor(units->factor, divisor), factor = units->factor / common;
    divisor /= common;
    if (digits % divisor || digits / divisor > MAX_VALUE / factor)
        return false;
    *result = digits / divisor * factor;
    return true;
}

int units_parse_size(const char *text, uint64_t *bytes, struct fault *fault) {
    static const struct unit units[] = {{"", 1},          {"B", 1},         {"KiB", 1 << 10},
                                        {"MiB", 1 << 20}, {"GiB", 1 << 30}, {NULL, 1}};
    if (parse(text, units, bytes))
        return 0;
    return fault_set(fault, ISO_E_INVALID, "\"%s\" is not a size; write it like 4096, 64KiB, 8MiB or 1GiB",
                     text);
}

int units_parse_duration(const char *text, uint64_t *milliseconds, struct fault *fault) {
    static const struct unit units[] = {{"ms", 1},      {"s", 1000},     {"m", 60000},
                                        {"h", 3600000}, {"d", 86400000}, {NULL, 1}};
    if (parse(text, units, milliseconds))
        return 0;
    return fault_set(fault, ISO_E_INVALID, "\"%s\" is not a duration; write it like 250ms, 2s, 5m or 1h",
                     text);
}

int units_parse_count(const char *text, uint64_t *count, struct fault *fault) {
    static const struct unit units[] = {{"", 1}, {NULL, 1}};
    if (parse(text, units, count))
        return 0;
    return fault_set(fault, ISO_E_INVALID, "\"%s\" is not a count; write a whole number like 100", text);
}
