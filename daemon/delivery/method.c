#include "daemon/delivery/method.h"

#include "daemon/actor/interface_check.h"
#include "daemon/delivery/request.h"

const struct identifier describe_method = {"(describe)", sizeof "(describe)" - 1};

bool port_find_interface(struct port *port, struct interface **out) {
    lock_scope(&port->owner->lock);
    *out = interface_retain(relaxed_load(&port->interface));
    return !port->has_unknown_interface;
}

/* An error never gives the port's id, which its sender may have no right to know. */
static struct identifier service_of(const struct message *message) {
    if (message->name_size)
        return (struct identifier){message_name(message), message->name_size};
    return identifier_of(*message->port->label ? message->port->label : "the port");
}

static int check(const struct interface *interface, struct message *message, enum send_kind kind,
                 struct passed_check *passed, struct fault *fault) {
    struct identifier name = message_method(message);
    if (!interface && !name.size)
        return 0;
    if (!interface)
        return fault_set(fault, ISO_E_INVALID,
                         "\"%.*s\" has no interface, and so no method \"%.*s\"; send the message without one",
                         IDENTIFIER_TEXT(service_of(message)), IDENTIFIER_TEXT(name));
    const struct interface_method *method;
    if (interface_find_method(interface, name, service_of(message), &method, fault) ||
        interface_check_params(method, message_value(message), &passed->has_normal_params, fault))
        return ISO_E_INVALID;
    if (method->streams && kind != SEND_CALL_FOR_PARTS)
        return fault_set(fault, ISO_E_INVALID, "the method \"%.*s\" streams its reply, so %s",
                         IDENTIFIER_TEXT(name),
                         kind == SEND_POST ? "it takes no posts; call it" : "call it as a stream");
    passed->streams = method->streams;
    if (!message_passed_interface(message)) {
        struct identifier address = {message_name(message), message->name_size};
        passed->counts = method_counts_for(&message->port->owner->broker->method_counts, address, name,
                                           &((struct interface_method *)method)->last_counts);
        if (kind == SEND_POST)
            relaxed_add(&passed->counts->posts, 1);
    }
    message_set_passed_interface(message, interface->fingerprint);
    return 0;
}

int method_check_sent(struct message *message, enum send_kind kind, struct passed_check *passed,
                      struct fault *fault) {
    struct interface *interface;
    if (!port_find_interface(message->port, &interface) ||
        identifiers_equal(message_method(message), describe_method)) {
        interface_release(interface);
        return 0;
    }
    int error = check(interface, message, kind, passed, fault);
    message->has_normal_params = passed->has_normal_params;
    interface_release(interface);
    return error;
}

/* Only the receiver's runner changes the interface of its port, so this needs no lock. */
int method_check_taken(struct actor *receiver, struct message *message, struct fault *fault) {
    const struct interface *interface = relaxed_load(&message->port->interface);
    bool has_passed = interface && message_passed_interface(message) == interface->fingerprint;
    if (has_passed || !message->sender.id || identity_is_remote(receiver->identity))
        return 0;
    struct request *call = message->call;
    struct passed_check passed = {0};
    int error = check(interface, message,
                      !call          ? SEND_POST
                      : call->stream ? SEND_CALL_FOR_PARTS
                                     : SEND_CALL,
                      &passed, fault);
    if (call && passed.counts)
        atomic_store_explicit(&call->counts, passed.counts, memory_order_release);
    if (passed.streams)
        request_begin_stream(call);
    return error;
}
