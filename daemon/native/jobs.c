#include "daemon/native/jobs.h"

#include "daemon/queue/enqueue.h"
#include "daemon/queue/job_commands.h"

#include <inttypes.h>

/* A stop or a reload waits for these requests as it does for calls. */
static int new_ticket(isom_self *self, enum ticket_kind kind, uint64_t job, struct callback callback,
                      struct ticket **out) {
    int error = check_handler(callback.function);
    if (error)
        return error;
    if (kind != TICKET_ENQUEUE && !job)
        return refuse_argument("a job's id is never 0");
    if (!(*out = ticket_new(self, callback)))
        return ISO_E_LIMIT;
    (*out)->kind = kind;
    (*out)->job = job;
    (*out)->serves_message = this_event.serves_message;
    return 0;
}

static int issue_or_free(isom_self *self, int error, struct ticket *ticket, struct request *request,
                         isom_ticket *out) {
    if (error)
        isom_free(self, ticket);
    else
        ticket_issue(self, ticket, request, out);
    return error;
}

int isom_enqueue(isom_self *self, const char *name, const void *data, size_t size, const char *key,
                 int64_t delay_ms, isom_handler *handler, void *context, isom_ticket *out) {
    if (delay_ms < 0 || (uint64_t)delay_ms > LONGEST_QUEUE_TIME_MS)
        return refuse_argument("a delay is from 0 ms to 100 years, not %" PRId64 " ms", delay_ms);
    struct enqueue job = {.name = name ? name : "",
                          .name_size = name ? strlen(name) : 0,
                          .key = key,
                          .key_size = key ? strlen(key) : 0,
                          .delay_ms = (uint64_t)delay_ms};
    struct ticket *ticket;
    int error = check_value(data, size, &job.value);
    if (error || (error = new_ticket(self, TICKET_ENQUEUE, 0, (struct callback){handler, context}, &ticket)))
        return error;
    struct request *request = NULL;
    error = queue_enqueue(self_actor(self), &job, &request, &this_event.fault);
    return issue_or_free(self, error, ticket, request, out);
}

int isom_wait_job(isom_self *self, uint64_t job, int timeout_ms, isom_handler *handler, void *context,
                  isom_ticket *out) {
    struct ticket *ticket;
    int error = check_timeout(timeout_ms);
    if (error ||
        (error = new_ticket(self, TICKET_WAIT_JOB, job, (struct callback){handler, context}, &ticket)))
        return error;
    struct request *request = NULL;
    error = job_query(self_actor(self), job, timeout_ms == ISOM_DEFAULT ? TIMEOUT_FOREVER : timeout_ms, NULL,
                      &request, &this_event.fault);
    return issue_or_free(self, error, ticket, request, out);
}

int isom_cancel_job(isom_self *self, uint64_t job, isom_handler *handler, void *context, isom_ticket *out) {
    struct ticket *ticket;
    int error = new_ticket(self, TICKET_CANCEL_JOB, job, (struct callback){handler, context}, &ticket);
    if (error)
        return error;
    struct request *request = NULL;
    error = job_command(self_actor(self), job, JOB_CANCEL, NULL, &request, &this_event.fault);
    return issue_or_free(self, error, ticket, request, out);
}

struct value jobs_fill_event(const struct ticket *ticket, const struct request *request, isom_event *event,
                             struct job_outcome *outcome) {
    struct value value = request_value(request);
    struct token id;
    event->job = ticket->job;
    if (request->error)
        return value;
    if (ticket->kind == TICKET_ENQUEUE &&
        reader_expect(&(struct reader){value.data, (const uint8_t *)value.data + value.size}, &id,
                      TOKEN_UINT))
        event->job = id.uint;
    if (ticket->kind != TICKET_WAIT_JOB)
        return value;
    job_read_outcome(request, outcome);
    if (outcome->error) {
        event->status = outcome->error;
        event->error = outcome->text;
        fault_format(&this_event.fault, outcome->error, "%s", outcome->text);
    }
    return outcome->result;
}
