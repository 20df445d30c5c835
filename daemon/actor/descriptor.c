#include "daemon/actor/descriptor.h"

#include "daemon/base/lock.h"
#include "daemon/base/log.h"
#include "daemon/base/thread.h"
#include "proto/list.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <unistd.h>

#define INTERRUPT_SIGNAL (SIGRTMIN + 2)

enum {
    CHUNK_SIZE = 4096,
    CHUNK_COUNT = 4096,
    CLOSES_AT_ONCE = 8,      /* in one line; one more thread watches them */
    INTERRUPT_AFTER_MS = 20, /* if that many closes hold up the line */
    LONG_LINE = 64,
};

struct entry {
    atomic_uint references;
    int next;                       /* in a line */
    struct descriptor_quota *quota; /* retained */
};

/* The descriptors that wait to be closed, oldest first, and the threads that close them. */
struct line {
    struct descriptor_quota *quota;
    int first, last;
    atomic_uint length; /* changed under the lock */
    unsigned closer_count, idle_count;
    struct list closers;
    struct condition has_work;
};

struct closer {
    struct list link;
    pthread_t thread;
};

struct descriptor_quota {
    struct list link;
    uint32_t uid;
    size_t references, count;
    /* A close on FUSE cannot be interrupted. Clients' sockets have a line of their own, so that they cannot
     * pile up behind such closes. */
    struct line passed, sockets;
};

/* The lock guards everything but the reference counts of the entries. */
static struct {
    struct lock lock;
    struct list quotas;
    uint64_t count;
    struct log_limiter failure_log;
    struct entry *_Atomic chunks[CHUNK_COUNT]; /* allocated on demand, and never freed */
} table = {.lock = LOCK_INITIALIZER(LOCK_LEAF), .quotas = {&table.quotas, &table.quotas}};

/* Returns NULL if no descriptor with a number near this one has ever been charged. */
static struct entry *entry_of(int descriptor) {
    struct entry *chunk =
        descriptor < CHUNK_COUNT * CHUNK_SIZE ? atomic_load(&table.chunks[descriptor / CHUNK_SIZE]) : NULL;
    return chunk ? &chunk[descriptor % CHUNK_SIZE] : NULL;
}

/* Quotas */

static void line_init(struct line *line, struct descriptor_quota *quota) {
    line->quota = quota;
    list_init(&line->closers);
}

struct descriptor_quota *descriptor_quota_open(uint32_t uid) {
    lock_scope(&table.lock);
    list_for_each (quota, &table.quotas, struct descriptor_quota, link) {
        if (quota->uid == uid) {
            quota->references++;
            return quota;
        }
    }
    struct descriptor_quota *quota = malloc(sizeof *quota);
    if (!quota)
        return NULL;
    *quota = (struct descriptor_quota){.uid = uid, .references = 1};
    line_init(&quota->passed, quota);
    line_init(&quota->sockets, quota);
    list_append(&table.quotas, &quota->link);
    return quota;
}

static void release_locked(struct descriptor_quota *quota) {
    if (--quota->references)
        return;
    assert(!quota->count);
    list_remove(&quota->link);
    free(quota);
}

void descriptor_quota_release(struct descriptor_quota *quota) {
    lock_scope(&table.lock);
    release_locked(quota);
}

/* Returns false if out of memory. */
static bool charge(struct descriptor_quota *quota, int descriptor) {
    assert(lock_is_held(&table.lock));
    if (!entry_of(descriptor) && descriptor < CHUNK_COUNT * CHUNK_SIZE)
        atomic_store(&table.chunks[descriptor / CHUNK_SIZE], calloc(CHUNK_SIZE, sizeof(struct entry)));
    struct entry *entry = entry_of(descriptor);
    if (!entry)
        return false;
    entry->quota = quota;
    quota->references++;
    quota->count++;
    table.count++;
    return true;
}

static void refund(struct descriptor_quota *quota) {
    assert(lock_is_held(&table.lock) && quota->references > 1);
    quota->references--;
    quota->count--;
    table.count--;
}

/* Closers */

static void on_interrupt(int number) {
    (void)number;
}

static void allow_interrupts(void) {
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, INTERRUPT_SIGNAL);
    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = on_interrupt, .sa_flags = SA_RESTART},
              NULL);
    pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
}

static void find_closer(struct line *line);

/* A signal ends the wait of SO_LINGER, and the kernel goes on sending the socket's data. */
static void interrupt_closers(struct line *line) {
    list_for_each (closer, &line->closers, struct closer, link)
        if (!pthread_equal(closer->thread, pthread_self()))
            pthread_kill(closer->thread, INTERRUPT_SIGNAL);
}

/* One closer stays for the descriptors that messages still hold. */
static bool must_stay(const struct line *line) {
    return line == &line->quota->passed && line->closer_count == 1 && line->quota->count;
}

/* Returns false if nothing came for a second, and the closer may end. */
static bool wait_for_work(struct line *line) {
    while (!line->length || line->closer_count - line->idle_count >= CLOSES_AT_ONCE) {
        bool is_held_up = line->length;
        uint64_t deadline = clock_now() + (is_held_up ? INTERRUPT_AFTER_MS * MILLISECOND : SECOND);
        bool is_signalled = condition_wait(&line->has_work, &table.lock, deadline);
        if (!is_signalled && !line->length && !must_stay(line))
            return false;
        if (is_held_up && (!is_signalled || line->length > LONG_LINE))
            interrupt_closers(line);
    }
    return true;
}

static void *run_closer(void *argument) {
    struct line *line = argument;
    struct closer self = {.thread = pthread_self()};
    pthread_setname_np(self.thread, "closer");
    allow_interrupts();
    lock_scope(&table.lock);
    list_append(&line->closers, &self.link);
    while (wait_for_work(line)) {
        line->idle_count--;
        int descriptor = line->first;
        line->first = entry_of(descriptor)->next;
        if (--line->length) /* the others must not wait for this close */
            find_closer(line);
        lock_release(&table.lock);
        close(descriptor);
        lock_acquire(&table.lock);
        line->idle_count++;
        refund(line->quota);
    }
    list_remove(&self.link);
    line->closer_count--;
    line->idle_count--;
    release_locked(line->quota);
    return NULL;
}

static bool start_closer(struct line *line) {
    assert(lock_is_held(&table.lock));
    pthread_t thread;
    if (!thread_start(&thread, run_closer, line))
        return false;
    pthread_detach(thread);
    line->closer_count++;
    line->idle_count++;
    line->quota->references++;
    return true;
}

/* A descriptor is charged only once its line has a closer, since no thread might start when it is needed. */
static bool ensure_closer(struct line *line) {
    if (line->closer_count || start_closer(line))
        return true;
    log_rate_limited(&table.failure_log, "cannot start a thread to close descriptors");
    return false;
}

/* Wakes a closer for a line that is not empty, or tries to start another. */
static void find_closer(struct line *line) {
    assert(lock_is_held(&table.lock) && line->closer_count);
    if (line->idle_count)
        condition_signal(&line->has_work);
    else
        start_closer(line);
}

static void join_line(struct line *line, int descriptor) {
    if (line->length++)
        entry_of(line->last)->next = descriptor;
    else
        line->first = descriptor;
    line->last = descriptor;
    find_closer(line);
}

static void discard(struct line *line, int descriptor) {
    lock_acquire(&table.lock);
    bool is_charged = ensure_closer(line) && charge(line->quota, descriptor);
    if (is_charged)
        join_line(line, descriptor);
    lock_release(&table.lock);
    if (!is_charged)
        close(descriptor);
}

void descriptors_discard(struct descriptor_quota *quota, const int *descriptors, size_t count) {
    for (size_t index = 0; index < count; index++)
        discard(&quota->passed, descriptors[index]);
}

void descriptor_discard_socket(struct descriptor_quota *quota, int socket) {
    discard(&quota->sockets, socket);
}

bool descriptor_quota_is_backed_up(struct descriptor_quota *quota) {
    return relaxed_load(&quota->passed.length) > LONG_LINE;
}

/* Adopted descriptors */

/* Messages get a quarter of the limit on open files, so that connections can have the rest. One user gets
 * half of that quarter. */
enum { SHARE_OF_ALL = 4, SHARE_OF_USER = 2 * SHARE_OF_ALL };

static uint64_t open_files_limit(void) {
    struct rlimit files = {RLIM_INFINITY, RLIM_INFINITY};
    getrlimit(RLIMIT_NOFILE, &files);
    return files.rlim_cur;
}

static int check_user_room(const struct descriptor_quota *quota, uint64_t user_limit, uint64_t open_files,
                           size_t count, struct fault *fault) {
    uint64_t for_user = MIN(user_limit, open_files / SHARE_OF_USER);
    if (quota->count + count > for_user)
        return fault_set(fault, ISO_E_LIMIT,
                         "the daemon holds %zu descriptors of uid %" PRIu32
                         ", and %zu more would pass %s (%" PRIu64 ")",
                         quota->count, quota->uid, count,
                         for_user == user_limit ? "the limit user_descriptors"
                                                : "one user's part of its limit on open files",
                         for_user);
    return 0;
}

static int check_daemon_room(uint64_t open_files, size_t count, struct fault *fault) {
    if (table.count + count > open_files / SHARE_OF_ALL)
        return fault_set(fault, ISO_E_LIMIT,
                         "the daemon holds %" PRIu64 " descriptors for messages, and %zu more would pass a "
                         "quarter of its limit on open files (%" PRIu64 ")",
                         table.count, count, open_files);
    return 0;
}

static int check_closer(struct descriptor_quota *quota, struct fault *fault) {
    if (ensure_closer(&quota->passed))
        return 0;
    return fault_set(fault, ISO_E_LIMIT, "the daemon has no memory or thread left for descriptors");
}

int descriptors_adopt(struct descriptor_quota *quota, const struct limits *limits, const int *descriptors,
                      size_t count, struct fault *fault) {
    uint64_t open_files = open_files_limit();
    size_t adopted = 0;
    lock_acquire(&table.lock);
    int error = check_user_room(quota, limits->user_descriptors, open_files, count, fault);
    if (!error)
        error = check_daemon_room(open_files, count, fault);
    if (!error)
        error = check_closer(quota, fault);
    while (!error && adopted < count) {
        if (charge(quota, descriptors[adopted]))
            relaxed_store(&entry_of(descriptors[adopted++])->references, 1);
        else
            error = fault_no_memory(fault);
    }
    lock_release(&table.lock);
    if (!error)
        return 0;
    for (size_t index = 0; index < adopted; index++)
        descriptor_release(descriptors[index]);
    descriptors_discard(quota, descriptors + adopted, count - adopted);
    return error;
}

int descriptors_move(struct descriptor_quota *quota, const struct limits *limits, const int *descriptors,
                     size_t count, struct fault *fault) {
    uint64_t open_files = open_files_limit();
    size_t moving = 0;
    lock_scope(&table.lock);
    for (size_t index = 0; index < count; index++)
        moving += entry_of(descriptors[index])->quota != quota;
    int error = moving ? check_user_room(quota, limits->user_descriptors, open_files, moving, fault) : 0;
    if (moving && !error)
        error = check_closer(quota, fault);
    for (size_t index = 0; !error && index < count; index++) {
        struct entry *entry = entry_of(descriptors[index]);
        struct descriptor_quota *former = entry->quota;
        entry->quota = quota;
        quota->references++;
        quota->count++;
        former->count--;
        release_locked(former);
    }
    return error;
}

void descriptor_retain(int descriptor) {
    assert(descriptor_is_adopted(descriptor));
    relaxed_add(&entry_of(descriptor)->references, 1);
}

void descriptor_release(int descriptor) {
    assert(descriptor_is_adopted(descriptor));
    struct entry *entry = entry_of(descriptor);
    if (!reference_drop(&entry->references))
        return;
    lock_scope(&table.lock);
    join_line(&entry->quota->passed, descriptor);
}

bool descriptor_is_adopted(int descriptor) {
    const struct entry *entry = entry_of(descriptor);
    return entry && relaxed_load(&entry->references);
}

uint64_t descriptors_count(void) {
    lock_scope(&table.lock);
    return table.count;
}
