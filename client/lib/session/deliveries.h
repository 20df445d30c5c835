/* The client's account of one connection's deliveries, which the daemon numbers from 1.
 *
 * The program receives deliveries in the order of their numbers. So one number, `last_received`, divides
 * those that it has seen from those that may be returned to the daemon. */
#pragma once

#include "client/lib/frame/output.h"
#include "client/lib/isoport.h"

/* A zeroed struct is right for a new connection. */
struct deliveries {
    uint64_t count, last_received;
    uint64_t last_started; /* the call whose Start frame was written last */
    /* A bit for each port that has joined a pool with a concurrency. Ports can share a bit, and a bit is
     * never cleared: a wrong guess only costs a write for each post. */
    uint64_t bounded_ports;
    /* The ids of the ports whose deliveries were returned, until the daemon has answered their `close`. */
    struct buffer returned_ports;
};

/* Forgets everything, and leaves the struct zeroed. */
void deliveries_clear(struct deliveries *deliveries);

static inline void deliveries_mark_bounded(struct deliveries *deliveries, iso_port port) {
    deliveries->bounded_ports |= UINT64_C(1) << port % 64;
}

/* Returns true if a pool may be waiting for this port's reports. */
static inline bool deliveries_are_bounded(const struct deliveries *deliveries, iso_port port) {
    return deliveries->bounded_ports >> port % 64 & 1;
}

/* These queue the frame that returns what the program has not received. They return false, and change
 * nothing, if out of memory. The frame of the second must be the connection's last. */
bool deliveries_return_port(struct deliveries *deliveries, struct frame_writer *output, iso_port port);
bool deliveries_return_all(const struct deliveries *deliveries, struct frame_writer *output);

/* Queues a Start frame. Returns false if out of memory. */
bool deliveries_queue_start(struct frame_writer *output, uint64_t number);

/* Returns true if a delivery to this port has gone back to the daemon, so that it must be dropped. */
bool deliveries_were_returned(const struct deliveries *deliveries, iso_port port);

/* No more deliveries are on their way to the port of the latest deliveries_return_port. */
void deliveries_end_return(struct deliveries *deliveries);
