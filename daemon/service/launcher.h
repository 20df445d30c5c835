/* How a runtime offers itself to the `spawn` method, so that neither includes the other. */
#pragma once

#include "daemon/isolate/isolate.h"

/* A program as a client names it. */
struct program {
    const char *path;   /* absolute */
    const void *source; /* its text, or NULL to read `path` */
    size_t source_size;
};

struct launcher {
    const char *suffix; /* of the paths that it takes; NULL for all that no other does */
    const char *runtime_name;
    /* Fills in spawn->runtime and spawn->context, and calls isolate_spawn. This may be the loop's thread, so
     * reading and compiling wait for the runtime's `load`. */
    int (*launch)(struct actor *parent, const struct program *program, struct spawn *spawn,
                  struct spawned *out, struct fault *fault);
    /* Optional. Finds what would keep the file from loading, as far as it can without running any of it.
     * It gives up with ISO_E_TIMEOUT once clock_of_thread has reached `deadline`. */
    int (*check)(const char *path, uint64_t deadline, struct fault *fault);
};

const struct launcher *launcher_for(const struct launcher *const *launchers, const char *path);

/* Starts the head of a new tree, with whichever of the launchers takes its path. */
int launch_program(const struct launcher *const *launchers, struct actor *parent,
                   const struct program *program, struct spawn *spawn, struct spawned *out,
                   struct fault *fault);
