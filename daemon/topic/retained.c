#include "daemon/topic/retained.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static_assert(offsetof(struct retained, node) + sizeof(struct skip_node) <= sizeof(struct retained),
              "the links of the node follow it");

/* Who pays */

struct retained_payer {
    struct table_entry entry;
    struct account *account;
    size_t references;
};

static struct retained_payer *payer_acquire(struct exchange *exchange, uint32_t uid, bool has_quota) {
    struct account *daemon = &exchange->actor.broker->account;
    uint64_t hash = hash_id(has_quota ? uid : UINT64_MAX);
    struct retained_payer *payer = table_get(&exchange->retained.payers, hash, struct retained_payer, entry);
    if (!payer) {
        if (!(payer = calloc(1, sizeof *payer)) ||
            !(payer->account = has_quota ? quota_new(daemon, uid) : holder_new(daemon))) {
            free(payer);
            return NULL;
        }
        holder_set_title(payer->account, "", "the set of retained values");
        table_add(&exchange->retained.payers, &payer->entry, hash);
    }
    payer->references++;
    return payer;
}

static void payer_release(struct exchange *exchange, struct retained_payer *payer) {
    if (--payer->references)
        return;
    table_remove(&exchange->retained.payers, &payer->entry);
    account_release(payer->account);
    free(payer);
}

bool retained_has_quota(const struct retained *retained) {
    return account_is_quota(retained->payer->account);
}

enum { ENTRY_COST = sizeof(struct retained) + 4 * sizeof(void *) }; /* with its links and malloc's headers */

static size_t cost_of(const struct message *message) {
    return ENTRY_COST + message_cost(message);
}

static void set_message(struct exchange *exchange, struct retained *retained, struct message *message,
                        struct retained_payer *payer) {
    retained->message = message;
    retained->payer = payer;
    retained->node.name = message_name(message);
    account_charge(payer->account, ENTRY_COST + message_own_cost(message));
    quota_charge(payer->account, message_shared_cost(message));
    exchange->retained.bytes += cost_of(message);
}

static void refund(struct exchange *exchange, struct retained *retained) {
    account_refund(retained->payer->account, ENTRY_COST + message_own_cost(retained->message));
    quota_refund(retained->payer->account, message_shared_cost(retained->message));
    exchange->retained.bytes -= cost_of(retained->message);
}

static void drop_message(struct exchange *exchange, struct retained *retained) {
    refund(exchange, retained);
    payer_release(exchange, retained->payer);
    message_free(retained->message);
}

void retained_free(struct exchange *exchange, struct retained *retained) {
    if (retained->is_cleared)
        skip_list_remove(&exchange->retained.cleared, &retained->node);
    list_remove(&retained->change_link);
    drop_message(exchange, retained);
    free(retained);
}

/* Finding */

static struct retained *retained_of(struct skip_node *node) {
    return node ? container_of(node, struct retained, node) : NULL;
}

static struct retained *find(struct skip_list *list, const char *name, size_t size) {
    struct skip_node *node = skip_list_seek(list, name, size);
    return node && skip_node_compare(node, name, size) == 0 ? retained_of(node) : NULL;
}

struct retained *retained_find(struct exchange *exchange, const char *name, size_t size) {
    return find(&exchange->retained.by_name, name, size);
}

bool retained_is_cleared(struct exchange *exchange, const char *name, size_t size) {
    return find(&exchange->retained.cleared, name, size) != NULL;
}

static struct retained *if_candidate(struct skip_node *node, const char *pattern) {
    size_t size = strcspn(pattern, "*");
    bool fits = node && (pattern[size] ? node->name_size >= size : node->name_size == size);
    return fits && memcmp(node->name, pattern, size) == 0 ? retained_of(node) : NULL;
}

struct retained *retained_first_candidate(struct exchange *exchange, const char *pattern, const char *after,
                                          size_t after_size) {
    assert(lock_is_held(exchange_lock(exchange)));
    struct skip_list *list = &exchange->retained.by_name;
    struct skip_node *node = skip_list_seek(list, pattern, strcspn(pattern, "*"));
    if (node && skip_node_compare(node, after, after_size) < 0)
        node = skip_list_seek(list, after, after_size);
    if (node && skip_node_compare(node, after, after_size) == 0)
        node = skip_node_next(node);
    return if_candidate(node, pattern);
}

struct retained *retained_next_candidate(struct retained *retained, const char *pattern) {
    return if_candidate(skip_node_next(&retained->node), pattern);
}

struct message *retained_copy(const struct message *original) {
    struct message *copy =
        message_copy(original, original->has_shared_payload ? message_shared_payload(original) : NULL);
    if (copy) {
        copy->sender = original->sender;
        copy->is_retained = true;
        copy->published_ms = original->published_ms;
    }
    return copy;
}

/* Changing */

/* The publisher may be long gone when the value is read, so the sender has only its uid. */
static struct message *make_message(struct exchange *exchange, const struct saved_value *from) {
    struct value value = from->value;
    struct blob *payload = NULL;
    if (value.size > LARGEST_COPIED_PAYLOAD || value.referenced_size) {
        if (!(payload = blob_of_value(&exchange->actor.broker->account, value, true)))
            return NULL;
    }
    struct message *message = payload ? message_new_shared(payload, from->name, from->name_size)
                                      : message_new(value, from->name, from->name_size);
    if (payload)
        blob_release(payload);
    if (message) {
        message->sender = (struct identity){exchange->actor.identity.id, from->uid,
                                            from->uid == NO_CREDENTIAL ? NO_CREDENTIAL : 0};
        message->is_retained = true;
        message->published_ms = from->published_ms;
    }
    return message;
}

static struct retained *make_entry(struct exchange *exchange, size_t name_size) {
    uint8_t height = skip_list_choose_height(&exchange->retained.by_name);
    struct retained *retained = malloc(sizeof *retained + height * sizeof(struct skip_node *));
    if (retained) {
        *retained = (struct retained){.node = {.name_size = (uint8_t)name_size, .height = height}};
        list_init(&retained->change_link);
    }
    return retained;
}

void retained_discard(struct exchange *exchange, const struct retained_draft *draft) {
    if (!draft->replaces)
        free(draft->retained);
    if (draft->payer)
        payer_release(exchange, draft->payer);
    message_free(draft->message);
}

bool retained_make_draft(struct exchange *exchange, const struct saved_value *from,
                         struct retained_draft *out) {
    struct retained *present = retained_find(exchange, from->name, from->name_size);
    *out = (struct retained_draft){present ? present : make_entry(exchange, from->name_size), present != NULL,
                                   make_message(exchange, from),
                                   payer_acquire(exchange, from->uid, from->has_quota)};
    if (out->retained && out->message && out->payer)
        return true;
    retained_discard(exchange, out);
    return false;
}

/* Only growth is refused, so whoever is at a limit can still replace its values. */
int retained_check_room(struct exchange *exchange, const struct retained_draft *draft, struct fault *fault) {
    struct account *account = draft->payer->account;
    size_t cost = cost_of(draft->message), old_cost = draft->replaces ? cost_of(draft->retained->message) : 0;
    uint64_t limit = exchange->actor.broker->limits.memory;
    if (cost > old_cost && exchange->retained.bytes + cost - old_cost > limit / 2)
        return fault_set(fault, ISO_E_LIMIT,
                         "the retained values have reached half of the limit memory (%" PRIu64
                         " bytes); clear some, or raise it",
                         limit);
    size_t paid = draft->replaces && draft->retained->payer == draft->payer ? old_cost : 0;
    const struct account *full = cost > paid ? account_find_full(account, cost - paid) : NULL;
    if (account_is_quota(account) && full == account)
        return fault_set(fault, ISO_E_LIMIT,
                         "the values that uid %" PRIu32 " has retained have reached %" PRIu64
                         " bytes, their half of the limit user_memory; clear some, or raise it",
                         user_of(account)->uid, account_limit(account));
    return full ? account_refuse(full, fault) : 0;
}

int retained_prepare(struct exchange *exchange, const struct message *post, bool has_quota,
                     struct retained_draft *out, struct fault *fault) {
    assert(lock_is_held(exchange_lock(exchange)));
    struct saved_value from = {message_name(post),  post->name_size,  message_value(post),
                               unix_milliseconds(), post->sender.uid, has_quota};
    if (!retained_make_draft(exchange, &from, out))
        return fault_no_memory(fault);
    int error = retained_check_room(exchange, out, fault);
    if (error)
        retained_discard(exchange, out);
    return error;
}

/* Saving a new value replaces the row of one that was cleared, so that clearing need not be saved. */
static void add_entry(struct exchange *exchange, struct retained *retained) {
    struct retained_values *values = &exchange->retained;
    struct retained *cleared = find(&values->cleared, retained->node.name, retained->node.name_size);
    retained->may_be_saved |= cleared || values->has_unread;
    if (cleared)
        retained_free(exchange, cleared);
    skip_list_add(&values->by_name, &retained->node);
    values->count++;
}

void retained_apply(struct exchange *exchange, const struct retained_draft *draft) {
    if (draft->replaces)
        drop_message(exchange, draft->retained);
    set_message(exchange, draft->retained, draft->message, draft->payer);
    if (!draft->replaces)
        add_entry(exchange, draft->retained);
}

/* A value that is due stays so. Otherwise no save would ever reach one that changes often. */
static void note_change(struct exchange *exchange, struct retained *retained) {
    struct retained_values *values = &exchange->retained;
    if (!list_is_empty(&retained->change_link) && !retained->is_being_saved)
        return;
    bool is_first = list_is_empty(&values->changed);
    retained->is_being_saved = false;
    list_move(&values->changed, &retained->change_link);
    if (is_first)
        retained_call_on_change(values);
}

void retained_commit(struct exchange *exchange, const struct retained_draft *draft, uint64_t serial) {
    retained_apply(exchange, draft);
    draft->retained->serial = serial;
    note_change(exchange, draft->retained);
}

void retained_clear(struct exchange *exchange, struct retained *retained) {
    assert(lock_is_held(exchange_lock(exchange)));
    skip_list_remove(&exchange->retained.by_name, &retained->node);
    exchange->retained.count--;
    if (!retained->may_be_saved) {
        retained_free(exchange, retained);
        return;
    }
    refund(exchange, retained);
    set_message(exchange, retained, message_drop_value(retained->message), retained->payer);
    retained->is_cleared = true;
    skip_list_add(&exchange->retained.cleared, &retained->node);
    note_change(exchange, retained);
}

void retained_init(struct exchange *exchange) {
    skip_list_init(&exchange->retained.by_name);
    skip_list_init(&exchange->retained.cleared);
    list_init(&exchange->retained.changed);
    list_init(&exchange->retained.due);
    list_init(&exchange->retained.being_saved);
}

static void free_all(struct exchange *exchange, struct skip_list *list) {
    for (struct skip_node *node = list->first[0], *next; node; node = next) {
        next = skip_node_next(node);
        retained_free(exchange, retained_of(node));
    }
}

void retained_deinit(struct exchange *exchange) {
    struct retained_values *values = &exchange->retained;
    lock_scope(exchange_lock(exchange));
    assert(list_is_empty(&values->being_saved));
    free_all(exchange, &values->by_name);
    free_all(exchange, &values->cleared);
    text_list_deinit(&values->cleared_patterns);
    skip_list_init(&values->by_name);
    values->count = 0;
}
