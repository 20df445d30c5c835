/* A notice is a message from the daemon that holds a slot in its listener's mailbox from the start, so it is
 * never refused. Deliver it or discard it. Everything here needs the registry. */
#pragma once

#include "daemon/actor/port.h"

enum { NOTICE_PLACEHOLDER_SIZE = 64 };

int notification_new(struct port *listener, struct value value, struct message **out, struct fault *fault);
struct value notification_placeholder(void); /* for a notice whose words come later */
void notification_deliver(struct message *notice);
void notification_deliver_instead(struct message *notice, struct value value); /* no larger than the first */
void notification_discard(struct message *notice);
