#include "daemon/delivery/stream_state.h"

#include "daemon/delivery/admission.h"

#include <stdlib.h>

struct stream *stream_new(struct actor *reader, struct request *call, bool has_own_timeout) {
    struct stream *stream = malloc(sizeof *stream);
    if (!stream)
        return NULL;
    *stream = (struct stream){
        .mail.kind = MAIL_PARTS, .call = call, .reader = reader, .has_own_timeout = has_own_timeout};
    list_init(&stream->mail.link);
    list_init(&stream->parts);
    list_init(&stream->emitters);
    list_append(&reader->streams, &stream->reader_link);
    account_charge(reader->account, sizeof *stream);
    return stream;
}

__attribute__((noinline)) void stream_drop_parts(struct stream *stream) {
    struct actor *reader = stream->reader;
    list_remove(&stream->reader_link);
    DEFINE_LIST(parts);
    lock_acquire(&reader->lock);
    list_remove(&stream->mail.link);
    list_move_all(&parts, &stream->parts);
    stream_set_queued_cost(stream, 0);
    lock_release(&reader->lock);
    list_for_each (part, &parts, struct message, mail.link)
        message_free(part);
    account_refund(reader->account, sizeof *stream);
}

void stream_set_queued_cost(struct stream *stream, size_t cost) {
    struct actor *reader = stream->reader;
    assert(lock_is_held(&reader->lock));
    size_t before = reader->mailbox.part_bytes;
    reader->mailbox.part_bytes = before - stream->queued_cost + cost;
    stream->queued_cost = cost;
    account_update(reader->account, before, reader->mailbox.part_bytes);
}

void stream_announce_and_unlock(struct stream *stream) {
    if (list_is_empty(&stream->mail.link))
        list_append(&stream->reader->mailbox.normal, &stream->mail.link);
    actor_schedule_and_unlock(stream->reader, ALL_MAIL);
}
