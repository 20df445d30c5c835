#include "daemon/native/reply.h"

#include "daemon/delivery/call.h"
#include "daemon/isolate/handler_error.h"
#include "daemon/native/ticket.h"
#include "daemon/service/access/access.h"

#include <inttypes.h>

static bool is_current(isom_ticket call) {
    return call && call == this_event.call && this_event.message->call;
}

static int refuse_call(isom_ticket call) {
    return refuse_argument("call %" PRIu64 " is not open: it has been answered, or was not deferred", call);
}

static struct ticket *find_deferred(isom_self *self, isom_ticket call) {
    struct ticket *ticket = ticket_find(self, call);
    return ticket && !ticket->callback.function ? ticket : NULL;
}

struct request *reply_find_call(isom_self *self, isom_ticket call) {
    if (is_current(call))
        return this_event.message->call;
    const struct ticket *ticket = find_deferred(self, call);
    return ticket ? ticket->request : NULL;
}

int reply_require_call(isom_self *self, isom_ticket call, struct request **out) {
    return (*out = reply_find_call(self, call)) ? 0 : refuse_call(call);
}

/* Validates the value first, so that an invalid value leaves the call open. */
static int take_call(isom_self *self, isom_ticket call, const void *data, size_t size, struct value *value,
                     struct request **out) {
    *out = NULL;
    int error = check_message(data, size, value);
    if (error)
        return error;
    if (is_current(call)) {
        *out = call_detach(this_event.message);
        return 0;
    }
    struct ticket *ticket = find_deferred(self, call);
    if (!ticket)
        return refuse_call(call);
    *out = ticket->request;
    ticket_free(self, ticket);
    return 0;
}

int isom_reply(isom_self *self, isom_ticket call, const void *data, size_t size) {
    if (!call)
        return 0;
    struct value value;
    struct request *request;
    int error = take_call(self, call, data, size, &value, &request);
    if (!error)
        call_reply(self_actor(self), request, value);
    return error;
}

int isom_reply_error_named(isom_self *self, isom_ticket call, const char *name, const char *text,
                           const void *data, size_t size) {
    if (!call)
        return 0;
    if (!text)
        return refuse_argument("the error's text is NULL");
    struct value value;
    struct request *request;
    int error = name ? identifier_check(identifier_of(name), "failure", &this_event.fault) : 0;
    if (error || (error = take_call(self, call, data, size, &value, &request)))
        return error;
    if (name) /* if memory runs out, the caller still gets the text */
        call_name_failure(request, identifier_of(name), &(struct fault){0});
    struct handler_error failure = {.error = {.text = text, .text_size = strlen(text)},
                                    .data = data ? &value : NULL};
    isolate_fail_call(self->isolate, request, &failure);
    return 0;
}

int isom_reply_error(isom_self *self, isom_ticket call, const char *text, const void *data, size_t size) {
    return isom_reply_error_named(self, call, NULL, text, data, size);
}

int isom_defer(isom_self *self, isom_ticket call) {
    if (call == this_event.resumed_call)
        this_event.resumed_call = 0;
    if (!call || find_deferred(self, call))
        return 0;
    if (!is_current(call))
        return refuse_call(call);
    struct ticket *ticket = ticket_new(self, (struct callback){0});
    if (!ticket)
        return ISO_E_LIMIT;
    ticket->number = call;
    ticket->request = call_detach(this_event.message);
    ticket_add(self, ticket);
    return 0;
}

int isom_caller(isom_self *self, isom_ticket call, isom_credentials **out) {
    if (!call)
        return refuse_argument("a post has no caller to ask about; its event has the sender's uid");
    struct request *request;
    const struct credentials *caller;
    int error = reply_require_call(self, call, &request);
    if (error || (error = access_find_caller(request, &caller, &this_event.fault)) || !out)
        return error;
    struct {
        isom_credentials credentials;
        int64_t groups[];
    } *copy = isom_alloc(self, sizeof *copy + caller->group_count * sizeof(int64_t));
    if (!copy)
        return ISO_E_LIMIT;
    for (size_t index = 0; index < caller->group_count; index++)
        copy->groups[index] = caller->groups[index];
    copy->credentials = (isom_credentials){caller->uid, caller->gid_is_unmapped ? -1 : (int64_t)caller->gid,
                                           copy->groups, caller->group_count};
    *out = &copy->credentials;
    return 0;
}
