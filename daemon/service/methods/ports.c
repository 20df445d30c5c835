/* The methods for ports, names, retained values and watches. */
#include "daemon/delivery/describe.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/delivery/lookup.h"
#include "daemon/delivery/watch.h"
#include "daemon/dispatch/registration.h"
#include "daemon/service/access/access.h"
#include "daemon/service/methods/methods.h"
#include "daemon/topic/retained_query.h"

static int open_port(struct invocation *invocation) {
    char label[PORT_LABEL_LIMIT + 1];
    struct port *port;
    int error = param_copy(&invocation->params.label, "label", label, sizeof label, invocation->fault);
    if (!error)
        error = port_open(invocation->caller, label, false, &port, invocation->fault);
    if (!error)
        write_uint(invocation->out, port->id);
    return error;
}

static int close_port(struct invocation *invocation) {
    struct port *port;
    int error = invocation_port(invocation, &invocation->params.port, &port);
    if (!error)
        client_close_port(port);
    return error;
}

static int read_registration(const union params *params, struct registration *out, struct fault *fault) {
    bool is_default = !param_is_given(&params->concurrency);
    const struct token *kind = &params->kind;
    const struct token *concurrency = is_default ? &params->default_concurrency : &params->concurrency;
    *out = (struct registration){(const char *)params->name.bytes,
                                 params->name.size,
                                 NAME_SINGLE,
                                 (uint32_t)concurrency->uint,
                                 param_flag(&params->report_misses, false),
                                 is_default,
                                 value_of(params->interface.bytes, params->interface.size)};
    if (param_is_given(kind) && !name_kind_parse((const char *)kind->bytes, kind->size, &out->kind))
        return fault_set(fault, ISO_E_INVALID,
                         "register: the kind must be single, pool or topic, not \"%.*s\"",
                         TOKEN_EXCERPT(kind));
    if (param_is_given(concurrency) && out->kind != NAME_POOL)
        return fault_set(fault, ISO_E_INVALID, "register: only a pool's member has a concurrency");
    if (param_is_given(concurrency) && (!concurrency->uint || concurrency->uint > INT32_MAX))
        return fault_set(fault, ISO_E_INVALID, "register: the concurrency must be from 1 to %d", INT32_MAX);
    if (out->reports_misses && out->kind != NAME_TOPIC)
        return fault_set(fault, ISO_E_INVALID, "register: only a topic's member can ask for report_misses");
    return 0;
}

static int register_name(struct invocation *invocation) {
    struct registration registration;
    struct port *port;
    int error = read_registration(&invocation->params, &registration, invocation->fault);
    if (!error)
        error = invocation_port(invocation, &invocation->params.port, &port);
    return error ? error : name_register(port, &registration, invocation->fault);
}

static int unregister_name(struct invocation *invocation) {
    const struct token *name = &invocation->params.name;
    return name_unregister(invocation->caller, (const char *)name->bytes, name->size,
                           invocation->params.port.uint, access_is_administrator(invocation->caller),
                           invocation->fault);
}

static int lookup(struct invocation *invocation) {
    const struct token *name = &invocation->params.name;
    uint64_t port_id;
    int error = name_lookup(invocation->caller, (const char *)name->bytes, name->size,
                            param_timeout(&invocation->params.wait_ms, 0), &port_id, &invocation->pending,
                            invocation->fault);
    if (!error && port_id)
        write_uint(invocation->out, port_id);
    return error;
}

static int describe(struct invocation *invocation) {
    const union params *params = &invocation->params;
    if (param_is_given(&params->name) == param_is_given(&params->port))
        return fault_set(invocation->fault, ISO_E_INVALID,
                         "describe needs either the param name or the param port");
    struct address to = {params->port.uint, (const char *)params->name.bytes, params->name.size};
    return describe_begin(invocation->caller, &to, param_timeout(&params->timeout_ms, TIMEOUT_DEFAULT),
                          &invocation->pending, invocation->fault);
}

static int retained(struct invocation *invocation) {
    const union params *params = &invocation->params;
    struct retained_query query = {(const char *)params->name.bytes, params->name.size,
                                   (const char *)params->after.bytes, params->after.size,
                                   .clears = param_flag(&params->clear, false)};
    return retained_query_begin(invocation->caller, &query, &invocation->pending, invocation->fault);
}

static int watch(struct invocation *invocation) {
    struct port *listener;
    int error = invocation_port(invocation, &invocation->params.listener, &listener);
    return error ? error : watch_add(listener, invocation->params.port.uint, invocation->fault);
}

static int unwatch(struct invocation *invocation) {
    struct port *listener;
    int error = invocation_port(invocation, &invocation->params.listener, &listener);
    if (!error)
        watch_remove(listener, invocation->params.port.uint);
    return error;
}

const struct method port_methods[] = {
    {{"open", 0, PARAM(label)}, open_port, NEED_ANY_RULE},
    {{"close", PARAM(port), 0}, close_port, NEED_NOTHING},
    {{"register", PARAM(name) | PARAM(port),
      PARAM(kind) | PARAM(concurrency) | PARAM(default_concurrency) | PARAM(report_misses) |
          PARAM(interface)},
     register_name,
     NEED_TO_JOIN},
    {{"unregister", PARAM(name), PARAM(port)}, unregister_name, NEED_TO_LEAVE},
    {{"lookup", PARAM(name), PARAM(wait_ms)}, lookup, NEED_SEND},
    {{"describe", 0, PARAM(name) | PARAM(port) | PARAM(timeout_ms)}, describe, NEED_TO_CALL},
    {{"retained", PARAM(name), PARAM(after) | PARAM(clear)}, retained, NEED_TO_USE_RETAINED},
    {{"watch", PARAM(port) | PARAM(listener), 0}, watch, NEED_ANY_RULE},
    {{"unwatch", PARAM(port) | PARAM(listener), 0}, unwatch, NEED_NOTHING},
    {.invoke = NULL},
};
