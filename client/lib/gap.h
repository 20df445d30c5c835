/* The message that tells a program of a gap in its connection. */
#pragma once

#include "client/lib/holdings.h"

/* `summary` with the ports and the losses of a restoration that is about to be committed. All that it points
 * to is copied into the message. NULL if there is no memory. */
iso_message *gap_message_new(iso_gap summary, const struct holdings *holdings);
