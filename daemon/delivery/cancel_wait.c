#include "daemon/delivery/cancel_wait.h"

static void stop_waiting(struct request *wait) {
    headless_list_remove(&wait->awaited_call->cancel_waits, &wait->link);
    request_release(wait->awaited_call);
}

int cancel_wait_begin(struct actor *callee, struct request *call, struct request **out, struct fault *fault) {
    int error = request_new(callee, REQUEST_CANCEL_WAIT, NULL, 0, out, fault);
    if (error)
        return error;
    (*out)->awaited_call = request_retain(call);
    (*out)->on_finish = stop_waiting;
    request_begin(*out, NEVER);
    call->is_watched = true;
    headless_list_append(&call->cancel_waits, &(*out)->link);
    if (request_has_ended(call)) /* the callee may have been told already */
        cancel_waits_end(call);
    return 0;
}

void cancel_waits_end(struct request *call) {
    for (struct list *link; (link = call->cancel_waits);) {
        headless_list_remove(&call->cancel_waits, link);
        request_end(container_of(link, struct request, link), 0, NULL, NULL);
    }
}
