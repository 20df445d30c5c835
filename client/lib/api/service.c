/* Services: a table of methods as an interface, dispatching to its handlers, and asking about a service or a
 * caller. The daemon checks the interface, and each message against it. */
#include "client/lib/api/answer.h"
#include "client/lib/api/options.h"
#include "client/lib/api/ports.h"
#include "client/lib/api/request.h"

#include <stdlib.h>

/* ---- Registering ---- */

static void write_params(struct buffer *out, const iso_param *params) {
    size_t count = 0;
    while (params[count].name)
        count++;
    write_map(out, count);
    for (; params->name; params++)
        put_text(out, params->name, params->type);
}

static void write_errors(struct buffer *out, const char *const *errors) {
    size_t count = 0;
    while (errors[count])
        count++;
    write_array(out, count);
    for (; *errors; errors++)
        write_text(out, *errors);
}

static void write_method(struct buffer *out, const iso_method *method) {
    struct param_map fields = {0};
    write_bool(params_add(&fields, "streams"), method->streams);
    params_add_text(&fields, "description", method->description);
    params_add_text(&fields, "returns", method->returns);
    if (method->params)
        write_params(params_add(&fields, "params"), method->params);
    if (method->errors)
        write_errors(params_add(&fields, "errors"), method->errors);
    write_text(out, method->name);
    buffer_append(out, fields.bytes.data, fields.bytes.size);
    out->failed |= fields.bytes.failed;
    buffer_deinit(&fields.bytes);
}

static int write_interface(iso_client *client, struct buffer *out, const iso_service *given) {
    iso_service service;
    struct fault fault;
    if (options_copy(&service, sizeof service, SIZE_THROUGH(iso_service, method_count), given, "ISO_SERVICE",
                     &fault))
        return client_fail_with(client, &fault);
    if (!service.methods)
        return client_fail(client, ISO_E_INVALID, "the service has no table of methods");
    write_map(out, service.description ? 2 : 1);
    if (service.description)
        put_text(out, "description", service.description);
    write_text(out, "methods");
    write_map(out, service.method_count);
    for (size_t index = 0; index < service.method_count; index++) {
        const iso_method *method = &service.methods[index];
        if (!method->name || !method->handler)
            return client_fail(client, ISO_E_INVALID, "methods[%zu] needs a name and a handler", index);
        write_method(out, method);
    }
    return out->failed ? client_no_memory(client) : 0;
}

static int serve(iso_client *client, const char *name, iso_port port, const iso_service *service,
                 struct name_options options) {
    scoped_buffer interface = {0};
    int status = write_interface(client, &interface, service);
    return status ? status : ports_register(client, name, port, options, &interface);
}

int iso_serve(iso_client *client, const char *name, iso_port port, const iso_service *service) {
    return serve(client, name, port, service, (struct name_options){0});
}

int iso_serve_pool(iso_client *client, const char *name, iso_port port, const iso_service *service,
                   unsigned concurrency) {
    return serve(client, name, port, service, (struct name_options){"pool", .concurrency = concurrency});
}

/* ---- Dispatching ---- */

static const iso_method *find_method(const iso_service *service, const char *name) {
    for (size_t index = 0; name && index < service->method_count; index++)
        if (strcmp(service->methods[index].name, name) == 0)
            return &service->methods[index];
    return NULL;
}

/* An empty array and an empty map pass for each other, so this makes each the declared kind. In all three of
 * their sizes, the two differ only in one bit of the first byte. */
static void give_declared_containers(const iso_method *method, iso_message *message) {
    for (const iso_param *param = method->params; param && param->name; param++) {
        const char *type = param->type ? param->type : "";
        bool is_array = type[0] == 'a' && type[1] == 'r'; /* no other type begins as "array" or "map" does */
        if (!is_array && type[0] != 'm')
            continue;
        struct reader value = result_find(message, param->name);
        uint8_t *first = (uint8_t *)value.at; /* it is in the message's own frame */
        struct token token;
        if (first && reader_expect(&value, &token, is_array ? TOKEN_MAP : TOKEN_ARRAY) && !token.size)
            *first ^= *first < 0xa0 ? 0x10 : 0x02;
    }
}

/* Fails a message whose handler returned `code`. The text is that of the function that gave the handler this
 * code, if there was one. It is copied, since failing may replace the client's last error. */
static void fail_with_code(iso_client *client, iso_message *message, int code) {
    int last_code = client->error_result ? client->error_result->status : client->fault.code;
    const char *cause = last_code == code              ? iso_last_error(client)
                        : thread_fault()->code == code ? thread_fault()->text
                                                       : "the handler gave no reason";
    struct fault why;
    fault_format(&why, code, "%s: %s", iso_strerror(code), cause);
    if (iso_fail(client, message, NULL, why.text, NULL, 0))
        iso_message_fail(message, why.text);
}

int iso_dispatch(iso_client *client, const iso_service *service, iso_message *message, void *context) {
    const iso_method *method = find_method(service, iso_message_method(message));
    if (!method) {
        if (iso_message_method(message))
            iso_message_fail(message, "the service has no handler for this method");
        iso_message_free(message);
        return 0;
    }
    give_declared_containers(method, message);
    client_reset_error(client)->code = thread_fault()->code = 0;
    int status = method->handler(client, message, context);
    if (status == ISO_KEEP)
        return 0;
    if (message->connection && status >= 0)
        status = iso_reply(client, message, "\xc0", 1); /* nil */
    if (message->connection && status < 0)
        fail_with_code(client, message, status);
    iso_message_free(message);
    return status < 0 ? status : 0;
}

/* ---- Asking the daemon ---- */

int iso_describe(iso_client *client, iso_address to, int timeout_ms, iso_message **out) {
    *out = NULL;
    int status = io_check_ready(client, timeout_ms);
    if (status)
        return status;
    struct param_map params = {0};
    if (to.name)
        params_add_text(&params, "name", to.name);
    else
        write_uint(params_add(&params, "port"), to.port);
    if (timeout_ms != ISO_DEFAULT)
        write_int(params_add(&params, "timeout_ms"), timeout_ms);
    if (timeout_ms >= 0)
        timeout_ms = deadline_left(deadline_after(timeout_ms, CALL_GRACE_MS));
    return request_run(client, "describe", params, timeout_ms, out);
}

static iso_credentials *new_credentials(const iso_message *result) {
    struct reader groups = result_find(result, "groups"), gid = result_find(result, "gid");
    struct token array, group;
    size_t count = reader_expect(&groups, &array, TOKEN_ARRAY) ? array.size : 0;
    iso_credentials *credentials =
        count <= result->size ? malloc(sizeof *credentials + count * sizeof(int64_t)) : NULL;
    if (!credentials)
        return NULL;
    int64_t *ids = (int64_t *)(credentials + 1);
    *credentials =
        (iso_credentials){.uid = (int64_t)result_get_number(result, "uid"),
                          .gid = reader_expect(&gid, &group, TOKEN_UINT) ? (int64_t)group.uint : -1,
                          .groups = ids};
    while (credentials->group_count < count && reader_expect(&groups, &group, TOKEN_UINT))
        ids[credentials->group_count++] = (int64_t)group.uint;
    return credentials;
}

int iso_caller(iso_client *client, const iso_message *call, iso_credentials **out) {
    *out = NULL;
    if (call->kind != ISO_CALL)
        return client_fail(client, ISO_E_INVALID,
                           "this message is not a call, so it has no caller to ask for");
    /* On any other connection, the call's number would stand for another call. */
    int status = answer_check_call(client, call);
    if (status)
        return status;
    struct param_map params = {0};
    params_add_uint(&params, "call", call->id);
    iso_message *result = NULL;
    if ((status = request_run(client, "caller", params, ISO_DEFAULT, &result)))
        return status;
    *out = new_credentials(result);
    iso_message_free(result);
    return *out ? 0 : client_no_memory(client);
}
