/* Opening, loading, polling and closing a store. */
#include "daemon/base/random.h"
#include "daemon/store/held.h"
#include "daemon/store/rows.h"
#include "daemon/store/state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

/* How many bytes of units and replies may wait for the disk. Under a low limit `memory`, it is a share of
 * that, so that a slow disk holds the owner back before its writes are refused. */
enum { LARGEST_BACKLOG = 8 << 20, BACKLOGS_PER_MEMORY = 16 };

int store_check_name(const char *name, size_t size, struct fault *fault) {
    struct fault cause;
    return name_check(name, size, &cause) ? fault_set(fault, cause.code, "store: %s", cause.text) : 0;
}

const char *store_name(const struct store *store) {
    return store->name;
}

static void release(struct store *store) {
    if (!reference_drop(&store->references))
        return;
    record_map_clear(&store->records, store->account);
    account_refund(store->account, sizeof *store);
    account_release(store->account);
    free(store);
}

void store_end_task(struct store *store, const struct fault *failure) {
    if (failure && !store->failure.code) {
        bool is_loaded = relaxed_load(&store->is_loaded);
        fault_format(&store->failure, failure->code, "the store \"%s\" could not be %s: %s", store->name,
                     is_loaded ? "written" : "loaded", failure->text);
        atomic_store_explicit(&store->has_failed, true, memory_order_release);
    }
    lock_acquire(&store->lock);
    if (!store->is_closed)
        actor_wake(store->owner);
    lock_release(&store->lock);
    release(store);
}

/* Loading */

#define DAMAGE_ADVICE "; restore a backup, or delete the store with `isoport store NAME --delete`"

static int load_value(struct store *store, const struct stored_value *stored, struct fault *fault) {
    if (stored->is_damaged || record_map_find(&store->records, stored->key))
        return fault_set(fault, ISO_E_FAILED, "the value of its key \"%.*s\" is damaged" DAMAGE_ADVICE,
                         (int)MIN(stored->key.size, 64), (const char *)stored->key.bytes);
    int error = account_check(store->account, RECORD_OVERHEAD + stored->key.size + stored->value.size, fault);
    if (error)
        return error;
    struct record *record = record_new(store->account, stored->key, stored->value);
    if (!record)
        return fault_no_memory(fault);
    record_map_add(&store->records, record);
    return 0;
}

/* The limit store_size does not apply here, so that lowering it locks nobody out of a store. */
static int load_values(struct store *store, struct database *database, struct store_totals totals,
                       struct fault *fault) {
    scoped_rows rows = rows_query_values(database, store->name, NULL);
    int error = 0;
    for (struct stored_value stored; !error && rows_next_value(database, rows, store->name, &stored);)
        error = load_value(store, &stored, fault);
    if (database_take_error(database, fault) || error)
        return fault->code;
    if (store->records.count != totals.count || store->records.bytes != totals.bytes)
        return fault_set(fault, ISO_E_FAILED,
                         "it is damaged: it should have %" PRIu64 " keys in %" PRIu64
                         " bytes, and has %" PRIu64 " in %" PRIu64 DAMAGE_ADVICE,
                         totals.count, totals.bytes, store->records.count, store->records.bytes);
    store->stored_count = totals.count;
    store->stored_bytes = totals.bytes;
    return 0;
}

static void create_row(struct disk_task *task, struct database *database) {
    rows_write_totals(database, container_of(task, struct store, load)->name, (struct store_totals){0});
}

/* Returns false, and submits nothing, if the store is closed. */
static bool submit_load_again(struct store *store) {
    lock_scope(&store->lock);
    if (!store->is_closed)
        disk_submit(store->broker->disk, &store->load);
    return !store->is_closed;
}

/* The task writes nothing unless the store is new, so a store can still be read on a full disk. If its batch
 * has failed only for the writes of others, it tries again. */
static void finish_load(struct disk_task *task, struct database *database, const struct fault *failure) {
    struct store *store = container_of(task, struct store, load);
    struct store_totals totals = {0};
    struct fault fault;
    if (failure && !task->write && !disk_check(store->broker->disk, &fault) && submit_load_again(store))
        return;
    bool exists = !failure && rows_read_totals(database, store->name, &totals);
    if (!failure && load_values(store, database, totals, &fault))
        failure = &fault;
    if (!failure && !exists && !task->write) {
        task->write = create_row;
        if (submit_load_again(store))
            return;
    }
    if (!failure)
        atomic_store_explicit(&store->is_loaded, true, memory_order_release);
    store_end_task(store, failure);
}

/* Holding */

static uint64_t hash_name(const struct broker *broker, const char *name) {
    return name_hash(&broker->names, name, strlen(name));
}

struct actor *store_find_holder(struct broker *broker, const char *name) {
    assert(registry_is_held(broker));
    table_for_each_match (store, &broker->stores, hash_name(broker, name), struct store, entry)
        if (!store->is_provisional && strcmp(store->name, name) == 0)
            return store->owner;
    return NULL;
}

int store_open(struct actor *owner, const char *name, bool is_provisional, struct store **out,
               struct fault *fault) {
    struct broker *broker = owner->broker;
    struct actor *holder = store_find_holder(broker, name);
    if (holder && !is_provisional)
        return fault_set(fault, ISO_E_EXISTS,
                         "the store \"%s\" is held by %s; stop that, or use another store", name,
                         actor_title(holder).text);
    if (broker->are_stores_closed)
        return fault_set(fault, ISO_E_CLOSED, "the daemon is stopping, and opens no store");
    int error = disk_start(broker->disk, fault);
    if (error)
        return error;
    size_t name_size = strlen(name) + 1;
    struct store *store = malloc(sizeof *store + name_size);
    if (!store)
        return fault_no_memory(fault);
    *store = (struct store){.broker = broker,
                            .account = account_retain(owner->account),
                            .references = 2,
                            .owner = owner,
                            .records.seed = {random_bits(), random_bits()},
                            .is_provisional = is_provisional,
                            .load.finish = finish_load};
    memcpy(store->name, name, name_size);
    lock_init(&store->lock, LOCK_STORE);
    list_init(&store->changes);
    list_init(&store->provisional_units);
    list_init(&store->unit_replies);
    list_init(&store->waiting_replies);
    account_charge(store->account, sizeof *store);
    table_add(&broker->stores, &store->entry, hash_name(broker, name));
    *out = store;
    disk_submit(broker->disk, &store->load);
    return 0;
}

bool store_is_provisional(const struct store *store) {
    return store->is_provisional;
}

void store_take_over(struct store *store) {
    assert(!store_find_holder(store->broker, store->name));
    store->is_provisional = false;
    if (!store->is_closed && !list_is_empty(&store->provisional_units))
        disk_submit_all(store->broker->disk, &store->provisional_units);
}

void store_close(struct store *store) {
    assert(registry_is_held(store->broker));
    if (store->is_closed)
        return;
    table_remove(&store->broker->stores, &store->entry);
    lock_scope(&store->lock);
    store->is_closed = true;
}

void stores_close(struct broker *broker) {
    registry_scope(broker);
    broker->are_stores_closed = true;
    for (struct table_entry *entry; (entry = table_seek(&broker->stores, 0));)
        store_close(container_of(entry, struct store, entry));
}

/* Polling */

/* A provisional store has no backlog that the disk could work off. */
static bool is_backlogged(const struct store *store) {
    uint64_t most = MIN(LARGEST_BACKLOG, store->broker->limits.memory / BACKLOGS_PER_MEMORY);
    return !store->is_provisional && store->units_committed > store->units_seen_written &&
           relaxed_load(&store->unwritten_bytes) + store->held_bytes > most;
}

enum store_status store_poll(struct store *store, struct fault *fault) {
    /* This is read first, so that every unit that was written before the failure gets its replies. */
    bool has_failed = atomic_load_explicit(&store->has_failed, memory_order_acquire);
    store->units_seen_written = atomic_load_explicit(&store->units_written, memory_order_acquire);
    held_send_written(store);
    if (has_failed || store->is_out_of_memory) {
        if (has_failed)
            *fault = store->failure;
        else
            fault_format(fault, ISO_E_LIMIT, "the store \"%s\" could not be written: out of memory",
                         store->name);
        held_fail_all(store, (struct loss){fault->code, "its receiver's store could not be written", true});
        return STORE_FAILED;
    }
    if (!atomic_load_explicit(&store->is_loaded, memory_order_acquire))
        return STORE_LOADING;
    return is_backlogged(store) ? STORE_BACKLOGGED : STORE_READY;
}

bool store_is_writing(const struct store *store) {
    return store->units_committed > store->units_seen_written || !list_is_empty(&store->waiting_replies) ||
           store->is_out_of_memory;
}

void store_destroy(struct store *store) {
    assert(store->is_closed);
    struct fault fault;
    if (store_poll(store, &fault) != STORE_FAILED && atomic_load(&store->is_loaded))
        record_map_clear(&store->records, store->account); /* now, though the disk may take long yet */
    held_fail_all(store,
                  (struct loss){ISO_E_CLOSED, "its receiver ended before its writes were on the disk", true});
    store_free_units(store);
    release(store);
}
