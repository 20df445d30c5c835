/* The methods for traces and for the event log. */
#include "daemon/trace/trace.h"
#include "daemon/service/access/access.h"
#include "daemon/service/methods/methods.h"
#include "daemon/trace/event_log.h"

static int start_trace(struct invocation *invocation) {
    static const char *const kinds[] = {
        [TRACE_EXCERPTS] = "excerpts", [TRACE_MESSAGES] = "messages", [TRACE_TRAFFIC] = "traffic"};
    const struct token *kind = &invocation->params.kind, *method = &invocation->params.method;
    for (enum trace_form form = TRACE_EXCERPTS; form <= TRACE_TRAFFIC; form++)
        if (!param_is_given(kind) || token_equals(kind, kinds[form]))
            return trace_start(invocation->caller, form, param_message(&invocation->params.filter),
                               (struct identifier){(const char *)method->bytes, method->size},
                               invocation->fault);
    return fault_set(invocation->fault, ISO_E_INVALID,
                     "trace: the kind must be excerpts, messages or traffic, not \"%.*s\"",
                     TOKEN_EXCERPT(kind));
}

static int read_trace(struct invocation *invocation) {
    return trace_read(invocation->caller, invocation->out, invocation->fault);
}

static int await_trace(struct invocation *invocation) {
    return trace_wait(invocation->caller, &invocation->pending, invocation->fault);
}

static int stop_trace(struct invocation *invocation) {
    trace_stop(invocation->caller);
    return 0;
}

static int events(struct invocation *invocation) {
    event_log_write(invocation->caller->broker->event_log, invocation->out,
                    access_is_administrator(invocation->caller));
    return 0;
}

const struct method trace_methods[] = {
    {{"trace", 0, PARAM(filter) | PARAM(kind) | PARAM(method)}, start_trace, NEED_ADMIN},
    {{"trace_read", 0, 0}, read_trace, NEED_ADMIN},
    {{"trace_wait", 0, 0}, await_trace, NEED_ADMIN},
    {{"untrace", 0, 0}, stop_trace, NEED_ADMIN},
    {{"events", 0, 0}, events, NEED_INSPECT},
    {.invoke = NULL},
};
