/* The methods that list, read and delete the stores of isolates. */
#include "daemon/service/methods/methods.h"
#include "daemon/store/admin.h"
#include "daemon/store/store.h"

static int read_name(struct invocation *invocation, char name[NAME_LIMIT + 1]) {
    const struct token *param = &invocation->params.name;
    int error = store_check_name((const char *)param->bytes, param->size, invocation->fault);
    return error ? error : param_copy(param, "name", name, NAME_LIMIT + 1, invocation->fault);
}

/* Returns `key`, or NULL for the first page. */
static const struct store_key *read_after(const struct invocation *invocation, struct store_key *key) {
    const struct token *param = &invocation->params.after;
    *key = (struct store_key){param->bytes, param->size};
    return param_is_given(param) ? key : NULL;
}

static int list_stores(struct invocation *invocation) {
    struct store_key after;
    return stores_list(invocation->caller, read_after(invocation, &after), &invocation->pending,
                       invocation->fault);
}

static int read_store(struct invocation *invocation) {
    char name[NAME_LIMIT + 1];
    struct store_key after;
    int error = read_name(invocation, name);
    return error ? error
                 : store_read_page(invocation->caller, name, read_after(invocation, &after),
                                   &invocation->pending, invocation->fault);
}

static int delete_store(struct invocation *invocation) {
    char name[NAME_LIMIT + 1];
    int error = read_name(invocation, name);
    return error ? error : store_delete(invocation->caller, name, &invocation->pending, invocation->fault);
}

const struct method store_methods[] = {
    {{"stores", 0, PARAM(after)}, list_stores, NEED_ADMIN},
    {{"store", PARAM(name), PARAM(after)}, read_store, NEED_ADMIN},
    {{"store_delete", PARAM(name), 0}, delete_store, NEED_ADMIN},
    {.invoke = NULL},
};
