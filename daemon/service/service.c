#include "daemon/service/service.h"

#include "daemon/delivery/lifecycle.h"
#include "daemon/service/access.h"

static const struct method *find(const struct method *own_methods, const struct token *name) {
    const struct method *parts[] = {own_methods,     port_methods,     isolate_methods,
                                    listing_methods, settings_methods, supervisor_methods,
                                    inspect_methods, trace_methods,    cluster_methods};
    for (size_t part = 0; part < sizeof parts / sizeof(const struct method *); part++)
        for (const struct method *method = parts[part]; method->invoke; method++)
            if (token_equals(name, method->signature.name))
                return method;
    return NULL;
}

int service_invoke(struct invocation *invocation, const struct method *own_methods, struct reader *request) {
    struct fault *fault = invocation->fault;
    struct token name;
    if (!reader_expect(request, &name, TOKEN_STR))
        return fault_set(fault, ISO_E_INVALID, "a request's method must be a str");
    const struct method *method = find(own_methods, &name);
    if (!method)
        return fault_set(fault, ISO_E_INVALID, "there is no method \"%.*s\"", TOKEN_EXCERPT(&name));
    int error = params_read(request, &method->signature, "param", &invocation->params, fault);
    if (error)
        return error;
    if (reader_left(request))
        return fault_set(fault, ISO_E_INVALID, "%s: more bytes follow the params", method->signature.name);
    error = access_check_method(invocation->caller, method->signature.name, &invocation->params, fault);
    return error ? error : method->invoke(invocation);
}

int invocation_port(struct invocation *invocation, const struct token *param, struct port **out) {
    *out = NULL;
    return param_is_given(param) ? port_find_own(invocation->caller, param->uint, out, invocation->fault) : 0;
}
