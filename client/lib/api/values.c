/* Port and capability values, JSON, and the JSON forms of the functions that send. */
#include "client/lib/session/client.h"
#include "proto/json.h"

static void pack(uint8_t ext_type, uint64_t value, uint8_t out[ISO_PACKED_SIZE]) {
    out[0] = 0xd7; /* an ext of 8 bytes */
    out[1] = ext_type;
    memcpy(out + 2, &(uint64_t){htobe64(value)}, sizeof value);
}

static int unpack(const void *msgpack, size_t size, enum token_type type, const char *what, uint64_t *out) {
    struct token token;
    *out = 0;
    if (!msgpack || !reader_expect(&(struct reader){msgpack, (const uint8_t *)msgpack + size}, &token, type))
        return fault_set(thread_fault(), ISO_E_INVALID, "the value is not a %s", what);
    *out = token.uint;
    return 0;
}

void iso_pack_port(iso_port port, uint8_t out[ISO_PACKED_SIZE]) {
    pack(EXT_PORT, port, out);
}

void iso_pack_capability(iso_capability capability, uint8_t out[ISO_PACKED_SIZE]) {
    pack(EXT_CAPABILITY, capability, out);
}

int iso_unpack_port(const void *msgpack, size_t size, iso_port *out) {
    return unpack(msgpack, size, TOKEN_PORT, "port", out);
}

int iso_unpack_capability(const void *msgpack, size_t size, iso_capability *out) {
    return unpack(msgpack, size, TOKEN_CAPABILITY, "capability", out);
}

int iso_json_to_msgpack(const char *json, size_t json_size, void **msgpack, size_t *size) {
    struct buffer out = {0};
    int status = json_to_message(&out, json ? json : "", json ? json_size : 0, thread_fault());
    if (status)
        buffer_deinit(&out);
    *msgpack = out.data;
    *size = out.size;
    return status;
}

static int to_json(const void *msgpack, size_t size, char **json, struct fault *fault) {
    struct buffer out = {0};
    int status = msgpack ? json_from_message(&out, msgpack, size, fault)
                         : fault_set(fault, ISO_E_INVALID, "there is no value to show as JSON");
    buffer_append(&out, "", 1);
    if (!status && out.failed)
        status = fault_no_memory(fault);
    if (status)
        buffer_deinit(&out);
    *json = (char *)out.data;
    return status;
}

int iso_msgpack_to_json(const void *msgpack, size_t size, char **json) {
    return to_json(msgpack, size, json, thread_fault());
}

int iso_message_json(const iso_message *message, char **json) {
    return to_json(message->data, message->size, json, thread_fault());
}

static int from_json(iso_client *client, const char *json, struct buffer *out) {
    struct fault fault;
    json = json ? json : "";
    return json_to_message(out, json, strlen(json), &fault) ? client_fail_with(client, &fault) : 0;
}

/* Converts `result`, which is NULL after a failure, and frees it. `json` may be NULL. */
static int result_to_json(iso_client *client, int status, iso_message *result, char **json) {
    struct fault fault;
    if (json)
        *json = NULL;
    if (result && json && to_json(result->data, result->size, json, &fault)) {
        status = client_fail_with(client, &fault);
        client->undelivered = false;
    }
    iso_message_free(result);
    return status;
}

int iso_post_json(iso_client *client, iso_address to, const char *json, unsigned flags) {
    scoped_buffer message = {0};
    int status = from_json(client, json, &message);
    return status ? status : iso_post(client, to, message.data, message.size, flags);
}

int iso_reply_json(iso_client *client, const iso_message *call, const char *json) {
    scoped_buffer message = {0};
    int status = from_json(client, json, &message);
    return status ? message_refuse_answer(call, status) : iso_reply(client, call, message.data, message.size);
}

int iso_call_json(iso_client *client, iso_address to, const char *json, int timeout_ms, char **reply) {
    scoped_buffer message = {0};
    iso_message *result = NULL;
    int status = from_json(client, json, &message);
    if (!status)
        status = iso_call(client, to, message.data, message.size, timeout_ms, &result);
    return result_to_json(client, status, result, reply);
}

/* NULL stands for no params, and leaves `out` empty. */
static int params_from_json(iso_client *client, const char *json, struct buffer *out) {
    return json ? from_json(client, json, out) : 0;
}

int iso_post_method_json(iso_client *client, iso_address to, const char *method, const char *params,
                         unsigned flags) {
    scoped_buffer packed = {0};
    int status = params_from_json(client, params, &packed);
    return status ? status : iso_post_method(client, to, method, packed.data, packed.size, flags);
}

int iso_call_method_json(iso_client *client, iso_address to, const char *method, const char *params,
                         int timeout_ms, char **reply) {
    scoped_buffer packed = {0};
    iso_message *result = NULL;
    int status = params_from_json(client, params, &packed);
    if (!status)
        status = iso_call_method(client, to, method, packed.data, packed.size, timeout_ms, &result);
    return result_to_json(client, status, result, reply);
}

int iso_stream_json(iso_client *client, iso_address to, const char *method, const char *params,
                    int timeout_ms, iso_ticket *out) {
    *out = 0;
    scoped_buffer packed = {0};
    int status = params_from_json(client, params, &packed);
    return status ? status : iso_stream(client, to, method, packed.data, packed.size, timeout_ms, out);
}

int iso_emit_json(iso_client *client, const iso_message *call, const char *json, unsigned flags) {
    scoped_buffer part = {0};
    int status = from_json(client, json, &part);
    return status ? status : iso_emit(client, call, part.data, part.size, flags);
}

int iso_describe_json(iso_client *client, iso_address to, int timeout_ms, char **out) {
    iso_message *interface;
    int status = iso_describe(client, to, timeout_ms, &interface);
    return result_to_json(client, status, interface, out);
}

int iso_enqueue_json(iso_client *client, const char *name, const char *json,
                     const iso_enqueue_options *options, iso_job *out) {
    if (out)
        *out = 0;
    scoped_buffer message = {0};
    int status = from_json(client, json, &message);
    return status ? status : iso_enqueue(client, name, message.data, message.size, options, out);
}

int iso_wait_job_json(iso_client *client, iso_job job, int timeout_ms, char **result) {
    iso_message *value;
    int status = iso_wait_job(client, job, timeout_ms, &value);
    return result_to_json(client, status, value, result);
}

int iso_request_json(iso_client *client, const char *method, const char *params, int timeout_ms,
                     char **result) {
    scoped_buffer packed = {0};
    iso_message *value = NULL;
    int status = params_from_json(client, params, &packed);
    if (!status)
        status = iso_request(client, method, packed.data, packed.size, timeout_ms, &value);
    return result_to_json(client, status, value, result);
}
