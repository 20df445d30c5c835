/* Counts the posts to the topic "news", answers calls to the pool "jobs" with [EDITION, count], and hands the
 * count on through a reload. A post of `true` is counted only once a call to "gate" is answered. */
#include <isoport-module.h>

#ifndef EDITION
#define EDITION 1
#endif

static int count_post(isom_self *self, const isom_event *event, void *count) {
    if (*(const uint8_t *)event->data == 0xc3)
        return isom_call(self, isom_named("gate"), NULL, 0, ISOM_FOREVER, count_post, count, NULL);
    *(uint8_t *)count += 1 + event->missed;
    return 0;
}

static int answer(isom_self *self, const isom_event *event, void *count) {
    const uint8_t pair[] = {0x92, EDITION, *(uint8_t *)count};
    return isom_reply(self, event->call, pair, sizeof pair);
}

static int hand_on(isom_self *self, const isom_event *event, void *count) {
    static const uint8_t large[3 + 0x2000] = {0xc5, 0x20, 0x00};
    (void)event;
    if (EDITION == 4)
        return isom_snapshot(self, large, sizeof large);
    return EDITION == 3 ? isom_fail(self, "the third edition stays") : isom_snapshot(self, count, 1);
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    uint8_t *count = isom_alloc(self, 1);
    if (!count)
        return ISO_E_LIMIT;
    if (event->snapshot)
        *count = *(const uint8_t *)event->snapshot;
    isom_on_reload(self, hand_on, count);
    iso_port news, jobs;
    int error;
    if ((error = isom_open(self, count_post, count, &news)) ||
        (error = isom_open(self, answer, count, &jobs)) || (error = isom_subscribe(self, "news", news)))
        return error;
    return isom_join_pool(self, "jobs", jobs, 1);
}

ISOM_MODULE(start);
