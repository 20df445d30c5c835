/* Reading and writing a store, and the units in which its writes go to the disk. */
#include "daemon/store/held.h"
#include "daemon/store/rows.h"
#include "daemon/store/state.h"

#include <inttypes.h>
#include <stdlib.h>

/* A unit that has been committed. It holds a reference to its store, and to each of its records. */
struct unit {
    struct disk_task task;
    struct store *store;
    atomic_uint references; /* the disk thread's, and the runner's until store_commit returns */
    struct list records;
    struct store_totals totals; /* of the store, after these writes */
    size_t cost;                /* of the unit and its records */
};

const struct record *store_get(struct store *store, struct store_key key) {
    return record_map_find(&store->records, key);
}

const struct record *store_seek(const struct store *store, struct store_key key, bool may_equal) {
    return record_map_seek(&store->records, key, may_equal);
}

/* The open unit */

/* A write that does not make the store larger is always allowed, so that a store past its limit can shrink.
 */
static int check_growth(struct store *store, const struct record *old, size_t cost, struct fault *fault) {
    size_t old_cost = old ? record_cost(old) : 0;
    uint64_t size = store->records.bytes + store->records.count * RECORD_OVERHEAD;
    uint64_t limit = store->broker->limits.store_size;
    if (cost > old_cost && size + cost - old_cost > limit)
        return fault_set(fault, ISO_E_LIMIT,
                         "the store \"%s\" would pass the limit store_size (%" PRIu64
                         " bytes); delete some keys, or raise it",
                         store->name, limit);
    return account_check(store->account, cost, fault);
}

static bool is_nil(struct value value) {
    return value.size == VALUE_NIL.size && memcmp(value.data, VALUE_NIL.data, value.size) == 0;
}

/* A write replaces an earlier one of the same key in the open unit, so a loop does not make the unit grow. */
int store_set(struct store *store, struct store_key key, struct value value, struct fault *fault) {
    assert(key.size <= STORE_KEY_LIMIT && !value.referenced_size);
    const struct record *present = record_map_find(&store->records, key);
    bool deletes = is_nil(value);
    if (deletes && !present)
        return 0;
    int error = deletes ? 0 : check_growth(store, present, RECORD_OVERHEAD + key.size + value.size, fault);
    if (error)
        return error;
    struct record *record = record_new(store->account, key, deletes ? (struct value){0} : value);
    if (!record)
        return fault_no_memory(fault);

    struct record *old = record->replaced = record_map_take(&store->records, key);
    if (old && old->is_in_open_unit) {
        record->replaced = old->replaced;
        list_remove(&old->link);
        relaxed_store(&old->references, 1); /* the map's and the unit's both go */
        record_release(old, store->account);
    }
    if (deletes && !record->replaced) {
        record_release(record, store->account);
        return 0;
    }
    record->is_in_open_unit = true;
    list_append(&store->changes, &record->link);
    if (!deletes) {
        relaxed_store(&record->references, 2);
        record_map_add(&store->records, record);
    }
    return 0;
}

static void discard(struct store *store, struct loss loss) {
    list_for_each_reverse (record, &store->changes, struct record, link) {
        record_release(record_map_take(&store->records, record_key(record)), store->account);
        if (record->replaced)
            record_map_add(&store->records, record->replaced);
        record_release(record, store->account);
    }
    list_init(&store->changes);
    held_fail_unit(store, loss);
}

void store_discard(struct store *store) {
    discard(store,
            (struct loss){ISO_E_FAILED, "an error discarded its receiver's writes to its store", true});
}

/* Committed units */

static void write_unit(struct disk_task *task, struct database *database) {
    struct unit *unit = container_of(task, struct unit, task);
    struct store *store = unit->store;
    if (store->discards_units)
        return;
    list_for_each (record, &unit->records, struct record, link)
        rows_write_record(database, store->name, record);
    if (unit->totals.count != store->stored_count || unit->totals.bytes != store->stored_bytes)
        rows_write_totals(database, store->name, unit->totals);
    store->stored_count = unit->totals.count;
    store->stored_bytes = unit->totals.bytes;
}

/* It leaves the unit's reference to its store to the caller. */
static void release_unit(struct unit *unit) {
    struct store *store = unit->store;
    if (!reference_drop(&unit->references))
        return;
    list_for_each (record, &unit->records, struct record, link)
        record_release(record, store->account);
    relaxed_add(&store->unwritten_bytes, -unit->cost);
    account_refund(store->account, sizeof *unit);
    free(unit);
}

/* For the runner, whose own reference keeps the store. */
static void free_unsubmitted(struct unit *unit) {
    relaxed_add(&unit->store->references, -1U);
    relaxed_store(&unit->references, 1);
    release_unit(unit);
}

static void finish_unit(struct disk_task *task, struct database *database, const struct fault *failure) {
    (void)database;
    struct unit *unit = container_of(task, struct unit, task);
    struct store *store = unit->store;
    release_unit(unit);
    store->discards_units |= failure != NULL;
    if (!store->discards_units)
        atomic_fetch_add_explicit(&store->units_written, 1, memory_order_release);
    store_end_task(store, failure);
}

/* Moves the open unit's writes to a new unit. Returns NULL if out of memory. */
static struct unit *take_changes(struct store *store) {
    struct unit *unit = malloc(sizeof *unit);
    if (!unit)
        return NULL;
    *unit = (struct unit){.task = {.write = write_unit, .finish = finish_unit},
                          .store = store,
                          .references = 2,
                          .totals = {store->records.count, store->records.bytes},
                          .cost = sizeof *unit};
    list_init(&unit->records);
    list_move_all(&unit->records, &store->changes);
    list_for_each (record, &unit->records, struct record, link)
        unit->cost += record_cost(record);
    account_charge(store->account, sizeof *unit);
    relaxed_add(&store->unwritten_bytes, unit->cost);
    relaxed_add(&store->references, 1);
    return unit;
}

/* Returns NULL, or why the unit is not submitted. A provisional store can complete no job, since its writes
 * may yet be lost. */
static const char *submit(struct store *store, struct unit *unit) {
    if (store->is_provisional && held_has_jobs(store))
        return "its receiver had not taken over its store in a live reload";
    if (store->is_provisional) {
        list_append(&store->provisional_units, &unit->task.link);
        return NULL;
    }
    lock_scope(&store->lock);
    if (store->is_closed)
        return "its receiver ended before its writes were on the disk";
    return held_submit_with_jobs(store, &unit->task)
               ? NULL
               : "its receiver's writes were discarded, since a job that they complete had timed out or was "
                 "cancelled";
}

void store_commit(struct store *store) {
    bool has_changes = !list_is_empty(&store->changes);
    if ((!has_changes && list_is_empty(&store->unit_replies)) || store->is_out_of_memory)
        return;
    /* A job's completion needs a unit even without writes, since it must fail if an earlier unit does. */
    if (!has_changes && !(store_is_writing(store) && held_has_jobs(store))) {
        held_end_unit(store);
        return;
    }
    struct unit *unit = take_changes(store);
    if (!unit) {
        store->is_out_of_memory = true;
        return;
    }
    const char *refusal = submit(store, unit);
    if (refusal) {
        list_move_all(&store->changes, &unit->records);
        free_unsubmitted(unit);
        discard(store, (struct loss){ISO_E_FAILED, refusal, true});
        return;
    }
    list_for_each (record, &unit->records, struct record, link) {
        record_release(record->replaced, store->account);
        record->replaced = NULL;
        record->is_in_open_unit = false;
    }
    release_unit(unit);
    store->units_committed++;
    held_end_unit(store);
}

void store_free_units(struct store *store) {
    list_for_each (record, &store->changes, struct record, link) {
        record_release(record->replaced, store->account);
        record_release(record, store->account);
    }
    list_init(&store->changes);
    for (struct list *link; (link = list_pop(&store->provisional_units));)
        free_unsubmitted(container_of(link, struct unit, task.link));
}
