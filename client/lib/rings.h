/* The shared-memory half of a transport. Each direction switches to its ring on its own, and the socket then
 * carries only bells and the hang-up. Whoever holds the link's lock writes; the rest is the client's. */
#pragma once

#include "proto/ring.h"
#include "proto/spin_budget.h"

struct rings {
    struct ring_pair pair;
    bool reading, writing;
    bool has_ended;        /* the daemon has hung up, and what is in the ring is the last */
    bool is_dense;         /* the last wait was short */
    uint64_t last_checked; /* that the daemon is there; the writer's */
    struct spin_budget spin_budget;
};

/* As transport_write and transport_read. With `stays_armed`, whatever comes after the read rings the bell. */
ssize_t rings_write(struct rings *rings, int socket, const struct iovec *parts, size_t count);
ssize_t rings_read(struct rings *rings, int socket, void *bytes, size_t size, bool stays_armed);

/* Polls for a short while, if that has been paying. True if there is input or, if asked, room. */
bool rings_poll(struct rings *rings, bool for_room, uint64_t began);

/* Asks for the bell. True if there is no need to wait for it. */
bool rings_arm(struct rings *rings, bool for_room);

/* True if there were any. */
bool rings_hear_bells(struct rings *rings, int socket);
