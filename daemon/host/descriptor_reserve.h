/* A few descriptors that the daemon holds back, so that it can still accept a connection at its limit on open
 * files. It can then tell the client of the limit, or let an administrator in. The limit is the process's, so
 * there is one reserve. Any thread may call these functions. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum { DESCRIPTOR_RESERVE_SIZE = 7 };

/* Opens and fills the reserve, or closes it. While it is closed it lacks nothing, and gives nothing. */
void descriptor_reserve_open(void);
void descriptor_reserve_close(void);

/* Fills the reserve as far as the limit allows. Returns how many descriptors it still lacks. */
size_t descriptor_reserve_refill(void);

/* Closes a reserved descriptor, and calls `make` to open another in its place. Returns what `make` does: a
 * descriptor, or -1 with errno set. */
int descriptor_reserve_use(int (*make)(int argument), int argument);

/* Closes a descriptor. If the reserve lacks one it takes this one's place, before anybody else can. */
void descriptor_reserve_give(int descriptor);

/* Hold this lock while opening a descriptor that an isolate may keep. descriptor_reserve_use has to free a
 * descriptor first, and a script that retries at the limit would take that one. */
struct lock *descriptor_reserve_lock(void);
