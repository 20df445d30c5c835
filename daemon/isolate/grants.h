/* What an isolate may do beyond messaging. The struct is reference-counted, and never changes once an isolate
 * has it. NULL grants nothing. */
#pragma once

#include "daemon/base/text_list.h"
#include "proto/fault.h"

#include <stdatomic.h>

struct grants {
    atomic_uint references;
    struct text_list listen, connect; /* addresses */
    struct text_list files;           /* absolute folders */
    /* Folders that are kept in the files folder (daemon/service/config/folders.h). A relative path that leads
     * into an item of `moved_from` continues in the item of `moved_to` that has the same index. */
    struct text_list moved_from, moved_to;
    /* The name of a store, or NULL. Children share this struct, so only a spawn that gives these grants
     * itself reads the name. What an isolate holds is its own field `store`. */
    char *store;
    bool inspect, admin;
    bool files_need_check;   /* a spawn must fail if the daemon cannot use one of the folders */
    bool files_are_resolved; /* a parent chose the folders, so no link in their place is followed */
    struct account *account; /* or NULL; the last release refunds `charge` to it */
    size_t charge;
};

/* Both accept NULL. */
struct grants *grants_retain(struct grants *grants);
void grants_release(struct grants *grants);

/* Reads a msgpack map with any of the keys listen, connect, files, store, inspect and admin. The result has
 * one reference. Folders are left as they are given, so the caller must resolve those that are relative. */
int grants_read(const void *data, size_t size, struct grants **out, struct fault *fault);

/* Call this once the lists are final. It charges the account until the last release, or
 * returns ISO_E_LIMIT. */
int grants_charge(struct grants *grants, struct account *account, struct fault *fault);

/* Copies `moved_from` and `moved_to` to grants that have none yet. Returns false if out of memory. */
bool grants_copy_moves(struct grants *grants, const struct grants *source);

/* The copy has one reference, and lists of its own. Returns NULL if out of memory. */
struct grants *grants_copy(const struct grants *grants);
