/* The command backup. The daemon sends its database in pieces, and this command writes the file. */
#include "client/cli/base/cli.h"
#include "proto/writer.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define STATE_FILES "isoport.db" /* the name of each of the daemon's files starts with this */

enum { RETRY_MILLISECONDS = 50 };

/* The copy gets its final name only when it is whole and synced. */
struct copy {
    const char *path, *name; /* `name` is the path's last part */
    int folder, file;
    char draft[48]; /* the file's name until then, or empty while it has none */
};

static int fail_on_file(struct cli *cli, const struct copy *copy) {
    int code = errno == ENOSPC || errno == EDQUOT || errno == EFBIG ? ISO_E_LIMIT
               : errno == EACCES || errno == EPERM                  ? ISO_E_DENIED
               : errno == ENOENT                                    ? ISO_E_NOT_FOUND
                                                                    : ISO_E_FAILED;
    return cli_fail(cli, code, "cannot write %s: %s", copy->path, strerror(errno));
}

/* A folder with a log belongs to a daemon that runs or has crashed. Unlike a comparison of paths, this also
 * works if the daemon sees that folder under another path. */
static int check_destination(struct cli *cli, const struct copy *copy) {
    struct stat status;
    if (!*copy->name ||
        (fstatat(copy->folder, copy->name, &status, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISREG(status.st_mode)))
        return cli_fail(cli, ISO_E_INVALID, "%s is not a plain file; name the file to write", copy->path);
    if (strncmp(copy->name, STATE_FILES, strlen(STATE_FILES)) == 0 &&
        fstatat(copy->folder, STATE_FILES "-wal", &status, 0) == 0)
        return cli_fail(cli, ISO_E_INVALID, "%s is among a daemon's own files; back up to another folder",
                        copy->path);
    return 0;
}

static void name_draft(struct copy *copy) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(copy->draft, sizeof copy->draft, ".isoport-backup-%d-%09ld", (int)getpid(), (long)now.tv_nsec);
}

/* A file without a name leaves nothing behind if the command is killed. Naming it later needs /proc. */
static int open_copy(struct cli *cli, struct copy *copy) {
    const char *slash = strrchr(copy->path, '/');
    char folder[PATH_MAX];
    copy->name = slash ? slash + 1 : copy->path;
    snprintf(folder, sizeof folder, "%.*s.", (int)(copy->name - copy->path), copy->path);
    if ((copy->folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_on_file(cli, copy);
    int status = check_destination(cli, copy);
    if (status)
        return status;
    if (access("/proc/self/fd", X_OK) == 0)
        copy->file = openat(copy->folder, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    if (copy->file >= 0)
        return 0;
    name_draft(copy);
    if ((copy->file = openat(copy->folder, copy->draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600)) >= 0)
        return 0;
    *copy->draft = '\0';
    return fail_on_file(cli, copy);
}

/* Waits while another backup is in progress. */
static int request_piece(struct cli *cli, uint64_t cursor, iso_message **piece) {
    scoped_buffer params = {0};
    write_map(&params, 1);
    put_number(&params, "cursor", cursor);
    if (params.failed)
        return cli_fail_no_memory(cli);
    int result;
    while ((result = iso_request(cli->client, "backup", params.data, params.size, ISO_FOREVER, piece)) ==
           ISO_E_EXISTS)
        poll(NULL, 0, RETRY_MILLISECONDS);
    return cli_check(cli, result);
}

static int write_pieces(struct cli *cli, const struct copy *copy) {
    uint64_t cursor = 0;
    do {
        scoped_message piece = NULL;
        int status = request_piece(cli, cursor, &piece);
        if (status)
            return status;
        struct token bytes = map_get(message_reader(piece), "bytes");
        for (size_t done = 0; done < bytes.size;) {
            ssize_t written =
                pwrite(copy->file, bytes.bytes + done, bytes.size - done, (off_t)(cursor + done));
            if (written < 0)
                return fail_on_file(cli, copy);
            done += (size_t)written;
        }
        cursor = map_get(message_reader(piece), "next").uint;
    } while (cursor);
    return 0;
}

static int finish_copy(struct cli *cli, struct copy *copy) {
    if (fsync(copy->file))
        return fail_on_file(cli, copy);
    int status = check_destination(cli, copy); /* the daemon may have created its files since */
    if (status)
        return status;
    if (!*copy->draft) {
        char link[32];
        snprintf(link, sizeof link, "/proc/self/fd/%d", copy->file);
        name_draft(copy);
        if (linkat(AT_FDCWD, link, copy->folder, copy->draft, AT_SYMLINK_FOLLOW)) {
            *copy->draft = '\0';
            return fail_on_file(cli, copy);
        }
    }
    if (renameat(copy->folder, copy->draft, copy->folder, copy->name))
        return fail_on_file(cli, copy);
    *copy->draft = '\0';
    return fsync(copy->folder) ? fail_on_file(cli, copy) : 0;
}

static int run_backup(struct cli *cli) {
    struct copy copy = {.path = cli->arguments[0], .folder = -1, .file = -1};
    if (strcmp(copy.path, "-") == 0)
        return cli_fail_usage(cli, "a backup cannot go to standard output; name the file to write");
    signal(SIGXFSZ, SIG_IGN); /* so that the write fails instead */
    int status = cli_connect(cli);
    if (!status && !(status = open_copy(cli, &copy)) && !(status = write_pieces(cli, &copy)))
        status = finish_copy(cli, &copy);
    if (*copy.draft)
        unlinkat(copy.folder, copy.draft, 0);
    if (copy.file >= 0)
        close(copy.file);
    if (copy.folder >= 0)
        close(copy.folder);
    return status;
}

const struct subcommand backup_command = {
    .name = "backup",
    .arguments = "FILE",
    .min_args = 1,
    .max_args = 1,
    .summary = "Copy every queue and store to a file",
    .details =
        "The copy has all that was confirmed before the command began, and the queues go on meanwhile.\n"
        "An older FILE is replaced only once the copy is whole and on the disk. To restore it, stop the\n"
        "daemon, and copy FILE to isoport.db in an empty state folder.",
    .run = run_backup,
};
