#include "daemon/actor/value.h"

#include "daemon/actor/descriptor.h"
#include "daemon/base/atomic.h"
#include "daemon/base/held_blocks.h"
#include "proto/descriptor.h"

#include <stdlib.h>

enum { EXT_BLOB = EXT_FIRST_RESERVED, EXT_ATTACHMENT, POINTER_EXT_SIZE = 2 + sizeof(struct blob *) };

struct blob *blob_new(struct account *account, size_t size) {
    struct blob *blob = malloc(sizeof *blob + size);
    if (!blob)
        return NULL;
    *blob = (struct blob){.references = 1, .size = size, .bytes = (uint8_t *)(blob + 1), .account = account};
    account_charge_blob(account, size);
    return blob;
}

struct blob *blob_slice(struct blob *whole, const uint8_t *bytes, size_t size) {
    assert(bytes >= whole->bytes && bytes + size <= whole->bytes + whole->size);
    struct blob *slice = malloc(sizeof *slice);
    if (slice)
        *slice = (struct blob){.references = 1,
                               .size = size,
                               .bytes = whole->bytes + (bytes - whole->bytes),
                               .whole = blob_retain(whole)};
    return slice;
}

struct blob *blob_retain(struct blob *blob) {
    relaxed_add(&blob->references, 1);
    return blob;
}

void blob_release(struct blob *blob) {
    if (!reference_drop(&blob->references))
        return;
    if (blob->referenced_size)
        value_release((struct value){blob->bytes, (uint32_t)blob->size, blob->referenced_size});
    size_t own_size = blob->whole ? 0 : blob->size;
    if (blob->whole)
        blob_release(blob->whole);
    else
        account_refund_blob(blob->account, blob->size);
    free_or_hold(blob, sizeof *blob + own_size);
}

unsigned blob_count_sharers(const struct blob *blob) {
    return relaxed_load(&blob->references) + (blob->whole ? relaxed_load(&blob->whole->references) - 1 : 0);
}

size_t write_blob(struct buffer *out, const struct blob *blob) {
    write_ext(out, EXT_BLOB, &blob, sizeof(struct blob *));
    size_t bin_header = blob->size > UINT16_MAX ? 5 : blob->size > UINT8_MAX ? 3 : 2;
    return bin_header + blob->size - POINTER_EXT_SIZE;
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

static const char attachment_placeholder[] = "(a socket, left behind)";

size_t write_attachment(struct buffer *out, const struct attachment *attachment) {
    write_ext(out, EXT_ATTACHMENT, &attachment, sizeof(struct attachment *));
    return 1 + strlen(attachment_placeholder) - POINTER_EXT_SIZE;
}

struct attachment *attachment_of_token(const struct token *token) {
    struct attachment *attachment = NULL;
    if (token->type == TOKEN_EXT && token->ext_type == EXT_ATTACHMENT)
        memcpy(&attachment, token->bytes, sizeof(struct attachment *));
    return attachment;
}

/* A descriptor's number serves as the pointer, since `referenced_size` needs it to be shorter than its value
 * on the wire. */
size_t write_descriptor(struct buffer *out, int descriptor) {
    write_ext(out, EXT_DESCRIPTOR, &descriptor, sizeof descriptor);
    return sizeof(uint64_t) - sizeof descriptor;
}

int descriptor_of_token(const struct token *token) {
    int descriptor = -1;
    if (token->type == TOKEN_EXT && token->ext_type == EXT_DESCRIPTOR && token->size == sizeof descriptor)
        memcpy(&descriptor, token->bytes, sizeof descriptor);
    return descriptor;
}

/* Iterates over the pointers in a value. For each, one of the last three fields is set. */
struct pointer_iterator {
    struct reader reader;
    const uint8_t *start; /* of the ext that holds the pointer */
    struct blob *blob;
    struct attachment *attachment;
    int descriptor; /* or -1 */
};

static struct pointer_iterator pointers_in(struct value value) {
    return (struct pointer_iterator){.reader = reader_of(value.data, value.referenced_size ? value.size : 0)};
}

static bool next_pointer(struct pointer_iterator *found) {
    for (struct token token; found->start = found->reader.at, reader_next(&found->reader, &token);) {
        found->blob = blob_of_token(&token);
        found->attachment = attachment_of_token(&token);
        found->descriptor = descriptor_of_token(&token);
        if (found->blob || found->attachment || found->descriptor >= 0)
            return true;
    }
    return false;
}

__attribute__((noinline)) void value_retain(struct value value) {
    for (struct pointer_iterator found = pointers_in(value); next_pointer(&found);) {
        if (found.blob) {
            blob_retain(found.blob);
        } else if (found.attachment) {
            attachment_retain(found.attachment);
            if (relaxed_add(&found.attachment->copies, 1) == 0)
                found.attachment->on_event(found.attachment, ATTACHMENT_SENT);
        } else {
            descriptor_retain(found.descriptor);
        }
    }
}

static void release_pointers(struct value value, bool with_descriptors) {
    for (struct pointer_iterator found = pointers_in(value); next_pointer(&found);) {
        if (found.blob) {
            blob_release(found.blob);
        } else if (found.attachment) {
            if (reference_drop(&found.attachment->copies))
                found.attachment->on_event(found.attachment, ATTACHMENT_DROPPED);
            attachment_release(found.attachment);
        } else if (with_descriptors) {
            descriptor_release(found.descriptor);
        }
    }
}

void value_release(struct value value) {
    release_pointers(value, true);
}

void value_release_but_descriptors(struct value value) {
    release_pointers(value, false);
}

void value_pin(struct value value) {
    for (struct pointer_iterator found = pointers_in(value); next_pointer(&found);) {
        if (found.blob)
            blob_retain(found.blob);
        else if (found.attachment)
            attachment_retain(found.attachment);
        else
            descriptor_retain(found.descriptor);
    }
}

void value_unpin(struct value value) {
    for (struct pointer_iterator found = pointers_in(value); next_pointer(&found);) {
        if (found.blob)
            blob_release(found.blob);
        else if (found.attachment)
            attachment_release(found.attachment);
        else
            descriptor_release(found.descriptor);
    }
}

void value_notify_attachments(struct value value, enum attachment_event event) {
    for (struct pointer_iterator found = pointers_in(value); next_pointer(&found);)
        if (found.attachment)
            found.attachment->on_event(found.attachment, event);
}

size_t value_list_descriptors(struct value value, int *out) {
    size_t count = 0;
    for (struct pointer_iterator found = pointers_in(value); next_pointer(&found);) {
        if (found.descriptor >= 0 && out && count < MESSAGE_MAX_DESCRIPTORS)
            out[count] = found.descriptor;
        count += found.descriptor >= 0;
    }
    return count;
}

uint32_t value_import(struct buffer *out, struct value plain, const int *descriptors) {
    struct reader reader = reader_of(plain.data, plain.size);
    const uint8_t *copied = reader.at;
    size_t referenced_size = 0;
    for (; reader_find_descriptor(&reader); copied = reader.at) {
        buffer_append(out, copied, (size_t)(reader.at - copied) - DESCRIPTOR_VALUE_SIZE);
        referenced_size += write_descriptor(out, *descriptors++);
    }
    buffer_append(out, copied, (size_t)(reader.end - copied));
    return (uint32_t)referenced_size;
}

void value_export(struct buffer *out, struct value value, enum descriptor_form form) {
    uint64_t index = 0;
    const uint8_t *copied = value.data, *end = copied + value.size;
    for (struct pointer_iterator found = pointers_in(value); next_pointer(&found); copied = found.reader.at) {
        buffer_append(out, copied, (size_t)(found.start - copied));
        if (found.blob)
            write_bin(out, found.blob->bytes, found.blob->size);
        else if (found.attachment)
            write_text(out, attachment_placeholder);
        else if (form == DESCRIPTOR_AS_NIL)
            write_nil(out);
        else
            write_descriptor_value(out,
                                   form == DESCRIPTOR_AS_INDEX ? index++ : local_number_of(found.descriptor));
    }
    buffer_append(out, copied, (size_t)(end - copied));
}

struct blob *blob_of_value(struct account *account, struct value value, bool flatten) {
    size_t size = (size_t)value.size + (flatten ? value.referenced_size : 0);
    struct blob *blob = blob_new(account, size);
    if (!blob)
        return NULL;
    if (flatten) {
        struct buffer flat = {blob->bytes, 0, size, false}; /* the size is exact, so the buffer never grows */
        value_flatten(&flat, value);
        assert(flat.data == blob->bytes && flat.size == size); /* so it may hold no descriptor */
        return blob;
    }
    memcpy(blob->bytes, value.data, size);
    blob->referenced_size = value.referenced_size;
    value_retain(value);
    return blob;
}

int check_durable_value(struct value value, struct fault *fault) {
    struct reader reader = reader_of(value.data, value.size);
    for (struct token token; reader_next(&reader, &token);) {
        const char *found = token.type == TOKEN_PORT                                 ? "a port"
                            : token.type == TOKEN_CAPABILITY                         ? "a capability"
                            : token.type == TOKEN_EXT && attachment_of_token(&token) ? "a socket"
                            : descriptor_of_token(&token) >= 0                       ? "a descriptor"
                                                                                     : NULL;
        if (found)
            return fault_set(fault, ISO_E_INVALID,
                             "a value that holds %s cannot be stored, since that does not survive a restart",
                             found);
    }
    return 0;
}
