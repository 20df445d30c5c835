#include "daemon/isolate/grants.h"

#include "daemon/account/account.h"
#include "daemon/isolate/endpoint.h"
#include "daemon/store/store.h"
#include "proto/reader.h"

#include <limits.h>
#include <malloc.h>
#include <stdlib.h>

enum { MOST_OF_A_KIND = 1024 };

struct grants *grants_retain(struct grants *grants) {
    if (grants)
        relaxed_add(&grants->references, 1);
    return grants;
}

void grants_release(struct grants *grants) {
    if (!grants || !reference_drop(&grants->references))
        return;
    if (grants->account) {
        account_refund(grants->account, grants->charge);
        account_release(grants->account);
    }
    text_list_deinit(&grants->listen);
    text_list_deinit(&grants->connect);
    text_list_deinit(&grants->files);
    text_list_deinit(&grants->moved_from);
    text_list_deinit(&grants->moved_to);
    free(grants->store);
    free(grants);
}

static size_t size_of_list(const struct text_list *list) {
    size_t size = list->count * sizeof *list->items;
    for (size_t index = 0; index < list->count; index++)
        size += malloc_usable_size(list->items[index]);
    return size;
}

int grants_charge(struct grants *grants, struct account *account, struct fault *fault) {
    size_t size = sizeof *grants + size_of_list(&grants->listen) + size_of_list(&grants->connect) +
                  size_of_list(&grants->files) + size_of_list(&grants->moved_from) +
                  size_of_list(&grants->moved_to) + malloc_usable_size(grants->store);
    int error = account_check(account, size, fault);
    if (error)
        return error;
    account_charge(account, size);
    grants->account = account_retain(account);
    grants->charge = size;
    return 0;
}

static struct grants *grants_new(void) {
    struct grants *grants = malloc(sizeof *grants);
    if (grants)
        *grants = (struct grants){.references = 1};
    return grants;
}

bool grants_copy_moves(struct grants *grants, const struct grants *source) {
    return text_list_copy(&grants->moved_from, &source->moved_from) &&
           text_list_copy(&grants->moved_to, &source->moved_to);
}

struct grants *grants_copy(const struct grants *grants) {
    struct grants *copy = grants_new();
    if (!copy || !text_list_copy(&copy->listen, &grants->listen) ||
        !text_list_copy(&copy->connect, &grants->connect) || !text_list_copy(&copy->files, &grants->files) ||
        !grants_copy_moves(copy, grants) || (grants->store && !(copy->store = strdup(grants->store)))) {
        grants_release(copy);
        return NULL;
    }
    copy->inspect = grants->inspect;
    copy->admin = grants->admin;
    copy->files_are_resolved = grants->files_are_resolved;
    return copy;
}

/* A folder may come as bin, since a path need not be UTF-8. */
static int read_item(struct reader *reader, const char *key, struct text_list *list, struct fault *fault) {
    struct token item;
    if (!reader_next(reader, &item) || (item.type != TOKEN_STR && item.type != TOKEN_BIN))
        return fault_set(fault, ISO_E_INVALID, "grants: %s must be a list of strings", key);
    if (!item.size || item.size >= PATH_MAX || memchr(item.bytes, 0, item.size))
        return fault_set(fault, ISO_E_INVALID, "grants: each of %s must be 1 to %d bytes, with no NUL", key,
                         PATH_MAX - 1);
    char *text = strndup((const char *)item.bytes, item.size);
    if (!text)
        return fault_no_memory(fault);
    list->items[list->count++] = text;
    return 0;
}

static int read_list(struct reader *reader, const char *key, struct text_list *list, struct fault *fault) {
    struct token array;
    if (!reader_next(reader, &array) || (array.type == TOKEN_MAP ? array.size : array.type != TOKEN_ARRAY))
        return fault_set(fault, ISO_E_INVALID, "grants: %s must be a list of strings", key);
    if (array.size > MOST_OF_A_KIND)
        return fault_set(fault, ISO_E_INVALID, "grants: %s holds %d at most", key, MOST_OF_A_KIND);
    if (array.size && !(list->items = calloc(array.size, sizeof *list->items)))
        return fault_no_memory(fault);
    int error = 0;
    while (!error && list->count < array.size)
        error = read_item(reader, key, list, fault);
    return error;
}

static int read_flag(struct reader *reader, const char *key, bool *flag, struct fault *fault) {
    struct token token;
    if (!reader_expect(reader, &token, TOKEN_BOOL))
        return fault_set(fault, ISO_E_INVALID, "grants: %s must be true or false", key);
    *flag = token.boolean;
    return 0;
}

static int read_store(struct reader *reader, char **name, struct fault *fault) {
    struct token token;
    struct fault cause;
    if (!reader_next(reader, &token) || (token.type != TOKEN_STR && token.type != TOKEN_BIN))
        return fault_set(fault, ISO_E_INVALID, "grants: store must be a string, which is the store's name");
    if (store_check_name((const char *)token.bytes, token.size, &cause))
        return fault_set(fault, ISO_E_INVALID, "grants: %s", cause.text);
    *name = strndup((const char *)token.bytes, token.size);
    return *name ? 0 : fault_no_memory(fault);
}

/* `seen` has a bit for each key. */
static int read_pair(struct reader *reader, struct grants *grants, unsigned *seen, struct fault *fault) {
    const struct {
        const char *key;
        struct text_list *list;
        bool *flag;
        char **store;
    } kinds[] = {{"listen", .list = &grants->listen},   {"connect", .list = &grants->connect},
                 {"files", .list = &grants->files},     {"store", .store = &grants->store},
                 {"inspect", .flag = &grants->inspect}, {"admin", .flag = &grants->admin}};
    struct token key;
    if (!reader_expect(reader, &key, TOKEN_STR))
        return fault_set(fault, ISO_E_INVALID, "grants: a key must be a string");
    for (size_t index = 0; index < sizeof kinds / sizeof *kinds; index++) {
        if (!token_equals(&key, kinds[index].key))
            continue;
        if (*seen & 1U << index)
            return fault_set(fault, ISO_E_INVALID, "grants: %s is given twice", kinds[index].key);
        *seen |= 1U << index;
        if (reader_take_nil(reader))
            return 0;
        if (kinds[index].store)
            return read_store(reader, kinds[index].store, fault);
        return kinds[index].list ? read_list(reader, kinds[index].key, kinds[index].list, fault)
                                 : read_flag(reader, kinds[index].key, kinds[index].flag, fault);
    }
    return fault_set(
        fault, ISO_E_INVALID,
        "grants: there is no grant \"%.*s\"; there are listen, connect, files, store, inspect and admin",
        (int)(key.size < 64 ? key.size : 64), (const char *)key.bytes);
}

static int check_addresses(const struct text_list *addresses, struct fault *fault) {
    struct fault cause;
    for (size_t index = 0; index < addresses->count; index++)
        if (net_grant_check(addresses->items[index], &cause))
            return fault_set(fault, ISO_E_INVALID, "grants: %s", cause.text);
    return 0;
}

int grants_read(const void *data, size_t size, struct grants **out, struct fault *fault) {
    struct reader reader = reader_of(data, size);
    struct token map;
    if (!reader_expect(&reader, &map, TOKEN_MAP))
        return fault_set(fault, ISO_E_INVALID,
                         "grants must be a map with any of listen, connect, files, store, inspect and admin");
    struct grants *grants = grants_new();
    if (!grants)
        return fault_no_memory(fault);
    int error = 0;
    unsigned seen = 0;
    for (uint32_t pair = 0; !error && pair < map.size; pair++)
        error = read_pair(&reader, grants, &seen, fault);
    if (!error)
        error = check_addresses(&grants->listen, fault);
    if (!error)
        error = check_addresses(&grants->connect, fault);
    if (error)
        grants_release(grants);
    else
        *out = grants;
    return error;
}
