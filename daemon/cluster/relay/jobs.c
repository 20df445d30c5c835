#include "daemon/cluster/relay/jobs.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "proto/validate.h"

#include <stdlib.h>

/* The parts of a job's record that its message has no place for. */
struct unsent_job {
    struct list link; /* in the peer's `unsent_jobs`, which is in the order of its mailbox */
    uint64_t delay_ms;
    bool waits;
    size_t text_size;
    char text[];
};

static struct unsent_job *unsent_job_new(const struct remote_name *queue, const struct enqueue *job) {
    size_t text_size = queue->name_size + (job->key ? 1 + job->key_size : 0);
    struct unsent_job *unsent = malloc(sizeof *unsent + text_size);
    if (!unsent)
        return NULL;
    *unsent = (struct unsent_job){.delay_ms = job->delay_ms, .waits = job->waits, .text_size = text_size};
    memcpy(unsent->text, queue->text, queue->name_size);
    if (job->key) {
        unsent->text[queue->name_size] = ' ';
        memcpy(unsent->text + queue->name_size + 1, job->key, job->key_size);
    }
    return unsent;
}

/* The caller of an enqueue cannot block, so a full mailbox refuses the job. */
static int offer(struct peer_node *peer, struct actor *caller, struct message *message, struct fault *fault) {
    struct send_attempt attempt = {.sender = caller, .message = message, .has_own_timeout = true};
    lock_acquire(&peer->actor.lock);
    int answer = admit_to_mailbox(&attempt, fault);
    if (answer) {
        lock_release(&peer->actor.lock);
        return answer == ADMIT_LATER
                   ? explain_full(&peer->actor, "; enqueue again when earlier jobs are confirmed", fault)
                   : answer;
    }
    enqueue_new(caller, message);
    notify_and_unlock(&peer->actor);
    return 0;
}

static int send_as_call(struct peer_node *peer, struct actor *caller, struct message *message,
                        struct request **out, struct fault *fault) {
    int error = request_new(caller, REQUEST_WORK, message_name(message), message->name_size, out, fault);
    if (error)
        return error;
    struct request *call = *out;
    message->port = peer->port;
    message->to = peer->port->id;
    message->sender = caller->identity;
    message->call = request_retain(call);
    message->is_call = true;
    if (account_is_quota(caller->account))
        message_charge_to(message, caller->account);
    TRACE(caller->broker, on_send, caller, message);
    call->mail.mark = message->mail.mark;
    call->began = clock_coarse();
    request_begin(call, NEVER);
    if ((error = offer(peer, caller, message, fault))) {
        request_release(call_detach(message));
        request_finish(call);
        *out = NULL;
    }
    return error;
}

int remote_job_begin(struct peer_node *peer, struct actor *caller, const struct remote_name *queue,
                     const struct enqueue *job, struct request **out, struct fault *fault) {
    assert(lock_is_held(&peer->bridge->lock));
    int error = account_check(caller->account, sizeof(struct message) + job->value.size, fault);
    if (error)
        return error;
    struct unsent_job *unsent = unsent_job_new(queue, job);
    struct message *message = message_new(job->value, queue->text, queue->size);
    error = unsent && message ? send_as_call(peer, caller, message, out, fault) : fault_no_memory(fault);
    if (error) {
        free(unsent);
        message_free(message);
    } else {
        list_append(&peer->unsent_jobs, &unsent->link);
    }
    return error;
}

void remote_job_discard(struct peer_node *peer) {
    free(container_of(list_pop(&peer->unsent_jobs), struct unsent_job, link));
}

void remote_job_write(struct peer_node *peer, uint64_t serial, const struct message *message) {
    const struct unsent_job *job = container_of(peer->unsent_jobs.next, struct unsent_job, link);
    peer_write(peer, &(struct wire_record){.kind = RECORD_ENQUEUE,
                                           .serial = serial,
                                           .port = job->delay_ms,
                                           .text = job->text,
                                           .text_size = job->text_size,
                                           .number = job->waits,
                                           .value = message_value(message)});
    peer->traffic.sent++;
    remote_job_discard(peer);
}

/* A job's map is one level deeper than its result and a little larger, so it need not be a valid message. */
static bool is_job_map(const struct peer_node *peer, struct value value) {
    struct reader reader = reader_of(value.data, value.size);
    struct token map;
    if (!reader_expect(&reader, &map, TOKEN_MAP) ||
        value.size > peer->actor.broker->limits.message_size + RECORD_HEAD_LIMIT)
        return false;
    for (uint64_t left = token_children(&map); left; left--) {
        const uint8_t *start = reader.at;
        if (!reader_skip(&reader) || validate_message(start, (size_t)(reader.at - start), &(struct fault){0}))
            return false;
    }
    return !reader_left(&reader);
}

void remote_job_on_answer(struct peer_node *peer, struct request *call, const struct wire_record *record,
                          const struct fault *value_error) {
    const char *node = peer->remote.node;
    struct fault fault;
    if (record->kind == RECORD_FAILURE) {
        fault_format(&fault, record->error ? record->error : ISO_E_FAILED, "on node \"%s\": %.*s", node,
                     (int)record->text_size, record->text);
    } else if (value_error && !is_job_map(peer, record->value)) {
        fault_format(&fault, value_error->code,
                     "the job is stored on node \"%s\", but its answer was refused: %s", node,
                     value_error->text);
    } else {
        /* This does the work of call_reply, which would hold the map to message_size. */
        struct value value = record->value.data ? record->value : VALUE_NIL;
        TRACE(peer->actor.broker, on_reply, &peer->actor, call, NULL, 0, value_error ? NULL : &value);
        call_exempt_from_close(&peer->actor, call);
        request_end_with_copy(call, value);
        request_release(call);
        return;
    }
    call_refuse(&peer->actor, call, &fault, true);
}

void remote_job_on_silence(struct peer_node *peer, struct request *call, const struct fault *cause) {
    struct fault fault;
    fault_format(&fault, cause->code,
                 "%s; it may have stored the job, so repeat the enqueue only if it has a key", cause->text);
    call_refuse(&peer->actor, call, &fault, true);
}

static int enqueue_here(struct peer_node *peer, const struct wire_record *record, struct fault *fault) {
    const char *space = memchr(record->text, ' ', record->text_size);
    struct enqueue job = {.name = record->text,
                          .name_size = space ? (size_t)(space - record->text) : record->text_size,
                          .value = record->value,
                          .delay_ms = record->port,
                          .waits = record->number != 0};
    if (space) {
        job.key = space + 1;
        job.key_size = record->text_size - job.name_size - 1;
    }
    if (broker_is_stopping(peer->actor.broker))
        return refuse_new_work(fault);
    struct request *request;
    int error = name_check(job.name, job.name_size, fault); /* NAME@NODE must not lead on to a third node */
    if (error || (error = bridge_check_export(peer->bridge, job.name, job.name_size, fault)) ||
        (error = queue_enqueue(&peer->actor, &job, &request, fault)))
        return error;
    request->tag = record->serial;
    return 0;
}

void remote_job_accept(struct peer_node *peer, const struct wire_record *record,
                       const struct fault *value_error) {
    struct fault fault;
    peer->traffic.received++;
    if (value_error || enqueue_here(peer, record, &fault))
        peer_write_error(peer, RECORD_FAILURE, record->serial, value_error ? value_error : &fault);
}

void remote_job_send_result(struct peer_node *peer, const struct request *request) {
    struct fault fault;
    if (request->error) {
        request_explain(request, &fault);
        peer_write_error(peer, RECORD_FAILURE, request->tag, &fault);
        return;
    }
    peer_write(peer, &(struct wire_record){
                         .kind = RECORD_REPLY, .serial = request->tag, .value = request_value(request)});
}
