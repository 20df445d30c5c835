#include "proto/descriptor.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <time.h>

const uint8_t *reader_find_descriptor(struct reader *reader) {
    for (struct token token; reader_next(reader, &token);)
        if (token_is_descriptor(&token))
            return token.bytes;
    return NULL;
}

_Atomic uint32_t local_number_secret;

static uint32_t choose_secret(void) {
    uint32_t chosen, before = 0;
    if (getrandom(&chosen, sizeof chosen, GRND_NONBLOCK) != sizeof chosen) { /* early in the boot */
        struct timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        chosen = (uint32_t)now.tv_nsec ^ (uint32_t)((uintptr_t)&now >> 4);
    }
    chosen += !chosen;
    return atomic_compare_exchange_strong(&local_number_secret, &before, chosen) ? chosen : before;
}

uint64_t local_number_of(int descriptor) {
    uint32_t known = atomic_load(&local_number_secret);
    return (uint64_t)(known ? known : choose_secret()) << 32 | (uint32_t)descriptor;
}

int descriptor_of_local_number(uint64_t number) {
    uint32_t known = atomic_load(&local_number_secret);
    return known && number >> 32 == known && (uint32_t)number <= INT32_MAX ? (int)(uint32_t)number : -1;
}

int descriptor_of_ext(int type, const void *bytes, size_t size) {
    return type == EXT_DESCRIPTOR && bytes && size == sizeof(uint64_t)
               ? descriptor_of_local_number(descriptor_value_get(bytes))
               : -1;
}

int descriptor_of_msgpack(const void *msgpack, size_t size) {
    if (!msgpack)
        return -1;
    struct reader reader = reader_of(msgpack, size);
    struct token ext;
    return reader_expect(&reader, &ext, TOKEN_EXT) ? descriptor_of_ext(ext.ext_type, ext.bytes, ext.size)
                                                   : -1;
}

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(KERNEL_MAX_DESCRIPTORS * sizeof(int))];
};

ssize_t send_with_descriptors(int socket, const struct iovec *parts, size_t part_count,
                              const int *descriptors, size_t count) {
    union control control;
    struct msghdr header = {.msg_iov = (struct iovec *)parts, .msg_iovlen = part_count};
    if (count) {
        header.msg_control = memset(&control, 0, CMSG_SPACE(count * sizeof(int)));
        header.msg_controllen = CMSG_SPACE(count * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(count * sizeof(int));
        memcpy(CMSG_DATA(&control.header), descriptors, count * sizeof(int));
    }
    return sendmsg(socket, &header, MSG_DONTWAIT | MSG_NOSIGNAL);
}

ssize_t receive_with_descriptors(int socket, void *bytes, size_t size, struct received_batch *batch) {
    union control control;
    struct msghdr header = {.msg_iov = &(struct iovec){bytes, size},
                            .msg_iovlen = 1,
                            .msg_control = &control,
                            .msg_controllen = CMSG_LEN(sizeof batch->descriptors)};
    ssize_t got = recvmsg(socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    batch->count = 0;
    batch->is_truncated = false;
    if (got <= 0)
        return got;
    batch->is_truncated = header.msg_flags & MSG_CTRUNC;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    if (rights && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS) {
        batch->count = (rights->cmsg_len - CMSG_LEN(0)) / sizeof(int);
        memcpy(batch->descriptors, CMSG_DATA(rights), batch->count * sizeof(int));
    }
    return got;
}
