/* A module's posts, calls and prints. C code cannot be suspended, so a blocked send returns to the handler at
 * once. After the handler, the isolate gets no other event until every blocked send has its outcome. */
#include "daemon/delivery/describe.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/isolate/console.h"
#include "daemon/native/ticket.h"
#include "daemon/topic/publish.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static bool may_block(const isom_self *self) {
    return self->blocked_bytes < self_actor(self)->broker->limits.mailbox_size;
}

static int refuse_to_block(const isom_self *self) {
    return fault_set(&this_event.fault, ISO_E_FULL,
                     "there is no room, and this event has set aside all that it may (limit mailbox_size, "
                     "%" PRIu64 " bytes); return when isom_should_yield says so, and go on from a timer",
                     self_actor(self)->broker->limits.mailbox_size);
}

/* Counts a blocked send. The receiver may have freed the message already, so the cost comes from `size`. */
static int finish_send(isom_self *self, int error, struct blocked_send *blocked, size_t size) {
    if (error)
        return error == ISO_E_FULL && !may_block(self) ? refuse_to_block(self) : error;
    if (blocked) {
        blocked->sender_cost = (uint32_t)(sizeof *blocked + sizeof(struct message) + size);
        self->blocked_bytes += blocked->sender_cost;
    }
    return 0;
}

static struct address address_of(isom_address to) {
    return (struct address){to.port, to.name, to.name ? strlen(to.name) : 0};
}

static int prepare(isom_self *self, isom_address to, const char *method, const void *data, size_t size,
                   int timeout_ms, struct send *send) {
    *send = (struct send){.to = address_of(to),
                          .method = identifier_of(method),
                          .timeout_ms = timeout_ms,
                          .if_full = may_block(self) ? IF_FULL_WAIT : IF_FULL_FAIL};
    int error = check_timeout(timeout_ms);
    return error ? error : check_message(data, size, &send->value);
}

static inline __attribute__((always_inline)) int post(isom_self *self, isom_address to, const char *method,
                                                      const void *data, size_t size, unsigned flags,
                                                      int timeout_ms, iso_port bounce) {
    struct send send;
    int error = prepare(self, to, method, data, size, timeout_ms, &send);
    if (!error)
        error = check_flags(flags, ISOM_OPTIONAL | ISOM_PUBLISH | ISOM_RETAIN);
    if (!error && bounce)
        error = port_find_own(self_actor(self), bounce, &(struct port *){NULL}, &this_event.fault);
    if (error)
        return error;
    send.bounce = bounce;
    send.optional = flags & ISOM_OPTIONAL;
    struct blocked_send *blocked;
    enum post_mode mode = flags & ISOM_RETAIN    ? POST_RETAIN
                          : flags & ISOM_PUBLISH ? POST_PUBLISH
                                                 : POST_PLAIN;
    error = post_or_publish(self_actor(self), &send, mode, &blocked, &this_event.fault);
    if (error && mode != POST_PLAIN) /* the error may name a full queue, which finish_send would hide */
        return error;
    return finish_send(self, error, blocked, send.value.size);
}

int isom_post_method_with(isom_self *self, isom_address to, const char *method, const void *data, size_t size,
                          unsigned flags, int timeout_ms, iso_port bounce) {
    return post(self, to, method, data, size, flags, timeout_ms, bounce);
}

int isom_post_method(isom_self *self, isom_address to, const char *method, const void *data, size_t size) {
    return isom_post_method_with(self, to, method, data, size, 0, ISOM_DEFAULT, 0);
}

int isom_post_with(isom_self *self, isom_address to, const void *data, size_t size, unsigned flags,
                   int timeout_ms, iso_port bounce) {
    return isom_post_method_with(self, to, NULL, data, size, flags, timeout_ms, bounce);
}

int isom_post(isom_self *self, isom_address to, const void *data, size_t size) {
    return post(self, to, NULL, data, size, 0, ISOM_DEFAULT, 0);
}

void isom_on_refused(isom_self *self, isom_handler *handler, void *context) {
    self->on_refused = (struct callback){handler, context};
}

/* A stop does not wait for a stream, so its ticket never has `serves_message`. */
static int start_call(isom_self *self, const struct send *send, struct callback callback, isom_ticket *out) {
    int error = check_handler(callback.function);
    if (error)
        return error;
    struct ticket *ticket = ticket_new(self, callback);
    if (!ticket)
        return ISO_E_LIMIT;
    ticket->kind = send->takes_parts ? TICKET_STREAM : TICKET_PLAIN;
    ticket->serves_message = this_event.serves_message && !send->takes_parts;
    struct request *request;
    struct blocked_send *blocked;
    error = send_call(self_actor(self), send, &request, &blocked, &this_event.fault);
    if (!error && send->takes_parts)
        request->stream->is_read_by_handler = this_event.serves_message;
    if (error)
        isom_free(self, ticket);
    else
        ticket_issue(self, ticket, request, out);
    return finish_send(self, error, blocked, send->value.size);
}

int isom_call_method(isom_self *self, isom_address to, const char *method, const void *data, size_t size,
                     int timeout_ms, isom_handler *handler, void *context, isom_ticket *out) {
    struct send send;
    int error = prepare(self, to, method, data, size, timeout_ms, &send);
    return error ? error : start_call(self, &send, (struct callback){handler, context}, out);
}

int isom_call(isom_self *self, isom_address to, const void *data, size_t size, int timeout_ms,
              isom_handler *handler, void *context, isom_ticket *out) {
    return isom_call_method(self, to, NULL, data, size, timeout_ms, handler, context, out);
}

int isom_stream(isom_self *self, isom_address to, const char *method, const void *data, size_t size,
                int timeout_ms, isom_handler *handler, void *context, isom_ticket *out) {
    struct send send;
    int error = prepare(self, to, method, data, size, timeout_ms, &send);
    send.takes_parts = true;
    return error ? error : start_call(self, &send, (struct callback){handler, context}, out);
}

int isom_describe(isom_self *self, isom_address to, int timeout_ms, isom_handler *handler, void *context,
                  isom_ticket *out) {
    int error = check_handler(handler);
    if (error || (error = check_timeout(timeout_ms)))
        return error;
    struct ticket *ticket = ticket_new(self, (struct callback){handler, context});
    if (!ticket)
        return ISO_E_LIMIT;
    ticket->serves_message = this_event.serves_message;
    struct address address = address_of(to);
    struct request *request;
    error = describe_begin(self_actor(self), &address, timeout_ms, &request, &this_event.fault);
    if (error)
        isom_free(self, ticket);
    else
        ticket_issue(self, ticket, request, out);
    return error;
}

int isom_print(isom_self *self, const char *format, ...) {
    /* Told not to block, console_print would let this line overtake the blocked ones. */
    if (self->isolate->console_port && !may_block(self))
        return refuse_to_block(self);
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (size < 0)
        return fault_no_memory(&this_event.fault);
    struct blocked_send *blocked;
    int error = console_print(self->isolate, line, (size_t)size, true, &blocked, &this_event.fault);
    free(line);
    return finish_send(self, error, blocked, (size_t)size);
}
