#include "daemon/cluster/relay/retained.h"

#include "daemon/cluster/relay/topic.h"

#include <stdio.h>
#include <sys/param.h>

/* All the pages in flight take half of a mailbox, on either node, and leave the rest for publishes. */
static size_t page_size(const struct peer_node *peer) {
    return (size_t)(peer->actor.broker->limits.mailbox_size / 2 / QUERIES_IN_FLIGHT);
}

/* Asking */

void retained_send_queries(struct peer_node *peer) {
    struct remote_query query;
    char text[sizeof query.pattern + sizeof query.after];
    while (peer->state == PEER_UP && value_source_take_query(&peer->value_source, &query)) {
        topic_ensure_announced(peer->bridge, query.pattern);
        int size = snprintf(text, sizeof text, "%s %s", query.pattern, query.after);
        peer_write(peer, &(struct wire_record){.kind = RECORD_QUERY,
                                               .serial = query.serial,
                                               .text = text,
                                               .text_size = (size_t)size,
                                               .number = page_size(peer)});
    }
}

bool retained_on_value(struct peer_node *peer, const struct wire_record *record,
                       const struct fault *value_error) {
    struct retained_row row = {record->text, record->text_size, record->number, record->value, record->port};
    struct fault fault;
    if (name_check(row.name, row.name_size, &fault))
        return false;
    size_t cost = sizeof(struct message) + row.name_size + row.value.size;
    bool is_refused = value_error || check_durable_value(row.value, &fault) ||
                      cost > peer->actor.broker->limits.mailbox_size;
    enum row_check check = !bridge_exports(peer->bridge, row.name, row.name_size) ? ROW_NOT_EXPORTED
                           : is_refused                                           ? ROW_REFUSED
                                                                                  : ROW_ACCEPTED;
    return value_source_add_row(&peer->value_source, record->serial, &row, check);
}

bool retained_on_page_end(struct peer_node *peer, const struct wire_record *record) {
    enum page_end end = record->error ? PAGE_FAILED : record->number ? PAGE_HAS_NEXT : PAGE_IS_LAST;
    if (!value_source_end_page(&peer->value_source, record->serial, end))
        return false;
    if (record->error)
        log_rate_limited(&peer->bridge->log,
                         "node \"%s\" could not send retained values, and will be asked again: %.*s",
                         peer->remote.node, (int)record->text_size, record->text);
    retained_send_queries(peer);
    return true;
}

/* Answering */

/* Returns the place in the peer's `pages` that has this request, which may be NULL. */
static struct request **find_page(struct peer_node *peer, const struct request *request) {
    for (size_t index = 0; index < QUERIES_IN_FLIGHT; index++)
        if (peer->pages[index] == request)
            return &peer->pages[index];
    return NULL;
}

bool retained_on_query(struct peer_node *peer, const struct wire_record *record) {
    const char *space = memchr(record->text, ' ', record->text_size);
    struct request **place = find_page(peer, NULL), *request;
    if (!space || !place)
        return false;
    size_t pattern_size = (size_t)(space - record->text);
    struct retained_query query = {.pattern = record->text,
                                   .pattern_size = pattern_size,
                                   .after = space + 1,
                                   .after_size = record->text_size - pattern_size - 1,
                                   .page_size = (size_t)MAX(MIN(record->number, page_size(peer)), 1),
                                   .is_for_node = true};
    struct fault fault;
    if (retained_query_begin(&peer->actor, &query, &request, &fault)) {
        peer_write_error(peer, RECORD_PAGE_END, record->serial, &fault);
    } else {
        request->tag = record->serial;
        *place = request;
    }
    return true;
}

bool retained_send_page(struct peer_node *peer, const struct request *request) {
    struct request **place = find_page(peer, request);
    if (!place)
        return false;
    *place = NULL;
    if (request->error) {
        struct fault fault;
        request_explain(request, &fault);
        peer_write_error(peer, RECORD_PAGE_END, request->tag, &fault);
        return true;
    }
    struct retained_page page = retained_page_of(request);
    for (struct retained_row row; retained_page_take_row(&page, &row);)
        peer_write(peer, &(struct wire_record){.kind = RECORD_VALUE,
                                               .serial = request->tag,
                                               .port = row.serial,
                                               .text = row.name,
                                               .text_size = row.name_size,
                                               .number = row.published_ms,
                                               .value = row.value});
    peer_write(peer, &(struct wire_record){
                         .kind = RECORD_PAGE_END, .serial = request->tag, .number = page.next != NULL});
    return true;
}
