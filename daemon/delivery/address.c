#include "daemon/delivery/address.h"

#include <inttypes.h>

int address_parse(const struct broker *broker, const char *text, size_t size, struct remote_name *out,
                  struct fault *fault) {
    int error = name_check_address(text, size, fault);
    const char *at = error ? NULL : memchr(text, '@', size);
    *out = (struct remote_name){.text = text, .size = size, .name_size = at ? (size_t)(at - text) : size};
    if (!at)
        return error;
    if (!broker->cluster)
        return name_invalid(
            text, size, "a name has no @ or *, and NAME@NODE needs \"cluster\" in the configuration", fault);
    memcpy(out->node, at + 1, size - out->name_size - 1);
    if (strcmp(out->node, broker->cluster->node) == 0)
        *out->node = '\0';
    return 0;
}

bool name_is_remote(const struct broker *broker, const char *text, size_t size) {
    struct remote_name parsed;
    return broker->cluster && !address_parse(broker, text, size, &parsed, &(struct fault){0}) && *parsed.node;
}

static int find_by_name(struct broker *broker, const char *text, size_t size, struct destination *out,
                        struct fault *fault) {
    if ((out->name = name_acquire(&broker->names, text, size, &out->port)))
        return 0;
    struct remote_name parsed;
    int error = address_parse(broker, text, size, &parsed, fault);
    if (error)
        return error;
    if (*parsed.node)
        return broker->cluster->find_route(broker->cluster, &parsed, &out->name, &out->port, fault);
    if (parsed.name_size < size)
        out->name = name_acquire(&broker->names, text, parsed.name_size, &out->port);
    return out->name ? 0 : name_not_found(text, parsed.name_size, fault);
}

static void forget(struct destination *cached) {
    if (cached->port)
        port_release(cached->port);
    if (cached->name)
        name_release(cached->name);
    *cached = (struct destination){0};
}

static int find_by_id(struct broker *broker, uint64_t id, struct destination *out, struct fault *fault) {
    if (!(out->port = port_map_acquire(&broker->ports, id)))
        return port_not_open(id, fault);
    if (!out->port->is_control)
        return 0;
    forget(out);
    return fault_set(fault, ISO_E_INVALID, "port %" PRIu64 " controls an isolate, and takes no messages", id);
}

int address_cache_fill(struct actor *sender, const struct address *to, struct fault *fault) {
    /* Shift the entries down until the wanted one, or else the oldest, falls out, and put that one first. */
    struct destination *cache = sender->address_cache, moving = cache[0];
    bool is_found = false;
    for (size_t index = 1; index < ADDRESS_CACHE_SIZE; index++) {
        if (!is_found) {
            struct destination next = cache[index];
            cache[index] = moving;
            moving = next;
            is_found = address_leads_to(to, moving);
        }
        if (cache[index].port && relaxed_load(&cache[index].port->closed))
            forget(&cache[index]); /* or it would keep its owner's memory from being freed */
    }
    cache[0] = moving;
    if (is_found)
        return 0;
    forget(cache);
    return to->name ? find_by_name(sender->broker, to->name, to->name_size, cache, fault)
                    : find_by_id(sender->broker, to->port, cache, fault);
}

void address_cache_clear(struct actor *sender) {
    for (size_t index = 0; index < ADDRESS_CACHE_SIZE; index++)
        forget(&sender->address_cache[index]);
}
