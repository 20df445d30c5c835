#include "daemon/disk/manifest.h"

#include "daemon/disk/database.h"
#include "daemon/disk/state_folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The first line has the epoch, the frames, and a checksum of those two. */
enum { NUMBERS_SIZE = 2 * 17, FIRST_LINE_SIZE = NUMBERS_SIZE + 9 };

static void format_first_line(struct log_position position, char line[static FIRST_LINE_SIZE + 1]) {
    snprintf(line, NUMBERS_SIZE + 1, "%016" PRIx64 " %016" PRIx64 " ", position.epoch, position.frames);
    snprintf(line + NUMBERS_SIZE, FIRST_LINE_SIZE + 1 - NUMBERS_SIZE, "%08" PRIx32 "\n",
             (uint32_t)database_checksum(0, line, NUMBERS_SIZE));
}

static struct log_position read_position(int file) {
    char line[FIRST_LINE_SIZE + 1] = "", expected[FIRST_LINE_SIZE + 1], *rest;
    if (read(file, line, FIRST_LINE_SIZE) != FIRST_LINE_SIZE)
        return (struct log_position){0};
    struct log_position position = {.epoch = strtoull(line, &rest, 16)};
    position.frames = strtoull(rest, NULL, 16);
    format_first_line(position, expected);
    return strcmp(line, expected) == 0 ? position : (struct log_position){0};
}

static int open_for_reading(const char *folder) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" MANIFEST_FILE, folder);
    return open(path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
}

struct log_position manifest_read_position(const char *folder) {
    int file = open_for_reading(folder);
    if (file < 0)
        return (struct log_position){0};
    struct log_position position = read_position(file);
    close(file);
    return position;
}

bool manifest_read_names(const char *folder, struct buffer *names) {
    int file = open_for_reading(folder);
    if (file < 0)
        return false;
    char bytes[4096];
    ssize_t size = -1;
    if (read(file, bytes, FIRST_LINE_SIZE) == FIRST_LINE_SIZE)
        while ((size = read(file, bytes, sizeof bytes)) > 0)
            buffer_append(names, bytes, (size_t)size);
    close(file);
    return size == 0;
}

int manifest_open(struct manifest *manifest, const char *folder, struct fault *fault) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/" MANIFEST_FILE, folder);
    int error = state_folder_open_file(path, O_CREAT, &manifest->file, fault);
    manifest->is_open = !error;
    return error;
}

void manifest_close(struct manifest *manifest) {
    if (manifest->is_open)
        close(manifest->file);
    manifest->is_open = false;
}

bool manifest_write_position(struct manifest *manifest, struct log_position position) {
    char line[FIRST_LINE_SIZE + 1];
    format_first_line(position, line);
    return pwrite(manifest->file, line, FIRST_LINE_SIZE, 0) == FIRST_LINE_SIZE;
}

bool manifest_write_names(struct manifest *manifest, const struct buffer *names) {
    if (lseek(manifest->file, 0, SEEK_END) < FIRST_LINE_SIZE &&
        !manifest_write_position(manifest, (struct log_position){0}))
        return false;
    return (!names->size ||
            pwrite(manifest->file, names->data, names->size, FIRST_LINE_SIZE) == (ssize_t)names->size) &&
           ftruncate(manifest->file, (off_t)(FIRST_LINE_SIZE + names->size)) == 0;
}

bool manifest_sync(struct manifest *manifest) {
    return fdatasync(manifest->file) == 0;
}

bool manifest_forget_position(struct manifest *manifest) {
    return manifest_write_position(manifest, (struct log_position){0}) && manifest_sync(manifest);
}
