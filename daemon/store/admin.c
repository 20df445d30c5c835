#include "daemon/store/admin.h"

#include "daemon/disk/disk.h"
#include "daemon/store/rows.h"
#include "daemon/store/store.h"
#include "proto/utf8.h"
#include "proto/writer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

enum { PAGE_BYTES = 256 << 10, STORES_PER_PAGE = 100, ROW_ENVELOPE = 32 };

struct page {
    struct buffer rows;
    size_t count;
    struct buffer last_key; /* as msgpack */
    bool has_more;
};

struct admin_task {
    struct disk_task task;
    struct request *request; /* retained */
    /* Fills in the page, which stays empty for a deletion. */
    int (*read)(struct admin_task *admin, struct database *database, struct page *page, struct fault *fault);
    bool has_after, was_found;
    size_t after_size;
    char name[NAME_LIMIT + 1], after[STORE_KEY_LIMIT];
};

static struct broker *broker_of(const struct admin_task *admin) {
    return admin->request->owner->broker;
}

static int not_found(const struct admin_task *admin, struct fault *fault) {
    return fault_set(fault, ISO_E_NOT_FOUND, "there is no store \"%s\"", admin->name);
}

/* Pages */

static void write_key(struct buffer *out, struct store_key key) {
    if (utf8_is_valid(key.bytes, key.size))
        write_str(out, key.bytes, key.size);
    else
        write_bin(out, key.bytes, key.size);
}

/* Begins a row of `pairs` pairs, of which it writes the first. It returns false instead if the page has no
 * room for about `size` more bytes. The first row always has room. */
static bool begin_row(const struct admin_task *admin, struct page *page, size_t size, size_t pairs,
                      const char *label, struct store_key key) {
    uint64_t most = MIN(PAGE_BYTES, broker_of(admin)->limits.message_size);
    page->has_more = page->count && page->rows.size + ROW_ENVELOPE + key.size + size > most;
    if (page->has_more)
        return false;
    page->count++;
    page->last_key.size = 0;
    write_key(&page->last_key, key);
    write_map(&page->rows, pairs);
    write_text(&page->rows, label);
    write_key(&page->rows, key);
    return true;
}

/* A page with one large value may pass message_size by its keys, for which a frame has room. */
static struct message *page_message(const struct page *page) {
    scoped_buffer out = {0};
    write_map(&out, 2);
    write_text(&out, "rows");
    write_array(&out, page->count);
    buffer_append(&out, page->rows.data, page->rows.size);
    write_text(&out, "next");
    if (page->has_more)
        buffer_append(&out, page->last_key.data, page->last_key.size);
    else
        write_nil(&out);
    bool has_failed = out.failed || page->rows.failed || page->last_key.failed;
    return has_failed ? NULL : message_new(value_of_buffer(&out), NULL, 0);
}

static void write_holder(struct buffer *out, struct broker *broker, struct column_bytes name) {
    char text[NAME_LIMIT + 1] = "";
    memcpy(text, name.bytes, MIN(name.size, NAME_LIMIT));
    registry_scope(broker);
    const struct actor *holder = store_find_holder(broker, text);
    write_text(out, "holder");
    if (holder)
        write_uint(out, holder->identity.id);
    else
        write_nil(out);
    write_text(out, "holder_name");
    write_text(out, holder ? holder->name : NULL);
}

static int read_stores(struct admin_task *admin, struct database *database, struct page *page,
                       struct fault *fault) {
    (void)fault;
    if (!database)
        return 0;
    scoped_rows rows = rows_query_stores(database, (struct store_key){admin->after, admin->after_size});
    while (database_next_row(database, rows)) {
        struct column_bytes name = column_bytes(database, rows, 0);
        if (!name.bytes || !begin_row(admin, page, PAGE_BYTES / STORES_PER_PAGE, 5, "name",
                                      (struct store_key){name.bytes, MIN(name.size, NAME_LIMIT)}))
            break;
        write_text(&page->rows, "keys");
        write_uint(&page->rows, column_number(rows, 1));
        write_text(&page->rows, "bytes");
        write_uint(&page->rows, column_number(rows, 2) + column_number(rows, 1) * RECORD_OVERHEAD);
        write_holder(&page->rows, broker_of(admin), name);
    }
    return 0;
}

static int read_values(struct admin_task *admin, struct database *database, struct page *page,
                       struct fault *fault) {
    if (!database || !rows_read_totals(database, admin->name, &(struct store_totals){0}))
        return not_found(admin, fault);
    uint64_t limit = broker_of(admin)->limits.message_size;
    struct store_key after = {admin->after, admin->after_size};
    scoped_rows rows = rows_query_values(database, admin->name, admin->has_after ? &after : NULL);
    for (struct stored_value stored; rows_next_value(database, rows, admin->name, &stored) &&
                                     begin_row(admin, page, stored.value.size, 2, "key", stored.key);) {
        const char *problem = stored.is_damaged           ? "the value is damaged"
                              : stored.value.size > limit ? "the value is past the limit message_size"
                                                          : NULL;
        write_text(&page->rows, problem ? "error" : "value");
        if (problem)
            write_text(&page->rows, problem);
        else
            buffer_append(&page->rows, stored.value.data, stored.value.size);
    }
    return 0;
}

/* Deleting */

static void write_deletion(struct disk_task *task, struct database *database) {
    struct admin_task *admin = container_of(task, struct admin_task, task);
    admin->was_found = rows_delete_store(database, admin->name);
}

static int check_deletion(struct admin_task *admin, struct database *database, struct page *page,
                          struct fault *fault) {
    (void)database, (void)page;
    return admin->was_found ? 0 : not_found(admin, fault);
}

/* Tasks */

/* `database` and `failure` are both NULL if nothing has been stored yet. */
static void finish(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct admin_task *admin = container_of(task, struct admin_task, task);
    struct page page = {0};
    struct fault fault = failure ? *failure : (struct fault){0};
    if (!failure)
        admin->read(admin, database, &page, &fault);
    if (database)
        database_take_error(database, &fault);
    struct message *value = NULL;
    if (!fault.code && !task->write && !(value = page_message(&page)))
        (void)fault_no_memory(&fault);
    buffer_deinit(&page.rows);
    buffer_deinit(&page.last_key);
    request_end(admin->request, fault.code, value, fault.code ? strdup(fault.text) : NULL);
    request_release(admin->request);
    free(admin);
}

/* The registry keeps a deletion in order with the loads of stores, and every task ahead of stores_close. */
static int submit(struct admin_task *admin, struct fault *fault) {
    struct broker *broker = broker_of(admin);
    registry_scope(broker);
    struct actor *holder = admin->task.write ? store_find_holder(broker, admin->name) : NULL;
    if (holder)
        return fault_set(fault, ISO_E_INVALID, "the store \"%s\" is held by %s; stop that first", admin->name,
                         actor_title(holder).text);
    if (broker->are_stores_closed)
        return fault_set(fault, ISO_E_CLOSED, "the daemon is stopping");
    int error = disk_start(broker->disk, fault);
    if (!error)
        disk_submit(broker->disk, &admin->task);
    return error;
}

/* Makes the task from `model`, which has its functions. */
static int begin(struct actor *caller, struct admin_task model, const char *name,
                 const struct store_key *after, struct request **out, struct fault *fault) {
    if (after && after->size > STORE_KEY_LIMIT)
        return fault_set(fault, ISO_E_INVALID, "the param after has %d bytes at most", STORE_KEY_LIMIT);
    struct admin_task *admin = malloc(sizeof *admin);
    struct request *request = NULL;
    int error = admin ? request_begin_work(caller, NEVER, &request, fault) : fault_no_memory(fault);
    if (error) {
        free(admin);
        return error;
    }
    *admin = model;
    admin->task.finish = finish;
    admin->request = request_retain(request);
    memcpy(admin->name, name, strnlen(name, NAME_LIMIT));
    if ((admin->has_after = after != NULL))
        memcpy(admin->after, after->bytes, admin->after_size = after->size);
    struct disk *disk = caller->broker->disk;
    if (!disk_is_busy(disk) && !disk_is_in_use(disk)) { /* a task would create the database */
        finish(&admin->task, NULL, NULL);
    } else if ((error = submit(admin, fault))) {
        request_release(request);
        request_finish(request);
        free(admin);
        return error;
    }
    *out = request;
    return 0;
}

int stores_list(struct actor *caller, const struct store_key *after, struct request **out,
                struct fault *fault) {
    return begin(caller, (struct admin_task){.read = read_stores}, "", after, out, fault);
}

int store_read_page(struct actor *caller, const char *name, const struct store_key *after,
                    struct request **out, struct fault *fault) {
    return begin(caller, (struct admin_task){.read = read_values}, name, after, out, fault);
}

int store_delete(struct actor *caller, const char *name, struct request **out, struct fault *fault) {
    return begin(caller, (struct admin_task){.task.write = write_deletion, .read = check_deletion}, name,
                 NULL, out, fault);
}
