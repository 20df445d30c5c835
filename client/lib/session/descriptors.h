/* The descriptors in messages. The program names each by a local number (proto/descriptor.h), and the wire by
 * its index in a batch. These functions turn one into the other. */
#pragma once

#include "client/lib/session/client.h"

/* Sending */

size_t descriptors_count_slow(const void *msgpack, size_t size);

/* How many descriptors a value of the program's holds. */
static inline size_t descriptors_count(const void *msgpack, size_t size) {
    return local_numbers_exist() && msgpack ? descriptors_count_slow(msgpack, size) : 0;
}

/* For the last frame of the output, which is at `start` and holds `count` descriptors: duplicates them, and
 * queues them as its batch. After an error the frame is removed. */
int descriptors_attach(iso_client *client, size_t start, size_t count);

/* Does the work of output_end_frame and of descriptors_attach. It returns an error in place of false. */
static inline int descriptors_end_frame(iso_client *client, size_t start, const void *body, size_t size,
                                        size_t count) {
    if (!output_end_frame(&client->output, start, body, size))
        return client_no_memory(client);
    return count ? descriptors_attach(client, start, count) : 0;
}

/* Receiving */

/* Takes the batch that a Descriptors frame announces, for the next frame, and frees the frame. */
void descriptors_on_announcement(iso_client *client, iso_message *frame);

/* Gives the announced batch to the message that follows. Returns false if the batch was lost. */
bool descriptors_give_to(iso_client *client, iso_message *message);

/* Says that a message's batch was lost. */
extern const char descriptors_lost_text[];
