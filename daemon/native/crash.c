/* Everything that on_fatal_signal reaches must be async-signal-safe. The crash may have been inside malloc or
 * stdio, and the crashed thread may hold any lock. */
#include "daemon/native/crash.h"

#include "daemon/base/log_output.h"
#include "proto/utf8.h"

#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SIGNAL_STACK_SIZE = 128 << 10, LONGEST_NAME = 256, LONGEST_PATH = 3000, EXIT_BY_SIGNAL = 128 };

static struct fatal_signal {
    int number;
    const char *name;
    /* The kernel's own struct, as opaque bytes. ThreadSanitizer hides its handler from sigaction(3). */
    uint64_t previous_action[8];
} fatal_signals[] = {
    {.number = SIGSEGV, .name = "SIGSEGV"}, {.number = SIGBUS, .name = "SIGBUS"},
    {.number = SIGFPE, .name = "SIGFPE"},   {.number = SIGILL, .name = "SIGILL"},
    {.number = SIGABRT, .name = "SIGABRT"}, {.number = SIGTRAP, .name = "SIGTRAP"},
    {.number = SIGSYS, .name = "SIGSYS"},
};

static const char *const activities[] = {
    [MODULE_LOADING] = "a constructor",
    [MODULE_HANDLING] = "a handler",
    [MODULE_CLEANING_UP] = "the cleanup function",
    [MODULE_UNLOADING] = "a destructor",
};

static _Thread_local volatile struct {
    const struct isolate *isolate; /* NULL outside a module's code */
    struct native_module *module;
    enum module_activity activity;
} scope;

static _Thread_local bool is_thread_prepared;
static pthread_once_t install_once = PTHREAD_ONCE_INIT;
static pid_t daemon_pid;
static pthread_key_t signal_stack_key;
static bool has_signal_stack_key;

static void append_number(struct buffer *line, uint64_t number) {
    char digits[20];
    size_t first = sizeof digits;
    do
        digits[--first] = (char)('0' + number % 10);
    while (number /= 10);
    buffer_append(line, digits + first, sizeof digits - first);
}

/* Control characters and bad UTF-8 become "?", since utf8_escape uses snprintf. */
static void append_untrusted(struct buffer *line, const char *text, size_t longest) {
    size_t size = strnlen(text, longest);
    for (size_t at = 0; at < size;) {
        uint32_t code_point = 0;
        size_t length = utf8_decode((const uint8_t *)text + at, size - at, &code_point);
        if (length && !utf8_is_control(code_point))
            buffer_append(line, text + at, length);
        else
            buffer_append_text(line, "?");
        at += length ? length : 1;
    }
}

static void append_culprit(struct buffer *line, const char *signal_name) {
    const struct actor *actor = &scope.isolate->actor;
    buffer_append_text(line, "isolate ");
    append_number(line, actor->identity.id);
    if (actor->name) {
        buffer_append_text(line, " (");
        append_untrusted(line, actor->name, LONGEST_NAME);
        buffer_append_text(line, ")");
    }
    buffer_append_text(line, " crashed the daemon with ");
    buffer_append_text(line, signal_name);
    buffer_append_text(line, ", in ");
    buffer_append_text(line, activities[scope.activity]);
    buffer_append_text(line, " of the module ");
    append_untrusted(line, module_path(scope.module), LONGEST_PATH);
    if (module_file_has_changed(scope.module))
        buffer_append_text(line,
                           "; the file has changed since it was loaded, so a debugger needs the old one");
}

static bool is_from_another_process(const siginfo_t *info) {
    return info->si_code <= 0 && info->si_pid != getpid();
}

static void log_crash(const char *signal_name, const siginfo_t *info) {
    static uint8_t storage[PIPE_BUF]; /* the longest line fits, so the buffer never calls malloc */
    struct buffer line = {.data = storage, .capacity = sizeof storage};
    if (is_from_another_process(info)) {
        buffer_append_text(&line, "the daemon ends, since another process has sent it ");
        buffer_append_text(&line, signal_name);
    } else if (scope.isolate) {
        append_culprit(&line, signal_name);
    } else {
        buffer_append_text(&line, "the daemon crashed with ");
        buffer_append_text(&line, signal_name);
        buffer_append_text(&line, " outside the modules' handlers; a module's own thread may be the cause, "
                                  "or memory that a module has overwritten");
    }
    log_output_write_last(line.data, line.size);
}

static void exchange_action(int number, const void *action, void *previous) {
    syscall(SYS_rt_sigaction, number, action, previous, _NSIG / CHAR_BIT);
}

/* The signal stays pending until the handler returns. So the core, or a sanitizer's handler, has the original
 * registers and fault address, and no frame of this file. */
static void pass_on(const struct fatal_signal *fatal, siginfo_t *info) {
    if (getpid() == 1 && is_from_another_process(info)) /* the kernel would drop the signal */
        _exit(EXIT_BY_SIGNAL + fatal->number);
    exchange_action(fatal->number, fatal->previous_action, NULL);
    if (syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), fatal->number, info))
        raise(fatal->number);
}

static void on_fatal_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    static _Atomic long first_thread;
    long thread = syscall(SYS_gettid), first = 0;
    const struct fatal_signal *fatal = fatal_signals;
    while (fatal->number != number)
        fatal++;
    if (getpid() != daemon_pid) {
        /* A module's forked child has a copy of the log's queue, and its crash is not the daemon's. */
    } else if (atomic_compare_exchange_strong(&first_thread, &first, thread)) {
        if (scope.isolate)
            module_show_path_to_debuggers(scope.module);
        log_crash(fatal->name, info);
    } else if (first != thread) { /* the same thread comes again if a sanitizer ends its report with abort */
        for (;;)
            pause(); /* the first thread ends the process */
    }
    pass_on(fatal, info);
}

static void free_signal_stack(void *memory) {
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    munmap(memory, SIGNAL_STACK_SIZE);
}

static void install_handlers(void) {
    has_signal_stack_key = pthread_key_create(&signal_stack_key, free_signal_stack) == 0;
    daemon_pid = getpid();
    log_output_prepare();
    struct sigaction action = {.sa_sigaction = on_fatal_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    for (size_t index = 0; index < sizeof fatal_signals / sizeof *fatal_signals; index++) {
        struct fatal_signal *fatal = &fatal_signals[index];
        struct sigaction before;
        /* Zeroes stand for the default action. The daemon must not go on once its log has been closed. */
        if (sigaction(fatal->number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            exchange_action(fatal->number, NULL, fatal->previous_action);
        sigaction(fatal->number, &action, NULL);
    }
}

/* After a stack overflow, the handler needs a stack of its own. A sanitizer has given the thread one already.
 * Returns false if there is no memory for it now. */
static bool add_signal_stack(void) {
    stack_t present;
    if (!has_signal_stack_key || sigaltstack(NULL, &present) || !(present.ss_flags & SS_DISABLE))
        return true;
    void *memory = mmap(NULL, SIGNAL_STACK_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return false;
    if (pthread_setspecific(signal_stack_key, memory)) {
        munmap(memory, SIGNAL_STACK_SIZE);
        return false;
    }
    sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = SIGNAL_STACK_SIZE}, NULL);
    return true;
}

void crash_scope_enter(const struct isolate *isolate, struct native_module *module,
                       enum module_activity activity) {
    if (!is_thread_prepared) {
        pthread_once(&install_once, install_handlers);
        is_thread_prepared = add_signal_stack();
    }
    scope.module = module;
    scope.activity = activity;
    scope.isolate = isolate;
}

void crash_scope_leave(void) {
    scope.isolate = NULL;
}
