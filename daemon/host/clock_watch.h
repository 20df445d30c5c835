/* A descriptor that becomes readable when the wall clock is set, or the machine wakes from a suspend. Timers
 * run on the monotonic clock, so one that stands for a time of day is wrong from then on. */
#pragma once

/* Returns -1, with errno set, if it cannot make a descriptor. */
int clock_watch_open(void);

/* Call this once the descriptor is readable, and before reading the clock. */
void clock_watch_reset(int descriptor);
