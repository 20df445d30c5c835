/* Reads and writes stream sockets. An idle socket has no buffer. A write is sent straight from the caller's
 * data, which is copied only if the operation has to end before all of it is sent. */
#include "daemon/sockets/socket.h"

#include <errno.h>

enum { MIN_READ = 4096, MAX_READ = 65536 };

static int fail(const struct socket *socket, int number, const char *doing, struct fault *fault) {
    struct endpoint_text remote = socket_address_text(&socket->remote);
    return socket_fail(fault, number, doing, *remote.text ? remote.text : "the peer");
}

static size_t buffered(const struct socket *socket) {
    return socket->input.size - socket->input_start;
}

/* Reads once into `input`. Returns false if the read would block. */
static bool fill(struct socket *socket, size_t max_count) {
    uint8_t chunk[MAX_READ];
    ssize_t size = recv(socket->descriptor, chunk, max_count < MAX_READ ? max_count : MAX_READ, 0);
    if (size < 0 && errno == EAGAIN)
        return false;
    if (size < 0)
        socket->read_error = socket->write_error = errno;
    if (size > 0) {
        buffer_consume(&socket->input, socket->input_start);
        socket->input_start = 0;
        buffer_append(&socket->input, chunk, (size_t)size);
    }
    if (socket->input.failed)
        socket->read_error = ENOMEM;
    socket->input_has_ended = size <= 0 || socket->input.failed;
    return true;
}

static int take_input(struct socket *socket, size_t size, size_t skipped, struct socket_outcome *outcome,
                      struct fault *fault) {
    buffer_append(outcome->bytes, socket->input.data + socket->input_start, size);
    if (outcome->bytes->failed)
        return fault_no_memory(fault);
    socket->input_start += size + skipped;
    if (!buffered(socket)) {
        buffer_deinit(&socket->input);
        socket->input_start = 0;
    }
    return 0;
}

/* Takes what is left at the end of the stream. After a read error it fails instead, so that a truncated line
 * or block does not pass for a whole one. A read without a size can still take those bytes. */
static int take_at_end(struct socket *socket, struct socket_outcome *outcome, struct fault *fault) {
    if (socket->read_error)
        return fail(socket, socket->read_error, "cannot read from", fault);
    outcome->is_end = !buffered(socket);
    return outcome->is_end ? 0 : take_input(socket, buffered(socket), 0, outcome, fault);
}

static int read_line(struct socket *socket, size_t max_length, struct socket_outcome *outcome,
                     struct fault *fault) {
    for (size_t searched = 0;;) {
        size_t size = buffered(socket);
        const uint8_t *start = size ? socket->input.data + socket->input_start : NULL;
        const uint8_t *end = size ? memchr(start + searched, '\n', size - searched) : NULL;
        size_t length = end ? (size_t)(end - start) : size;
        bool has_cr = length && start[length - 1] == '\r' && (end || !socket->input_has_ended);
        if (length - has_cr > max_length)
            return fault_set(fault, ISO_E_TOO_LARGE, "the line is longer than %zu bytes", max_length);
        if (end)
            return take_input(socket, length - has_cr, has_cr + 1, outcome, fault);
        if (socket->input_has_ended) {
            outcome->is_unended_line = size > 0;
            return take_at_end(socket, outcome, fault);
        }
        searched = size;
        size_t room = max_length + 2 - size, step = size > MIN_READ ? size : MIN_READ;
        if (!fill(socket, size && room < step ? room : step))
            return SOCKET_WAITS;
    }
}

int socket_read(struct socket *socket, struct socket_operation *operation, struct socket_outcome *outcome,
                struct fault *fault) {
    size_t wanted = operation->size;
    if (operation->verb == SOCKET_READ_LINE)
        return read_line(socket, wanted, outcome, fault);
    while (buffered(socket) < (wanted ? wanted : 1)) {
        if (socket->input_has_ended)
            return take_at_end(socket, outcome, fault);
        size_t missing = wanted ? wanted - buffered(socket) : MAX_READ;
        if (!fill(socket, wanted && wanted < MIN_READ ? MIN_READ : missing))
            return SOCKET_WAITS;
    }
    return take_input(socket, wanted ? wanted : buffered(socket), 0, outcome, fault);
}

/* Sends the data from offset `*sent` on, and advances `*sent`. Returns true if all of it has been sent. */
static bool send_from(struct socket *socket, const uint8_t *data, size_t size, size_t *sent) {
    while (*sent < size && !socket->write_error) {
        ssize_t more = send(socket->descriptor, data + *sent, size - *sent, MSG_NOSIGNAL);
        if (more < 0 && errno == EAGAIN)
            break;
        if (more >= 0)
            *sent += (size_t)more;
        else if ((socket->write_error = errno) != EPIPE)
            socket->read_error = errno; /* the kernel reports a reset only once */
    }
    return *sent == size && !socket->write_error;
}

void socket_flush(struct socket *socket) {
    assert(lock_is_held(&socket->lock));
    bool has_room = send_from(socket, socket->output.data, socket->output.size, &socket->output_start);
    if (socket->output.capacity && (has_room || socket->write_error)) {
        buffer_deinit(&socket->output);
        socket->output_start = 0;
        socket_update_charge(socket);
    }
    list_for_each (writer, &socket->writers, struct socket_operation, link) {
        has_room = writer->is_done =
            has_room && send_from(socket, writer->data, writer->size, &writer->progress);
        if (!has_room && !socket->write_error)
            break;
        operation_dequeue_and_wake(writer);
    }
    if (has_room && socket->wants_shutdown && !socket->is_shut_down) {
        shutdown(socket->descriptor, SHUT_WR);
        socket->is_shut_down = true;
    }
}

int socket_write(struct socket *socket, struct socket_operation *operation, struct fault *fault) {
    if (!operation->is_waiting && !socket->write_error) {
        if (socket->wants_shutdown)
            return fault_set(fault, ISO_E_CLOSED, "the connection is shut down for writing");
        operation_enqueue(&socket->writers, operation);
    }
    socket_flush(socket);
    if (operation->is_done)
        return 0;
    return socket->write_error ? fail(socket, socket->write_error, "cannot write to", fault) : SOCKET_WAITS;
}

void socket_buffer_rest(struct socket *socket, struct socket_operation *writer) {
    if (!socket->write_error)
        buffer_append(&socket->output, writer->data + writer->progress, writer->size - writer->progress);
    if (socket->output.failed)
        socket->write_error = ENOMEM;
    writer->is_done = !socket->write_error;
    operation_dequeue_and_wake(writer);
}
