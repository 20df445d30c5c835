#include "daemon/topic/receipt.h"

#include "daemon/topic/exchange.h"

#include <stdlib.h>

bool was_published(const struct blocked_send *send) {
    return send->receiver == &send->receiver->broker->exchange->actor;
}

struct receipt *receipt_new(const struct send_attempt *attempt) {
    struct receipt *receipt = malloc(sizeof *receipt);
    if (!receipt || !(receipt->send = blocked_send_new(attempt))) {
        free(receipt);
        return NULL;
    }
    receipt->outstanding = 0;
    receipt->failure.code = 0;
    return receipt;
}

struct blocked_send *receipt_await(struct receipt *receipt, const struct fault *failure) {
    struct blocked_send *send = receipt->send;
    if (!receipt->outstanding) {
        blocked_send_free(send);
        free(receipt);
        return NULL;
    }
    if (failure)
        receipt->failure = *failure;
    send->will_fail = failure != NULL;
    blocked_send_defer(send);
    send->sender->blocked_sends++;
    return send;
}

void receipt_end_part(struct receipt *receipt, const struct fault *failure) {
    struct actor *exchange = receipt->send->receiver;
    DEFINE_LIST(ended);
    lock_acquire(&exchange->lock);
    if (failure && !receipt->failure.code)
        receipt->failure = *failure;
    if (!--receipt->outstanding) {
        blocked_send_end_deferred(receipt->send, receipt->failure.code ? &receipt->failure : NULL, &ended);
        free(receipt);
    }
    lock_release(&exchange->lock);
    blocked_sends_report(&ended);
}
