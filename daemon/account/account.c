#include "daemon/account/account.h"

#include "daemon/base/block_cache.h"
#include "proto/list.h"

#include <malloc.h>

enum { WORTH_RETURNING = 1 << 20 };

static bool has_shrunk(struct ledger *ledger, uint64_t total) {
    uint64_t peak = relaxed_load(&ledger->peak);
    return total + WORTH_RETURNING < peak && total < peak - peak / 4;
}

static void trim(struct alarm *alarm, uint64_t now) {
    (void)now;
    struct ledger *ledger = container_of(alarm, struct ledger, trim);
    relaxed_store(&ledger->trim_is_set, false);
    uint64_t total = relaxed_load(&ledger->total);
    if (!has_shrunk(ledger, total))
        return;
    relaxed_store(&ledger->peak, total);
    recycler_empty_thread();
    recycler_empty_depot();
#ifdef __GLIBC__ /* musl gives memory back as it is freed */
    malloc_trim(0);
#endif
}

void ledger_init(struct ledger *ledger, const _Atomic uint64_t *limit, struct alarms *alarms) {
    *ledger = (struct ledger){.limit = limit, .alarms = alarms, .trim.ring = trim};
}

/* Returns the daemon's ledger, which it leaves alone. */
static struct ledger *add_to_shares(struct ledger *ledger, uint64_t change) {
    for (; ledger_is_share(ledger); ledger = ledger->parent)
        relaxed_add(&ledger->total, change);
    return ledger;
}

void ledger_charge_share(struct ledger *share, size_t size) {
    add_to_shares(share, size);
}

void ledger_refund_share(struct ledger *share, size_t size) {
    add_to_shares(share, -(uint64_t)size);
}

void ledger_charge(struct ledger *ledger, size_t size) {
    ledger = add_to_shares(ledger, size);
    uint64_t total = relaxed_add(&ledger->total, size) + size;
    if (total > relaxed_load(&ledger->peak))
        relaxed_store(&ledger->peak, total);
}

void ledger_refund(struct ledger *ledger, size_t size) {
    ledger = add_to_shares(ledger, -(uint64_t)size);
    uint64_t total = relaxed_add(&ledger->total, -(uint64_t)size) - size;
    if (has_shrunk(ledger, total) && !relaxed_load(&ledger->trim_is_set)) {
        relaxed_store(&ledger->trim_is_set, true);
        alarm_set(ledger->alarms, &ledger->trim, clock_now() + SECOND);
    }
}
