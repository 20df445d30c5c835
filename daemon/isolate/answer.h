/* How a runtime answers the messages that its isolate has taken. If the isolate holds a store, an answer
 * waits until the earlier writes are on the disk (daemon/store/held.h). For the isolate's runner. */
#pragma once

#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/isolate/isolate.h"
#include "daemon/store/held.h"
#include "daemon/store/store.h"

static inline bool isolate_has_store(const struct isolate *isolate) {
    return __builtin_expect(isolate->store != NULL, false);
}

static inline void isolate_reply(struct isolate *isolate, struct request *call, struct value value) {
    if (isolate_has_store(isolate))
        store_reply(isolate->store, call, value);
    else
        call_reply(&isolate->actor, call, value);
}

static inline void isolate_finish_message(struct isolate *isolate, struct message *message) {
    if (isolate_has_store(isolate))
        store_finish_message(isolate->store, message);
    else
        actor_finish_message(&isolate->actor, message);
}

/* The running event has suspended or ended, so the writes that it has made since it last suspended commit. */
static inline void isolate_commit_writes(struct isolate *isolate) {
    if (isolate_has_store(isolate))
        store_commit(isolate->store);
}

/* An error ends the running event, so those writes are undone. */
static inline void isolate_discard_writes(struct isolate *isolate) {
    if (isolate_has_store(isolate))
        store_discard(isolate->store);
}
