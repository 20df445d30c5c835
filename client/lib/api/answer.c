/* What a callee does with a call: it emits parts, asks whether the call is cancelled, and answers. */
#include "client/lib/api/answer.h"

#include "client/lib/session/descriptors.h"
#include "client/lib/session/io.h"
#include "client/lib/session/served_calls.h"
#include "proto/utf8.h"

static inline __attribute__((always_inline)) int check_call(iso_client *client, const iso_message *call) {
    int status = io_check_ready(client, ISO_DEFAULT);
    if (status)
        return status;
    if (call->kind != ISO_CALL)
        return client_fail(client, ISO_E_INVALID, "this message is not a call, so it takes no reply");
    if (call->connection != client->connection && call->connection && connection_has_ended(call->connection))
        return client_fail(
            client, ISO_E_DISCONNECTED,
            "this call came on a connection that has been lost since, so it has failed already");
    if (call->connection != client->connection)
        return client_fail(client, ISO_E_INVALID, "this call %s",
                           call->connection ? "came to another client" : "has been answered already");
    return 0;
}

int answer_check_call(iso_client *client, const iso_message *call) {
    return check_call(client, call);
}

static inline __attribute__((always_inline)) int prepare_frame(iso_client *client, const iso_message *call) {
    int status = check_call(client, call);
    return status || client->output.bytes.size < OUTPUT_BATCH_SIZE
               ? status
               : io_drain(client, io_default_limit(client));
}

/* ---- Answering. The casts are safe: they change only fields that no accessor reads. ---- */

static inline __attribute__((always_inline)) int send_reply(iso_client *client, const iso_message *call,
                                                            size_t start, const void *value, size_t size,
                                                            size_t descriptor_count) {
    int status = descriptors_end_frame(client, start, value, size, descriptor_count);
    if (status)
        return message_refuse_answer(call, status);
    message_detach((iso_message *)call);
    return io_drain(client, io_default_limit(client));
}

/* A job's reply may join a batch of reports, unless it would then overtake what the program sent before. */
static bool batch_reply(iso_client *client, const iso_message *call, const void *msgpack, size_t size) {
    if (!call->job || call->is_urgent || !output_is_empty(&client->output) ||
        !connection_batch_reply(client->connection, call->id, msgpack, size))
        return false;
    message_detach((iso_message *)call);
    return true;
}

int iso_reply(iso_client *client, const iso_message *call, const void *msgpack, size_t size) {
    if (call->kind == ISO_POST && call->method) {
        iso_message_finish((iso_message *)call);
        return 0;
    }
    int status = prepare_frame(client, call);
    if (!status)
        status = client_validate_answer(client, msgpack, size);
    if (status)
        return message_refuse_answer(call, status);
    size_t descriptor_count = descriptors_count(msgpack, size);
    if (!descriptor_count && batch_reply(client, call, msgpack, size))
        return 0;
    size_t start = frame_begin(&client->output.bytes, FRAME_RESULT, call->id);
    write_nil(&client->output.bytes);
    return send_reply(client, call, start, msgpack, size, descriptor_count);
}

/* The text may quote a file name, or be in the locale's encoding. */
static void put_repaired_text(struct buffer *out, const char *key, const char *text) {
    size_t size = strlen(text);
    write_text(out, key);
    write_str(out, text, size);
    if (!out->failed)
        utf8_repair((char *)out->data + out->size - size, size);
}

int iso_fail(iso_client *client, const iso_message *call, const char *name, const char *text,
             const void *data, size_t size) {
    text = text ? text : "the callee failed";
    if (call->kind == ISO_POST && call->method) {
        struct fault named;
        fault_format(&named, ISO_E_FAILED, "%s: %s", name ? name : "", text);
        iso_message_fail((iso_message *)call, name ? named.text : text);
        return 0;
    }
    size_t total = strlen(text) + (data ? size : 0);
    int status = prepare_frame(client, call);
    if (!status && name && strlen(name) > MAX_METHOD_SIZE)
        status = client_fail(client, ISO_E_INVALID, "the failure's name is too long: it is 1 to 128 bytes");
    if (!status && data)
        status = client_validate_answer(client, data, size);
    if (!status && total > client->info.message_size)
        status = client_fail_too_large(client, total);
    if (status)
        return message_refuse_answer(call, status);

    struct buffer *out = &client->output.bytes;
    size_t start = frame_begin(out, FRAME_RESULT, call->id);
    write_map(out, 1 + (name != NULL) + (data != NULL));
    put_repaired_text(out, "message", text);
    if (name)
        put_repaired_text(out, "name", name);
    if (data) {
        write_text(out, "data");
        buffer_append(out, data, size);
    }
    write_nil(out);
    return send_reply(client, call, start, NULL, 0, descriptors_count(data, size));
}

int iso_reply_error(iso_client *client, const iso_message *call, const char *text, const void *data,
                    size_t size) {
    return iso_fail(client, call, NULL, text, data, size);
}

/* ---- Emitting ---- */

static int check_takes_parts(iso_client *client, const iso_message *call) {
    if (iso_message_takes_parts(call))
        return 0;
    return client_fail(client, ISO_E_INVALID,
                       "this caller takes no parts; it must read the call as a stream, as iso_stream does");
}

static bool has_room_or_is_cancelled(const iso_client *client) {
    const struct open_call *call = client->emitting_call;
    return call->is_cancelled || served_call_has_room(call, client->emitting_cost);
}

static int wait_for_room(iso_client *client, struct open_call *call, uint64_t cost, bool may_wait) {
    client->emitting_call = call;
    client->emitting_cost = cost;
    /* A handler that emits slowly never runs out of room, and so would never read its Cancel frame. */
    int status = input_is_stale(&client->input) ? io_read_available(client) : 0;
    if (!status && may_wait && !has_room_or_is_cancelled(client))
        status = io_wait_until(client, has_room_or_is_cancelled, fixed_limit(DEADLINE_NEVER));
    if (status)
        return status;
    if (client->connection_error.code)
        return client_fail_unusable(client);
    if (call->is_cancelled)
        return client_fail(client, ISO_E_CLOSED, "the call was cancelled");
    call->wanted = served_call_has_room(call, cost) ? 0 : cost;
    if (!call->wanted)
        return 0;
    io_write(client); /* the caller cannot read parts that are still buffered here */
    return client_fail(client, ISO_E_FULL,
                       "the caller has not read the earlier parts; emit this one again after ISO_ROOM");
}

int iso_emit(iso_client *client, const iso_message *call, const void *msgpack, size_t size, unsigned flags) {
    unsigned unknown_flags = flags & ~(unsigned)(ISO_MORE | ISO_NOWAIT);
    if (unknown_flags)
        return client_fail(client, ISO_E_INVALID, "the flags 0x%x do not apply here", unknown_flags);
    size_t descriptor_count = descriptors_count(msgpack, size);
    uint64_t cost = (uint64_t)size + PART_OVERHEAD + descriptor_count * PART_DESCRIPTOR_COST;
    if (call->job) /* its part is read at once */
        cost = 0;
    int status = prepare_frame(client, call);
    if (status || (status = check_takes_parts(client, call)) ||
        (status = client_check_message(client, msgpack, size)) ||
        (status = wait_for_room(client, call->open_call, cost, !(flags & ISO_NOWAIT))))
        return status;
    size_t start = frame_begin(&client->output.bytes, FRAME_PART, call->id);
    if ((status = descriptors_end_frame(client, start, msgpack, size, descriptor_count)))
        return status;
    call->open_call->unread += cost;
    return flags & ISO_MORE && output_can_wait(&client->output) ? 0
                                                                : io_drain(client, io_default_limit(client));
}

int iso_begin_stream(iso_client *client, const iso_message *call) {
    int status = prepare_frame(client, call);
    if (status || (status = check_takes_parts(client, call)) || call->job)
        return status;
    size_t start = frame_begin(&client->output.bytes, FRAME_BEGIN, call->id);
    if (!output_end_frame(&client->output, start, NULL, 0))
        return client_no_memory(client);
    return io_drain(client, io_default_limit(client));
}

/* ---- Cancellation ---- */

bool iso_is_cancelled(iso_client *client, const iso_message *call) {
    if (call->kind != ISO_CALL || !call->connection)
        return false;
    if (connection_is_inherited(call->connection))
        return true;
    if (!call->open_call->is_cancelled && call->connection == client->connection)
        io_read_available(client);
    return call->open_call->is_cancelled;
}

int iso_watch_call(iso_client *client, const iso_message *call) {
    int status = answer_check_call(client, call);
    if (status)
        return status;
    struct open_call *record = call->open_call;
    if (record->is_cancelled && !record->wants_cancel_notice &&
        !served_calls_notify(client, record, ISO_CANCELLED))
        return client_no_memory(client);
    record->wants_cancel_notice = true;
    return 0;
}
