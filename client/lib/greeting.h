/* The first request of every connection. */
#pragma once

#include "client/lib/request.h"

struct params greeting_params(const iso_client *client);

/* Takes the daemon's answer, and with it the connection's id and limits. */
void greeting_take(iso_client *client, iso_message *hello);
