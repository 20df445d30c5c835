/* A launcher starts isolates of one runtime, such as Lua. The service knows the runtimes only through it. */
#pragma once

#include "daemon/isolate/spawn.h"

/* A script or a module to run. */
struct isolate_code {
    const char *path;   /* absolute */
    const void *source; /* its text, or NULL to read `path` */
    size_t source_size;
};

struct launcher {
    const char *suffix; /* of the paths that it takes; NULL for all paths that no other launcher takes */
    const char *runtime_name;
    /* Fills in spawn->runtime and spawn->context, and calls isolate_spawn. It may run on the event loop, so
     * it leaves reading and compiling to the runtime's `load`. */
    int (*launch)(struct actor *parent, const struct isolate_code *code, struct spawn *spawn,
                  struct spawned *out, struct fault *fault);
    /* Optional. Checks that the file would load, as far as it can without running any of the file's code. It
     * returns ISO_E_TIMEOUT once clock_of_thread has reached `deadline`. */
    int (*check)(const char *path, uint64_t deadline, struct fault *fault);
};

static inline const struct launcher *launcher_for(const struct launcher *const *launchers, const char *path) {
    const char *suffix = strrchr(path, '.');
    while ((*launchers)->suffix && !(suffix && strcmp(suffix, (*launchers)->suffix) == 0))
        launchers++;
    return *launchers;
}

/* Starts the root of a new tree, with the launcher that takes the code's path. */
static inline int launch_isolate(const struct launcher *const *launchers, struct actor *parent,
                                 const struct isolate_code *code, struct spawn *spawn, struct spawned *out,
                                 struct fault *fault) {
    spawn->path = code->path;
    return launcher_for(launchers, code->path)->launch(parent, code, spawn, out, fault);
}
