/* Fetches retained values from another node, a page at a time, and answers that node's queries. The module
 * daemon/topic/remote_snapshot.h decides what to ask for, and what becomes of the values.
 *
 * A query follows the announcement of its pattern, so each later publish crosses by itself. A page is a
 * result in the peer's mailbox, so it keeps its place among those publishes. */
#pragma once

#include "daemon/cluster/state/peer.h"

/* Sends the queries that are due. */
void retained_send_queries(struct peer_node *peer);

/* These handle RECORD_QUERY, RECORD_VALUE and RECORD_PAGE_END. False means a breach of the protocol.
 * `value_error` is NULL, or why the record's value is refused. */
bool retained_on_query(struct peer_node *peer, const struct wire_record *record);
bool retained_on_value(struct peer_node *peer, const struct wire_record *record,
                       const struct fault *value_error);
bool retained_on_page_end(struct peer_node *peer, const struct wire_record *record);

/* Sends the result if it is a page for the node, and returns whether it is one. */
bool retained_send_page(struct peer_node *peer, const struct request *request);
