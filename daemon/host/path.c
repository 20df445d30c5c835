#include "daemon/host/path.h"

#include <string.h>
#include <sys/stat.h>

void path_normalize(char *path) {
    char *end = path;
    const char *name = path;
    while (*(name += strspn(name, "/"))) {
        size_t size = strcspn(name, "/");
        if (size == 2 && memcmp(name, "..", 2) == 0) {
            char *slash = memrchr(path, '/', (size_t)(end - path));
            end = slash ? slash : path;
        } else if (size != 1 || *name != '.') {
            *end++ = '/';
            memmove(end, name, size);
            end += size;
        }
        name += size;
    }
    if (end == path)
        *end++ = '/';
    *end = '\0';
}

const char *path_under(const char *path, const char *folder) {
    size_t size = strcmp(folder, "/") == 0 ? 0 : strlen(folder);
    if (strncmp(path, folder, size) != 0 || (path[size] != '/' && path[size] != '\0'))
        return NULL;
    return path + size;
}

const char *path_file_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_is_temporary(const char *path) {
    return path_under(path, "/tmp") || path_under(path, "/var/tmp");
}

bool path_is_same_file(const char *left, const char *right) {
    struct stat a, b;
    return stat(left, &a) == 0 && stat(right, &b) == 0 && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}
