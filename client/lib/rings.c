#include "client/lib/rings.h"

#include "client/lib/deadline.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

enum { CHECK_INTERVAL_NS = 100000 }; /* less than a process takes to die */

/* A socket with no room for one more has bells enough in it. */
static bool ring_bell(int socket) {
    return send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 || errno == EAGAIN;
}

ssize_t rings_write(struct rings *rings, int socket, const struct iovec *parts, size_t count) {
    bool wakes_peer;
    ssize_t written = ring_write(&rings->pair.out, parts, count, &wakes_peer);
    if (written < 0)
        return -EPROTO;
    if (wakes_peer)
        return ring_bell(socket) ? written : -errno;
    /* A daemon that died while it was polling has asked for no bell, and the ring still takes bytes. */
    uint64_t now = nanoseconds_now();
    if (now - rings->last_checked < CHECK_INTERVAL_NS)
        return written;
    rings->last_checked = now;
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0 ? -EPIPE : written;
}

bool rings_hear_bells(struct rings *rings, int socket) {
    char bells[512];
    ssize_t got = recv(socket, bells, sizeof bells, MSG_DONTWAIT);
    if (got < 0 && errno == EAGAIN)
        return false;
    rings->has_ended |= got <= 0;
    return true;
}

ssize_t rings_read(struct rings *rings, int socket, void *bytes, size_t size, bool stays_armed) {
    do {
        if (stays_armed)
            ring_request_wakeup(&rings->pair.in);
        bool wakes_peer;
        ssize_t got = ring_read(&rings->pair.in, bytes, size, &wakes_peer);
        if (wakes_peer)
            ring_bell(socket);
        if (got)
            return got < 0 ? -EPROTO : got;
        if (rings->has_ended)
            return -EPIPE;
    } while (rings_hear_bells(rings, socket));
    return 0;
}

static bool is_ready(const struct rings *rings, bool for_room) {
    if (rings->has_ended || (rings->reading && ring_has_input(&rings->pair.in)))
        return true;
    /* Another thread may be writing, so go by the position that it has published. */
    const struct ring *out = &rings->pair.out;
    return for_room && atomic_load(&out->own->position) - atomic_load(&out->peer->position) != out->size;
}

bool rings_poll(struct rings *rings, bool for_room, uint64_t began) {
    if (!rings->reading || !rings->is_dense || !spin_budget_allows(&rings->spin_budget, began))
        return false;
    ring_cancel_wakeup(&rings->pair.in);
    uint64_t now = began;
    bool has_found;
    while (!(has_found = is_ready(rings, for_room)) && now - began < SPIN_MAX_NS) {
        sched_yield(); /* the daemon may need this very processor */
        now = nanoseconds_now();
    }
    spin_budget_record(&rings->spin_budget, began, now, has_found);
    return has_found;
}

bool rings_arm(struct rings *rings, bool for_room) {
    if (rings->reading)
        ring_request_wakeup(&rings->pair.in);
    if (for_room)
        ring_request_wakeup(&rings->pair.out);
    return is_ready(rings, for_room);
}
