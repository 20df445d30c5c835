/* When a client asks for rings: once its traffic has shown itself dense, so that a quiet or short-lived one
 * pays nothing. If anything about them fails, it stays on the socket. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TRANSPORT_VARIABLE "ISOPORT_TRANSPORT"

enum upgrade_state { UPGRADE_NONE, UPGRADE_MEASURING, UPGRADE_DUE, UPGRADE_UNDER_WAY };

struct upgrade {
    enum upgrade_state state;
    size_t traffic; /* since `began`: one for each read or write, and one for each page */
    int64_t began;
    uint64_t request_id;
};

/* From the value of TRANSPORT_VARIABLE, or NULL. False if it names no transport. */
bool upgrade_choose(const char *choice, enum upgrade_state *state);

void upgrade_measure(struct upgrade *upgrade, size_t size);

/* After a read or a write of `size` bytes. */
static inline void upgrade_note(struct upgrade *upgrade, size_t size) {
    if (upgrade->state == UPGRADE_MEASURING)
        upgrade_measure(upgrade, size);
}
