/* isoportd's command line. */
#pragma once

#include "daemon/service/settings/settings.h"

struct options {
    struct flags flags;
    bool only_checks;
};

/* Exits after --help or --version. */
int options_parse(struct options *options, int count, char **arguments, struct fault *fault);
