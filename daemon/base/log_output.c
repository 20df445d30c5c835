#include "daemon/base/log_output.h"

#include "daemon/base/lock.h"
#include "daemon/base/thread.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* What scripts print may fill only half of the queue, so that it cannot crowd out an error. */
enum { QUEUE_SIZE = 512 * 1024, QUEUE_SIZE_FOR_INFO = QUEUE_SIZE / 2 };

#define SLOW_WRITE (20 * MILLISECOND)    /* a caller waits no longer for a write that has begun */
#define WRITER_LINGER (50 * MILLISECOND) /* so that a burst of lines needs only one thread */

static pthread_once_t detect_once = PTHREAD_ONCE_INIT;
static bool is_journal;
static bool is_pollable; /* poll(2) tells whether a write would block, which it does not for a file */

/* Callers take turns, since a condition has one waiting thread. */
static struct lock caller_lock = LOCK_INITIALIZER(LOCK_LOG_CALLER);
static struct lock queue_lock = LOCK_INITIALIZER(LOCK_LOG);

/* Under queue_lock. It is static, so that a lack of memory can be logged. */
static struct {
    uint8_t bytes[QUEUE_SIZE]; /* a ring of whole lines, including those that are being written */
    size_t head, size;
    unsigned lost_lines;
    uint64_t write_began; /* 0 unless the writer is in a write */
    size_t write_size;    /* how many of the oldest bytes are in that write */
    bool has_writer, is_slow;
    struct condition has_lines, is_empty;
} queue;

static atomic_bool is_in_write; /* unlike `write_began`, it is cleared before the writer has the lock again */

/* $JOURNAL_STREAM must match standard error, since programs that log elsewhere inherit the variable too. */
static void detect_output(void) {
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char own[48];
    if (fstat(STDERR_FILENO, &status))
        return;
    snprintf(own, sizeof own, "%ju:%ju", (uintmax_t)status.st_dev, (uintmax_t)status.st_ino);
    is_journal = stream && strcmp(stream, own) == 0;
    is_pollable = S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode);
}

void log_output_prepare(void) {
    pthread_once(&detect_once, detect_output);
}

static void append_prefix(struct buffer *line, enum log_priority priority) {
    buffer_append_text(line, is_journal ? (char[]){'<', (char)('0' + priority), '>', 0} : "isoportd: ");
}

/* Every line starts with this prefix and holds no line break, so logged text cannot forge a priority. The
 * journal adds the program's name itself. */
void log_output_begin_line(struct buffer *line, enum log_priority priority) {
    log_output_prepare();
    append_prefix(line, priority);
}

/* A pipe that polls writable takes PIPE_BUF bytes without blocking. */
static bool is_writable(int timeout_ms) {
    return poll(&(struct pollfd){STDERR_FILENO, POLLOUT, 0}, 1, timeout_ms) == 1;
}

static bool write_all(const uint8_t *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = write(STDERR_FILENO, bytes + done, size - done);
        if (written > 0)
            done += (size_t)written;
        else if (written < 0 && errno == EAGAIN)
            is_writable(-1);
        else if (written == 0 || errno != EINTR)
            return false;
    }
    return true;
}

static bool push(const uint8_t *line, size_t size, size_t limit) {
    if (queue.size + size > limit)
        return false;
    for (size_t index = 0; index < size; index++)
        queue.bytes[(queue.head + queue.size++) % QUEUE_SIZE] = line[index];
    return true;
}

static void push_count_of_lost_lines(void) {
    char storage[128], text[96];
    struct buffer line = {.data = (uint8_t *)storage, .capacity = sizeof storage};
    snprintf(text, sizeof text, "%u line%s lost, because the log was stalled or could not be written\n",
             queue.lost_lines, queue.lost_lines == 1 ? " was" : "s were");
    log_output_begin_line(&line, LOG_AS_WARNING);
    buffer_append_text(&line, text);
    push(line.data, line.size, QUEUE_SIZE);
}

/* Copies as many whole lines as a pipe takes in one piece, from `offset` on. Returns their size. */
static size_t copy_lines(size_t offset, uint8_t lines[PIPE_BUF], unsigned *count) {
    size_t size = 0;
    *count = 0;
    for (size_t index = 0; offset + index < queue.size && index < PIPE_BUF; index++) {
        lines[index] = queue.bytes[(queue.head + offset + index) % QUEUE_SIZE];
        if (lines[index] == '\n') {
            size = index + 1;
            ++*count;
        }
    }
    return size;
}

/* Writes one piece of the oldest lines, and removes them. It releases queue_lock meanwhile. Returns how many
 * of the lines it could not write. */
static unsigned write_oldest_lines(void) {
    uint8_t lines[PIPE_BUF];
    unsigned count;
    size_t size = copy_lines(0, lines, &count);
    assert(count);
    queue.write_began = clock_now();
    queue.write_size = size;
    is_in_write = true;
    lock_release(&queue_lock);
    bool is_written = write_all(lines, size);
    is_in_write = false;
    lock_acquire(&queue_lock);
    queue.write_began = 0;
    queue.write_size = 0;
    queue.size -= size;
    queue.head = queue.size ? (queue.head + size) % QUEUE_SIZE : 0; /* a healthy log touches one page */
    return is_written ? 0 : count;
}

static void write_queue(void) {
    while (queue.size) {
        unsigned unwritten = write_oldest_lines();
        queue.lost_lines += unwritten;
        if (!unwritten && !queue.size && queue.lost_lines) {
            unsigned told = queue.lost_lines;
            push_count_of_lost_lines();
            if (!write_oldest_lines())
                queue.lost_lines -= told;
        }
    }
    queue.is_slow = false;
    condition_signal(&queue.is_empty);
}

static void *run_writer(void *unused) {
    lock_scope(&queue_lock);
    do {
        write_queue();
        for (uint64_t end = clock_now() + WRITER_LINGER;
             !queue.size && condition_wait(&queue.has_lines, &queue_lock, end);) {
        }
    } while (queue.size);
    queue.has_writer = false;
    return unused;
}

/* Only the time in a write counts, so a busy machine does not pass for a slow disk. */
static void wait_unless_slow(void) {
    while (queue.size && !queue.is_slow) {
        uint64_t now = clock_now(), end = (queue.write_began ? queue.write_began : now) + SLOW_WRITE;
        queue.is_slow = now >= end;
        if (!queue.is_slow)
            condition_wait(&queue.is_empty, &queue_lock, end);
    }
}

void log_output_write(enum log_priority priority, const void *line, size_t size) {
    assert(size <= PIPE_BUF);
    lock_acquire(&caller_lock);
    lock_acquire(&queue_lock);
    if (is_pollable && !queue.size && !queue.lost_lines && is_writable(0) &&
        write(STDERR_FILENO, line, size) > 0) {
        /* It needs no thread. */
    } else if (!push(line, size, priority == LOG_AS_INFO ? QUEUE_SIZE_FOR_INFO : QUEUE_SIZE)) {
        queue.lost_lines++;
    } else if (queue.has_writer || (queue.has_writer = thread_start_detached(run_writer))) {
        condition_signal(&queue.has_lines);
        queue.is_slow |= is_pollable && !is_writable(0);
        wait_unless_slow();
    } else {
        /* A daemon that can start no thread must still be able to say so. */
        while (queue.size && is_writable(0))
            queue.lost_lines += write_oldest_lines();
    }
    lock_release(&queue_lock);
    lock_release(&caller_lock);
}

void log_output_flush(uint64_t deadline) {
    lock_acquire(&caller_lock);
    lock_acquire(&queue_lock);
    while (queue.size && queue.has_writer && condition_wait(&queue.is_empty, &queue_lock, deadline)) {
    }
    lock_release(&queue_lock);
    lock_release(&caller_lock);
}

/* Sleeps for a millisecond. Returns false instead if the deadline has passed. */
static bool nap_before(uint64_t deadline) {
    if (clock_now() >= deadline)
        return false;
    poll(NULL, 0, 1);
    return true;
}

static bool write_before(uint64_t deadline, const uint8_t *bytes, size_t size) {
    while (!is_writable(0))
        if (!nap_before(deadline))
            return false;
    return write_all(bytes, size);
}

/* It keeps queue_lock. If that lock stays taken, the crashed thread has it, and so nobody changes the queue.
 */
void log_output_write_last(const void *text, size_t size) {
    uint64_t began = clock_now(), deadline = began + 2 * SECOND;
    while (!lock_take_if_free(&queue_lock) && nap_before(began + SECOND / 2)) {
    }
    while (is_in_write)
        if (!nap_before(deadline))
            return;
    uint8_t lines[PIPE_BUF];
    for (size_t offset = queue.write_size, piece; (piece = copy_lines(offset, lines, &(unsigned){0}));
         offset += piece)
        if (!write_before(deadline, lines, piece))
            return;
    struct buffer line = {.data = lines, .capacity = sizeof lines};
    if (queue.lost_lines) {
        append_prefix(&line, LOG_AS_WARNING);
        buffer_append_text(&line, "lines were lost, because the log was stalled or could not be written\n");
    }
    append_prefix(&line, LOG_AS_ERROR);
    size_t room = line.capacity - line.size - 1;
    buffer_append(&line, text, size < room ? size : room);
    buffer_append_text(&line, "\n");
    write_before(deadline, line.data, line.size);
}
