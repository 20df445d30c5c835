/* The queue of messages that have been read and wait for iso_receive. A zeroed inbox is empty. */
#pragma once

#include "client/lib/frame/message.h"

struct client_inbox {
    iso_message *first, *last;
    size_t size; /* in bytes */
};

static inline void inbox_push(struct client_inbox *inbox, iso_message *message) {
    *(inbox->first ? &inbox->last->next : &inbox->first) = message;
    message->previous = inbox->last;
    inbox->last = message;
    inbox->size += message_cost(message);
}

static inline void inbox_push_front(struct client_inbox *inbox, iso_message *message) {
    *(inbox->first ? &inbox->first->previous : &inbox->last) = message;
    message->next = inbox->first;
    message->previous = NULL;
    inbox->first = message;
    inbox->size += message_cost(message);
}

/* Removes and returns `message`, which must be in the inbox. */
static inline iso_message *inbox_take(struct client_inbox *inbox, iso_message *message) {
    *(message == inbox->first ? &inbox->first : &message->previous->next) = message->next;
    *(message->next ? &message->next->previous : &inbox->last) = message->previous;
    inbox->size -= message_cost(message);
    return message;
}

/* Removes and returns the result for `ticket`, or returns NULL. */
static inline iso_message *inbox_take_result(struct client_inbox *inbox, iso_ticket ticket) {
    for (iso_message *at = inbox->first; at; at = at->next)
        if (at->kind == ISO_RESULT && at->id == ticket)
            return inbox_take(inbox, at);
    return NULL;
}

/* Frees a message that the program has not seen, and so does not report it as finished or failed. */
static inline void inbox_discard(iso_message *message) {
    message_detach(message);
    iso_message_free(message);
}

/* Frees the deliveries to a port that is closing. */
static inline void inbox_drop_port(struct client_inbox *inbox, iso_port port) {
    for (iso_message *at = inbox->first, *next; at; at = next) {
        next = at->next;
        if ((at->kind == ISO_POST || at->kind == ISO_CALL) && at->port == port)
            inbox_discard(inbox_take(inbox, at));
    }
}

/* Frees the jobs, whose connection has been lost. The daemon gives each of them to a worker again. */
static inline void inbox_drop_jobs(struct client_inbox *inbox) {
    for (iso_message *at = inbox->first, *next; at; at = next) {
        next = at->next;
        if (at->job)
            inbox_discard(inbox_take(inbox, at));
    }
}

static inline void inbox_deinit(struct client_inbox *inbox) {
    while (inbox->first)
        inbox_discard(inbox_take(inbox, inbox->first));
}
