/* A whole daemon in this process, made afresh for each input, whose loop the caller turns.
 *
 * No input reaches outside it. It has no listener, no socket driver and no native runtime. Its clients are
 * socket pairs. Its state is in the scratch folder, and goes after each input, and `backup` writes no file
 * but gives its client the bytes. Whatever path, source or grants a spawn names, it runs one fixed script,
 * whose only grant can be one fixed store. */
#pragma once

#include "daemon/connection/transport/event_loop.h"
#include "daemon/service/settings/settings.h"
#include "tests/fuzz/fuzz.h"

enum { WATCHED_DESCRIPTORS = 256 };

struct rig {
    struct flags flags;
    struct settings settings;
    struct service service;
    struct event_loop loop;
    bool was_open[WATCHED_DESCRIPTORS]; /* before the start */
};

/* `more_config` is empty, or members of the configuration, each after a comma. */
void rig_start(struct rig *rig, const char *more_config);

/* Once, before the input: from now on ids count from 1, so that it can name ports. */
void rig_restart_ids(void);

/* Gives the client's end. A guest is a user whom an access rule lets in, and who is no administrator. */
int rig_connect(struct rig *rig, bool is_guest);

/* Turns the loop until neither it, a worker nor the disk thread has anything to do. */
void rig_settle(struct rig *rig);

/* With every client's end closed. Requires that all descriptors and accounted memory are given back. */
void rig_stop(struct rig *rig);
