#include "daemon/native/descriptors.h"

#include "daemon/actor/descriptor.h"
#include "daemon/native/self.h"
#include "proto/descriptor.h"
#include "proto/sealed.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

void isom_pack_descriptor(int descriptor, uint8_t packed[ISOM_PACKED_SIZE]) {
    write_descriptor_value(&(struct buffer){.data = packed, .capacity = ISOM_PACKED_SIZE},
                           local_number_of(descriptor));
}

int isom_unpack_descriptor(const void *data, size_t size) {
    return descriptor_of_msgpack(data, size);
}

int isom_descriptor_from_ext(int type, const void *bytes, size_t size) {
    return descriptor_of_ext(type, bytes, size);
}

int isom_sealed_make(isom_self *self, const void *data, size_t size) {
    (void)self;
    return sealed_make(data, size, &this_event.fault);
}

int isom_sealed_map(isom_self *self, int descriptor, const void **data, size_t *size) {
    (void)self;
    return sealed_map(descriptor, data, size, &this_event.fault);
}

void isom_sealed_unmap(const void *data, size_t size) {
    sealed_unmap(data, size);
}

/* A descriptor that came in a message stays charged to its sender. The module's own count as the daemon's
 * user's. Returns a reference, or an error. */
static int adopt(struct broker *broker, int descriptor, struct fault *fault) {
    if (descriptor < 0)
        return fault_set(
            fault, ISO_E_INVALID,
            "the message has a descriptor that is negative, or is not from isom_pack_descriptor");
    if (descriptor_is_adopted(descriptor)) {
        descriptor_retain(descriptor);
        return descriptor;
    }
    struct descriptor_quota *quota = descriptor_quota_open(broker->identity.uid);
    if (!quota)
        return fault_no_memory(fault);
    int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0), code = errno == EBADF ? ISO_E_INVALID : ISO_E_LIMIT;
    int error = copy < 0 ? fault_set(fault, code, "cannot send descriptor %d: %m", descriptor)
                         : descriptors_adopt(quota, &broker->limits, &copy, 1, fault);
    descriptor_quota_release(quota);
    return error ? error : copy;
}

static int adopt_all(struct value value, int *descriptors, size_t *count, struct fault *fault) {
    struct reader reader = reader_of(value.data, value.size);
    for (const uint8_t *bytes; (bytes = reader_find_descriptor(&reader));) {
        if (*count == MESSAGE_MAX_DESCRIPTORS)
            return fault_set(fault, ISO_E_TOO_LARGE, "a message may hold at most %d descriptors",
                             MESSAGE_MAX_DESCRIPTORS);
        int adopted =
            adopt(this_event.broker, descriptor_of_local_number(descriptor_value_get(bytes)), fault);
        if (adopted < 0)
            return adopted;
        descriptors[(*count)++] = adopted;
    }
    return 0;
}

int descriptors_import(struct value *value) {
    struct fault *fault = &this_event.fault;
    int descriptors[MESSAGE_MAX_DESCRIPTORS];
    size_t count = 0;
    struct buffer copy = {0};
    descriptors_forget_import();
    int error = validate_message_with_descriptors(value->data, value->size, fault);
    if (!error && !(error = adopt_all(*value, descriptors, &count, fault))) {
        uint32_t referenced_size = value_import(&copy, *value, descriptors);
        if (!copy.failed) {
            *value = this_event.imported = (struct value){copy.data, (uint32_t)copy.size, referenced_size};
            return 0;
        }
        error = fault_no_memory(fault);
    }
    buffer_deinit(&copy);
    while (count)
        descriptor_release(descriptors[--count]);
    return error;
}

void descriptors_forget_import(void) {
    if (!this_event.imported.data)
        return;
    value_release(this_event.imported);
    free((void *)this_event.imported.data);
    this_event.imported = (struct value){0};
}
