/* What an administrator does with stores: lists them, reads one, and deletes one. These read the disk, and so
 * see every unit that was committed before, and nothing that could still be lost.
 *
 * Each is for the caller's runner, and gives a request that ends with the method's value. A page is a map of
 * `rows` and `next`. `after` is NULL for the first page, and otherwise the `next` of the page before. */
#pragma once

#include "daemon/delivery/request.h"
#include "daemon/store/record.h"

int stores_list(struct actor *caller, const struct store_key *after, struct request **out,
                struct fault *fault);
int store_read_page(struct actor *caller, const char *name, const struct store_key *after,
                    struct request **out, struct fault *fault);
int store_delete(struct actor *caller, const char *name, struct request **out, struct fault *fault);
