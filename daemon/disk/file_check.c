#include "daemon/disk/file_check.h"

#include "daemon/disk/schema.h"
#include "daemon/disk/state_folder.h"

#include <errno.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    HEADER_SIZE = 100,
    PAGE_SIZE_OFFSET = 16,
    PAGE_COUNT_OFFSET = 28,
    APPLICATION_ID_OFFSET = 68,
    LOCK_PAGE_OFFSET = 1 << 30, /* SQLite never writes the page that is here */
    LOG_MAGIC = 0x377f0682,     /* plus 1 if the checksums read big-endian words */
};

static uint32_t big_endian(const uint8_t *bytes) {
    return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

static uint32_t little_endian(const uint8_t *bytes) {
    return __builtin_bswap32(big_endian(bytes));
}

/* The log */

struct log_scan {
    bool is_big_endian;
    uint32_t sums[2]; /* each checksum covers all that came before it */

    uint64_t frames, page_count; /* as of the last commit */
    uint64_t file_pages;         /* the whole pages in the database file */
    struct buffer has_page;      /* a flag for each page after those */
};

static void add_to_checksum(struct log_scan *scan, const uint8_t *bytes, size_t size) {
    uint32_t (*word)(const uint8_t *) = scan->is_big_endian ? big_endian : little_endian;
    for (size_t at = 0; at < size; at += 8) {
        scan->sums[0] += word(bytes + at) + scan->sums[1];
        scan->sums[1] += word(bytes + at + 4) + scan->sums[0];
    }
}

static bool checksum_is(const struct log_scan *scan, const uint8_t *stored) {
    return scan->sums[0] == big_endian(stored) && scan->sums[1] == big_endian(stored + 4);
}

static bool read_from_log(struct database *database, int log, uint8_t *bytes, size_t size) {
    ssize_t got = read(log, bytes, size);
    if (got < 0)
        database_fail_on(database, "read", database->log_path);
    return got == (ssize_t)size;
}

/* Follows the frames up to the first one that is not whole, as SQLite's recovery does. */
static void scan_frames(struct database *database, int log, struct log_scan *scan) {
    uint8_t header[LOG_HEADER_SIZE];
    if (!read_from_log(database, log, header, sizeof header) || (big_endian(header) & ~1U) != LOG_MAGIC)
        return;
    scan->is_big_endian = big_endian(header) & 1;
    add_to_checksum(scan, header, 24);
    if (!checksum_is(scan, header + 24))
        return;
    size_t frame_size = FRAME_HEADER_SIZE + (size_t)database->page_size;
    size_t most_frames = (size_t)((uint64_t)database->log_status.st_size / frame_size);
    scoped_buffer frame = {0};
    if (!buffer_reserve(&frame, frame_size) || !buffer_reserve(&scan->has_page, most_frames + 1)) {
        database_check(database, SQLITE_NOMEM);
        return;
    }
    scan->has_page.size = most_frames + 1; /* enough, with the lock page, unless a page is missing */
    memset(scan->has_page.data, false, scan->has_page.size);
    for (uint64_t count = 1; read_from_log(database, log, frame.data, frame_size); count++) {
        add_to_checksum(scan, frame.data, 8);
        add_to_checksum(scan, frame.data + FRAME_HEADER_SIZE, frame_size - FRAME_HEADER_SIZE);
        if (memcmp(frame.data + 8, header + 16, 8) != 0 || !checksum_is(scan, frame.data + 16))
            return;
        uint64_t page = big_endian(frame.data), page_count = big_endian(frame.data + 4);
        if (page > scan->file_pages && page - scan->file_pages <= scan->has_page.size)
            scan->has_page.data[page - scan->file_pages - 1] = true;
        if (page_count) { /* only a commit's last frame has it */
            scan->frames = count;
            scan->page_count = page_count;
        }
    }
}

static void scan_log(struct database *database, struct log_scan *scan) {
    struct fault fault;
    int log = -1;
    if (state_folder_open_file(database->log_path, 0, &log, &fault)) {
        database_fail(database, &fault);
        return;
    }
    scan_frames(database, log, scan);
    close(log);
}

/* Whether each of the database's pages is in its file or in the log. */
static bool has_every_page(const struct log_scan *scan, uint64_t page_size) {
    for (uint64_t index = scan->file_pages; index < scan->page_count; index++) {
        uint64_t flag = index - scan->file_pages;
        bool is_in_log = flag < scan->has_page.size && scan->has_page.data[flag];
        if (!is_in_log && index * page_size != LOCK_PAGE_OFFSET)
            return false;
    }
    return true;
}

/* The database file */

static void check_header(struct database *database, uint8_t header[static HEADER_SIZE]) {
    static const char magic[] = "SQLite format 3";
    ssize_t size = pread(database->file, header, HEADER_SIZE, 0);
    uint64_t page_size = (uint64_t)header[PAGE_SIZE_OFFSET] << 8 | header[PAGE_SIZE_OFFSET + 1];
    database->page_size = page_size = page_size == 1 ? 65536 : page_size;
    if (size < 0)
        database_fail_on(database, "read", database->path);
    else if (size == 0)
        database_set_damaged(database, "it is empty");
    else if (memcmp(header, magic, MIN(sizeof magic, (size_t)size)) != 0)
        database_set_damaged(database, "it does not begin as an SQLite database does");
    else if (size < HEADER_SIZE)
        database_set_damaged(database, "it has been truncated");
    else if (big_endian(header + APPLICATION_ID_OFFSET) != APPLICATION_ID)
        database_refuse(database,
                        "%s is another program's SQLite database; move it away, or give the daemon another "
                        "--state",
                        database->path);
    else if (page_size < 512 || !powerof2(page_size) || header[JOURNAL_MODE_OFFSET] > MODE_WITH_LOG)
        database_set_damaged(database, "its header is wrong");
}

struct file_facts check_files(struct database *database) {
    uint8_t header[HEADER_SIZE] = {0};
    database->had_log = lstat(database->log_path, &database->log_status) == 0;
    if (!database->had_log && errno != ENOENT)
        database_fail_on(database, "open", database->log_path);
    check_header(database, header);
    if (database->error.code || !database->page_size)
        return (struct file_facts){0};
    struct log_scan scan = {.page_count = big_endian(header + PAGE_COUNT_OFFSET),
                            .file_pages = (uint64_t)database->file_status.st_size / database->page_size};
    if (database->had_log)
        scan_log(database, &scan);
    struct file_facts facts = {header[JOURNAL_MODE_OFFSET] == MODE_WITHOUT_LOG, scan.frames};
    if (!database->error.code && facts.is_backup && database->had_log && database->log_status.st_size)
        database_refuse(database,
                        "%s is a backup, but " LOG_FILE " is left from the database that it replaced; stop "
                        "the daemon, and move that file away",
                        database->path);
    if (!database->error.code && !has_every_page(&scan, database->page_size))
        database_set_damaged(database, "it has been truncated");
    buffer_deinit(&scan.has_page);
    return facts;
}
