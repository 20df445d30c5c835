/* The operations of isoport.fs that only read. */
#include "daemon/lua/io/fs.h"
#include "daemon/lua/io/fs_guard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

int fs_expect_regular(const struct stat *info, struct fault *fault) {
    if (S_ISREG(info->st_mode))
        return 0;
    if (!S_ISDIR(info->st_mode) && !S_ISLNK(info->st_mode))
        return fault_set(fault, ISO_E_INVALID, "it is not a regular file");
    errno = S_ISDIR(info->st_mode) ? EISDIR : ELOOP;
    return fs_explain_errno(fault);
}

int fs_open_regular(const struct resolved_path *resolved, int flags, struct stat *info, struct fault *fault) {
    const char *name;
    scoped_descriptor folder = fs_path_open_parent(resolved, O_PATH, &name);
    if (folder < 0)
        return fs_explain_errno(fault);
    int error = fstatat(folder, name, info, AT_SYMLINK_NOFOLLOW) == 0 ? fs_expect_regular(info, fault) : 0;
    if (error)
        return error;
    /* The file may have been replaced since fstatat, so it is checked again once open. */
    int file = openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0666);
    if (file < 0)
        return fs_explain_errno(fault);
    error = fstat(file, info) < 0 ? fs_explain_errno(fault) : fs_expect_regular(info, fault);
    if (error)
        close(file);
    return error ? error : file;
}

static int grow(struct fs_job *job, struct fault *fault) {
    return fs_job_reserve(job, job->result.capacity + job->result.capacity / 4 + 4096, fault);
}

int fs_read(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    struct stat info = {0};
    scoped_descriptor file = fs_open_regular(resolved, O_RDONLY, &info, fault);
    if (file < 0)
        return file;
    /* The size is only a hint: the file may be growing, or be in /proc. The extra byte detects the end. */
    int error = fs_job_reserve(&operation->job, (uint64_t)info.st_size + 1, fault);
    for (struct buffer *out = &operation->job.result; !error;) {
        ssize_t size = read(file, out->data + out->size, out->capacity - out->size);
        if (size <= 0)
            return size ? fs_explain_errno(fault) : 0;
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

static int read_names(struct fs_job *job, DIR *folder, const char *hidden, size_t *count,
                      struct fault *fault) {
    for (const struct dirent *entry; errno = 0, (entry = readdir(folder));) {
        if (!is_listed(entry->d_name) || strcmp(entry->d_name, hidden) == 0)
            continue;
        size_t size = strlen(entry->d_name) + 1;
        int error = size > job->result.capacity - job->result.size ? grow(job, fault) : 0;
        if (error)
            return error;
        buffer_append(&job->result, entry->d_name, size);
        ++*count;
    }
    return errno ? fs_explain_errno(fault) : 0;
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

int fs_list(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    int descriptor = fs_path_open_folder(resolved, resolved->size, O_RDONLY);
    DIR *folder = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!folder) {
        int error = fs_explain_errno(fault);
        close_scoped(&descriptor);
        return error;
    }
    size_t count = 0;
    char hidden[NAME_MAX + 1];
    fs_guard_hidden_name(resolved, operation->state_folder, hidden);
    int error = read_names(&operation->job, folder, hidden, &count, fault);
    closedir(folder);
    return error || !count ? error : sort_names(&operation->job.result, count, fault);
}

int fs_stat(struct fs_operation *operation, const struct resolved_path *resolved, struct fault *fault) {
    const char *name;
    struct stat info;
    scoped_descriptor folder = fs_path_open_parent(resolved, O_PATH, &name);
    if (folder < 0 || fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || errno == ENOTDIR ? 0 : fs_explain_errno(fault);
    if (!S_ISDIR(info.st_mode) && fs_path_must_be_folder(operation->path))
        return 0;
    int error = fs_job_reserve(&operation->job, sizeof info, fault);
    if (!error)
        buffer_append(&operation->job.result, &info, sizeof info);
    return error;
}
