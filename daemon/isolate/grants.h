/* What an isolate may do beyond messaging. Counted, and never changed once an isolate has it. NULL grants
 * nothing. */
#pragma once

#include "daemon/base/text_list.h"
#include "proto/fault.h"

#include <stdatomic.h>

struct grants {
    atomic_uint references;
    struct text_list listen, connect; /* addresses */
    struct text_list files;           /* absolute folders */
    /* Folders that are kept in the state folder (daemon/service/config/folders.h). A relative path that leads
     * into an item of `moved_from` continues in the item of `moved_to` that has the same index. */
    struct text_list moved_from, moved_to;
    bool inspect, admin;
    bool files_need_check;   /* a spawn must fail if the daemon cannot use one of the folders */
    bool files_are_resolved; /* its parent chose them, so a link that takes one's place is not followed */
    struct account *account; /* or NULL; the last release refunds `charge` to it */
    size_t charge;
};

/* Both take NULL. */
struct grants *grants_retain(struct grants *grants);
void grants_release(struct grants *grants);

/* Reads a msgpack map with any of the keys listen, connect, files, inspect and admin. With one reference.
 * Folders are left as they are given, so the caller sees to those that are relative. */
int grants_read(const void *data, size_t size, struct grants **out, struct fault *fault);

/* Once its lists are final: accounts for them for as long as they last, or gives ISO_E_LIMIT. */
int grants_charge(struct grants *grants, struct account *account, struct fault *fault);

/* Gives `grants`, which has none yet, its own copy of the moved folders of `source`. False if out of memory.
 */
bool grants_copy_moves(struct grants *grants, const struct grants *source);

/* With one reference, and lists of its own. NULL if out of memory. */
struct grants *grants_copy(const struct grants *grants);
