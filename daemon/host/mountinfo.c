#include "daemon/host/mountinfo.h"

#include <stdlib.h>
#include <string.h>

/* The kernel writes a space, a tab, a newline or a backslash in a path as three octal digits: \040. */
static char *unescape(char *path) {
    char *out = path;
    for (const char *in = path; *in; in++) {
        if (*in == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out++ = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 3;
        } else {
            *out++ = *in;
        }
    }
    *out = '\0';
    return path;
}

/* A line is: ID PARENT DEVICE ROOT MOUNT_POINT OPTIONS [TAG...] - TYPE SOURCE SUPER_OPTIONS. */
static bool parse_line(char *line, struct mount_entry *mount) {
    char *tail = strstr(line, " - ");
    if (!tail)
        return false;
    *tail = '\0';
    tail += strlen(" - ");
    for (int skipped = 0; skipped < 3; skipped++)
        strsep(&line, " ");
    char *root = strsep(&line, " "), *mount_point = strsep(&line, " "), *type = strsep(&tail, " ");
    strsep(&tail, " ");
    if (!mount_point || !tail)
        return false;
    *mount = (struct mount_entry){unescape(root), unescape(mount_point), type, strsep(&tail, " \n")};
    return true;
}

bool mountinfo_next(struct mountinfo *reader, struct mount_entry *mount) {
    if (!reader->file && !(reader->file = fopen("/proc/self/mountinfo", "re")))
        return false;
    while (getline(&reader->line, &reader->capacity, reader->file) > 0)
        if (parse_line(reader->line, mount))
            return true;
    free(reader->line);
    fclose(reader->file);
    *reader = (struct mountinfo){0};
    return false;
}
