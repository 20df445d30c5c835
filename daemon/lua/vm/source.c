#include "daemon/lua/vm/source.h"

#include "daemon/host/path.h"
#include "daemon/host/sandbox.h"
#include "daemon/lua/vm/script.h"
#include "daemon/service/settings/settings.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PIECE = 4096 };

int source_refuse_size(const char *path, struct fault *fault) {
    return fault_set(fault, ISO_E_TOO_LARGE, "%s is larger than the %d MiB that a Lua file may be; split it",
                     path, SOURCE_SIZE_LIMIT >> 20);
}

static int refuse_path(const char *path, int number, struct fault *fault) {
    int code = number == ENOENT || number == ENOTDIR                      ? ISO_E_NOT_FOUND
               : number == EACCES || number == EPERM                      ? ISO_E_DENIED
               : number == EMFILE || number == ENFILE || number == ENOMEM ? ISO_E_LIMIT
                                                                          : ISO_E_INVALID;
    return fault_set(fault, code, "the daemon cannot read %s: %s%s", path, strerror(number),
                     sandbox_advise_on_code(path, number).text);
}

/* Iterates over `folders`, in which a NUL follows each folder. Start with NULL. */
static const char *next_folder(const struct buffer *folders, const char *folder) {
    const char *first = (const char *)folders->data, *next = folder ? folder + strlen(folder) + 1 : first;
    return next < first + folders->size ? next : NULL;
}

static bool is_under_any(const char *path, const struct buffer *folders) {
    char real[PATH_MAX];
    for (const char *folder = NULL; (folder = next_folder(folders, folder));)
        if (realpath(folder, real) && path_under(path, real))
            return true;
    return false;
}

static int refuse_absent(const char *const *paths, const struct buffer *folders, struct fault *fault) {
    scoped_buffer text = {0};
    for (const char *const *path = paths; *path; path++) {
        if (**path == '/')
            return refuse_path(*path, ENOENT, fault);
        buffer_append_text(&text, path == paths ? "no " : " or ");
        buffer_append_text(&text, *path);
    }
    for (const char *folder = NULL; (folder = next_folder(folders, folder));) {
        buffer_append_text(&text, folder == (const char *)folders->data ? " in " : " or ");
        buffer_append_text(&text, folder);
    }
    return fault_set(fault, ISO_E_NOT_FOUND, "there is %.*s%s", (int)text.size, (const char *)text.data,
                     sandbox_advise_on_code((const char *)folders->data, ENOENT).text);
}

static int resolve_in(const char *folder, const char *path, char *resolved, struct fault *fault) {
    char joined[PATH_MAX];
    const char *slash = *path == '/' || !folder[1] ? "" : "/";
    if (snprintf(joined, sizeof joined, "%s%s%s", *path == '/' ? "" : folder, slash, path) >= PATH_MAX)
        return fault_set(fault, ISO_E_INVALID, "a path must be under %d bytes: %s", PATH_MAX, path);
    return realpath(joined, resolved) ? 0 : refuse_path(joined, errno, fault);
}

int source_find(struct broker *broker, const char *script, const char *const *paths, char *resolved,
                struct fault *fault) {
    scoped_buffer folders = {0};
    size_t size = (size_t)(strrchr(script, '/') - script);
    buffer_append(&folders, script, size ? size : 1);
    buffer_append(&folders, "", 1);
    settings_append_script_path(broker->service->settings, &folders);
    if (folders.failed)
        return fault_no_memory(fault);
    /* The daemon often may not enter a client script's folder, so the search continues after a denial. */
    struct fault denial = {0};
    for (const char *folder = NULL; (folder = next_folder(&folders, folder));)
        for (const char *const *path = paths; *path; path++) {
            int result = resolve_in(folder, *path, resolved, fault);
            if (result == ISO_E_DENIED && !denial.code)
                denial = *fault;
            if (result == ISO_E_DENIED || result == ISO_E_NOT_FOUND)
                continue;
            if (result < 0 || is_under_any(resolved, &folders))
                return result;
            return fault_set(fault, ISO_E_DENIED,
                             "%s leads out of %s; move the file under it, or under script_path", *path,
                             folder);
        }
    *fault = denial;
    return denial.code ? denial.code : refuse_absent(paths, &folders, fault);
}

static int read_to_end(int file, const char *path, struct buffer *out, struct fault *fault) {
    while (out->size <= SOURCE_SIZE_LIMIT) {
        if (!buffer_reserve(out, PIECE))
            return fault_no_memory(fault);
        ssize_t size = read(file, out->data + out->size, out->capacity - out->size);
        if (size == 0)
            return 0;
        if (size > 0)
            out->size += (size_t)size;
        else if (errno != EINTR)
            return refuse_path(path, errno, fault);
    }
    return source_refuse_size(path, fault);
}

int source_read(const char *path, struct buffer *out, struct fault *fault) {
    struct stat info;
    if (stat(path, &info) < 0)
        return refuse_path(path, errno, fault);
    if (!S_ISREG(info.st_mode))
        return fault_set(fault, ISO_E_INVALID, "%s is not a regular file", path);
    /* O_NONBLOCK, in case a FIFO has replaced the file since the stat. */
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (file < 0)
        return refuse_path(path, errno, fault);
    int result = read_to_end(file, path, out, fault);
    close(file);
    return result;
}

static const char *next_piece(lua_State *L, void *context, size_t *size) {
    struct source_text *rest = context;
    script_checkpoint(L);
    if (rest->deadline && clock_of_thread() >= rest->deadline)
        return NULL;
    if (rest->size == 0 && rest->more)
        rest->at = rest->more(L, &rest->size);
    *size = rest->size < PIECE ? rest->size : PIECE;
    if (*size == 0)
        return NULL;
    rest->at += *size;
    rest->size -= *size;
    return rest->at - *size;
}

int source_compile(lua_State *L, struct source_text text, const char *chunk_name) {
    return lua_load(L, next_piece, &text, chunk_name, "t");
}

/* Lua reports an unexpected byte by its number, and 239 is the first byte of a byte order mark. */
static const char *syntax_hint(const char *reason) {
    return strstr(reason, "near '<\\239>'") ? "; if that is the byte order mark of a joined file, remove it"
                                            : "";
}

int source_compile_file(lua_State *L, const struct buffer *text, const char *path, uint64_t deadline,
                        struct fault *fault) {
    const char *at = text->size ? (const char *)text->data : "", *end = at + text->size;
    if (end - at >= 3 && memcmp(at, "\xef\xbb\xbf", 3) == 0)
        at += 3;
    if (end - at >= 2 && (memcmp(at, "\xff\xfe", 2) == 0 || memcmp(at, "\xfe\xff", 2) == 0))
        return fault_set(fault, ISO_E_INVALID, "%s is UTF-16; save it as UTF-8", path);
    if (end - at >= 2 && memchr(at, '\0', 2))
        return fault_set(fault, ISO_E_INVALID,
                         "%s has a NUL at its start, so it is probably UTF-16; save it as UTF-8", path);
    if (at < end && *at == '#') {
        while (at < end && *at != '\n' && *at != '\r')
            at++;
    }
    const char *code = at + (at < end && *at == '\n');
    if (code < end && *code == LUA_SIGNATURE[0])
        return fault_set(fault, ISO_E_INVALID, "%s is a binary chunk; isolates run only Lua text", path);

    char chunk_name[PATH_MAX + 1];
    snprintf(chunk_name, sizeof chunk_name, "@%s", path);
    struct source_text source = {.at = at, .size = (size_t)(end - at), .deadline = deadline};
    int status = source_compile(L, source, chunk_name);
    if (status == LUA_OK)
        return 0;
    const char *reason = lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "it was interrupted";
    int result =
        status == LUA_ERRSYNTAX ? fault_set(fault, ISO_E_INVALID, "%s%s", reason, syntax_hint(reason))
        : status == LUA_ERRMEM  ? fault_set(fault, ISO_E_LIMIT, "cannot compile %s: %s", path, reason)
                                : fault_set(fault, ISO_E_INVALID, "cannot compile %s: %s", path, reason);
    lua_pop(L, 1);
    return result;
}

static int fail_timeout(const char *path, struct fault *fault) {
    return fault_set(fault, ISO_E_TIMEOUT, "there was no time to compile %s", path);
}

int source_check(const char *path, uint64_t deadline, struct fault *fault) {
    if (clock_of_thread() >= deadline)
        return fail_timeout(path, fault);
    scoped_buffer text = {0};
    int result = source_read(path, &text, fault);
    if (result)
        return result;
    lua_State *L = luaL_newstate();
    if (!L)
        return fault_no_memory(fault);
    struct script_state never_interrupted = {0};
    *coroutine_extra_space(L) = (char *)&never_interrupted;
    result = source_compile_file(L, &text, path, deadline, fault);
    bool is_late = clock_of_thread() >= deadline;
    lua_close(L);
    return is_late ? fail_timeout(path, fault) : result;
}

static int append_code(lua_State *L, const void *code, size_t size, void *out) {
    (void)L;
    buffer_append(out, code, size);
    return 0;
}

void source_dump(lua_State *L, struct buffer *out) {
    lua_dump(L, append_code, out, false);
}
