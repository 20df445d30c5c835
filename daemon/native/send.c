/* A module's posts, calls and prints. C cannot be suspended, so where Lua would wait for room the event goes
 * on, and core holds the isolate afterwards until every blocked is back. */
#include "daemon/delivery/lifecycle.h"
#include "daemon/isolate/console.h"
#include "daemon/native/ticket.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool may_set_aside(const isom_self *self) {
    return self->set_aside_bytes < self_handler(self)->broker->limits.mailbox_size;
}

static int refuse_to_set_aside(const isom_self *self) {
    return fault_set(&running.fault, ISO_E_FULL,
                     "there is no room, and this event has set aside all that it may (limit mailbox_size, "
                     "%" PRIu64 " bytes); return when isom_should_yield says so, and go on from a timer",
                     self_handler(self)->broker->limits.mailbox_size);
}

/* The receiver may have taken the message already, so its cost is worked out from its size. */
static int note_outcome(isom_self *self, int error, struct blocked_send *waiting, size_t size) {
    if (error)
        return error == ISO_E_FULL && !may_set_aside(self) ? refuse_to_set_aside(self) : error;
    if (waiting) {
        waiting->sender_cost = (uint32_t)(sizeof *waiting + sizeof(struct message) + size);
        self->set_aside_bytes += waiting->sender_cost;
    }
    return 0;
}

static int prepare(isom_self *self, isom_address to, const void *data, size_t size, int timeout_ms,
                   struct send *send) {
    *send = (struct send){.to = {to.port, to.name, to.name ? strlen(to.name) : 0},
                          .timeout_ms = timeout_ms,
                          .if_full = may_set_aside(self) ? IF_FULL_WAIT : IF_FULL_FAIL};
    int error = check_timeout(timeout_ms);
    return error ? error : accept_value(data, size, &send->value);
}

int isom_post_with(isom_self *self, isom_address to, const void *data, size_t size, unsigned flags,
                   int timeout_ms, iso_port bounce) {
    struct send send;
    int error = prepare(self, to, data, size, timeout_ms, &send);
    if (!error)
        error = check_flags(flags, ISOM_OPTIONAL);
    if (!error && bounce)
        error = port_find_own(self_handler(self), bounce, &(struct port *){NULL}, &running.fault);
    if (error)
        return error;
    send.bounce = bounce;
    send.optional = flags & ISOM_OPTIONAL;
    struct blocked_send *waiting;
    error = send_post(self_handler(self), &send, &waiting, &running.fault);
    return note_outcome(self, error, waiting, send.value.size);
}

int isom_post(isom_self *self, isom_address to, const void *data, size_t size) {
    return isom_post_with(self, to, data, size, 0, ISOM_DEFAULT, 0);
}

void isom_on_refused(isom_self *self, isom_handler *handler, void *context) {
    self->on_refused = (struct callback){handler, context};
}

int isom_call(isom_self *self, isom_address to, const void *data, size_t size, int timeout_ms,
              isom_handler *handler, void *context, isom_ticket *out) {
    struct send send;
    int error = prepare(self, to, data, size, timeout_ms, &send);
    if (error || (error = check_handler(handler)))
        return error;
    struct ticket *ticket = ticket_new(self, (struct callback){handler, context});
    if (!ticket)
        return ISO_E_LIMIT;
    ticket->is_owed = running.is_owed;
    struct request *request;
    struct blocked_send *waiting;
    error = send_call(self_handler(self), &send, &request, &waiting, &running.fault);
    if (error)
        isom_free(self, ticket);
    else
        ticket_issue(self, ticket, request, out);
    return note_outcome(self, error, waiting, send.value.size);
}

int isom_print(isom_self *self, const char *format, ...) {
    /* Core would let the line jump the queue. */
    if (self->isolate->console_port && !may_set_aside(self))
        return refuse_to_set_aside(self);
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (size < 0)
        return fault_no_memory(&running.fault);
    struct blocked_send *waiting;
    int error = console_print(self->isolate, line, (size_t)size, true, &waiting, &running.fault);
    free(line);
    return note_outcome(self, error, waiting, (size_t)size);
}
