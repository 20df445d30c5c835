/* Holds the frames that a client of the rig gets against docs/protocol.md, and against those that it sent. */
#pragma once

#include "tests/fuzz/clients.h"

void note_sent(struct rig_client *client, struct reader frame);
void check_frame(struct rig_client *client, struct reader frame);
