#include "daemon/actor/message.h"

#include "daemon/actor/membership.h"
#include "daemon/base/block_cache.h"

/* `body` is the payload, or a pointer to it. */
static inline __attribute__((always_inline)) struct message *create(struct value value, const void *body,
                                                                    size_t body_size, const char *name,
                                                                    size_t name_size, size_t trailer_size) {
    struct message *message = block_cache_alloc(sizeof *message + name_size + body_size + trailer_size);
    if (!message)
        return NULL;
    *message = (struct message){.mail.kind = MAIL_MESSAGE,
                                .size = value.size,
                                .referenced_size = value.referenced_size,
                                .name_size = (uint8_t)name_size,
                                .trailer_size = (uint8_t)trailer_size};
    if (name_size)
        memcpy(message->data, name, name_size);
    memcpy(message->data + name_size, body, body_size);
    return message;
}

struct message *message_new(struct value value, const char *name, size_t name_size) {
    struct message *message = create(value, value.data, value.size, name, name_size, 0);
    if (message && value.referenced_size)
        value_retain(value);
    return message;
}

struct message *message_new_with_method(struct value value, const char *name, size_t name_size,
                                        struct identifier method) {
    if (!method.size)
        return message_new(value, name, name_size);
    assert(method.size <= IDENTIFIER_LIMIT);
    struct message *message =
        create(value, value.data, value.size, name, name_size, FINGERPRINT_SIZE + method.size);
    if (!message)
        return NULL;
    message_set_passed_interface(message, 0);
    memcpy(message->data + message_trailer_offset(message) + FINGERPRINT_SIZE, method.text, method.size);
    if (value.referenced_size)
        value_retain(value);
    return message;
}

struct message *message_new_shared(struct blob *payload, const char *name, size_t name_size) {
    struct value value = {payload->bytes, (uint32_t)payload->size, payload->referenced_size};
    struct message *message = create(value, &payload, sizeof(struct blob *), name, name_size, 0);
    if (message) {
        message->has_shared_payload = true;
        blob_retain(payload);
    }
    return message;
}

struct message *message_copy(const struct message *original, struct blob *payload) {
    return payload ? message_new_shared(payload, message_name(original), original->name_size)
                   : message_new_with_method(message_value(original), message_name(original),
                                             original->name_size, message_method(original));
}

/* The extra bytes cover the struct blocked_send that it may wait in, or the request of a call that
 * timed out. */
static size_t cost_to_sender(const struct message *message) {
    return message_cost(message) + 256 + message->name_size;
}

void message_charge_to(struct message *message, struct account *quota) {
    message->payer = account_retain(quota);
    quota_charge(quota, cost_to_sender(message));
}

void message_refund_sender(struct message *message) {
    quota_refund(message->payer, cost_to_sender(message));
    account_release(message->payer);
    message->payer = NULL;
}

/* `value` is plain msgpack. Returns NULL if out of memory, and otherwise frees the message. */
static struct message *replace_value(struct message *message, struct value value) {
    assert(!message->payer && !message->has_lent_descriptors);
    struct message *envelope =
        message_new_with_method(value, message_name(message), message->name_size, message_method(message));
    if (!envelope)
        return NULL;
    memcpy(envelope, message, offsetof(struct message, data));
    envelope->size = value.size;
    envelope->referenced_size = 0;
    envelope->has_shared_payload = envelope->has_normal_params = false;
    message->membership = NULL;
    message_free(message);
    return envelope;
}

struct message *message_drop_value(struct message *message) {
    struct message *envelope = replace_value(message, VALUE_NIL);
    if (!envelope)
        return message;
    envelope->has_no_value = true;
    return envelope;
}

struct message *message_drop_descriptors(struct message *message) {
    scoped_buffer plain = {0};
    value_flatten(&plain, message_value(message));
    struct message *copy = plain.failed ? NULL : replace_value(message, value_of_buffer(&plain));
    return copy ? copy : message;
}

/* This is out of line, so that the common case of message_free is small enough to be inlined. */
static __attribute__((noinline)) void free_with_references(struct message *message) {
    if (message->membership)
        message->membership->ops->on_finished(message->membership,
                                              (struct work_done){1, message_cost(message)});
    if (message->payer)
        message_refund_sender(message);
    if (message->has_shared_payload)
        blob_release(message_shared_payload(message));
    else if (message->has_lent_descriptors)
        value_release_but_descriptors(message_value(message));
    else if (message->referenced_size)
        value_release(message_value(message));
    size_t body_size = message->has_shared_payload ? sizeof(struct blob *) : message->size;
    block_cache_free(message, sizeof *message + message->name_size + body_size + message->trailer_size);
}

void message_free(struct message *message) {
    if (!message)
        return;
    if (message->membership || message->payer || message->referenced_size || message->has_shared_payload)
        free_with_references(message);
    else
        block_cache_free(message,
                         sizeof *message + message->name_size + message->size + message->trailer_size);
}
