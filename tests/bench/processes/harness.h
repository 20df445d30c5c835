/* What the programs that time two processes share. Any failure ends the process. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

enum { BILLION = 1000000000 };

int64_t now_ns(void);

/* Sorts the samples, and prints their median and 99th percentile as JSON. */
void print_latencies(int64_t *samples_ns, long count);

/* Forks. The child gets 0, and calls server_is_ready once it is set up. The parent then gets the child's pid,
 * and exits with status 1 if the child ends before stop_server. */
pid_t fork_server(void);
void server_is_ready(void);
void stop_server(pid_t server);

/* Parses an argument that must be a number from `minimum` up. */
long at_least(long minimum, const char *text, const char *usage);
