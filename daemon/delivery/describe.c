#include "daemon/delivery/describe.h"

#include "daemon/delivery/method.h"

int describe_begin(struct actor *caller, const struct address *to, int64_t timeout_ms, struct request **out,
                   struct fault *fault) {
    *out = NULL;
    struct destination found;
    struct interface *interface;
    int error = address_resolve(caller, to, &found, fault);
    if (error)
        return error;
    if (!port_find_interface(found.port, &interface)) {
        struct send send = {.to = *to,
                            .method = describe_method,
                            .value = VALUE_NIL,
                            .timeout_ms = timeout_ms,
                            .if_full = IF_FULL_OVERFLOW};
        return send_call(caller, &send, out, &(struct blocked_send *){NULL}, fault);
    }
    if (!(error = request_begin_work(caller, NEVER, out, fault)))
        request_end_with_copy(*out, interface_value(interface));
    interface_release(interface);
    return error;
}
