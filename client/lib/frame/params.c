#include "client/lib/frame/params.h"

struct buffer *params_add(struct param_map *params, const char *key) {
    if (!params->bytes.size)
        write_map(&params->bytes, 0);
    if (!params->bytes.failed)
        params->bytes.data[0]++; /* a fixmap's count is in its first byte */
    write_text(&params->bytes, key);
    return &params->bytes;
}

void params_add_text(struct param_map *params, const char *key, const char *text) {
    if (text)
        write_text(params_add(params, key), text);
}

void params_add_uint(struct param_map *params, const char *key, uint64_t value) {
    if (value)
        write_uint(params_add(params, key), value);
}

void params_add_flag(struct param_map *params, const char *key, bool value) {
    if (value)
        write_bool(params_add(params, key), true);
}

struct param_map params_for_hello(const char *name, bool stops_at_refusal, bool accepts_descriptors) {
    struct param_map params = {0};
    params_add_uint(&params, "version", PROTOCOL_VERSION);
    params_add_text(&params, "name", *name ? name : NULL);
    params_add_flag(&params, "reports", true);
    params_add_flag(&params, "stop_at_refusal", stops_at_refusal);
    params_add_flag(&params, "descriptors", accepts_descriptors);
    return params;
}

struct param_map params_for_open(const char *label) {
    struct param_map params = {0};
    params_add_text(&params, "label", label);
    return params;
}

struct param_map params_for_name(const char *name, iso_port port, struct name_options options) {
    struct param_map params = {0};
    params_add_text(&params, "name", name);
    params_add_uint(&params, "port", port);
    params_add_text(&params, "kind", options.kind);
    params_add_uint(&params, "concurrency", options.concurrency);
    params_add_flag(&params, "report_misses", options.reports_misses);
    return params;
}

struct param_map params_for_service(const char *name, iso_port port, struct name_options options,
                                    const struct buffer *interface) {
    struct param_map params = params_for_name(name, port, options);
    if (interface && interface->size)
        buffer_append(params_add(&params, "interface"), interface->data, interface->size);
    return params;
}

struct param_map params_for_watch(iso_port port, iso_port listener) {
    struct param_map params = {0};
    write_uint(params_add(&params, "port"), port); /* even 0, which the daemon reports as closed */
    params_add_uint(&params, "listener", listener);
    return params;
}
