#include "daemon/server/wire.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

static void on_ready(evutil_socket_t socket, short what, void *argument) {
    (void)socket;
    struct wire *wire = argument;
    relaxed_store(what & EV_READ ? &wire->has_input : &wire->has_room, true);
    actor_wake(wire->owner);
}

bool wire_init(struct wire *wire, struct event_base *base, int socket, struct actor *owner) {
    /* Edge-triggered, so that the loop stays asleep while another thread reads, or while nobody may. */
    *wire = (struct wire){.socket = socket,
                          .enclosure = -1,
                          .owner = owner,
                          .readable = event_new(base, socket, EV_READ | EV_ET | EV_PERSIST, on_ready, wire),
                          .writable = event_new(base, socket, EV_WRITE | EV_ET, on_ready, wire),
                          .has_room = true};
    return wire->readable && wire->writable && event_add(wire->readable, NULL) == 0;
}

void wire_deinit(struct wire *wire) {
    /* Freeing an event waits for its callback, so none runs after this. */
    if (wire->readable)
        event_free(wire->readable);
    if (wire->writable)
        event_free(wire->writable);
    if (wire->enclosure >= 0)
        close(wire->enclosure);
    close(wire->socket);
}

ssize_t wire_read(struct wire *wire, void *bytes, size_t size) {
    /* Lowered before the attempt, or an edge just after it would be lost. */
    if (!atomic_exchange(&wire->has_input, false))
        return 0;
    ssize_t got = recv(wire->socket, bytes, size, 0);
    if (got < 0 && errno == EAGAIN)
        return 0;
    relaxed_store(&wire->has_input, true);
    return got > 0 ? got : -1;
}

static ssize_t send_with_enclosure(struct wire *wire, struct msghdr header) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {0};
    header.msg_control = control;
    header.msg_controllen = sizeof control;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof(int));
    memcpy(CMSG_DATA(rights), &wire->enclosure, sizeof(int));
    ssize_t sent = sendmsg(wire->socket, &header, MSG_NOSIGNAL);
    if (sent >= 0 || errno != EAGAIN) {
        close(wire->enclosure);
        wire->enclosure = -1;
    }
    return sent;
}

ssize_t wire_write(struct wire *wire, struct iovec *parts, size_t count) {
    if (!relaxed_load(&wire->has_room))
        return 0;
    struct msghdr header = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t sent = wire->enclosure >= 0 ? send_with_enclosure(wire, header) : -1;
    /* A descriptor may be refused where bytes are not. The peer then does without it. */
    if (sent < 0 && wire->enclosure < 0)
        sent = sendmsg(wire->socket, &header, MSG_NOSIGNAL);
    if (sent >= 0)
        return sent;
    relaxed_store(&wire->has_room, false);
    if (errno == EAGAIN && event_add(wire->writable, NULL) == 0)
        return 0;
    wire_cut(wire);
    return -1;
}

void wire_ring_bell(struct wire *wire) {
    send(wire->socket, "", 1, MSG_NOSIGNAL);
}

void wire_cut(struct wire *wire) {
    shutdown(wire->socket, SHUT_RDWR);
}

bool wire_has_hung_up(struct wire *wire) {
    return poll(&(struct pollfd){.fd = wire->socket, .events = POLLRDHUP}, 1, 0) > 0;
}
