#include "tests/unit/support.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static int seed_in_use;
static unsigned short random_state[3];

void use_seed(int seed) {
    seed_in_use = seed;
    memcpy(random_state, (unsigned short[]){0x330e, (unsigned short)seed, 0}, sizeof random_state);
}

/* This scales the number, because the low bits of nrand48 repeat soon. */
unsigned random_below(unsigned bound) {
    return (unsigned)((unsigned long long)nrand48(random_state) * bound >> 31);
}

void fail_at(const char *file, int line, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (seed_in_use)
        ck_abort_msg("%s:%d: with seed %d, %s", file, line, seed_in_use, text);
    ck_abort_msg("%s:%d: %s", file, line, text);
    abort();
}

void require_text_at(const char *file, int line, const char *actual, const char *expected) {
    if (strcmp(actual, expected) != 0)
        fail_at(file, line, "got \"%s\" in place of \"%s\"", actual, expected);
}

void assert_aborts(void (*function)(void), const char *expected) {
    FILE *errors = tmpfile();
    require(errors);
    pid_t child = fork();
    require(child >= 0);
    if (!child) {
        prctl(PR_SET_DUMPABLE, 0); /* leave no core file */
        dup2(fileno(errors), STDERR_FILENO);
        function();
        _exit(0);
    }
    int status;
    require(waitpid(child, &status, 0) == child);
    char text[1024] = "";
    require(pread(fileno(errors), text, sizeof text - 1, 0) >= 0);
    fclose(errors);
    ck_assert_msg(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT, "it did not abort");
    assert_contains(text, expected);
}

void transcript_add(struct transcript *transcript, const char *format, ...) {
    size_t size = strlen(transcript->text);
    if (size && size < sizeof transcript->text - 1)
        transcript->text[size++] = ' ';
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(transcript->text + size, sizeof transcript->text - size, format, arguments);
    va_end(arguments);
}
