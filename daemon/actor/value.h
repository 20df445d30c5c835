/* A msgpack value inside the daemon. Large bins need not be copied: a value may refer to a blob, a counted,
 * immutable run of bytes, through a reserved ext that holds the blob's address. No such ext can come from
 * outside, because the validator refuses reserved types; a runtime must never let a script forge one. */
#pragma once

#include "proto/buffer.h"
#include "proto/reader.h"

#include <stdatomic.h>

struct blob {
    atomic_uint references;
    size_t size;
    uint8_t bytes[];
};

/* With one reference, and bytes for the caller to fill before sharing it. NULL if out of memory. */
struct blob *blob_new(size_t size);
struct blob *blob_retain(struct blob *blob);
void blob_release(struct blob *blob);

/* Appends a reference to a blob of 16 bytes or more, without retaining. Returns what the writer adds to the
 * value's `shared_size`. */
size_t write_blob(struct buffer *out, const struct blob *blob);

/* The blob that a token refers to, or NULL for any other token. */
struct blob *blob_of_token(const struct token *token);

/* Something that a message moves rather than copies: a socket. It too is referred to by a reserved ext. */
enum attachment_event {
    ATTACHMENT_SENT,        /* a first message has it; on the sender's runner */
    ATTACHMENT_REFUSED,     /* that message was not accepted, so it is the sender's again */
    ATTACHMENT_IN_SNAPSHOT, /* it is about to go into a reload's snapshot */
    ATTACHMENT_DROPPED,     /* the last message that had it is freed */
    ATTACHMENT_UNUSED,      /* its last reference is gone */
};

struct attachment {
    atomic_uint references, copies; /* the second are those in messages */
    /* No isolate's lock is held, but for ATTACHMENT_UNUSED. */
    void (*on_event)(struct attachment *attachment, enum attachment_event news);
};

void attachment_retain(struct attachment *attachment);
void attachment_release(struct attachment *attachment);

/* As for a blob. */
size_t write_attachment(struct buffer *out, const struct attachment *attachment);
struct attachment *attachment_of_token(const struct token *token);

/* A view: it owns neither the bytes nor the blobs. Always one valid value. */
struct value {
    const void *data;
    uint32_t size;        /* narrow, so that a value is passed in registers */
    uint32_t shared_size; /* how much longer it is with its blobs written out; 0 only if it has none */
};

#define VALUE_NIL ((struct value){"\xc0", 1, 0})

/* A size that does not fit stays past every limit. */
static inline struct value value_of(const void *data, size_t size) {
    return (struct value){data, size < UINT32_MAX ? (uint32_t)size : UINT32_MAX, 0};
}

static inline struct value value_of_buffer(const struct buffer *buffer) {
    return value_of(buffer->data, buffer->size);
}

/* For whoever keeps a copy of the bytes. They hold its attachments too. */
void value_retain(struct value value);
void value_release(struct value value);

void value_notify_attachments(struct value value, enum attachment_event news);

/* Appends the value as plain msgpack: each blob as a bin, and each attachment as a text that says what is
 * missing. */
void value_flatten(struct buffer *out, struct value value);
