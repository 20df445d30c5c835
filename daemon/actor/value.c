#include "daemon/actor/value.h"

#include "daemon/base/lock.h"
#include "proto/writer.h"

#include <stdlib.h>

enum { EXT_BLOB = EXT_FIRST_RESERVED, EXT_ATTACHMENT, REFERENCE_SIZE = 2 + sizeof(struct blob *) };

struct blob *blob_new(size_t size) {
    struct blob *blob = malloc(sizeof *blob + size);
    if (blob) {
        atomic_init(&blob->references, 1);
        blob->size = size;
    }
    return blob;
}

struct blob *blob_retain(struct blob *blob) {
    relaxed_add(&blob->references, 1);
    return blob;
}

void blob_release(struct blob *blob) {
    if (reference_drop(&blob->references))
        free(blob);
}

size_t write_blob(struct buffer *out, const struct blob *blob) {
    write_ext(out, EXT_BLOB, &blob, sizeof(struct blob *));
    size_t bin_header = blob->size > UINT16_MAX ? 5 : blob->size > UINT8_MAX ? 3 : 2;
    return bin_header + blob->size - REFERENCE_SIZE;
}

struct blob *blob_of_token(const struct token *token) {
    struct blob *blob = NULL;
    if (token->type == TOKEN_EXT && token->ext_type == EXT_BLOB)
        memcpy(&blob, token->bytes, sizeof(struct blob *));
    return blob;
}

void attachment_retain(struct attachment *attachment) {
    relaxed_add(&attachment->references, 1);
}

void attachment_release(struct attachment *attachment) {
    if (reference_drop(&attachment->references))
        attachment->on_event(attachment, ATTACHMENT_UNUSED);
}

static const char attachment_stand_in[] = "(a socket, left behind)";

size_t write_attachment(struct buffer *out, const struct attachment *attachment) {
    write_ext(out, EXT_ATTACHMENT, &attachment, sizeof(struct attachment *));
    return 1 + strlen(attachment_stand_in) - REFERENCE_SIZE;
}

struct attachment *attachment_of_token(const struct token *token) {
    struct attachment *attachment = NULL;
    if (token->type == TOKEN_EXT && token->ext_type == EXT_ATTACHMENT)
        memcpy(&attachment, token->bytes, sizeof(struct attachment *));
    return attachment;
}

/* Goes from one reference to the next, each of which is a blob or a attachment. */
struct walk {
    struct reader reader;
    const uint8_t *start;
    struct blob *blob;
    struct attachment *attachment;
};

static struct walk walk_of(struct value value) {
    return (struct walk){.reader = reader_of(value.data, value.shared_size ? value.size : 0)};
}

static bool walk_on(struct walk *walk) {
    for (struct token token; walk->start = walk->reader.at, reader_next(&walk->reader, &token);) {
        walk->blob = blob_of_token(&token);
        walk->attachment = attachment_of_token(&token);
        if (walk->blob || walk->attachment)
            return true;
    }
    return false;
}

__attribute__((noinline)) void value_retain(struct value value) {
    for (struct walk walk = walk_of(value); walk_on(&walk);) {
        if (walk.blob) {
            blob_retain(walk.blob);
            continue;
        }
        attachment_retain(walk.attachment);
        if (relaxed_add(&walk.attachment->copies, 1) == 0)
            walk.attachment->on_event(walk.attachment, ATTACHMENT_SENT);
    }
}

void value_release(struct value value) {
    for (struct walk walk = walk_of(value); walk_on(&walk);) {
        if (walk.blob) {
            blob_release(walk.blob);
            continue;
        }
        if (reference_drop(&walk.attachment->copies))
            walk.attachment->on_event(walk.attachment, ATTACHMENT_DROPPED);
        attachment_release(walk.attachment);
    }
}

void value_notify_attachments(struct value value, enum attachment_event news) {
    for (struct walk walk = walk_of(value); walk_on(&walk);)
        if (walk.attachment)
            walk.attachment->on_event(walk.attachment, news);
}

void value_flatten(struct buffer *out, struct value value) {
    const uint8_t *copied = value.data, *end = copied + value.size;
    for (struct walk walk = walk_of(value); walk_on(&walk); copied = walk.reader.at) {
        buffer_append(out, copied, (size_t)(walk.start - copied));
        if (walk.blob)
            write_bin(out, walk.blob->bytes, walk.blob->size);
        else
            write_text(out, attachment_stand_in);
    }
    buffer_append(out, copied, (size_t)(end - copied));
}
