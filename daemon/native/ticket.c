#include "daemon/native/ticket.h"

#include "daemon/native/memory.h"

#include <inttypes.h>

/* Nothing else bounds the number of timers, so a ticket's request counts against the memory limit too. */
struct ticket *ticket_new_sized(isom_self *self, struct callback callback, size_t size) {
    struct ticket *ticket = memory_alloc(self, size, sizeof(struct request));
    if (ticket)
        ticket->callback = callback;
    return ticket;
}

struct ticket *ticket_new(isom_self *self, struct callback callback) {
    return ticket_new_sized(self, callback, sizeof(struct ticket));
}

void ticket_add(isom_self *self, struct ticket *ticket) {
    self->message_calls += ticket->serves_message;
    relaxed_store(&self->isolate->is_following_up, self->message_calls > 0);
    table_add(&self->tickets, &ticket->entry, hash_id(ticket->number));
}

void ticket_issue(isom_self *self, struct ticket *ticket, struct request *request, isom_ticket *out) {
    ticket->number = ++self->last_ticket;
    ticket->request = request;
    request->tag = (uintptr_t)ticket;
    ticket_add(self, ticket);
    if (out)
        *out = ticket->number;
}

struct ticket *ticket_find(isom_self *self, isom_ticket number) {
    return table_get(&self->tickets, hash_id(number), struct ticket, entry);
}

void ticket_free(isom_self *self, struct ticket *ticket) {
    self->message_calls -= ticket->serves_message;
    relaxed_store(&self->isolate->is_following_up, self->message_calls > 0);
    table_remove(&self->tickets, &ticket->entry);
    isom_free(self, ticket);
}

int ticket_complete(isom_self *self, struct ticket *ticket) {
    int error = 0;
    if (ticket->period) {
        uint64_t now = clock_now(), late = (now - ticket->request->deadline.key) % ticket->period;
        error =
            request_timer(self_actor(self), now - late + ticket->period, &ticket->request, &this_event.fault);
    }
    if (ticket->period && !error)
        ticket->request->tag = (uintptr_t)ticket;
    else
        ticket_free(self, ticket);
    return error;
}

bool isom_cancel(isom_self *self, isom_ticket number) {
    struct ticket *ticket = ticket_find(self, number);
    if (!ticket || !ticket->callback.function)
        return false;
    request_finish(ticket->request);
    ticket_free(self, ticket);
    return true;
}

void ticket_cancel_all(isom_self *self) {
    struct table_entry *entry;
    for (uint64_t hash = 0; (entry = table_seek(&self->tickets, hash));) {
        hash = entry->hash + 1;
        isom_cancel(self, container_of(entry, struct ticket, entry)->number);
    }
}

static int start_timer(isom_self *self, int64_t delay_ms, bool is_periodic, struct callback callback,
                       isom_ticket *out) {
    int error = check_handler(callback.function);
    if (error)
        return error;
    struct ticket *ticket = ticket_new(self, callback);
    if (!ticket)
        return ISO_E_LIMIT;
    struct request *request;
    error = request_timer(self_actor(self), delay_ms > 0 ? deadline_after(clock_now(), delay_ms) : 0,
                          &request, &this_event.fault);
    if (error) {
        isom_free(self, ticket);
        return error;
    }
    ticket->period = is_periodic ? (uint64_t)delay_ms * MILLISECOND : 0;
    ticket_issue(self, ticket, request, out);
    return 0;
}

int isom_timer(isom_self *self, int64_t delay_ms, isom_handler *handler, void *context, isom_ticket *out) {
    return start_timer(self, delay_ms, false, (struct callback){handler, context}, out);
}

int isom_periodic(isom_self *self, int64_t period_ms, isom_handler *handler, void *context,
                  isom_ticket *out) {
    if (period_ms < 1)
        return refuse_argument("a period is 1 ms or more, not %" PRId64, period_ms);
    return start_timer(self, period_ms, true, (struct callback){handler, context}, out);
}
