#include "proto/patience.h"

enum {
    WAKE_UP_WORTH = 50000,
    STARTING_CREDIT = 600000,
    MOST_CREDIT = 4000000, /* enough to sit out one preemption */
    DEBT_MULTIPLE = 10,
    SHORTEST_SUSPENSION = 1000000,
    LONGEST_SUSPENSION = 400000000,
};

void patience_settle(struct patience *patience, uint64_t began, uint64_t now, bool saved_a_wake_up) {
    patience->credit += (saved_a_wake_up ? WAKE_UP_WORTH : 0) - (int64_t)(now - began);
    if (patience->credit >= MOST_CREDIT) {
        patience->credit = MOST_CREDIT;
        patience->suspension = 0;
    }
    int64_t debt = -patience->credit - STARTING_CREDIT;
    if (debt <= 0)
        return;
    uint64_t suspension = 4 * patience->suspension + DEBT_MULTIPLE * (uint64_t)debt + SHORTEST_SUSPENSION;
    patience->suspension = suspension < LONGEST_SUSPENSION ? suspension : LONGEST_SUSPENSION;
    patience->suspended_until = now + patience->suspension;
    patience->credit = 0;
}
