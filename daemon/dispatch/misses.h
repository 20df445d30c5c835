/* What a topic's member has missed for lack of room. Its next post carries the count. If the member has asked
 * for `report_misses`, and gets room before such a post comes, a *miss report* carries the count instead.
 * That is a nil message from the daemon. */
#pragma once

#include "daemon/dispatch/hub.h"

/* With the locks of the hub and of the member's owner held: counts a refusal, and tells the log and the
 * observer. This releases the owner's lock. */
void misses_record_and_unlock(struct member *member, const struct message *message);

/* Counts refusals, and tells nobody. It suits a member that is leaving. */
void misses_count(struct broker *broker, uint64_t count);

/* With no lock held: the local members have missed `count` posts, which another node dropped. */
void misses_add_to_all(struct hub *topic, uint64_t count);

/* For the owner's runner, with the owner's lock held: queues a miss report if there is anything to report. */
void misses_report(struct member *member);

/* With the owner's lock held: returns the count, for a message that is about to carry it. */
static inline uint32_t misses_take(struct member *member) {
    uint32_t count = relaxed_load(&member->missed);
    relaxed_store(&member->missed, 0);
    return count;
}
