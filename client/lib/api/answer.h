/* The check that comes before anything is sent about a delivered call. */
#pragma once

#include "client/lib/isoport.h"

/* Fails unless `call` is an unanswered call that came on the client's current connection. */
int answer_check_call(iso_client *client, const iso_message *call);
