/* Frames, with the real methods behind them. clients.h gives the form of an input. */
#include "tests/fuzz/clients.h"

static void run(const uint8_t *data, size_t size) {
    struct rig rig;
    struct clients clients = {.rig = &rig};
    rig_start(&rig, "");
    rig_restart_ids();
    for (struct reader input = reader_of(data, size), step; next_step(&input, &step);)
        clients_step(&clients, step);
    clients_end(&clients);
    rig_stop(&rig);
}

const struct target frames_target = {"frames", run, .rounds = 100};
