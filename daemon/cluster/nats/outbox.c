#include "daemon/cluster/nats/outbox.h"

enum { OUTBOX_LIMIT = 32 << 20 };

/* The header of a message in a buffer. The subject and then the payload follow it. */
struct stored_publication {
    const char *error;
    size_t subject_size, payload_size;
    enum format format;
};

void outbox_set_open(struct outbox *outbox, bool is_open) {
    lock_scope(&outbox->lock);
    outbox->is_open = is_open;
}

bool outbox_add(struct outbox *outbox, const struct publication *publication) {
    size_t head = reader_left(&publication->head), body = reader_left(&publication->body);
    struct stored_publication stored = {.error = publication->error,
                                        .subject_size = strlen(publication->subject) + 1,
                                        .payload_size = head + body,
                                        .format = publication->format};
    struct buffer *waiting = &outbox->waiting;
    lock_scope(&outbox->lock);
    outbox->was_found_full |= waiting->size >= OUTBOX_LIMIT;
    if (!outbox->is_open || waiting->size >= OUTBOX_LIMIT ||
        !buffer_reserve(waiting, sizeof stored + stored.subject_size + stored.payload_size))
        return false;
    buffer_append(waiting, &stored, sizeof stored);
    buffer_append(waiting, publication->subject, stored.subject_size);
    buffer_append(waiting, publication->head.at, head);
    buffer_append(waiting, publication->body.at, body);
    return true;
}

size_t outbox_size(struct outbox *outbox) {
    lock_scope(&outbox->lock);
    return outbox->waiting.size;
}

bool outbox_has_room(struct outbox *outbox, size_t limit) {
    lock_scope(&outbox->lock);
    outbox->was_found_full |= outbox->waiting.size >= limit;
    return outbox->waiting.size < limit;
}

bool outbox_has_drained(struct outbox *outbox) {
    lock_scope(&outbox->lock);
    bool has_drained = outbox->was_found_full && !outbox->waiting.size;
    outbox->was_found_full &= !has_drained;
    return has_drained;
}

bool outbox_take(struct outbox *outbox, size_t most) {
    lock_scope(&outbox->lock);
    if (outbox->taken.size || outbox->waiting.size > most)
        return false;
    struct buffer empty = outbox->taken;
    outbox->taken = outbox->waiting;
    outbox->waiting = empty;
    return true;
}

struct publication outbox_peek(const struct outbox *outbox) {
    const uint8_t *start = outbox->taken.data + outbox->offset;
    struct stored_publication stored;
    memcpy(&stored, start, sizeof stored);
    const char *subject = (const char *)start + sizeof stored;
    return (struct publication){.subject = subject,
                                .error = stored.error,
                                .body = reader_of(subject + stored.subject_size, stored.payload_size),
                                .format = stored.format};
}

void outbox_skip(struct outbox *outbox) {
    outbox->refusal = NATS_OK;
    outbox->offset = (size_t)(outbox_peek(outbox).body.end - outbox->taken.data);
    if (outbox->offset == outbox->taken.size) {
        buffer_truncate(&outbox->taken, 0);
        outbox->offset = 0;
    }
}

static natsStatus publish(natsConnection *connection, const struct publication *publication) {
    const char *data = (const char *)publication->body.at;
    int size = (int)reader_left(&publication->body);
    if (!publication->error || natsConnection_HasHeaderSupport(connection) != NATS_OK)
        return natsConnection_Publish(connection, publication->subject, data, size);
    natsMsg *message = NULL;
    natsStatus status = natsMsg_Create(&message, publication->subject, NULL, data, size);
    if (!status)
        status = natsMsgHeader_Set(message, "Isoport-Error", publication->error);
    if (!status)
        status = natsConnection_PublishMsg(connection, message);
    natsMsg_Destroy(message);
    return status;
}

void outbox_publish_taken(struct outbox *outbox, natsConnection *connection, size_t size) {
    size_t start = outbox->offset;
    while (outbox->taken.size && outbox->offset - start < size && !outbox->refusal) {
        struct publication publication = outbox_peek(outbox);
        outbox->refusal = publish(connection, &publication);
        if (!outbox->refusal)
            outbox_skip(outbox);
    }
}

void outbox_clear(struct outbox *outbox) {
    buffer_deinit(&outbox->taken);
    outbox->offset = 0;
    outbox->refusal = NATS_OK;
    lock_scope(&outbox->lock);
    buffer_deinit(&outbox->waiting);
}
