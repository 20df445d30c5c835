/* The caller's side of streams: the parts that have arrived, and the Read frames that give the callee room.
 *
 * A stream's parts and its result wait in the inbox, in the order of arrival. They are also chained to the
 * stream's ticket, so that reading one stream never searches through the parts of others. That ticket stays
 * in the table until the program has taken the result. */
#pragma once

#include "client/lib/session/client.h"

/* Queues a part, or frees it if its call has ended. */
void streams_on_part(iso_client *client, iso_message *part);

/* Records that a call is a stream, and frees `frame`. */
void streams_on_begin(iso_client *client, iso_message *frame);

/* Queues the result of a stream that has not ended. */
void streams_on_result(iso_client *client, struct ticket_slot *stream, iso_message *result);

/* Takes the stream's oldest message, which must exist, out of the inbox. Taking a part may queue a Read
 * frame, and taking the result removes the ticket. */
iso_message *streams_take(iso_client *client, struct ticket_slot *stream);

/* Queues a Read frame for each stream of which the program has taken every part. Call it before a wait. */
void streams_queue_reads(iso_client *client);

/* Removes a ticket that the program will never see, and frees all that has come for it. */
void streams_forget_ticket(iso_client *client, iso_ticket ticket);
