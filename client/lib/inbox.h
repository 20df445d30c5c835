/* The messages that have been read and are waiting for iso_receive, oldest first. A zeroed inbox is empty. */
#pragma once

#include "client/lib/message.h"

struct inbox {
    iso_message *first, *last;
    size_t size; /* in bytes */
};

static inline void inbox_push(struct inbox *inbox, iso_message *message) {
    *(inbox->first ? &inbox->last->next : &inbox->first) = message;
    inbox->last = message;
    inbox->size += message_cost(message);
}

/* Takes the message after `previous`, or the first if that is NULL. There must be one. */
static inline iso_message *inbox_take(struct inbox *inbox, iso_message *previous) {
    iso_message **place = previous ? &previous->next : &inbox->first;
    iso_message *message = *place;
    *place = message->next;
    if (!message->next)
        inbox->last = previous;
    inbox->size -= message_cost(message);
    return message;
}

/* NULL if that result is not here. */
iso_message *inbox_take_result(struct inbox *inbox, iso_ticket ticket);

/* Frees the deliveries to a port that has closed. */
void inbox_drop_port(struct inbox *inbox, iso_port port);

void inbox_deinit(struct inbox *inbox);
