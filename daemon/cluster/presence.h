/* Who is there: hellos, heartbeats, the start of sessions, and two daemons with one name. There is no
 * agreement among nodes; each goes by what it hears. All of this needs the bridge's lock. */
#pragma once

#include "daemon/cluster/bridge.h"

void presence_beat(struct bridge *bridge);
void presence_resume(struct bridge *bridge); /* on a new connection to NATS */
void presence_receive(struct bridge *bridge, const struct arrival *arrival);

/* Pings the peer that has this subject. The peer then reports the gap, and the stream is sent again from
 * there. */
void presence_note_unsent_packet(struct bridge *bridge, const char *subject);

void presence_leave(struct bridge *bridge); /* ends every session, and forgets every peer */
