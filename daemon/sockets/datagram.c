/* UDP. A bound socket may answer a sender without a `connect` grant, so it remembers its latest senders. */
#include "daemon/base/siphash.h"
#include "daemon/sockets/socket.h"

#include <errno.h>

enum { LARGEST_DATAGRAM = 65535 };

static uint64_t hash_of(const struct endpoint_text *address) {
    return siphash((const uint64_t[2]){0}, address->text, strlen(address->text));
}

static bool has_heard_from(const struct binding *binding, const struct endpoint_text *address) {
    uint64_t hash = hash_of(address);
    for (size_t index = 0; binding && index < REMEMBERED_SENDERS; index++)
        if (binding->senders[index] == hash)
            return true;
    return false;
}

int socket_receive(struct socket *socket, struct socket_outcome *outcome, struct fault *fault) {
    struct buffer *bytes = outcome->bytes;
    if (!buffer_reserve(bytes, LARGEST_DATAGRAM))
        return fault_no_memory(fault);
    struct socket_address from = {.size = sizeof from.path};
    ssize_t size = recvfrom(socket->descriptor, bytes->data, LARGEST_DATAGRAM, 0, &from.any, &from.size);
    if (size < 0) {
        int number = errno;
        return number == EAGAIN
                   ? SOCKET_WAITS
                   : socket_fail(fault, number, "cannot receive from",
                                 socket->binding ? "the network" : socket_address_text(&socket->remote).text);
    }
    bytes->size = (size_t)size;
    outcome->sender = socket_address_text(&from);
    struct binding *binding = socket->binding;
    if (binding && !has_heard_from(binding, &outcome->sender))
        binding->senders[binding->next_sender++ % REMEMBERED_SENDERS] = hash_of(&outcome->sender);
    return 0;
}

static int check_target(struct socket *socket, struct endpoint *to, struct fault *fault) {
    if (!socket->binding)
        return to ? fault_set(fault, ISO_E_INVALID, "a connected socket takes no address") : 0;
    if (!to)
        return fault_set(fault, ISO_E_INVALID, "this socket is not connected, so it needs an address");
    if (to->kind == ENDPOINT_PATH || !endpoint_make_numeric(to))
        return fault_set(fault, ISO_E_INVALID, "%s is not an IP address; net.connect_udp resolves a name",
                         to->host);
    struct endpoint_text text = endpoint_text(to);
    return has_heard_from(socket->binding, &text)
               ? 0
               : socket_check_grant(socket->owner->isolate->grants, "connect", to, fault);
}

int socket_send(struct socket *socket, struct socket_operation *operation, struct fault *fault) {
    int error = check_target(socket, operation->to, fault);
    if (error)
        return error;
    struct socket_address to = operation->to ? socket_address_of(operation->to) : socket->remote;
    if (sendto(socket->descriptor, operation->data, operation->size, 0, &to.any, to.size) >= 0)
        return 0;
    int number = errno;
    return number == EAGAIN ? SOCKET_WAITS
                            : socket_fail(fault, number, "cannot send to", socket_address_text(&to).text);
}
