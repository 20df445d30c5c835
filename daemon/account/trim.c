#include "daemon/account/trim.h"

#include "daemon/base/block_cache.h"
#include "proto/list.h"

#include <malloc.h>

enum { TRIM_THRESHOLD = 1 << 20 };

static bool has_shrunk(struct trim *trim, uint64_t total) {
    uint64_t peak = relaxed_load(&trim->peak);
    return total + TRIM_THRESHOLD < peak && total < peak - peak / 4;
}

static void on_timer(struct timer *timer, uint64_t now) {
    (void)now;
    struct trim *trim = container_of(timer, struct trim, timer);
    relaxed_store(&trim->is_armed, false);
    uint64_t total = relaxed_load(trim->total);
    if (!has_shrunk(trim, total))
        return;
    relaxed_store(&trim->peak, total);
    block_cache_flush_thread();
    block_cache_flush_shared();
#ifdef __GLIBC__ /* musl gives memory back as it is freed */
    malloc_trim(0);
#endif
}

void trim_init(struct trim *trim, const _Atomic uint64_t *total, struct timer_queue *timers) {
    *trim = (struct trim){.total = total, .timers = timers, .timer.on_expiry = on_timer};
}

void trim_deinit(struct trim *trim) {
    timer_cancel(trim->timers, &trim->timer);
}

void trim_on_refund(struct trim *trim, uint64_t total) {
    if (has_shrunk(trim, total) && !relaxed_load(&trim->is_armed)) {
        relaxed_store(&trim->is_armed, true);
        timer_arm(trim->timers, &trim->timer, clock_now() + SECOND);
    }
}
