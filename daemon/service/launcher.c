#include "daemon/service/launcher.h"

const struct launcher *launcher_for(const struct launcher *const *launchers, const char *path) {
    const char *suffix = strrchr(path, '.');
    while ((*launchers)->suffix && !(suffix && strcmp(suffix, (*launchers)->suffix) == 0))
        launchers++;
    return *launchers;
}

int launch_program(const struct launcher *const *launchers, struct actor *parent,
                   const struct program *program, struct spawn *spawn, struct spawned *out,
                   struct fault *fault) {
    spawn->path = program->path;
    return launcher_for(launchers, program->path)->launch(parent, program, spawn, out, fault);
}
