/* A module that crashes. Its argument is "PLACE MANNER", such as "handler null", and it holds the name
 * "crasher". A constructor has no argument, so -DIN_CONSTRUCTOR selects that place. */
#include <isoport-module.h>

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static char place[16], manner[16];
static int *volatile nowhere;
static volatile int zero;

static int recurse(int depth) {
    volatile char frame[20000]; /* larger than a page, so that it can step over a small guard */
    frame[0] = (char)depth;
    return zero ? 0 : recurse(depth + 1) + frame[0];
}

static void crash_now(void) {
    if (strcmp(manner, "bus") == 0)
        zero = *(volatile int *)mmap(NULL, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
    else if (strcmp(manner, "arithmetic") == 0)
        raise(SIGFPE); /* not every processor traps a division by zero */
    else if (strcmp(manner, "instruction") == 0)
        __builtin_trap();
    else if (strcmp(manner, "abort") == 0)
        abort();
    else if (strcmp(manner, "overflow") == 0)
        recurse(0);
    else
        *nowhere = 1;
}

static void crash_if_in(const char *here) {
    if (strcmp(place, here) == 0)
        crash_now();
}

#ifdef IN_CONSTRUCTOR
__attribute__((constructor)) static void construct(void) {
    crash_now();
}
#endif

__attribute__((destructor)) static void destruct(void) {
    crash_if_in("destructor");
}

static void clean_up(void *context) {
    (void)context;
    crash_if_in("cleanup");
}

static void *run_thread(void *unused) {
    crash_if_in("thread");
    return unused;
}

static void crash_in_child(void) {
    pid_t child = fork();
    if (child == 0)
        crash_now();
    waitpid(child, NULL, 0);
}

/* The message is the number of lines to print first, below 128. */
static int handle(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    for (int line = 0; line < *(const uint8_t *)event->data; line++)
        isom_print(self, "line %d %01000d", line, 0);
    puts("printed");
    fflush(stdout);
    crash_if_in("handler");
    if (strcmp(place, "child") == 0)
        crash_in_child();
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_thread, NULL) == 0)
        pthread_join(thread, NULL);
    isom_exit(self);
    return 0;
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    char argument[32] = ""; /* a msgpack fixstr */
    memcpy(argument, (const char *)event->data + 1, event->size - 1);
    sscanf(argument, "%15s %15s", place, manner);
    isom_on_cleanup(self, clean_up, NULL);
    iso_port port;
    int error = isom_open(self, handle, NULL, &port);
    return error ? error : isom_register(self, "crasher", port);
}

ISOM_MODULE(start);
