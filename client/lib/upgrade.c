#include "client/lib/upgrade.h"

#include "client/lib/deadline.h"

#include <string.h>

enum { DENSE_TRAFFIC = 256, DENSE_SPAN_MS = 200, PAGE = 4096 };

bool upgrade_choose(const char *choice, enum upgrade_state *state) {
    *state = !choice ? UPGRADE_MEASURING : strcmp(choice, "shm") == 0 ? UPGRADE_DUE : UPGRADE_NONE;
    return *state != UPGRADE_NONE || strcmp(choice, "socket") == 0;
}

void upgrade_measure(struct upgrade *upgrade, size_t size) {
    /* One large message is not yet traffic. */
    upgrade->traffic += 1 + (size / PAGE < DENSE_TRAFFIC / 16 ? size / PAGE : DENSE_TRAFFIC / 16);
    int64_t now = deadline_now();
    if (now - upgrade->began > DENSE_SPAN_MS) {
        upgrade->began = now;
        upgrade->traffic = 0;
    } else if (upgrade->traffic >= DENSE_TRAFFIC) {
        upgrade->state = UPGRADE_DUE;
    }
}
