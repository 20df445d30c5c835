#include "daemon/lua/fs_read.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

int fs_expect_regular(const struct stat *about, struct fault *fault) {
    if (S_ISREG(about->st_mode))
        return 0;
    if (!S_ISDIR(about->st_mode) && !S_ISLNK(about->st_mode))
        return fault_set(fault, ISO_E_INVALID, "it is not a regular file");
    errno = S_ISDIR(about->st_mode) ? EISDIR : ELOOP;
    return place_refuse(fault);
}

int fs_open_regular(const struct place *place, int flags, struct stat *about, struct fault *fault) {
    const char *name;
    scoped_descriptor folder = place_open_parent(place, O_PATH, &name);
    if (folder < 0)
        return place_refuse(fault);
    int error = fstatat(folder, name, about, AT_SYMLINK_NOFOLLOW) == 0 ? fs_expect_regular(about, fault) : 0;
    if (error)
        return error;
    /* It may have been replaced since. */
    int file = openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);
    if (file < 0)
        return place_refuse(fault);
    error = fstat(file, about) < 0 ? place_refuse(fault) : fs_expect_regular(about, fault);
    if (error)
        close(file);
    return error ? error : file;
}

static int grow(struct fs_job *job, struct fault *fault) {
    return fs_job_reserve(job, job->result.capacity + job->result.capacity / 4 + 4096, fault);
}

int fs_read(struct fs_operation *operation, const struct place *place, struct fault *fault) {
    struct stat about = {0};
    scoped_descriptor file = fs_open_regular(place, O_RDONLY, &about, fault);
    if (file < 0)
        return file;
    /* The size is only a guess: the file may be growing, or be the kernel's. One byte more finds the end. */
    int error = fs_job_reserve(&operation->job, (uint64_t)about.st_size + 1, fault);
    for (struct buffer *out = &operation->job.result; !error;) {
        ssize_t size = read(file, out->data + out->size, out->capacity - out->size);
        if (size <= 0)
            return size ? place_refuse(fault) : 0;
        out->size += (size_t)size;
        if (out->size == out->capacity)
            error = grow(&operation->job, fault);
    }
    return error;
}

static bool is_listed(const char *name) {
    return strcmp(name, ".") != 0 && strcmp(name, "..") != 0 &&
           strncmp(name, TEMPORARY_PREFIX, strlen(TEMPORARY_PREFIX)) != 0;
}

static int read_names(struct fs_job *job, DIR *folder, size_t *count, struct fault *fault) {
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));) {
        if (!is_listed(entry->d_name))
            continue;
        size_t size = strlen(entry->d_name) + 1;
        int error = size > job->result.capacity - job->result.size ? grow(job, fault) : 0;
        if (error)
            return error;
        buffer_append(&job->result, entry->d_name, size);
        ++*count;
    }
    return errno ? place_refuse(fault) : 0;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static int sort_names(struct buffer *names, size_t count, struct fault *fault) {
    const char **order = malloc(count * sizeof *order + names->size);
    if (!order)
        return fault_no_memory(fault);
    const char *name = memcpy(order + count, names->data, names->size);
    for (size_t index = 0; index < count; index++, name += strlen(name) + 1)
        order[index] = name;
    qsort(order, count, sizeof *order, compare_names);
    names->size = 0;
    for (size_t index = 0; index < count; index++)
        buffer_append(names, order[index], strlen(order[index]) + 1);
    free(order);
    return 0;
}

int fs_list(struct fs_operation *operation, const struct place *place, struct fault *fault) {
    int descriptor = place_open_folder(place, place->size, O_RDONLY);
    DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!folder) {
        int error = place_refuse(fault);
        close_scoped(&descriptor);
        return error;
    }
    size_t count = 0;
    int error = read_names(&operation->job, folder, &count, fault);
    closedir(folder);
    return error || !count ? error : sort_names(&operation->job.result, count, fault);
}

int fs_stat(struct fs_operation *operation, const struct place *place, struct fault *fault) {
    const char *name;
    struct stat about;
    scoped_descriptor folder = place_open_parent(place, O_PATH, &name);
    if (folder < 0 || fstatat(folder, name, &about, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : place_refuse(fault);
    if (!S_ISDIR(about.st_mode) && place_must_be_folder(operation->path))
        return 0;
    int error = fs_job_reserve(&operation->job, sizeof about, fault);
    if (!error)
        buffer_append(&operation->job.result, &about, sizeof about);
    return error;
}
