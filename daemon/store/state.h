/* The struct of an open store, which only this folder sees. */
#pragma once

#include "daemon/disk/disk.h"
#include "daemon/store/store.h"

struct store {
    struct broker *broker;
    struct account *account;  /* the owner's, retained */
    atomic_uint references;   /* the owner's, and one for each task */
    struct table_entry entry; /* in the broker's `stores` until it is closed; under the registry */

    /* The lock is held to submit a unit and to wake the owner, so neither happens after the close. */
    struct lock lock;
    bool is_closed; /* written under both the registry and the lock */

    /* Only the owner's runner uses these. The load task fills `records` before that looks at them. */
    struct actor *owner;
    struct record_map records;
    struct list changes;           /* the records of the open unit, oldest first */
    struct list provisional_units; /* as disk tasks */
    struct list unit_replies;      /* the held replies that were made in the open unit */
    struct list waiting_replies;   /* those that wait for a committed unit, in the order of the units */
    size_t held_bytes;             /* what both lists cost */
    uint64_t units_committed;      /* a unit's number is this count once it is committed */
    uint64_t units_seen_written;   /* `units_written` at the last poll */
    bool is_provisional;           /* written under the registry */
    bool is_out_of_memory;         /* a unit or a held reply could not be made, so the next poll fails */

    /* The disk thread writes these. It sets the atomic ones with release, for the runner's acquire. */
    struct disk_task load;
    _Atomic uint64_t units_written;
    atomic_size_t unwritten_bytes; /* the runner adds to this one */
    atomic_bool is_loaded, has_failed;
    struct fault failure; /* its code is 0 until the load or a commit has failed */
    bool discards_units;  /* a commit has failed; unlike `has_failed`, only the disk thread reads this */
    uint64_t stored_count, stored_bytes; /* what the store's row says */

    char name[];
};

/* For the disk thread, when a task of the store has finished. It records the failure, if that is not NULL and
 * is the first, wakes the owner, and drops the task's reference. */
void store_end_task(struct store *store, const struct fault *failure);

/* Frees the open unit and the provisional units. */
void store_free_units(struct store *store);
