#include "daemon/host/process_launch.h"

#include "daemon/base/lock.h"
#include "daemon/host/descriptor_reserve.h"
#include "daemon/host/sandbox.h"
#include "proto/buffer.h"
#include "proto/socket_path.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DEFAULT_PATH "/usr/local/bin:/usr/bin:/bin"

enum { EXIT_NOT_RUN = 127, READ_END = 0, WRITE_END = 1 };

static struct rlimit inherited_descriptor_limit;

void launch_raise_descriptor_limit(void) {
    struct rlimit *limit = &inherited_descriptor_limit;
    if (getrlimit(RLIMIT_NOFILE, limit) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit->rlim_max, limit->rlim_max});
}

/* Finding the file */

static int check_executable(const char *path, struct fault *fault) {
    struct stat status;
    if (stat(path, &status))
        return fault_set(fault, errno == EACCES ? ISO_E_DENIED : ISO_E_NOT_FOUND, "cannot run %.200s: %m%s",
                         path, sandbox_advise_on_code(path, errno).text);
    if (!S_ISREG(status.st_mode))
        return fault_set(fault, ISO_E_INVALID, "cannot run %.200s: it is not a regular file", path);
    if (access(path, X_OK))
        return fault_set(
            fault, ISO_E_DENIED,
            "cannot run %.200s: uid %u may not execute it; use chmod +x, or name its interpreter "
            "first",
            path, geteuid());
    return 0;
}

/* A relative folder in $PATH is skipped, since the child has another working folder than the daemon. */
int command_find_file(const char *word, char path[static PATH_MAX], struct fault *fault) {
    if (*word == '/') {
        snprintf(path, PATH_MAX, "%s", word);
        return check_executable(path, fault);
    }
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : DEFAULT_PATH; *at; at += *at == ':') {
        int size = (int)strcspn(at, ":");
        if (*at == '/' && snprintf(path, PATH_MAX, "%.*s/%s", size, at, word) < PATH_MAX &&
            check_executable(path, fault) == 0)
            return 0;
        at += size;
    }
    return fault_set(fault, ISO_E_NOT_FOUND, "cannot run \"%.80s\": it is not in the daemon's PATH; %s", word,
                     strchr(word, ' ') ? "give the program and each argument as separate texts"
                                       : "for a file beside the configuration, begin with ./");
}

/* The environment */

/* What systemd says in these is meant for the daemon alone. */
static bool is_inherited(const char *assignment) {
    static const char *const names[] = {
        "NOTIFY_SOCKET", "LISTEN_FDS",    "LISTEN_FDNAMES", "LISTEN_PID",       "LISTEN_PIDFDID",
        "WATCHDOG_PID",  "WATCHDOG_USEC", "JOURNAL_STREAM", "SYSTEMD_EXEC_PID", SOCKET_VARIABLE};
    size_t size = strcspn(assignment, "=");
    for (size_t index = 0; index < sizeof names / sizeof *names; index++)
        if (strlen(names[index]) == size && memcmp(assignment, names[index], size) == 0)
            return false;
    return true;
}

struct child {
    char path[PATH_MAX];
    char socket_assignment[sizeof SOCKET_VARIABLE + PATH_MAX + sizeof(struct sockaddr_un)];
    struct buffer environment; /* of pointers, and then NULL */
    int output[2], lifeline[2];
};

/* The socket's path is made absolute, since the child has another working folder. */
static int build_environment(struct child *child, const char *socket_path, struct fault *fault) {
    char folder[PATH_MAX] = "";
    if (*socket_path != '/' && !getcwd(folder, sizeof folder))
        return fault_set(fault, ISO_E_FAILED, "cannot find the folder of the daemon's socket: %m");
    snprintf(child->socket_assignment, sizeof child->socket_assignment, SOCKET_VARIABLE "=%s%s%s", folder,
             *folder ? "/" : "", socket_path);
    for (char **each = environ; *each; each++)
        if (is_inherited(*each))
            buffer_append(&child->environment, (const void *)each, sizeof *each);
    char *last[] = {child->socket_assignment, NULL};
    buffer_append(&child->environment, (const void *)last, sizeof last);
    return child->environment.failed ? fault_no_memory(fault) : 0;
}

/* The child. It shares the daemon's memory until its exec, so it only makes system calls. */

/* The daemon holds both ends of the pipe, and never uses it. When either end closes, as it does however the
 * daemon dies, the kernel signals the owner of the other. PR_SET_PDEATHSIG reaches only this one process, and
 * is for the sandboxes that lack such signals. */
static void tie_group_to_daemon(const int lifeline[2]) {
    prctl(PR_SET_PDEATHSIG, (unsigned long)SIGKILL);
    for (int end = READ_END; end <= WRITE_END; end++)
        if (fcntl(lifeline[end], F_SETSIG, SIGKILL) == 0 && fcntl(lifeline[end], F_SETOWN, -getpid()) == 0)
            fcntl(lifeline[end], F_SETFL, O_ASYNC);
}

/* Libraries and modules may open descriptors without O_CLOEXEC, and the daemon may have inherited some. */
static bool replace_descriptors(int output) {
    close(STDIN_FILENO);
    if (open("/dev/null", O_RDONLY) < 0 || dup2(output, STDOUT_FILENO) < 0 || dup2(output, STDERR_FILENO) < 0)
        return false;
    if (syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, 0))
        for (rlim_t number = STDERR_FILENO + 1; number < inherited_descriptor_limit.rlim_max; number++)
            close((int)number);
    if (inherited_descriptor_limit.rlim_max)
        setrlimit(RLIMIT_NOFILE, &inherited_descriptor_limit);
    return true;
}

/* sigaction refuses the C library's own signals, and posix_spawn leaves those ignored in its children, which
 * the daemon may be. The kernel's struct is smaller than the library's, and all zeros mean SIG_DFL in both.
 */
static void reset_signals(void) {
    static const struct sigaction default_action;
    for (int number = 1; number < NSIG; number++)
        syscall(SYS_rt_sigaction, number, &default_action, NULL, (size_t)NSIG / CHAR_BIT);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static __attribute__((noinline)) _Noreturn void
run_child(const struct child *child, const struct command *command, struct launch_report *report) {
    setsid();
    atomic_store(&report->pid, getpid());
    tie_group_to_daemon(child->lifeline);
    if (replace_descriptors(child->output[WRITE_END]) && chdir(command->folder) == 0) {
        reset_signals();
        atomic_store(&report->is_at_exec, true);
        execve(child->path, command->words, (char *const *)(const void *)child->environment.data);
    }
    atomic_store(&report->error, errno);
    _exit(EXIT_NOT_RUN);
}

/* fork would stall every thread while it copies the page tables, and posix_spawn cannot do what run_child
 * does before the exec. */
static __attribute__((noinline)) pid_t start_child(const struct child *child, const struct command *command,
                                                   struct launch_report *report) {
    pid_t pid = vfork(); // NOLINT(clang-analyzer-security.insecureAPI.vfork): only this thread waits
    if (pid == 0)
        run_child(child, command, report); // NOLINT(clang-analyzer-unix.Vfork): it never returns
    return pid;
}

/* The parent */

static void close_pipe(int ends[2]) {
    for (int end = READ_END; end <= WRITE_END; end++) {
        if (ends[end] >= 0)
            close(ends[end]);
        ends[end] = -1;
    }
}

static bool open_pipes(struct child *child) {
    lock_scope(descriptor_reserve_lock());
    return pipe2(child->output, O_CLOEXEC) == 0 && pipe2(child->lifeline, O_CLOEXEC) == 0;
}

int launch_command(struct launch *launch, const struct command *command, struct launch_report *report,
                   struct fault *fault) {
    struct child child = {.output = {-1, -1}, .lifeline = {-1, -1}};
    int error = command_find_file(command->words[0], child.path, fault);
    if (!error)
        error = build_environment(&child, command->socket_path, fault);
    pid_t pid = !error && open_pipes(&child) ? start_child(&child, command, report) : -1;
    if (!error && pid < 0)
        error = fault_set(fault, ISO_E_LIMIT, "cannot make a process for it: %m");
    if (!error) {
        *launch = (struct launch){pid, child.output[READ_END], {child.lifeline[0], child.lifeline[1]}};
        child.output[READ_END] = child.lifeline[READ_END] = child.lifeline[WRITE_END] = -1;
    }
    close_pipe(child.output);
    close_pipe(child.lifeline);
    buffer_deinit(&child.environment);
    return error;
}

void launch_deinit(struct launch *launch) {
    close_pipe(launch->lifeline);
}

int launch_check(const struct launch_report *report, const struct command *command, struct fault *fault) {
    int number = errno = atomic_load(&report->error);
    if (!number)
        return 0;
    if (!atomic_load(&report->is_at_exec))
        return fault_set(fault, ISO_E_FAILED, "cannot open /dev/null, or enter the folder %.200s: %m",
                         command->folder);
    return fault_set(fault, ISO_E_FAILED, "cannot run %.200s: %m%s", command->words[0],
                     number == ENOEXEC  ? "; a script must begin with a #! line"
                     : number == ENOENT ? "; check the interpreter in its #! line, which must not end in CRLF"
                                        : "");
}
