#include "client/lib/session/deliveries.h"

void deliveries_clear(struct deliveries *deliveries) {
    buffer_deinit(&deliveries->returned_ports);
    *deliveries = (struct deliveries){0};
}

static bool queue_return(const struct deliveries *deliveries, struct frame_writer *output, iso_port port) {
    size_t start = frame_begin(&output->bytes, FRAME_RETURN, deliveries->last_received);
    write_uint(&output->bytes, port);
    return output_end_frame(output, start, NULL, 0);
}

bool deliveries_return_port(struct deliveries *deliveries, struct frame_writer *output, iso_port port) {
    struct buffer *ports = &deliveries->returned_ports;
    size_t before = ports->size;
    buffer_append(ports, &port, sizeof port);
    if (!ports->failed && queue_return(deliveries, output, port))
        return true;
    buffer_truncate(ports, before);
    return false;
}

bool deliveries_return_all(const struct deliveries *deliveries, struct frame_writer *output) {
    return queue_return(deliveries, output, 0);
}

bool deliveries_were_returned(const struct deliveries *deliveries, iso_port port) {
    const struct buffer *ports = &deliveries->returned_ports;
    for (size_t at = 0; at < ports->size; at += sizeof port)
        if (memcmp(ports->data + at, &port, sizeof port) == 0)
            return true;
    return false;
}

void deliveries_end_return(struct deliveries *deliveries) {
    struct buffer *ports = &deliveries->returned_ports;
    if (ports->size) /* a new connection starts with none */
        ports->size -= sizeof(iso_port);
}

bool deliveries_queue_start(struct frame_writer *output, uint64_t number) {
    return output_end_frame(output, frame_begin(&output->bytes, FRAME_START, number), NULL, 0);
}
