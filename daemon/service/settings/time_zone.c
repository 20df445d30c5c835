#include "daemon/service/settings/time_zone.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define VARIABLE "TZ="

/* Writes an assignment to TZ that names the same file as `zone` with a different text. Returns false if
 * `zone` is not a file, but a rule such as "CET-1". */
static bool respell_zone(const char *zone, char setting[PATH_MAX]) {
    const char *folder = getenv("TZDIR");
    zone += *zone == ':';
    if (*zone == '/')
        folder = "";
    else if (!folder || !*folder)
        folder = "/usr/share/zoneinfo";
    return *zone && snprintf(setting, PATH_MAX, VARIABLE "%s/%s", folder, zone) < PATH_MAX &&
           access(setting + sizeof VARIABLE - 1, R_OK) == 0;
}

/* Without TZ, tzset looks at /etc/localtime each time. With TZ, it does nothing unless the variable's text
 * has changed, so the text is changed and put back. Both texts name one zone, so no thread sees a wrong time
 * in between. Replacing a variable with putenv stores one pointer and frees nothing, so other threads may
 * call getenv meanwhile. */
void time_zone_reload(void) {
    static char original[PATH_MAX], respelled[PATH_MAX]; /* written only before they join the environment */
    const char *zone = getenv("TZ");
    if (zone && !*original && respell_zone(zone, respelled))
        snprintf(original, sizeof original, VARIABLE "%s", zone);
    if (*original) {
        putenv(respelled);
        tzset();
        putenv(original);
    }
    tzset();
}
