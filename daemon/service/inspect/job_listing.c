#include "daemon/service/inspect/job_listing.h"

#include "daemon/base/redact.h"
#include "daemon/queue/failure.h"
#include "daemon/queue/job.h"
#include "daemon/queue/job_record.h"
#include "daemon/queue/lifecycle.h"
#include "daemon/service/access/access.h"
#include "daemon/service/inspect/listing.h"
#include "proto/json.h"
#include "proto/utf8.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { ID, STATE, ATTEMPTS, AGE_MS, DUE_MS, BYTES, UID, NODE, KEY, ERROR, NAME, PROGRESS };

static const struct key job_keys[] = {
    [ID] = {"id", KEY_NUMBER, false},
    [STATE] = {"state", KEY_TEXT, false},
    [ATTEMPTS] = {"attempts", KEY_NUMBER, false},
    [AGE_MS] = {"age_ms", KEY_MILLISECONDS, false},
    [DUE_MS] = {"due_ms", KEY_MILLISECONDS, false},
    [BYTES] = {"bytes", KEY_SIZE, false},
    [UID] = {"uid", KEY_NUMBER, false},
    [NODE] = {"node", KEY_TEXT, false},
    [KEY] = {"key", KEY_TEXT, false},
    [ERROR] = {"error", KEY_TEXT, false},
    [NAME] = {"name", KEY_TEXT, false},
    [PROGRESS] = {"progress", KEY_TEXT, false},
    {0},
};

enum { TEXTS_PER_ROW = 5, ERROR_LIMIT = 1000, PROGRESS_LIMIT = 200 };

/* The query of one page. It is on the stack of the thread that writes the page. */
struct job_reader {
    struct database *database; /* NULL if the queue has nothing stored */
    sqlite3_stmt *rows;
    bool has_begun;
    char *texts[TEXTS_PER_ROW *
                PAGE_STEPS]; /* copies, since the page sorts by them after their rows have gone */
    size_t text_count;
};

struct job_page {
    struct disk_task task;
    struct listing_ops listing; /* its context is this struct */
    struct listing_page *page;
    struct queue *queue;     /* retained */
    struct request *request; /* retained */
    uint32_t uid;            /* the viewer's */
    bool may_inspect, may_send;
    struct job_reader *reader;
};

/* Rows */

static char *copy_text(struct job_reader *reader, struct column_bytes text, size_t limit) {
    char *copy = text.bytes ? utf8_copy(text.bytes, text.size, limit) : NULL;
    if (copy)
        reader->texts[reader->text_count++] = copy;
    else if (text.bytes)
        database_fail(reader->database, &(struct fault){ISO_E_LIMIT, "out of memory"});
    return copy;
}

static const char *read_key(struct job_reader *reader, const struct stored_job *job) {
    scoped_rows row = database_query(reader->database, "SELECT key FROM job_keys WHERE slot = ?",
                                     queue_slot(job->queue, job->id));
    return database_next_row(reader->database, row)
               ? copy_text(reader, column_bytes(reader->database, row, 0), NAME_LIMIT)
               : NULL;
}

static const char *read_error(struct job_reader *reader, const struct job_record *job, bool shows_secrets) {
    char *error = copy_text(reader, job->error, ERROR_LIMIT), redacted[ERROR_LIMIT + 1];
    if (error && !shows_secrets) {
        redact(redacted, strlen(error) + 1, error, NULL);
        memcpy(error, redacted, strlen(redacted) + 1);
    }
    return error;
}

/* A cell holds only text, so this gives the progress as JSON, or its size if it is too long for a row. */
static const char *read_progress(struct job_reader *reader, const struct stored_job *job) {
    scoped_buffer pair = {0};
    scoped_buffer json = {0};
    job_put_progress(job->queue, job->id, &pair);
    if (!pair.size || pair.failed)
        return NULL;
    struct reader value = reader_of(pair.data, pair.size);
    reader_skip(&value); /* the key */
    struct fault fault;
    if (reader_left(&value) <= PROGRESS_LIMIT &&
        !json_from_message(&json, value.at, reader_left(&value), &fault))
        return copy_text(reader, (struct column_bytes){json.data, json.size}, json.size);
    char size[32];
    snprintf(size, sizeof size, "(%zu bytes)", reader_left(&value));
    return copy_text(reader, (struct column_bytes){size, strlen(size)}, sizeof size);
}

static bool next_job(const struct job_page *page, uint64_t after, struct job_record *job) {
    struct job_reader *reader = page->reader;
    if (!reader->database || after >= LAST_JOB_ID)
        return false;
    if (!reader->has_begun)
        reader->rows =
            database_query(reader->database, JOBS_WHERE("slot > ?1 AND slot <= ?2") " ORDER BY slot",
                           queue_slot(page->queue, after), queue_slot(page->queue, LAST_JOB_ID));
    reader->has_begun = true;
    if (!database_next_row(reader->database, reader->rows))
        return false;
    job_record_read(reader->database, reader->rows, page->queue, job);
    return true;
}

/* A key and a progress are their sender's own data, and an error may quote a port id. Filters and sort orders
 * read only these cells, so they reveal no more than the row. */
static enum listing_result step_jobs(struct listing_iterator *iterator, struct listing_row *row) {
    const struct job_page *page = iterator->context;
    const struct cell nil = {0};
    struct job_record job;
    if (!next_job(page, iterator->cursor, &job))
        return LISTING_END;
    iterator->cursor = job.stored.id;
    bool shows_secrets = iterator->is_administrator || (page->may_send && job.uid == page->uid);
    if (job.is_captured ? !iterator->is_administrator : !shows_secrets && !page->may_inspect)
        return LISTING_SKIP;
    *row =
        (struct listing_row){.cells = {
                                 [ID] = cell_number(job.stored.id),
                                 [STATE] = cell_text(job.state),
                                 [ATTEMPTS] = cell_number(job.attempts),
                                 [AGE_MS] = cell_number(job.age_ms),
                                 [DUE_MS] = job.stored.place == PLACE_DELAYED ? cell_number(job.due_ms) : nil,
                                 [BYTES] = cell_number(job.stored.size - job.name.size),
                                 [UID] = job.uid == NO_CREDENTIAL ? nil : cell_number(job.uid),
                             }};
    row->cells[NODE] = cell_text(copy_text(page->reader, job.node, NODE_LIMIT));
    row->cells[ERROR] = cell_text(read_error(page->reader, &job, shows_secrets));
    row->cells[NAME] = cell_text(copy_text(page->reader, job.name, NAME_LIMIT));
    row->cells[KEY] = cell_text(shows_secrets ? read_key(page->reader, &job.stored) : NULL);
    row->cells[PROGRESS] = cell_text(shows_secrets ? read_progress(page->reader, &job.stored) : NULL);
    return LISTING_ROW;
}

/* Pages */

static int write_page(struct job_page *page, struct database *database, struct buffer *out,
                      struct fault *fault) {
    struct job_reader reader = {.database = database};
    page->reader = &reader;
    int error = listing_page_write(page->page, out, fault);
    page->reader = NULL;
    if (reader.has_begun)
        database_end_query(&reader.rows);
    while (reader.text_count)
        free(reader.texts[--reader.text_count]);
    if (!error && database)
        error = database_take_error(database, fault);
    return !error && out->failed ? fault_no_memory(fault) : error;
}

static size_t page_cost(void) {
    return sizeof(struct job_page) + listing_page_size + sizeof(struct request);
}

static void free_page(struct job_page *page) {
    if (page->request) {
        account_refund(page->request->owner->account, page_cost());
        request_release(page->request);
    }
    if (page->queue)
        queue_release(page->queue);
    listing_page_free(page->page);
    free(page);
}

static int explain_no_queue(const char *name, size_t size, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "there is no queue \"%.*s\"", (int)size, name);
}

static void finish_page(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct job_page *page = container_of(task, struct job_page, task);
    struct queue *queue = page->queue;
    scoped_buffer out = {0};
    struct fault fault;
    if (!failure && (queue->is_deleted ? explain_no_queue(queue_name(queue), queue->hub.name->size, &fault)
                                       : write_page(page, queue->number ? database : NULL, &out, &fault)))
        failure = &fault;
    if (failure)
        failure_end_request(page->request, failure);
    else
        request_end_with_copy(page->request, value_of_buffer(&out));
    free_page(page);
}

/* If the database could not be opened, the name may be that of a queue in it. */
static int find_queue(struct actor *viewer, const char *name, size_t size, struct queue **out,
                      struct fault *fault) {
    struct broker *broker = viewer->broker;
    if (name_check(name, size, fault))
        return fault->code;
    registry_scope(broker);
    struct queue *queue = queue_find(broker, name, size);
    if (!queue)
        return failure_check_disk(viewer, fault) ? fault->code : explain_no_queue(name, size, fault);
    *out = queue_retain(queue);
    return 0;
}

/* The page counts against its viewer until the disk thread has read it, even if the viewer goes first. */
static int submit(struct invocation *invocation, struct job_page *page) {
    struct actor *viewer = invocation->caller;
    struct fault *fault = invocation->fault;
    if (disk_start(viewer->broker->disk, fault) || account_check(viewer->account, page_cost(), fault) ||
        request_begin_work(viewer, NEVER, &invocation->pending, fault))
        return fault->code;
    account_charge(viewer->account, page_cost());
    page->request = request_retain(invocation->pending);
    disk_submit(viewer->broker->disk, &page->task);
    return 0;
}

int job_listing_start(struct invocation *invocation) {
    struct actor *viewer = invocation->caller;
    const char *name = (const char *)invocation->params.name.bytes;
    size_t size = invocation->params.name.size;
    struct job_page *page = malloc(sizeof *page);
    if (!page)
        return fault_no_memory(invocation->fault);
    *page = (struct job_page){.task.finish = finish_page,
                              .listing = {job_keys, step_jobs, NULL, page},
                              .uid = viewer->identity.uid,
                              .may_inspect = access_may_inspect(viewer),
                              .may_send = access_may_send(viewer, name, size)};
    /* The page arrives as a result, so it must fit in the viewer's mailbox. */
    const struct limits *limits = &viewer->broker->limits;
    uint64_t message_size = limits->message_size, room = limits->mailbox_size / 2;
    int error = listing_page_new(invocation, &page->listing, MIN(message_size, room), &page->page);
    if (!error)
        error = find_queue(viewer, name, size, &page->queue, invocation->fault);
    if (!error && !disk_is_in_use(viewer->broker->disk)) /* a task would create the database */
        error = write_page(page, NULL, invocation->out, invocation->fault);
    else if (!error && !(error = submit(invocation, page)))
        return 0;
    free_page(page);
    return error;
}
