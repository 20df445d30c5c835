/* A retained value is kept only by the node where it was published. So a subscription to exported names also
 * gets a *remote snapshot* from each other node: when it begins, and again whenever that node comes up.
 *
 * The bridge fetches a remote snapshot a page at a time. The values join what the subscriber's catch-up holds
 * (catch_up.h), and the next page is due once they are all in its mailbox. Posts never wait for a page, so
 * they can pass the values that they replace. Therefore, until its last remote snapshot has ended, a
 * subscription remembers the names for which it has *seen* a retaining publish or a value. A page's value is
 * left out if the subscription has seen that value or a newer one, or if this node retains a newer one.
 *
 * The other node sends each page in order with its posts, and after those that the page reflects. So a post
 * that follows a value is newer than it. */
#pragma once

#include "daemon/topic/retained_page.h"
#include "daemon/topic/subscription.h"

enum { QUERIES_IN_FLIGHT = 8 }; /* the most pages that one node is asked for at a time */

/* Another node, as a source of retained values. The fields are under the exchange's lock. */
struct value_source {
    struct actor *peer; /* is woken when a query is due, and is the sender of the values */
    struct list link;   /* in the exchange's `value_sources` */
    struct list due, asked, awaiting_room, postponed; /* its remote snapshots, by their states */
    unsigned asked_count;
    uint64_t last_query;
};

/* A publish with `retain` that the exchange has accepted. */
struct seen_publish {
    uint64_t serial;
    uint64_t sender;        /* an actor's id */
    uint64_t remote_serial; /* if that is a peer: the serial that the publish had on its node */
};

/* These need the exchange's lock. */

/* The subscription has just got its subscriber. Returns false if out of memory. */
bool remote_snapshots_begin(struct exchange *exchange, struct subscription *subscription);

/* Call this before the subscription leaves its subscriber. */
void remote_snapshots_cancel(struct subscription *subscription);

/* Call this when the exchange accepts a publish with `retain`, from this node or another. */
void remote_snapshots_note_publish(struct matches matches, uint64_t name_hash,
                                   const struct seen_publish *publish);

/* The subscriber's catch-up holds no more values. */
void remote_snapshots_on_room(struct subscriber *subscriber);

/* The rest are for the bridge, and take the exchange's lock themselves. */

/* A node has come up, or has gone down. The first begins a remote snapshot for every subscription. */
void value_source_open(struct value_source *source, struct actor *peer);
void value_source_close(struct value_source *source);

/* Makes the queries due again whose pages failed, or found their subscribers short of memory. */
void value_source_retry(struct value_source *source);

struct remote_query {
    uint64_t serial;
    char pattern[NAME_LIMIT + 1], after[NAME_LIMIT + 1];
};

/* Takes the next query to send. Returns false if none is due, or QUERIES_IN_FLIGHT are unanswered. */
bool value_source_take_query(struct value_source *source, struct remote_query *out);

enum row_check {
    ROW_ACCEPTED,
    ROW_NOT_EXPORTED,
    ROW_REFUSED, /* this node cannot take its value, so the subscription misses that */
};

enum page_end { PAGE_IS_LAST, PAGE_HAS_NEXT, PAGE_FAILED };

/* These handle the answer to a query: each row, which has a valid name, and then the end. They return false
 * if no query with this serial is in flight. */
bool value_source_add_row(struct value_source *source, uint64_t serial, const struct retained_row *row,
                          enum row_check check);
bool value_source_end_page(struct value_source *source, uint64_t serial, enum page_end end);
