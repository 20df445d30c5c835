#include "daemon/store/held.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/receive.h"
#include "daemon/queue/attempt.h"
#include "daemon/store/state.h"

#include <stdlib.h>

enum held_kind { HELD_REPLY, HELD_JOB, HELD_ERROR, HELD_POST, HELD_SYNC };

struct held_reply {
    struct list link;
    enum held_kind kind;
    uint64_t unit;                    /* the number of the unit that it waits for */
    struct request *request;          /* the call, or the request of a sync, which is retained */
    struct message *message;          /* the post, or a copy of the value, or NULL */
    struct job_completion completion; /* of a job, while its unit is being submitted */
    size_t cost, text_size;
    char text[]; /* of an error */
};

static bool must_hold(const struct store *store) {
    return !list_is_empty(&store->changes) || store_is_writing(store);
}

/* Returns NULL if out of memory. The store then fails, since the reply can be neither sent nor held. */
static struct held_reply *hold(struct store *store, enum held_kind kind, const struct value *value,
                               size_t text_size) {
    struct held_reply *held = malloc(sizeof *held + text_size);
    struct message *copy = held && value ? message_new(*value, NULL, 0) : NULL;
    if (!held || (value && !copy)) {
        free(held);
        store->is_out_of_memory = true;
        return NULL;
    }
    *held = (struct held_reply){.kind = kind,
                                .unit = store->units_committed,
                                .message = copy,
                                .cost = sizeof *held + text_size + (copy ? message_own_cost(copy) : 0),
                                .text_size = text_size};
    account_charge(store->account, held->cost);
    store->held_bytes += held->cost;
    bool is_in_unit = kind == HELD_JOB || kind == HELD_SYNC || !list_is_empty(&store->changes);
    list_append(is_in_unit ? &store->unit_replies : &store->waiting_replies, &held->link);
    return held;
}

static void free_held(struct store *store, struct held_reply *held) {
    list_remove(&held->link);
    account_refund(store->account, held->cost);
    store->held_bytes -= held->cost;
    if (held->kind == HELD_SYNC)
        request_release(held->request);
    if (held->kind != HELD_POST)
        message_free(held->message);
    free(held);
}

static void refuse_for_memory(struct store *store, struct request *call) {
    struct fault fault;
    (void)fault_no_memory(&fault);
    call_refuse(store->owner, call, &fault, true);
}

void store_reply(struct store *store, struct request *call, struct value value) {
    if (!call->job_id && !must_hold(store)) {
        call_reply(store->owner, call, value);
        return;
    }
    struct held_reply *held = hold(store, call->job_id ? HELD_JOB : HELD_REPLY, &value, 0);
    if (held)
        held->request = call;
    else
        refuse_for_memory(store, call);
}

void store_fail_call(struct store *store, struct request *call, const char *text, size_t text_size,
                     const struct value *data) {
    if (!must_hold(store)) {
        call_fail(store->owner, call, text, text_size, data);
        return;
    }
    struct held_reply *held = hold(store, HELD_ERROR, data, text_size);
    if (!held) {
        refuse_for_memory(store, call);
        return;
    }
    held->request = call;
    memcpy(held->text, text, text_size);
}

/* Finishing a job unanswered completes it, which must commit with the open unit too. A post that cannot be
 * held stays in progress, and becomes a dead letter when the owner ends. */
void store_finish_message(struct store *store, struct message *message) {
    if (message->call && message->call->job_id)
        store_reply(store, call_detach(message), VALUE_NIL);
    if (!message_is_counted(message) || !must_hold(store)) {
        actor_finish_message(store->owner, message);
        return;
    }
    /* To the supervisor, a service that a failing disk has ended is not in a crash loop. */
    if (message->name_size)
        relaxed_store(&store->owner->has_finished_named, true);
    struct held_reply *held = hold(store, HELD_POST, NULL, 0);
    if (held)
        held->message = message;
}

int store_sync(struct store *store, struct request **out, struct fault *fault) {
    int error = request_begin_work(store->owner, NEVER, out, fault);
    if (error)
        return error;
    struct held_reply *held = hold(store, HELD_SYNC, NULL, 0);
    if (!held) {
        request_finish(*out);
        return fault_no_memory(fault);
    }
    held->request = request_retain(*out);
    return 0;
}

/* Sending */

static void send_and_free(struct store *store, struct held_reply *held) {
    struct value value = held->message ? message_value(held->message) : VALUE_NIL;
    if (held->kind == HELD_POST)
        actor_finish_message(store->owner, held->message);
    else if (held->kind == HELD_SYNC)
        request_end(held->request, 0, NULL, NULL);
    else if (held->kind == HELD_ERROR)
        call_fail(store->owner, held->request, held->text, held->text_size, held->message ? &value : NULL);
    else
        call_reply(store->owner, held->request, value);
    free_held(store, held);
}

void held_send_written(struct store *store) {
    list_for_each (held, &store->waiting_replies, struct held_reply, link) {
        if (held->unit > store->units_seen_written || store->is_out_of_memory)
            return;
        send_and_free(store, held);
    }
}

void store_skip_syncs(struct store *store) {
    list_for_each (held, &store->waiting_replies, struct held_reply, link)
        if (held->kind == HELD_SYNC)
            send_and_free(store, held);
}

void held_end_unit(struct store *store) {
    list_for_each (held, &store->unit_replies, struct held_reply, link) {
        held->unit = store->units_committed;
        if (held->kind == HELD_JOB)
            send_and_free(store, held);
        else
            list_move(&store->waiting_replies, &held->link);
    }
}

/* Jobs */

bool held_has_jobs(const struct store *store) {
    list_for_each (held, &store->unit_replies, struct held_reply, link)
        if (held->kind == HELD_JOB)
            return true;
    return false;
}

bool held_submit_with_jobs(struct store *store, struct disk_task *unit) {
    DEFINE_LIST(completions);
    list_for_each (held, &store->unit_replies, struct held_reply, link) {
        if (held->kind != HELD_JOB)
            continue;
        held->completion =
            (struct job_completion){.call = held->request, .result = message_value(held->message)};
        list_append(&completions, &held->completion.link);
    }
    if (!list_is_empty(&completions))
        return jobs_complete_with(&completions, unit, &store->discards_units);
    disk_submit(store->broker->disk, unit);
    return true;
}

/* Failing */

static void fail_each(struct store *store, struct list *replies, struct loss loss) {
    if (list_is_empty(replies))
        return;
    struct fault fault;
    fault_format(&fault, loss.code, "the call failed: %s", loss.cause);
    DEFINE_LIST(posts);
    list_for_each (held, replies, struct held_reply, link) {
        if (held->kind == HELD_POST) {
            actor_detach_message(store->owner, held->message);
            list_append(&posts, &held->message->mail.link);
        } else if (held->kind == HELD_SYNC) {
            request_end(held->request, loss.code, NULL, strdup("the writes were discarded"));
        } else {
            call_refuse(store->owner, held->request, &fault, true);
        }
        free_held(store, held);
    }
    actor_abandon_all_detached(store->owner, &posts, loss);
}

void held_fail_unit(struct store *store, struct loss loss) {
    fail_each(store, &store->unit_replies, loss);
}

void held_fail_all(struct store *store, struct loss loss) {
    list_move_all(&store->waiting_replies, &store->unit_replies);
    fail_each(store, &store->waiting_replies, loss);
}
