#include "client/lib/gap.h"

#include "client/lib/message.h"

#include <stdlib.h>

static int compare_changes(const void *left, const void *right) {
    iso_port first = ((const iso_port_change *)left)->before;
    iso_port second = ((const iso_port_change *)right)->before;
    return (first > second) - (first < second);
}

static const char *put_text(char **cursor, const char *text) {
    const char *start = *cursor;
    *cursor = mempcpy(*cursor, text, strlen(text) + 1);
    return start;
}

iso_message *gap_message_new(iso_gap summary, const struct holdings *holdings) {
    size_t text_size = strlen(summary.reason) + 1;
    summary.port_count += list_length(&holdings->ports);
    list_each (link, &holdings->claims) {
        const struct claim *claim = claim_of(link);
        if (claim->refusal && claim->name) {
            summary.lost_name_count++;
            text_size += strlen(claim->name) + 1 + strlen(claim->refusal->text) + 1;
        } else if (claim->refusal) {
            summary.lost_watches++;
        }
    }
    size_t size = sizeof summary + summary.port_count * sizeof(iso_port_change) +
                  summary.lost_name_count * sizeof(iso_lost_name) + text_size;
    iso_message *message = size <= UINT32_MAX ? message_new((uint32_t)size) : NULL;
    if (!message)
        return NULL;

    iso_gap *gap = (iso_gap *)message->frame;
    iso_port_change *changes = (iso_port_change *)(gap + 1), *change = changes;
    iso_lost_name *lost = (iso_lost_name *)(changes + summary.port_count);
    char *text = (char *)(lost + summary.lost_name_count);
    *gap = summary;
    gap->reason = put_text(&text, summary.reason);
    gap->ports = changes;
    gap->lost_names = lost;
    list_each (link, &holdings->ports) {
        const struct held_port *port = held_port_of(link);
        *change++ = (iso_port_change){port->id, port->reopened_as};
    }
    qsort(changes, summary.port_count, sizeof *changes, compare_changes);
    list_each (link, &holdings->claims) {
        const struct claim *claim = claim_of(link);
        if (!claim->refusal || !claim->name)
            continue;
        *lost = (iso_lost_name){.port = claim->port->reopened_as, .code = claim->refusal->status};
        lost->name = put_text(&text, claim->name);
        lost->error = put_text(&text, claim->refusal->text);
        lost++;
    }
    message->kind = ISO_RECONNECTED;
    message->data = (const uint8_t *)"\xc0";
    message->size = 1;
    return message;
}

const iso_gap *iso_message_gap(const iso_message *message) {
    return message->kind == ISO_RECONNECTED ? (const iso_gap *)message->frame : NULL;
}

iso_port iso_gap_port(const iso_gap *gap, iso_port before) {
    const iso_port_change *change = bsearch(&(iso_port_change){.before = before}, gap->ports, gap->port_count,
                                            sizeof *gap->ports, compare_changes);
    return change ? change->after : before;
}
