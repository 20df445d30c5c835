/* What signals do to the daemon while the event loop is not there to take them. For the main thread. */
#pragma once

/* Call this first in main. SIGHUP is held back until the loop runs, SIGTERM and SIGINT end the process at
 * once, and the signals that mean nothing to the daemon are ignored. */
void signals_init(void);

/* Once the loop watches SIGHUP: delivers one that was held back, and all later ones. */
void signals_allow_reload(void);

/* Before the loop gives up SIGTERM and SIGINT: a further signal must not change the exit status. */
void signals_ignore_stop(void);
