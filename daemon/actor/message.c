#include "daemon/actor/message.h"

#include "daemon/base/block_cache.h"
#include "daemon/dispatch/hub.h"

struct message *message_new(struct value value, const char *name, size_t name_size) {
    struct message *message = block_cache_alloc(sizeof *message + value.size + name_size);
    if (!message)
        return NULL;
    *message = (struct message){.mail.kind = MAIL_MESSAGE,
                                .size = value.size,
                                .shared_size = value.shared_size,
                                .name_size = (uint8_t)name_size};
    memcpy(message->data, value.data, value.size);
    if (name_size)
        memcpy(message->data + value.size, name, name_size);
    if (value.shared_size)
        value_retain(value);
    return message;
}

/* Enough for the blocked that it may wait in, or the request of a call that has timed out. */
static size_t cost_to_sender(const struct message *message) {
    return message_cost(message) + 256 + message->name_size;
}

void message_charge_to(struct message *message, struct account *share) {
    message->payer = account_retain(share);
    quota_charge(share, cost_to_sender(message));
}

/* Out of line, so that what every message needs stays small enough to be inlined. */
static __attribute__((noinline)) void release_extras(struct message *message) {
    if (message->member)
        hub_finish_work(message->member, (struct work_done){1, message->is_call, message_cost(message)});
    if (message->payer) {
        quota_refund(message->payer, cost_to_sender(message));
        account_release(message->payer);
    }
    if (message->shared_size)
        value_release(message_value(message));
}

void message_free(struct message *message) {
    if (!message)
        return;
    if (message->member || message->payer || message->shared_size)
        release_extras(message);
    block_cache_free(message, sizeof *message + message->size + message->name_size);
}
