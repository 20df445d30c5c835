/* The local time zone, which scripts see through os.date and os.time. */
#pragma once

/* Reads the zone's file again, if it has changed. One thread at a time; others may keep using local time. */
void time_zone_reload(void);
