/* A msgpack value inside the daemon. It may hold pointers, each encoded as a msgpack ext of a reserved type:
 * - to a *blob*, a reference-counted and immutable array of bytes, so that a large bin need not be copied;
 * - to an *attachment*, something that a message moves and cannot copy, which is a socket;
 * - to a file descriptor that the daemon has adopted (descriptor.h).
 * The validator refuses reserved types, so no pointer can come from outside the daemon. A runtime must never
 * let a script forge such an ext. */
#pragma once

#include "daemon/account/account.h"
#include "proto/buffer.h"
#include "proto/reader.h"

#include <stdatomic.h>

/* A blob charges the daemon's account for its own bytes, once. Whoever holds it counts it in full against its
 * own limits, such as a mailbox's or a quota, but not against that account again. */
struct blob {
    atomic_uint references;
    uint32_t referenced_size; /* not 0 if the bytes are a value with pointers, which the blob retains */
    size_t size;
    uint8_t *bytes;
    struct blob *whole;      /* retained, if this is a slice of it; or else NULL */
    struct account *account; /* the daemon's */
};

/* The blob has one reference. The caller checks the account for room, and fills the bytes before sharing
 * them. Returns NULL if out of memory. */
struct blob *blob_new(struct account *account, size_t size);

/* Makes a blob of some of another's bytes, without a copy. Returns NULL if out of memory. */
struct blob *blob_slice(struct blob *whole, const uint8_t *bytes, size_t size);

struct blob *blob_retain(struct blob *blob);
void blob_release(struct blob *blob);

/* About how many share the blob's bytes at the moment. It is at least 1. */
unsigned blob_count_sharers(const struct blob *blob);

/* Appends a pointer to a blob of 16 bytes or more, without retaining the blob. Returns the amount that the
 * caller must add to the value's `referenced_size`. */
size_t write_blob(struct buffer *out, const struct blob *blob);

/* The blob that a token points to, or NULL for any other token. */
struct blob *blob_of_token(const struct token *token);

enum attachment_event {
    ATTACHMENT_SENT,        /* the first message has taken it; this is reported on the sender's runner */
    ATTACHMENT_REFUSED,     /* that message was refused, so the attachment is the sender's again */
    ATTACHMENT_IN_SNAPSHOT, /* it is about to go into the state that an isolate saves for a reload */
    ATTACHMENT_DROPPED,     /* the last message that held it is freed */
    ATTACHMENT_UNUSED,      /* its last reference has gone */
};

struct attachment {
    atomic_uint references, copies; /* `copies` counts those of the references that are in messages */
    /* This is called with no isolate's lock held, unless the event is ATTACHMENT_UNUSED. */
    void (*on_event)(struct attachment *attachment, enum attachment_event event);
};

void attachment_retain(struct attachment *attachment);
void attachment_release(struct attachment *attachment);

/* Appends a pointer to the attachment, without retaining it. Returns the amount to add
 * to `referenced_size`. */
size_t write_attachment(struct buffer *out, const struct attachment *attachment);

/* The attachment that a token points to, or NULL for any other token. */
struct attachment *attachment_of_token(const struct token *token);

/* Appends a pointer to an adopted descriptor, without retaining it. Returns the amount to add to
 * `referenced_size`, which makes up the size of a descriptor value on the wire. */
size_t write_descriptor(struct buffer *out, int descriptor);

/* The descriptor that a token points to, or -1 for any other token. */
int descriptor_of_token(const struct token *token);

/* A view of exactly one valid msgpack value. It owns neither the bytes nor what they point to. */
struct value {
    const void *data;
    uint32_t size; /* 32 bits, so that the struct is passed in registers */
    /* How many bytes value_flatten would add; 0 only if the value holds no pointer. */
    uint32_t referenced_size;
};

#define VALUE_NIL ((struct value){"\xc0", 1, 0})

/* A size that does not fit becomes UINT32_MAX, which every limit refuses. */
static inline struct value value_of(const void *data, size_t size) {
    return (struct value){data, size < UINT32_MAX ? (uint32_t)size : UINT32_MAX, 0};
}

static inline struct value value_of_buffer(const struct buffer *buffer) {
    return value_of(buffer->data, buffer->size);
}

/* These retain and release all that the value points to, for code that copies its bytes. */
void value_retain(struct value value);
void value_release(struct value value);
void value_release_but_descriptors(struct value value);

/* These do the same for a copy that is not sent yet, so an attachment in it keeps its owner. */
void value_pin(struct value value);
void value_unpin(struct value value);

void value_notify_attachments(struct value value, enum attachment_event event);

/* Returns how many descriptors the value holds. `out` is NULL, or gets the first MESSAGE_MAX_DESCRIPTORS. */
size_t value_list_descriptors(struct value value, int *out);

static inline bool value_has_descriptors(struct value value) {
    return __builtin_expect(value.referenced_size != 0, false) && value_list_descriptors(value, NULL);
}

/* Appends a copy of valid msgpack, with a pointer in place of each descriptor value. The pointers are to
 * `descriptors`, in order, and are not retained. Returns the copy's `referenced_size`. */
uint32_t value_import(struct buffer *out, struct value plain, const int *descriptors);

/* What a descriptor becomes in plain msgpack. */
enum descriptor_form {
    DESCRIPTOR_AS_NIL,
    DESCRIPTOR_AS_INDEX,        /* a descriptor value with its index in value_list_descriptors */
    DESCRIPTOR_AS_LOCAL_NUMBER, /* a descriptor value for a module (proto/descriptor.h) */
};

/* Appends the value as plain msgpack: each blob as a bin, and each attachment as a placeholder string. */
void value_export(struct buffer *out, struct value value, enum descriptor_form form);

/* Does the work of value_export, for where no descriptor can go. */
static inline void value_flatten(struct buffer *out, struct value value) {
    value_export(out, value, DESCRIPTOR_AS_NIL);
}

/* Makes a blob that holds a copy of the value, flattened if asked. Returns NULL if out of memory. */
struct blob *blob_of_value(struct account *account, struct value value, bool flatten);

/* Returns ISO_E_INVALID if the value holds something that would mean nothing after a restart. */
int check_durable_value(struct value value, struct fault *fault);
