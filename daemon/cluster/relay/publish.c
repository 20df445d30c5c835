#include "daemon/cluster/relay/publish.h"

#include "daemon/topic/capture.h"
#include "daemon/topic/misses.h"
#include "daemon/topic/publish.h"

#include <stdio.h>
#include <sys/param.h>

bool publish_write_misses(struct peer_node *peer, const struct message *message) {
    if (!message->missed)
        return false;
    peer_write(peer, &(struct wire_record){.kind = RECORD_MISSED,
                                           .text = message_name(message),
                                           .text_size = message->name_size,
                                           .number = message->missed});
    return !message->sender.id;
}

/* The peer never waits, since one slow name would hold up all that its node sends. */
void publish_deliver(struct peer_node *peer, const struct wire_record *record, const struct fault *refusal) {
    struct send send = {.to = {.name = record->text, .name_size = record->text_size},
                        .value = record->value,
                        .is_local_only = true,
                        .if_full = IF_FULL_FAIL};
    struct fault fault;
    if (name_check(record->text, record->text_size, &fault) ||
        !bridge_exports(peer->bridge, record->text, record->text_size) ||
        (!refusal && !publish_from_node(&peer->actor, &send, record->number, &fault)))
        return;
    struct exchange *exchange = peer->actor.broker->exchange;
    misses_add_to_all(exchange, record->text, record->text_size, 1);
    captures_report_refused(exchange, record->text, record->text_size, (refusal ? refusal : &fault)->text);
}

bool publish_on_missed(struct peer_node *peer, const struct wire_record *record) {
    struct exchange *exchange = peer->actor.broker->exchange;
    uint64_t count = MIN(record->number, UINT32_MAX);
    char pattern[NAME_LIMIT + 1];
    struct fault cause;
    if (!count || name_check_pattern(record->text, record->text_size, &cause))
        return false;
    snprintf(pattern, sizeof pattern, "%.*s", (int)record->text_size, record->text);
    fault_format(&cause, ISO_E_FULL, "the mailbox for this node was full on node \"%s\"", peer->remote.node);
    misses_add_to_topic(exchange, pattern, count);
    captures_report_missed(exchange, pattern, count, cause.text);
    return true;
}
