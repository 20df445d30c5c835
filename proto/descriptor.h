/* File descriptors in messages: their msgpack value, and how a batch of them passes through a socket. */
#pragma once

#include "proto/writer.h"

#include <stdatomic.h>
#include <sys/types.h>
#include <sys/uio.h>

enum {
    MESSAGE_MAX_DESCRIPTORS = 64,
    KERNEL_MAX_DESCRIPTORS = 253, /* in one sendmsg */
    DESCRIPTOR_VALUE_SIZE = 10,   /* an ext of 8 bytes, with its header */
};

/* On the wire, a descriptor value holds an index into the batch of its frame. */
static inline bool token_is_descriptor(const struct token *token) {
    return token->type == TOKEN_EXT && token->ext_type == EXT_DESCRIPTOR && token->size == sizeof(uint64_t);
}

static inline uint64_t descriptor_value_get(const void *ext_bytes) {
    uint64_t number;
    memcpy(&number, ext_bytes, sizeof number);
    return be64toh(number);
}

static inline void descriptor_value_set(void *ext_bytes, uint64_t number) {
    memcpy(ext_bytes, &(uint64_t){htobe64(number)}, sizeof number);
}

static inline void write_descriptor_value(struct buffer *out, uint64_t number) {
    write_ext(out, EXT_DESCRIPTOR, &(uint64_t){htobe64(number)}, sizeof number);
}

/* Reads on to the next descriptor value, and returns its 8 bytes, or NULL if there is none. */
const uint8_t *reader_find_descriptor(struct reader *reader);

/* In a C program or a module, a descriptor value holds a *local number*: the descriptor's own number in the
 * low half, and a random number of this process in the high half. So bytes from outside, which a program may
 * send on without a look, cannot name one of its open files. */
uint64_t local_number_of(int descriptor);

/* Returns the descriptor, or -1 if the number is not a local number. */
int descriptor_of_local_number(uint64_t number);

/* These return the descriptor in an ext, or in the value at the start of some msgpack, or else -1. */
int descriptor_of_ext(int type, const void *bytes, size_t size);
int descriptor_of_msgpack(const void *msgpack, size_t size);

extern _Atomic uint32_t local_number_secret; /* 0 until it is first needed */

/* False until local_number_of is first called. Until then, no message need be searched for descriptors. */
static inline bool local_numbers_exist(void) {
    return atomic_load_explicit(&local_number_secret, memory_order_relaxed);
}

/* sendmsg with a batch, which may be empty. It never blocks or raises SIGPIPE. */
ssize_t send_with_descriptors(int socket, const struct iovec *parts, size_t part_count,
                              const int *descriptors, size_t count);

struct received_batch {
    size_t count;
    bool is_truncated; /* more were sent, and the kernel has closed those */
    int descriptors[KERNEL_MAX_DESCRIPTORS];
};

/* recvmsg, which never blocks. The caller owns the descriptors, which are close-on-exec. */
ssize_t receive_with_descriptors(int socket, void *bytes, size_t size, struct received_batch *batch);
