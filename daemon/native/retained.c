#include "daemon/native/retained.h"

#include "daemon/topic/retained_page.h"

struct retained_ticket {
    struct ticket ticket; /* first, since freeing that frees this */
    uint64_t count;
    char pattern[];
};

/* A page has one row when it is read, so that each value is an event, before which the isolate can pause. */
static int ask_for_page(isom_self *self, const struct retained_ticket *walk,
                        const struct retained_page *previous, struct request **out, struct fault *fault) {
    bool clears = walk->ticket.kind == TICKET_CLEAR_RETAINED;
    struct retained_query query = {walk->pattern,       strlen(walk->pattern), previous->next,
                                   previous->next_size, .clears = clears,      .wants_one_row = !clears};
    return retained_query_begin(self_actor(self), &query, out, fault);
}

static int start(isom_self *self, enum ticket_kind kind, const char *pattern, struct callback callback,
                 isom_ticket *out) {
    pattern = pattern ? pattern : "";
    size_t size = strlen(pattern);
    int error = check_handler(callback.function);
    if (error || (error = name_check_pattern(pattern, size, &this_event.fault)))
        return error;
    struct ticket *ticket = ticket_new_sized(self, callback, sizeof(struct retained_ticket) + size + 1);
    if (!ticket)
        return ISO_E_LIMIT;
    struct retained_ticket *walk = container_of(ticket, struct retained_ticket, ticket);
    memcpy(walk->pattern, pattern, size + 1);
    ticket->kind = kind;
    ticket->serves_message = this_event.serves_message;
    struct request *request;
    error = ask_for_page(self, walk, &(struct retained_page){0}, &request, &this_event.fault);
    if (error)
        isom_free(self, ticket);
    else
        ticket_issue(self, ticket, request, out);
    return error;
}

int isom_retained(isom_self *self, const char *pattern, isom_handler *handler, void *context,
                  isom_ticket *out) {
    return start(self, TICKET_READ_RETAINED, pattern, (struct callback){handler, context}, out);
}

int isom_clear_retained(isom_self *self, const char *pattern, isom_handler *handler, void *context,
                        isom_ticket *out) {
    return start(self, TICKET_CLEAR_RETAINED, pattern, (struct callback){handler, context}, out);
}

/* After a last page that has a value, a timer of 0 gives the last event. */
enum retained_step retained_advance(isom_self *self, struct ticket *ticket, isom_event *event,
                                    struct value *value, struct fault *fault) {
    struct retained_ticket *walk = container_of(ticket, struct retained_ticket, ticket);
    const struct request *request = ticket->request;
    struct retained_page page = {0};
    fault->code = 0;
    if (request->error)
        request_explain(request, fault);
    else if (request->kind != REQUEST_TIMER)
        page = retained_page_of(request);
    struct retained_row row;
    bool has_value = ticket->kind == TICKET_READ_RETAINED && retained_page_take_row(&page, &row);
    walk->count += page.cleared;
    event->count = walk->count;
    *value = VALUE_NIL;
    struct request *next;
    if ((!has_value && !page.next) || (page.next ? ask_for_page(self, walk, &page, &next, fault)
                                                 : request_timer(self_actor(self), 0, &next, fault)))
        return RETAINED_LAST_EVENT;
    ticket->request = next;
    next->tag = (uintptr_t)ticket;
    if (!has_value)
        return RETAINED_NO_EVENT;
    event->count = ++walk->count;
    event->name = row.name;
    event->name_size = row.name_size;
    event->retained = true;
    event->published_ms = row.published_ms;
    *value = row.value;
    return RETAINED_NEXT_VALUE;
}
