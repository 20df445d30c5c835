#include "client/lib/session/descriptors.h"

#include <errno.h>
#include <fcntl.h>

/* With this many descriptors, an inbox is as full as with `mailbox_size` bytes, and the client throttles. */
enum { DESCRIPTORS_PER_INBOX = 128 };

const char descriptors_lost_text[] = "the receiver could not get the message's descriptors: it is at its "
                                     "limit on open files or out of memory, or "
                                     "the kernel would not pass them";

size_t descriptors_count_slow(const void *msgpack, size_t size) {
    struct reader reader = reader_of(msgpack, size);
    size_t count = 0;
    while (reader_find_descriptor(&reader))
        count++;
    return count;
}

/* Fills the batch with duplicates of the frame's `count` descriptors, and puts their indices into the frame.
 */
static int fill_batch(iso_client *client, struct batch *batch, size_t count, struct reader frame) {
    for (uint8_t *value; batch->count < count && (value = (uint8_t *)reader_find_descriptor(&frame));) {
        int descriptor = descriptor_of_local_number(descriptor_value_get(value));
        if (descriptor < 0)
            return client_fail(
                client, ISO_E_INVALID,
                "the message has a descriptor that is negative, or is not from iso_pack_descriptor");
        int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
        if (copy < 0) {
            int cause = errno, code = cause == EBADF ? ISO_E_INVALID : ISO_E_LIMIT;
            return client_fail(client, code, "cannot send descriptor %d: %s", descriptor, strerror(cause));
        }
        descriptor_value_set(value, batch->count);
        batch->descriptors[batch->count++] = copy;
    }
    return 0;
}

int descriptors_attach(iso_client *client, size_t start, size_t count) {
    struct frame_writer *output = &client->output;
    struct buffer *bytes = &output->bytes;
    struct batch *batch = NULL;
    int status;
    if (count > MESSAGE_MAX_DESCRIPTORS)
        status = client_fail(client, ISO_E_TOO_LARGE, "the message holds %zu descriptors, and %d is the most",
                             count, MESSAGE_MAX_DESCRIPTORS);
    else if (!output_copy_borrowed(output) || !buffer_reserve(bytes, DESCRIPTORS_FRAME_SIZE) ||
             !(batch = batch_new(count)))
        status = client_no_memory(client);
    else
        status =
            fill_batch(client, batch, count,
                       (struct reader){bytes->data + start + FRAME_PREFIX_SIZE, bytes->data + bytes->size});
    if (!status) {
        output_insert_batch(output, start, batch);
        return 0;
    }
    batch_free(batch);
    output->borrowed_size = 0;
    buffer_truncate(bytes, start);
    return status;
}

void descriptors_on_announcement(iso_client *client, iso_message *frame) {
    struct frame_reader *input = &client->input;
    input->has_announcement = true;
    input->batch = frame->id ? transport_take_batch(&client->connection->transport) : NULL;
    iso_message_free(frame);
}

bool descriptors_give_to(iso_client *client, iso_message *message) {
    struct batch *batch = message->descriptors = client->input.batch;
    client->input.has_announcement = false;
    client->input.batch = NULL;
    if (!batch)
        return false;
    batch->cost = batch->count * (size_t)(client->info.mailbox_size / DESCRIPTORS_PER_INBOX);
    if (!message->data)
        return true;
    struct reader reader = reader_of(message->data, message->size);
    for (uint8_t *value; (value = (uint8_t *)reader_find_descriptor(&reader));) {
        uint64_t index = descriptor_value_get(value);
        if (index >= batch->count)
            return false;
        descriptor_value_set(value, local_number_of(batch->descriptors[index]));
    }
    return true;
}
