#include "client/cli/messaging/subprocess.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static int check_program(const char *path) {
    struct stat file;
    if (stat(path, &file) || access(path, X_OK))
        return errno;
    return S_ISREG(file.st_mode) ? 0 : EACCES;
}

int subprocess_find_program(const char *program) {
    if (!*program || strchr(program, '/'))
        return check_program(program);
    const char *folders = getenv("PATH");
    int error = ENOENT;
    for (const char *folder = folders ? folders : "/bin:/usr/bin"; error; folder++) {
        int size = (int)strcspn(folder, ":");
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s%s%s", size, folder, size ? "/" : "", program);
        int found = check_program(path);
        if (!found || (found == EACCES && access(path, F_OK) == 0))
            error = found;
        folder += size;
        if (!*folder)
            break;
    }
    return error;
}

static void close_descriptor(int *descriptor) {
    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
}

static int spawn(pid_t *pid, char **argv, const int streams[3]) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    int error = 0;
    for (int stream = 0; stream < 3 && !error; stream++)
        error = posix_spawn_file_actions_adddup2(&actions, streams[stream], stream);

    /* The child must not inherit the signals that this program blocks or ignores. */
    sigset_t signals;
    sigemptyset(&signals);
    posix_spawnattr_setsigmask(&attributes, &signals);
    sigfillset(&signals);
    posix_spawnattr_setsigdefault(&attributes, &signals);
    posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    if (!error)
        error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return error;
}

/* Writes `bytes`, and leaves the file position at 0. Returns false with errno set. */
static bool write_file(int file, const struct buffer *bytes) {
    for (size_t at = 0; at < bytes->size;) {
        ssize_t written = pwrite(file, bytes->data + at, bytes->size - at, (off_t)at);
        if (written < 0)
            return false;
        at += (size_t)written;
    }
    return true;
}

int subprocess_start(struct subprocess *process, char **argv, const struct buffer *input,
                     size_t output_limit) {
    int file = memfd_create("message", MFD_CLOEXEC), output[2] = {-1, -1}, errors[2] = {-1, -1};
    pid_t pid = 0;
    int error = file < 0 || !write_file(file, input) || pipe2(output, O_CLOEXEC) ||
                        pipe2(errors, O_CLOEXEC) || fcntl(output[0], F_SETFL, O_NONBLOCK) ||
                        fcntl(errors[0], F_SETFL, O_NONBLOCK)
                    ? errno
                    : spawn(&pid, argv, (int[]){file, output[1], errors[1]});
    close_descriptor(&file);
    close_descriptor(&output[1]);
    close_descriptor(&errors[1]);
    *process = (struct subprocess){.pid = error ? 0 : pid,
                                   .stdout_pipe = output[0],
                                   .stderr_pipe = errors[0],
                                   .output_limit = output_limit};
    if (error)
        subprocess_deinit(process);
    return error;
}

const char *subprocess_strerror(const char *program, int error) {
    if (error == ENOEXEC)
        return "it is not a program for this machine; a script must start with a #! line";
    if (error == ENOENT && !subprocess_find_program(program))
        return "its interpreter is missing; check its #! line, which must not end in CRLF";
    return strerror(error);
}

/* Reads only once, so that a child which never stops writing cannot starve the event loop. */
static void read_pipe(int *pipe, struct buffer *into) {
    int waiting = 0;
    if (*pipe < 0)
        return;
    ioctl(*pipe, FIONREAD, &waiting);
    size_t room = (size_t)waiting + 1;
    ssize_t got = buffer_reserve(into, room) ? read(*pipe, into->data + into->size, room) : 0;
    if (got > 0)
        into->size += (size_t)got;
    else if (got == 0 || errno != EAGAIN)
        close_descriptor(pipe);
}

void subprocess_close_output(struct subprocess *process) {
    close_descriptor(&process->stdout_pipe);
    buffer_deinit(&process->output);
}

static bool exceeds_limit(const struct subprocess *process) {
    const struct buffer *output = &process->output;
    return output->size > process->output_limit &&
           !(process->limit_is_per_line && memchr(output->data, '\n', process->output_limit + 1));
}

void subprocess_read_output(struct subprocess *process) {
    read_pipe(&process->stdout_pipe, &process->output);
    if (exceeds_limit(process)) {
        process->exceeded_output_limit = true;
        subprocess_signal(process, SIGKILL);
        subprocess_close_output(process);
    }
}

void subprocess_read_errors(struct subprocess *process) {
    read_pipe(&process->stderr_pipe, &process->errors);
    if (process->errors.size > SUBPROCESS_STDERR_KEPT) {
        process->errors_truncated = true;
        buffer_consume(&process->errors, process->errors.size - SUBPROCESS_STDERR_KEPT);
    }
}

void subprocess_signal(const struct subprocess *process, int number) {
    /* Signal the group, and also the child itself in case it has moved to another group. */
    if (process->pid && (kill(-process->pid, number) || getpgid(process->pid) != process->pid))
        kill(process->pid, number);
}

bool subprocess_reap(struct subprocess *process, int *status) {
    /* WNOWAIT leaves a zombie, so that the group's id cannot be reused before the group is killed. */
    siginfo_t child = {0};
    if (waitid(P_PID, (id_t)process->pid, &child, WEXITED | WNOHANG | WNOWAIT) || !child.si_pid)
        return false;
    subprocess_signal(process, SIGKILL);
    subprocess_read_output(process);
    subprocess_read_errors(process);
    waitpid(process->pid, status, 0);
    process->pid = 0;
    return true;
}

void subprocess_deinit(struct subprocess *process) {
    close_descriptor(&process->stdout_pipe);
    close_descriptor(&process->stderr_pipe);
    buffer_deinit(&process->output);
    buffer_deinit(&process->errors);
}
