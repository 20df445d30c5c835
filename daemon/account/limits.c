#include "daemon/account/limits.h"

#include "daemon/host/cgroup.h"
#include "proto/size.h"
#include "proto/units.h"

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define LIMIT_KEY(key, ...) #key,
#define LIMIT_QUANTITY(key, unit, initial, least, most) {units_parse_##unit, least, most},
#define LIMIT_DEFAULT(key, unit, initial, ...) .key = (initial),
#define LIMIT_WORD(key, ...) " " #key

const char *const limit_keys[] = {LIMITS(LIMIT_KEY) NULL};
const struct quantity limit_quantities[] = {LIMITS(LIMIT_QUANTITY)};
const struct quantity worker_count_quantity = {units_parse_count, 1, MOST_WORKERS};

int quantity_parse(const struct quantity *quantity, const char *text, uint64_t *value, struct fault *fault) {
    uint64_t number = 0;
    bool means_off = quantity == &limit_quantities[LIMIT_INDEX_event_time] && strcmp(text, "off") == 0;
    if (!means_off && quantity->parse(text, &number, fault))
        return ISO_E_INVALID;
    bool is_small = number < quantity->least;
    if (is_small || number > quantity->most)
        return fault_set(fault, ISO_E_INVALID, "%s is too %s; it must be at %s %" PRIu64 "%s", text,
                         is_small ? "small" : "large", is_small ? "least" : "most",
                         is_small ? quantity->least : quantity->most,
                         quantity->parse == units_parse_duration ? "ms" : "");
    *value = quantity->parse == units_parse_size ? size_saturate(number) : number;
    return 0;
}

/* Half of the memory, since the daemon does not account for all that it uses, and may share its cgroup. */
static uint64_t default_memory(void) {
    uint64_t machine = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t cgroup = cgroup_memory_limit();
    uint64_t address_space = (uint64_t)LARGEST_SIZE + 1; /* 2 GiB is all that a 32-bit process can count on */
    return MAX(MIN(MIN(machine, cgroup), address_space) / 2, limit_quantities[LIMIT_INDEX_memory].least);
}

void limits_init(struct limits *limits) {
    *limits = (struct limits){LIMITS(LIMIT_DEFAULT)};
    limits->memory = default_memory();
}

int limits_set(struct limits *limits, const char *setting, struct fault *fault) {
    size_t key_size = strcspn(setting, "=");
    if (!setting[key_size])
        return fault_set(fault, ISO_E_INVALID, "limit \"%s\" has no value; write KEY=VALUE", setting);
    for (int index = 0; index < LIMIT_COUNT; index++) {
        if (strlen(limit_keys[index]) != key_size || memcmp(limit_keys[index], setting, key_size) != 0)
            continue;
        uint64_t value;
        struct fault cause;
        if (quantity_parse(&limit_quantities[index], setting + key_size + 1, &value, &cause))
            return fault_set(fault, ISO_E_INVALID, "limit %s: %s", limit_keys[index], cause.text);
        limits->all[index] = value;
        return index;
    }
    return fault_set(fault, ISO_E_INVALID, "there is no limit \"%.*s\"; the keys are:" LIMITS(LIMIT_WORD),
                     (int)key_size, setting);
}
