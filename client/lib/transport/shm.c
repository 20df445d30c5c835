#include "client/lib/transport/shm.h"

#include "client/lib/transport/deadline.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

enum {
    HANGUP_CHECK_INTERVAL_NS = 100000
}; /* shorter than a process takes to die, so no death is seen late */

/* EAGAIN counts as success, since a full socket already holds wake-ups. */
static bool send_wakeup(int socket) {
    return send(socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL) > 0 || errno == EAGAIN;
}

ssize_t shm_write(struct shm_transport *shm, int socket, const struct iovec *parts, size_t count) {
    bool wakes_peer;
    ssize_t written = ring_write(&shm->pair.out, parts, count, &wakes_peer);
    if (written < 0)
        return -EPROTO;
    if (wakes_peer)
        return send_wakeup(socket) ? written : -errno;
    /* A daemon that died while spinning has requested no wake-up, so only this check finds it dead. */
    uint64_t now = nanoseconds_now();
    if (now - shm->last_hangup_check < HANGUP_CHECK_INTERVAL_NS)
        return written;
    shm->last_hangup_check = now;
    return poll(&(struct pollfd){.fd = socket, .events = POLLRDHUP}, 1, 0) > 0 ? -EPIPE : written;
}

bool shm_drain_wakeups(struct shm_transport *shm, int socket, struct batch_queue *batches) {
    char wakeups[512];
    ssize_t got = batch_queue_receive(batches, socket, wakeups, sizeof wakeups);
    if (got < 0 && errno == EAGAIN)
        return false;
    shm->has_ended |= got <= 0;
    return true;
}

ssize_t shm_read(struct shm_transport *shm, int socket, struct batch_queue *batches, void *bytes, size_t size,
                 bool stays_armed) {
    do {
        if (stays_armed)
            ring_request_wakeup(&shm->pair.in);
        bool wakes_peer;
        ssize_t got = ring_read(&shm->pair.in, bytes, size, &wakes_peer);
        if (wakes_peer)
            send_wakeup(socket);
        if (got)
            return got < 0 ? -EPROTO : got;
        if (shm->has_ended)
            return -EPIPE;
    } while (shm_drain_wakeups(shm, socket, batches));
    return 0;
}

static bool is_ready(const struct shm_transport *shm, bool wants_writable) {
    if (shm->has_ended || (shm->reading && ring_has_input(&shm->pair.in)))
        return true;
    /* Another thread may be writing, so use the shared position and not the writer's private copy. */
    const struct ring *out = &shm->pair.out;
    return wants_writable &&
           atomic_load(&out->own->position) - atomic_load(&out->peer->position) != out->size;
}

/* Polls briefly after a yield, and returns the time. If a caller and its callee share a processor, each gets
 * it just as the daemon is about to deliver, and to yield again would cost two more context switches. If this
 * process shares its processor with the daemon, lingering only delays that, so it is then seldom tried. */
static uint64_t linger(struct shm_transport *shm, bool wants_writable) {
    enum { LINGER_NS = 1000, SKIPS_AFTER_MISS = 64 };
    uint64_t began = nanoseconds_now(), now = began;
    if (shm->lingers_to_skip) {
        shm->lingers_to_skip--;
        return now;
    }
    while (!is_ready(shm, wants_writable)) {
        if ((now = nanoseconds_now()) - began >= LINGER_NS) {
            shm->lingers_to_skip = SKIPS_AFTER_MISS;
            break;
        }
    }
    return now;
}

bool shm_spin(struct shm_transport *shm, bool wants_writable, uint64_t began) {
    if (!shm->reading || !shm->last_wait_was_short || !spin_budget_allows(&shm->spin_budget, began))
        return false;
    ring_cancel_wakeup(&shm->pair.in);
    uint64_t now = began;
    bool is_found;
    while (!(is_found = is_ready(shm, wants_writable)) && now - began < SPIN_MAX_NS) {
        sched_yield(); /* the daemon may be waiting for this processor */
        now = linger(shm, wants_writable);
    }
    spin_budget_record(&shm->spin_budget, began, now, is_found);
    return is_found;
}

bool shm_arm(struct shm_transport *shm, bool wants_writable) {
    if (shm->reading)
        ring_request_wakeup(&shm->pair.in);
    if (wants_writable)
        ring_request_wakeup(&shm->pair.out);
    return is_ready(shm, wants_writable);
}
