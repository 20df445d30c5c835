/* The local time zone, which scripts see through os.date and os.time. */
#pragma once

/* Rereads the zone's file if it has changed. Calls may not overlap, but other threads may use local time. */
void time_zone_reload(void);
