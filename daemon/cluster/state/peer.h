/* A peer is the actor that represents another node. It holds the state of the session (session.h). */
#pragma once

#include "daemon/cluster/state/bridge.h"
#include "daemon/cluster/wire/byte_stream.h"
#include "daemon/topic/remote_snapshot.h"

enum peer_state {
    PEER_JOINING, /* there has been no session yet, and messages for the node wait for one */
    PEER_UP,
    PEER_DOWN,
};

struct peer_node {
    struct actor actor;
    struct port *port; /* gets the messages for the node, and the notifications of the node's watches */
    struct bridge *bridge;
    struct table_entry entry;
    struct list link, flush_link; /* in the bridge's `peers` and `to_flush` */

    struct daemon_id remote; /* its incarnation is 0 until the node is heard from */
    enum peer_state state;
    bool was_logged_down;
    uint64_t session, remote_session; /* the two halves of the session's id */
    uint64_t silent_heartbeats, round_trip;
    uint64_t new_incarnation, new_incarnation_since; /* from a hello that does not match `remote` */
    unsigned duplicate_ttl; /* set whenever a daemon with this node's name says that it is on standby */
    unsigned offer_ttl;     /* how long the latest offer of a session may still be answered */
    struct other_version other_version;
    struct traffic traffic;

    struct byte_stream stream;
    uint64_t acked_offset, reported_gaps; /* the `received` and `gaps` of the last packet that was sent */
    uint64_t ping, pong;                  /* for the next packet */
    bool must_send_packet;                /* even if the stream has no new bytes */
    size_t charged_bytes;                 /* what the buffers and `unconfirmed_bytes` are charged as */

    /* From this node to that one. A message is *in transit* until the node first says anything about it. */
    struct list name_routes, port_routes;
    size_t route_count, port_route_count;
    uint64_t last_serial;
    struct list in_transit;                     /* oldest first; each message's `context` is its serial */
    size_t in_transit_bytes, unconfirmed_bytes; /* unconfirmed_bytes includes `blocked` */
    struct table blocked, unanswered;           /* of struct pending (relay/outgoing.c), by serial */
    struct list pending;                        /* the entries of both tables, oldest first */
    struct list unsent_jobs;                    /* for the jobs in its mailbox (relay/jobs.c) */
    bool is_stalled;                            /* it takes only send outcomes until the node catches up */

    /* From that node to this one. */
    uint64_t received_serial, acked_serial; /* of the last message, and of the last RECORD_ACCEPTED */
    struct list blocked_sends;              /* the node's messages that wait for room here */
    size_t blocked_bytes;                   /* of those */
    struct request *progress_timer;         /* runs while there are any */
    bool had_no_room_for_port;              /* a RECORD_PORT failed, so the next value must be refused */
    struct table topics;                    /* the node's interest (relay/topic.h) */
    bool has_unjoined_topics;               /* it could not join one of them here, and will try again */

    /* The node's calls that are open here (relay/incoming_calls.h). */
    struct list calls;
    struct table calls_by_serial;
    struct list ready_streams; /* those that may have parts to send, in the order of their turns */
    uint64_t parts_end;        /* the offset in `stream` at which the latest of those turns ended */

    /* Retained values (relay/retained.h). */
    struct value_source value_source;         /* open while the peer is up */
    struct request *pages[QUERIES_IN_FLIGHT]; /* for the node's queries; NULL if not in use */
};

struct peer_node *peer_find(struct bridge *bridge, const char *node);

/* Finds or creates the peer. Unless the node `was_heard` from, this fails once half the allowed
 * peers exist. */
int peer_open(struct bridge *bridge, const char *node, bool was_heard, struct peer_node **out,
              struct fault *fault);

/* peer_open for a daemon that has sent a hello or a packet. On failure it logs, and returns NULL. */
struct peer_node *peer_open_heard(struct bridge *bridge, const struct daemon_id *from);

/* peer_open for a send or a lookup. Unless the caller `will_wait`, a node that is down is unreachable. */
int peer_open_for_send(struct bridge *bridge, const char *node, bool will_wait, struct peer_node **out,
                       struct fault *fault);

/* Sets and returns ISO_E_UNREACHABLE. `why` follows "it", as in "is down", unless the cause is local or is
 * the node's version. */
int peer_explain_unreachable(struct bridge *bridge, const char *node, const char *why, struct fault *fault);

/* Makes flush_and_unlock (session.h) send whatever the peer has to send. */
void peer_request_flush(struct peer_node *peer);

/* Each of these requests a flush. The first two append a record to the stream, if the peer is up. */
void peer_write(struct peer_node *peer, const struct wire_record *record);
void peer_write_error(struct peer_node *peer, enum record_kind kind, uint64_t serial,
                      const struct fault *fault);
void peer_ping(struct peer_node *peer);
