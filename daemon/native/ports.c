#include "daemon/native/ports.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/lookup.h"
#include "daemon/delivery/watch.h"
#include "daemon/isolate/names.h"
#include "daemon/native/ticket.h"
#include "proto/utf8.h"
#include "proto/writer.h"

int ports_open(isom_self *self, struct callback *callback, const char *label, unsigned flags,
               struct port **out) {
    int error = port_open(self_actor(self), label, !(flags & ISOM_NO_KEEP_ALIVE), out, &this_event.fault);
    if (error) {
        isom_free(self, callback);
        return error;
    }
    (*out)->context = (uintptr_t)callback;
    (*out)->errors_are_fatal = flags & ISOM_ERRORS_ARE_FATAL;
    return 0;
}

int isom_open_with(isom_self *self, isom_handler *handler, void *context, const char *label, unsigned flags,
                   iso_port *out) {
    int error = check_handler(handler);
    if (error || (error = check_flags(flags, ISOM_NO_KEEP_ALIVE | ISOM_ERRORS_ARE_FATAL)))
        return error;
    if (label && !utf8_is_valid(label, strlen(label)))
        return refuse_argument("a port's label must be UTF-8");
    struct callback *callback = isom_alloc(self, sizeof *callback);
    if (!callback)
        return ISO_E_LIMIT;
    *callback = (struct callback){handler, context};
    struct port *port;
    error = ports_open(self, callback, label, flags, &port);
    if (!error && out)
        *out = port->id;
    return error;
}

int isom_open(isom_self *self, isom_handler *handler, void *context, iso_port *out) {
    return isom_open_with(self, handler, context, NULL, 0, out);
}

int isom_close(isom_self *self, iso_port port) {
    struct port *own;
    int error = port_find_own(self_actor(self), port, &own, &this_event.fault);
    if (error)
        return error;
    isom_free(self, pointer_of(own->context));
    port_close(own);
    return 0;
}

/* The lower layers refuse the empty name, with an error that says what a name may be. */
static const char *or_empty(const char *name) {
    return name ? name : "";
}

static int register_as(isom_self *self, const char *name, iso_port port, enum name_kind kind,
                       uint32_t concurrency) {
    struct port *own;
    int error = port_find_own(self_actor(self), port, &own, &this_event.fault);
    name = or_empty(name);
    return error ? error
                 : isolate_register_name(
                       own, &(struct registration){name, strlen(name), kind, .concurrency = concurrency},
                       &this_event.fault);
}

int isom_register(isom_self *self, const char *name, iso_port port) {
    return register_as(self, name, port, NAME_SINGLE, 0);
}

int isom_join_pool(isom_self *self, const char *name, iso_port port, uint32_t concurrency) {
    return register_as(self, name, port, NAME_POOL, concurrency);
}

int isom_subscribe(isom_self *self, const char *name, iso_port port) {
    return register_as(self, name, port, NAME_TOPIC, 0);
}

int isom_leave(isom_self *self, const char *name, iso_port port) {
    name = or_empty(name);
    return name_unregister(self_actor(self), name, strlen(name), port, false, &this_event.fault);
}

int isom_unregister(isom_self *self, const char *name) {
    return isom_leave(self, name, 0);
}

int isom_lookup(isom_self *self, const char *name, iso_port *out) {
    name = or_empty(name);
    if (name_is_remote(self_actor(self)->broker, name, strlen(name)))
        return fault_set(&this_event.fault, ISO_E_INVALID,
                         "isom_lookup cannot wait for another node; use isom_await_name for \"%s\"", name);
    return name_lookup(self_actor(self), name, strlen(name), 0, out ? out : &(iso_port){0},
                       &(struct request *){NULL}, &this_event.fault);
}

/* Always makes a request, so that the answer comes as an event even if it is known at once. */
static int start_lookup(struct actor *owner, const char *name, int64_t timeout_ms, struct request **out) {
    uint64_t port;
    int error = name_lookup(owner, name, strlen(name), timeout_ms, &port, out, &this_event.fault);
    if (error == ISO_E_NOT_FOUND)
        error = 0;
    if (error || *out ||
        (error = request_new(owner, REQUEST_LOOKUP, name, strlen(name), out, &this_event.fault)))
        return error;
    (*out)->port = port;
    request_end(*out, port ? 0 : ISO_E_TIMEOUT, NULL, NULL);
    return 0;
}

int isom_await_name(isom_self *self, const char *name, int timeout_ms, isom_handler *handler, void *context,
                    isom_ticket *out) {
    struct actor *owner = self_actor(self);
    int error = check_handler(handler);
    if (error || (error = check_timeout(timeout_ms)))
        return error;
    struct ticket *ticket = ticket_new(self, (struct callback){handler, context});
    if (!ticket)
        return ISO_E_LIMIT;
    int64_t wait_ms = timeout_ms == ISOM_DEFAULT ? (int64_t)owner->broker->limits.call_timeout : timeout_ms;
    struct request *request;
    error = start_lookup(owner, or_empty(name), wait_ms, &request);
    if (error)
        isom_free(self, ticket);
    else
        ticket_issue(self, ticket, request, out);
    return error;
}

int isom_watch(isom_self *self, iso_port port, iso_port listener) {
    struct port *own;
    int error = port_find_own(self_actor(self), listener, &own, &this_event.fault);
    return error ? error : watch_add(own, port, &this_event.fault);
}

int isom_unwatch(isom_self *self, iso_port port, iso_port listener) {
    struct port *own;
    int error = port_find_own(self_actor(self), listener, &own, &this_event.fault);
    if (!error)
        watch_remove(own, port);
    return error;
}

void isom_pack_port(iso_port port, uint8_t packed[ISOM_PACKED_SIZE]) {
    write_port(&(struct buffer){.data = packed, .capacity = ISOM_PACKED_SIZE}, port);
}

void isom_pack_capability(iso_capability capability, uint8_t packed[ISOM_PACKED_SIZE]) {
    write_capability(&(struct buffer){.data = packed, .capacity = ISOM_PACKED_SIZE}, capability);
}

static uint64_t unpack(const void *data, size_t size, enum token_type type) {
    if (!data)
        return 0;
    struct reader reader = reader_of(data, size);
    struct token token;
    return reader_expect(&reader, &token, type) ? token.uint : 0;
}

iso_port isom_unpack_port(const void *data, size_t size) {
    return unpack(data, size, TOKEN_PORT);
}

iso_capability isom_unpack_capability(const void *data, size_t size) {
    return unpack(data, size, TOKEN_CAPABILITY);
}
