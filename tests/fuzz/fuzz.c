#include "tests/fuzz/fuzz.h"

#include "proto/json.h"
#include "proto/utf8.h"

#include "config.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

const struct target *const targets[] = {
    &validator_target, &from_json_target, &to_json_target, &config_target, &ring_target, &interface_target,
#ifdef HAVE_NATS
    &codec_target,
#endif
#ifndef WITHOUT_RIG
    &frames_target,
#endif
#if defined(HAVE_NATS) && !defined(WITHOUT_RIG)
    &bridge_target,
#endif
};
const size_t target_count = sizeof targets / sizeof(const struct target *);

FILE *transcript;

void property_fails(const char *condition, const char *file, int line) {
    fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
    abort();
}

void require_explained(int error, const struct fault *fault) {
    require(error < 0 && error >= ISO_E_UNREACHABLE && fault->code == error);
    require(*fault->text && utf8_is_valid(fault->text, strlen(fault->text)));
}

bool same_bytes(const void *one, size_t one_size, const void *other, size_t other_size) {
    return one_size == other_size && (!one_size || memcmp(one, other, one_size) == 0);
}

void tell(const char *heading, const void *value, size_t size) {
    if (!transcript)
        return;
    scoped_buffer json = {0};
    if (size)
        json_from_message(&json, value, size, &(struct fault){0});
    fprintf(transcript, "%s: %.*s\n", heading, (int)json.size, json.size ? (const char *)json.data : "");
}

static char scratch[] = "/tmp/isoport-fuzz-XXXXXX";

static int remove_entry(const char *path, const struct stat *about, int type, struct FTW *place) {
    (void)about, (void)type, (void)place;
    return remove(path);
}

static void remove_scratch(void) {
    nftw(scratch, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *name) {
    static char path[PATH_MAX];
    if (!*path)
        require(mkdtemp(scratch) && atexit(remove_scratch) == 0);
    snprintf(path, sizeof path, "%s/%s", scratch, name);
    return path;
}

/* Not O_TRUNC, which has some file systems flush the file when it is closed. */
void scratch_write(const char *name, const void *data, size_t size) {
    int file = open(scratch_path(name), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    require(file >= 0 && write(file, data, size) == (ssize_t)size && ftruncate(file, (off_t)size) == 0);
    close(file);
}

void scratch_remove(const char *name) {
    nftw(scratch_path(name), remove_entry, 2, FTW_DEPTH | FTW_PHYS);
}

bool next_step(struct reader *input, struct reader *step) {
    step->at = input->at;
    if (!reader_skip(input))
        input->at = input->end;
    step->end = input->at;
    return reader_left(step);
}

void append_with_descriptors(struct buffer *out, struct reader bytes) {
    enum { STAND_IN = 14, TYPE_AND_BODY_SIZE = 9 };
    buffer_append(out, bytes.at, reader_left(&bytes));
    for (struct token token; reader_next(&bytes, &token);)
        if (token.type == TOKEN_EXT && token.ext_type == STAND_IN && token.size == 8)
            out->data[out->size - reader_left(&bytes) - TYPE_AND_BODY_SIZE] = EXT_DESCRIPTOR;
}

struct reader step_bytes(struct reader step) {
    struct reader probe = step;
    struct token bin;
    return reader_expect(&probe, &bin, TOKEN_BIN) ? reader_of(bin.bytes, bin.size) : step;
}
