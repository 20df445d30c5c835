/* Spawning and controlling isolates. */
#include "client/lib/api/options.h"
#include "client/lib/api/request.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

enum {
    SPAWN_FLAGS = ISO_SPAWN_PAUSED | ISO_SPAWN_ERRORS_NOT_FATAL | ISO_SPAWN_LINKED | ISO_SPAWN_NOWAIT |
                  ISO_SPAWN_GRANT_INSPECT | ISO_SPAWN_GRANT_ADMIN
};

/* Runs a request whose result is an isolate handle. */
static int request_handle(iso_client *client, const char *method, struct param_map params, int timeout_ms,
                          iso_isolate *out) {
    iso_message *handle = NULL;
    int status = request_run(client, method, params, timeout_ms, &handle);
    if (handle && out)
        *out = (iso_isolate){result_get_number(handle, "id"), result_get_number(handle, "control_port"),
                             result_get_number(handle, "pause_capability"),
                             result_get_number(handle, "terminate_capability")};
    iso_message_free(handle);
    return status;
}

/* Makes `path` absolute, because the daemon has a different working directory. */
static int make_absolute(iso_client *client, const char *what, const char *path, char out[PATH_MAX]) {
    if (!path || !*path)
        return client_fail(client, ISO_E_INVALID, "%s is missing", what);
    char folder[PATH_MAX] = "";
    if (*path != '/' && !getcwd(folder, sizeof folder))
        return client_fail(client, ISO_E_INVALID, "cannot find the working directory for %s: %s", path,
                           strerror(errno));
    if (snprintf(out, PATH_MAX, "%s%s%s", folder, strlen(folder) > 1 ? "/" : "", path) >= PATH_MAX)
        return client_fail(client, ISO_E_INVALID, "%s is too long: %d bytes is the most", what, PATH_MAX - 1);
    return 0;
}

static int check_spawn(iso_client *client, const iso_spawn_options *options) {
    if (options->flags & ~(unsigned)SPAWN_FLAGS)
        return client_fail(client, ISO_E_INVALID, "the flags 0x%x are not all ISO_SPAWN_ flags",
                           options->flags);
    if (options->source && options->source_size > client->info.message_size)
        return client_fail_too_large(client, options->source_size);
    return options->message ? client_validate_message(client, options->message, options->message_size) : 0;
}

static size_t begin_list(struct buffer *out, const char *key, const char *const *items) {
    size_t count = 0;
    while (items && items[count])
        count++;
    write_text(out, key);
    write_array(out, count);
    return count;
}

/* Addresses are written as bin, since a path need not be UTF-8. */
static void write_addresses(struct buffer *out, const char *key, const char *const *addresses) {
    for (size_t left = begin_list(out, key, addresses); left; left--, addresses++)
        write_bin(out, *addresses, strlen(*addresses));
}

static int write_grants(iso_client *client, struct buffer *out, const iso_spawn_options *options) {
    write_map(out, options->grant_store ? 6 : 5);
    if (options->grant_store) {
        write_text(out, "store");
        write_bin(out, options->grant_store, strlen(options->grant_store));
    }
    write_text(out, "inspect");
    write_bool(out, options->flags & ISO_SPAWN_GRANT_INSPECT);
    write_text(out, "admin");
    write_bool(out, options->flags & ISO_SPAWN_GRANT_ADMIN);
    write_addresses(out, "listen", options->grant_listen);
    write_addresses(out, "connect", options->grant_connect);
    size_t count = begin_list(out, "files", options->grant_files);
    for (size_t index = 0; index < count; index++) {
        char folder[PATH_MAX];
        int status = make_absolute(client, "a granted folder's path", options->grant_files[index], folder);
        if (status)
            return status;
        write_bin(out, folder, strlen(folder));
    }
    return out->failed ? client_fail(client, ISO_E_LIMIT, "out of memory") : 0;
}

static bool has_grants(const iso_spawn_options *options) {
    return options->grant_listen || options->grant_connect || options->grant_files || options->grant_store ||
           options->flags & (ISO_SPAWN_GRANT_INSPECT | ISO_SPAWN_GRANT_ADMIN);
}

int iso_spawn(iso_client *client, const char *path, const iso_spawn_options *options, iso_isolate *out) {
    iso_spawn_options chosen;
    struct fault fault;
    if (options_copy(&chosen, sizeof chosen, SIZE_THROUGH(iso_spawn_options, timeout_ms), options,
                     "ISO_SPAWN_OPTIONS_INIT", &fault))
        return client_fail_with(client, &fault);
    char absolute[PATH_MAX];
    int status = make_absolute(client, "the script's path", path, absolute);
    if (!status)
        status = check_spawn(client, &chosen);
    scoped_buffer grants = {0};
    if (!status && has_grants(&chosen))
        status = write_grants(client, &grants, &chosen);
    if (status)
        return status;

    struct param_map params = {0};
    params_add_text(&params, "path", absolute);
    if (chosen.source)
        write_bin(params_add(&params, "source"), chosen.source, chosen.source_size);
    if (chosen.message)
        buffer_append(params_add(&params, "message"), chosen.message, chosen.message_size);
    if (grants.size)
        buffer_append(params_add(&params, "grants"), grants.data, grants.size);
    params_add_text(&params, "name", chosen.name);
    params_add_uint(&params, "memory", chosen.memory);
    params_add_uint(&params, "on_exit", chosen.on_exit);
    params_add_uint(&params, "on_error", chosen.on_error);
    params_add_uint(&params, "console", chosen.console);
    write_bool(params_add(&params, "paused"), chosen.flags & ISO_SPAWN_PAUSED);
    write_bool(params_add(&params, "errors_are_fatal"), !(chosen.flags & ISO_SPAWN_ERRORS_NOT_FATAL));
    write_bool(params_add(&params, "linked"), chosen.flags & ISO_SPAWN_LINKED);
    write_bool(params_add(&params, "wait"), !(chosen.flags & ISO_SPAWN_NOWAIT));
    return request_handle(client, "spawn", params, chosen.timeout_ms ? chosen.timeout_ms : ISO_FOREVER, out);
}

int iso_isolate_by_id(iso_client *client, uint64_t id, iso_isolate *out) {
    struct param_map params = {0};
    write_uint(params_add(&params, "id"), id);
    return request_handle(client, "isolate", params, ISO_DEFAULT, out);
}

int iso_isolate_by_name(iso_client *client, const char *name, iso_isolate *out) {
    struct param_map params = {0};
    params_add_text(&params, "name", name);
    return request_handle(client, "isolate", params, ISO_DEFAULT, out);
}

static struct param_map control_params(const iso_isolate *isolate, iso_capability capability) {
    struct param_map params = {0};
    params_add_uint(&params, "isolate", isolate->control_port);
    params_add_uint(&params, "capability", capability);
    return params;
}

static const char *priority_name(iso_priority priority) {
    return priority == ISO_IMMEDIATE ? "immediate" : "before_next_event";
}

int iso_pause(iso_client *client, const iso_isolate *isolate, iso_capability token, iso_capability *out) {
    struct param_map params = control_params(isolate, isolate->pause_capability);
    params_add_uint(&params, "token", token);
    return request_number(client, "pause", params, ISO_DEFAULT, out);
}

int iso_resume(iso_client *client, const iso_isolate *isolate, iso_capability token) {
    struct param_map params = control_params(isolate, isolate->pause_capability);
    params_add_uint(&params, "token", token);
    return request_run(client, "resume", params, ISO_DEFAULT, NULL);
}

int iso_kill(iso_client *client, const iso_isolate *isolate, iso_priority priority) {
    struct param_map params = control_params(isolate, isolate->terminate_capability);
    params_add_text(&params, "priority", priority_name(priority));
    return request_run(client, "kill", params, ISO_DEFAULT, NULL);
}

int iso_stop(iso_client *client, const iso_isolate *isolate) {
    return request_run(client, "stop", control_params(isolate, isolate->terminate_capability), ISO_DEFAULT,
                       NULL);
}

int iso_set_errors_fatal(iso_client *client, const iso_isolate *isolate, bool fatal) {
    struct param_map params = control_params(isolate, isolate->terminate_capability);
    write_bool(params_add(&params, "fatal"), fatal);
    return request_run(client, "set_errors_fatal", params, ISO_DEFAULT, NULL);
}

static int request_for_listener(iso_client *client, const char *method, const iso_isolate *isolate,
                                iso_port listener, const void *response, size_t size, const char *priority) {
    int status = response ? client_validate_message(client, response, size) : 0;
    if (status)
        return status;
    struct param_map params = control_params(isolate, 0);
    params_add_uint(&params, "listener", listener);
    params_add_text(&params, "priority", priority);
    if (response)
        buffer_append(params_add(&params, "response"), response, size);
    return request_run(client, method, params, ISO_DEFAULT, NULL);
}

int iso_ping(iso_client *client, const iso_isolate *isolate, iso_port listener, const void *response,
             size_t size, iso_priority priority) {
    return request_for_listener(client, "ping", isolate, listener, response, size, priority_name(priority));
}

int iso_add_exit_listener(iso_client *client, const iso_isolate *isolate, iso_port listener,
                          const void *response, size_t size) {
    return request_for_listener(client, "add_exit_listener", isolate, listener, response, size, NULL);
}

int iso_remove_exit_listener(iso_client *client, const iso_isolate *isolate, iso_port listener) {
    return request_for_listener(client, "remove_exit_listener", isolate, listener, NULL, 0, NULL);
}

int iso_add_error_listener(iso_client *client, const iso_isolate *isolate, iso_port listener) {
    return request_for_listener(client, "add_error_listener", isolate, listener, NULL, 0, NULL);
}

int iso_remove_error_listener(iso_client *client, const iso_isolate *isolate, iso_port listener) {
    return request_for_listener(client, "remove_error_listener", isolate, listener, NULL, 0, NULL);
}
