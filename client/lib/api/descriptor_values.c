/* Descriptor values, and sealed memfds. */
#include "client/lib/session/client.h"
#include "proto/sealed.h"

void iso_pack_descriptor(int descriptor, uint8_t out[ISO_PACKED_SIZE]) {
    write_descriptor_value(&(struct buffer){.data = out, .capacity = ISO_PACKED_SIZE},
                           local_number_of(descriptor));
}

static int give(int descriptor, int *out) {
    *out = descriptor;
    return descriptor < 0 ? fault_set(thread_fault(), ISO_E_INVALID, "the value is not a descriptor") : 0;
}

int iso_unpack_descriptor(const void *msgpack, size_t size, int *out) {
    return give(descriptor_of_msgpack(msgpack, size), out);
}

int iso_descriptor_from_ext(int type, const void *bytes, size_t size, int *out) {
    return give(descriptor_of_ext(type, bytes, size), out);
}

int iso_message_take_descriptor(iso_message *message, int descriptor) {
    struct batch *batch = message->descriptors;
    for (size_t index = 0; batch && descriptor >= 0 && index < batch->count; index++) {
        if (batch->descriptors[index] == descriptor) {
            batch->descriptors[index] = -1;
            return 0;
        }
    }
    return fault_set(thread_fault(), ISO_E_INVALID,
                     "descriptor %d is not this message's, or is taken already", descriptor);
}

static int give_memfd(int result, int *out) {
    *out = result < 0 ? -1 : result;
    return result < 0 ? result : 0;
}

int iso_sealed_make(const void *bytes, size_t size, int *out) {
    return give_memfd(sealed_make(bytes, size, thread_fault()), out);
}

int iso_sealed_make_with(size_t size, void (*fill)(void *bytes, size_t size, void *context), void *context,
                         int *out) {
    return give_memfd(sealed_make_with(size, fill, context, thread_fault()), out);
}

int iso_sealed_map(int descriptor, const void **bytes, size_t *size) {
    return sealed_map(descriptor, bytes, size, thread_fault());
}

void iso_sealed_unmap(const void *bytes, size_t size) {
    sealed_unmap(bytes, size);
}
