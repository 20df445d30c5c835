#include "daemon/isolate/isolate.h"

#include "proto/writer.h"

void write_isolate_handle(struct buffer *out, const struct isolate_handle *handle) {
    write_map(out, 4);
    write_text(out, "id");
    write_uint(out, handle->id);
    write_text(out, "control_port");
    write_port(out, handle->control_port);
    write_text(out, "pause_capability");
    write_capability(out, handle->pause_capability);
    write_text(out, "terminate_capability");
    write_capability(out, handle->terminate_capability);
}

void isolate_drop_entry_message(struct isolate *isolate) {
    if (!isolate->entry_message)
        return;
    account_refund(isolate->actor.account, message_own_cost(isolate->entry_message));
    message_free(isolate->entry_message);
    isolate->entry_message = NULL;
}

void isolate_set_has_stop_hook(struct isolate *isolate, bool has_hook) {
    struct broker *broker = isolate->actor.broker;
    bool had_hook = atomic_exchange(&isolate->has_stop_hook, has_hook);
    if (has_hook && !had_hook && broker_is_stopping(broker))
        relaxed_store(&broker->stop.has_new_hook, true);
}
