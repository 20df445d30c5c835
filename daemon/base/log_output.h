/* Gets the log's lines to standard error, without letting a slow reader or a slow disk stall the daemon.
 *
 * A caller may hold any lock, so it must never block in write(2). A pipe or a socket that polls writable
 * takes the line at once. Any other line is queued for a thread that runs while there is something to write.
 * The caller waits a moment for that thread, so that a healthy log has the line before anyone hears of its
 * event. Once a write has been slow, nobody waits until the queue is empty again. Lines that find the queue
 * full, or that cannot be written, are counted, and the log says how many as soon as it can. */
#pragma once

#include "daemon/base/log.h"
#include "proto/buffer.h"

/* Appends what a line starts with. That is the priority if standard error is systemd's journal. */
void log_output_begin_line(struct buffer *line, enum log_priority priority);

/* `line` ends with its only line break, and has at most PIPE_BUF bytes. */
void log_output_write(enum log_priority priority, const void *line, size_t size);

/* Before the daemon exits: waits until the queue is empty, or until `deadline`. */
void log_output_flush(uint64_t deadline);

/* Call this before installing a signal handler that calls log_output_write_last. */
void log_output_prepare(void);

/* For the handler of a fatal signal, and async-signal-safe. Writes the queued lines, and then `text` as an
 * error. `text` has no prefix and no line break. Any thread that logs afterwards waits for ever, so this line
 * is the last. If the reader has stalled, it gives up after two seconds. */
void log_output_write_last(const void *text, size_t size);
