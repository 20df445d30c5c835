#include "proto/spin_budget.h"

enum {
    WAKEUP_COST = 50000,
    OVERDRAFT = 600000,
    MAX_BALANCE = 4000000, /* enough to absorb one preemption */
    DEBT_MULTIPLE = 10,
    MIN_SUSPENSION = 1000000,
    MAX_SUSPENSION = 400000000,
};

void spin_budget_record(struct spin_budget *budget, uint64_t began, uint64_t now, bool saved_wakeup) {
    budget->balance += (saved_wakeup ? WAKEUP_COST : 0) - (int64_t)(now - began);
    if (budget->balance >= MAX_BALANCE) {
        budget->balance = MAX_BALANCE;
        budget->suspension = 0;
    }
    int64_t debt = -budget->balance - OVERDRAFT;
    if (debt <= 0)
        return;
    uint64_t suspension = 4 * budget->suspension + DEBT_MULTIPLE * (uint64_t)debt + MIN_SUSPENSION;
    budget->suspension = suspension < MAX_SUSPENSION ? suspension : MAX_SUSPENSION;
    budget->suspended_until = now + budget->suspension;
    budget->balance = 0;
}
