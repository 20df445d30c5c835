#include "daemon/options.h"

#include "daemon/server/systemd.h"
#include "proto/socket_path.h"

#include "config.h"

#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char help[] =
    "usage: isoportd [--config FILE] [--check] [--socket PATH] [--state FOLDER] [--workers N]\n"
    "                [--limit KEY=VALUE]...\n"
    "\n"
    "Runs the isoport broker in the foreground, and logs to standard error. SIGTERM stops it,\n"
    "and SIGHUP reloads its configuration. Options win over the configuration.\n"
    "\n"
    "  --config FILE      reads this JSON file, and conf.d/*.json beside it. Default: no file\n"
    "  --check            checks the configuration and that its scripts compile, and exits\n"
    "  --socket PATH      where to listen. Default: $" SOCKET_VARIABLE
    ", the configuration's socket, or else\n"
    "                     $XDG_RUNTIME_DIR/" USER_SOCKET_NAME " for a user and " SYSTEM_SOCKET_PATH
    " for root\n"
    "  --state FOLDER     where queues and stores are kept. Default: the configuration's state, or else\n"
    "                     under $STATE_DIRECTORY, or under $XDG_STATE_HOME/isoport\n"
    "  --workers N        the most threads that run isolates. Default: one for each processor,\n"
    "                     or fewer if the cgroup has a CPU quota\n"
    "  --limit KEY=VALUE  sets a limit, such as mailbox_size=64MiB or call_timeout=30s. The keys:\n"
#define LIMIT_HELP(key, unit, ...) "                       " #key " (a " #unit ")\n"
    LIMITS(LIMIT_HELP) "  --help, --version\n";

static void choose_defaults(struct flags *flags) {
    const char *variable = getenv(SOCKET_VARIABLE), *folder = getenv("XDG_RUNTIME_DIR");
    if (variable && *variable)
        flags->socket = variable;
    if (folder && *folder && geteuid() != 0)
        snprintf(flags->default_socket, sizeof flags->default_socket, "%s/" USER_SOCKET_NAME, folder);
    else
        snprintf(flags->default_socket, sizeof flags->default_socket, SYSTEM_SOCKET_PATH);
    systemd_find_socket_path(flags->inherited_socket, sizeof flags->inherited_socket);
    cpu_set_t allowed;
    flags->default_workers =
        sched_getaffinity(0, sizeof allowed, &allowed) ? MOST_WORKERS : (unsigned)CPU_COUNT(&allowed);
}

/* Symbolic links stay unresolved, so that a reload follows a changed link. */
static int make_absolute(const char *option, const char *path, char out[static PATH_MAX],
                         struct fault *fault) {
    char folder[PATH_MAX] = "";
    if (*path != '/' && !getcwd(folder, sizeof folder))
        return fault_set(fault, ISO_E_INVALID, "%s: cannot find the current folder: %m", option);
    const char *slash = strlen(folder) == 1 || *path == '/' ? "" : "/";
    if (snprintf(out, PATH_MAX, "%s%s%s", folder, slash, path) >= PATH_MAX)
        return fault_set(fault, ISO_E_INVALID, "%s: a path must be under %d bytes", option, PATH_MAX);
    return 0;
}

static int parse_config(struct flags *flags, const char *path, struct fault *fault) {
    if (!*path || *flags->config_path)
        return fault_set(fault, ISO_E_INVALID, "--config takes one file; put others in conf.d beside it");
    return make_absolute("--config", path, flags->config_path, fault);
}

static int parse_state(struct flags *flags, const char *path, struct fault *fault) {
    if (!*path)
        return fault_set(fault, ISO_E_INVALID, "--state takes a folder");
    return make_absolute("--state", path, flags->state, fault);
}

static int parse_workers(struct flags *flags, const char *text, struct fault *fault) {
    if (quantity_parse(&worker_count_quantity, text, &flags->max_workers, fault))
        return fault_set(fault, ISO_E_INVALID, "--workers takes a number from 1 to %d, not \"%s\"",
                         MOST_WORKERS, text);
    return 0;
}

static int parse_limit(struct flags *flags, const char *setting, struct fault *fault) {
    int index = limits_set(&flags->limits, setting, fault);
    if (index < 0)
        return index;
    flags->has_limit[index] = true;
    return 0;
}

int options_parse(struct options *options, int count, char **arguments, struct fault *fault) {
    static const struct option known[] = {{"config", required_argument, NULL, 'c'},
                                          {"check", no_argument, NULL, 'k'},
                                          {"socket", required_argument, NULL, 's'},
                                          {"workers", required_argument, NULL, 'w'},
                                          {"limit", required_argument, NULL, 'l'},
                                          {"help", no_argument, NULL, 'h'},
                                          {"version", no_argument, NULL, 'v'},
                                          {"state", required_argument, NULL, 'd'},
                                          {0}};
    *options = (struct options){0};
    struct flags *flags = &options->flags;
    choose_defaults(flags);
    int error = 0;
    for (int option, at = optind;
         !error && (option = getopt_long(count, arguments, "+:h", known, NULL)) != -1; at = optind) {
        if (option == 'h' || option == 'v')
            exit(fputs(option == 'h' ? help : "isoportd " PACKAGE_VERSION "\n", stdout) == EOF);
        if (option == 'c')
            error = parse_config(flags, optarg, fault);
        else if (option == 'k')
            options->only_checks = true;
        else if (option == 's')
            flags->socket = optarg;
        else if (option == 'd')
            error = parse_state(flags, optarg, fault);
        else if (option == 'w')
            error = parse_workers(flags, optarg, fault);
        else if (option == 'l')
            error = parse_limit(flags, optarg, fault);
        else
            error = fault_set(fault, ISO_E_INVALID, "%s %s; see isoportd --help", arguments[at],
                              option == ':' ? "needs a value" : "is not an option");
    }
    if (!error && optind < count)
        error =
            fault_set(fault, ISO_E_INVALID, "%s is not an option; see isoportd --help", arguments[optind]);
    return error;
}
