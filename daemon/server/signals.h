/* Handles signals before and after the event loop does. Only the main thread calls these functions. */
#pragma once

/* Call this first in main. It blocks SIGHUP, makes SIGTERM and SIGINT end the process at once, and ignores
 * the signals that the daemon has no use for. */
void signals_init(void);

/* Unblocks SIGHUP, which delivers a pending one. Call this once the loop handles that signal. */
void signals_allow_reload(void);

/* Call this before the loop stops handling SIGTERM and SIGINT, so that they cannot change the exit status. */
void signals_ignore_stop(void);
