/* A store is a named map of keys to values that is kept on the disk (docs/store.md). One actor at a time
 * holds it, and that *owner* has all of it in memory, so reading never waits.
 *
 * A write changes the memory at once, and joins the *open unit*. The owner then discards that unit, which
 * undoes its writes, or commits it, which hands it to the disk thread as one task. Units reach the disk in
 * order, and after one has failed no later one is written. Whatever tells others that the writes were made,
 * such as a reply, is held until they are on the disk (held.h). */
#pragma once

#include "daemon/actor/broker.h"
#include "daemon/store/record.h"

enum { STORE_KEY_LIMIT = 1024 };

struct store;

/* A store's name follows the rules for the names of ports. */
int store_check_name(const char *name, size_t size, struct fault *fault);

/* These need the registry. */

/* Makes `owner` the holder, and begins to load the store. Returns ISO_E_EXISTS if another actor holds it.
 *
 * A *provisional* store is a second copy of one whose holder has stopped writing, for the successor in a live
 * reload. Its units stay in memory until store_take_over, and are lost if it closes first. */
int store_open(struct actor *owner, const char *name, bool is_provisional, struct store **out,
               struct fault *fault);

/* For the owner's runner, once the former holder's store is closed. */
void store_take_over(struct store *store);

/* Any thread may call this, and more than once. The store submits nothing from now on, so its next holder
 * loads all that this one has committed. */
void store_close(struct store *store);

/* The actor that holds the store of this name, or NULL. */
struct actor *store_find_holder(struct broker *broker, const char *name);

/* Takes the registry. It closes every store and lets none open, and must come before disk_close. */
void stores_close(struct broker *broker);

/* Any thread may call this. */
const char *store_name(const struct store *store);

/* The rest is for the owner's runner, with no lock held. */

enum store_status {
    STORE_LOADING,
    STORE_READY,
    STORE_BACKLOGGED, /* so much waits for the disk that the owner should run no code for now */
    STORE_FAILED,     /* the memory no longer matches the disk, so the owner must end */
};

/* Sends the held replies whose writes are now on the disk. The disk thread wakes the owner whenever there is
 * something new. `fault` is set for STORE_FAILED. */
enum store_status store_poll(struct store *store, struct fault *fault);

/* These two need no runner while the owner is idle and locked, and allow the registry to be held. */
bool store_is_provisional(const struct store *store);
/* Whether, as of the last poll, a committed unit is not on the disk, or a reply is held. */
bool store_is_writing(const struct store *store);

/* For a store that is closed. Whatever is still held fails. */
void store_destroy(struct store *store);

/* A record that these return is valid until the next write or discard. */
const struct record *store_get(struct store *store, struct store_key key);
const struct record *store_seek(const struct store *store, struct store_key key, bool may_equal);

/* `value` is plain msgpack that check_durable_value accepts. nil deletes the key. */
int store_set(struct store *store, struct store_key key, struct value value, struct fault *fault);

/* Ends the open unit, and completes the jobs that were answered in it. If the attempt of any of those jobs
 * is over, it discards the unit instead. */
void store_commit(struct store *store);

/* Undoes the open unit's writes, and fails the replies that were made in it. */
void store_discard(struct store *store);
