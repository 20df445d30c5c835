#include "daemon/service/methods/methods.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/service/access/access.h"

const struct method *const method_tables[] = {
    port_methods,    isolate_methods, listing_methods, supervisor_methods, inspect_methods, trace_methods,
    metrics_methods, cluster_methods, store_methods,   backup_methods,     queue_methods,   NULL};

static const struct method *find_method(const struct method *table, const struct token *name) {
    for (const struct method *method = table; method && method->invoke; method++)
        if (token_equals(name, method->signature.name))
            return method;
    return NULL;
}

int service_invoke(struct invocation *invocation, const struct method *own_methods, struct reader *request) {
    struct fault *fault = invocation->fault;
    struct token name;
    if (!reader_expect(request, &name, TOKEN_STR))
        return fault_set(fault, ISO_E_INVALID, "a request's method must be a str");
    const struct method *method = find_method(own_methods, &name);
    for (const struct method *const *table = method_tables; !method && *table; table++)
        method = find_method(*table, &name);
    if (!method)
        return fault_set(fault, ISO_E_INVALID, "there is no method \"%.*s\"", TOKEN_EXCERPT(&name));
    int error = params_read(request, &method->signature, "param", &invocation->params, fault);
    if (error)
        return error;
    if (reader_left(request))
        return fault_set(fault, ISO_E_INVALID, "%s: more bytes follow the params", method->signature.name);
    error = access_check_method(invocation->caller, method, &invocation->params, fault);
    return error ? error : method->invoke(invocation);
}

int invocation_port(struct invocation *invocation, const struct token *param, struct port **out) {
    *out = NULL;
    return param_is_given(param) ? port_find_own(invocation->caller, param->uint, out, invocation->fault) : 0;
}
