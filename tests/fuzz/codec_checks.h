/* Each writes a part of what daemons send each other, and requires that it reads back the same. */
#pragma once

#include "daemon/cluster/wire/subject.h"
#include "tests/fuzz/fuzz.h"

void require_hello_survives(const struct hello *hello);
void require_packet_survives(const struct packet *packet);
void require_record_survives(const struct wire_record *record);
void require_name_survives(enum format format, const char *name, size_t size);

/* NATS takes it as one subject: no white space, and no empty token. */
void require_subject(const char *subject);
