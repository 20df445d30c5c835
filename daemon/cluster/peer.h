/* Another node: its actor, and the session with it. A session lasts until either side gives up on the
 * other, and nothing is lost within one. All of this needs the bridge's lock. */
#pragma once

#include "daemon/cluster/bridge.h"
#include "daemon/cluster/stream.h"

enum { MOST_PEERS = 1024 };

enum peer_state {
    PEER_JOINING, /* there has been no session yet, and what is sent waits for one */
    PEER_UP,
    PEER_DOWN,
};

struct peer {
    struct actor actor;
    struct port *port; /* gets what is to be sent, and the notices of the ports that the node watches */
    struct bridge *bridge;
    struct table_entry entry;
    struct list link, stirred_link;

    struct origin far; /* its incarnation is 0 until it is heard from */
    enum peer_state state;
    bool was_missed; /* the log has said that it is down */
    uint64_t session, far_session;
    uint64_t silent_beats, round_trip;
    uint64_t rival, rival_beat; /* another incarnation that has said hello, and when it first did */
    unsigned twin_beats;
    unsigned offer_beats; /* how many more beats our latest offer of a session waits for its answer */
    struct traffic traffic;

    struct stream stream;
    uint64_t told_received, told_gaps, ping, pong; /* what the last packet said; what the next is to */
    bool owes_packet;
    size_t booked; /* in the account */

    /* What goes out. */
    struct list name_routes, port_routes;
    size_t route_count, port_route_count;
    uint64_t last_serial;
    struct list unsettled;              /* messages, oldest first, each with its serial as its context */
    size_t unsettled_bytes, kept_bytes; /* the second counts those that are held too */
    struct table held, awaited;         /* of struct pending */
    struct list pending;
    bool is_stalled; /* it takes no mail until the node has caught up */

    /* What comes in. */
    uint64_t taken_serial, told_serial;
    size_t waiting_bytes; /* of the node's messages that wait for room here */
    bool lacks_ports;     /* the next value holds a port that has no route */
    struct table topics;  /* that have subscribers there */
    bool has_unjoined_topics;
};

static inline struct peer *peer_of(struct list *link) {
    return container_of(link, struct peer, link);
}

struct peer *peer_find(struct bridge *bridge, const char *node);

/* Finds or makes it. Those that have not been heard from get only half of the places. */
int peer_open(struct bridge *bridge, const char *node, bool was_heard, struct peer **out,
              struct fault *fault);

/* For one who wants to send to it: ISO_E_UNREACHABLE if it is down, unless they will wait. */
int peer_reach(struct bridge *bridge, const char *node, bool will_wait, struct peer **out,
               struct fault *fault);

void peer_begin_session(struct peer *peer, uint64_t far_session);

/* Fails all that is under way. `why` follows "it", as in "has restarted". */
void peer_end_session(struct peer *peer, const char *why, enum log_priority priority);

/* For one that is down: closes its routes and its actor. */
void peer_forget(struct peer *peer);

/* Appends a record to its stream, if it is up. */
void peer_write(struct peer *peer, const struct record *record);

/* Has peer_transmit called by bridge_unlock. */
void peer_stir(struct peer *peer);
void peer_transmit(struct peer *peer);

/* Sends a packet, unless the node knows of all that has come from it. */
void peer_send_receipts(struct peer *peer);

/* Asks the node for a session, or agrees to one. `echo` is the node's half of its id, or 0. */
void peer_send_offer(struct peer *peer, uint64_t echo);

/* Whether anything has yet to be confirmed by the node. */
bool peer_is_sending(struct peer *peer);
