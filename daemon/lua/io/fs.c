#include "daemon/lua/io/fs.h"

#include "daemon/disk/disk.h"
#include "daemon/isolate/memory.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/codec/bytes.h"
#include "daemon/lua/event/event.h"
#include "daemon/lua/io/fs_guard.h"
#include "daemon/lua/vm/group.h"
#include "daemon/lua/vm/table_kind.h"

#include <stdlib.h>

struct fs_function {
    const char *name;
    fs_action *act;
    void (*push)(lua_State *L, const struct buffer *result); /* NULL if it returns nothing */
    bool takes_data;
    enum last_link last_link;
};

static void abandon_queue(lua_State *L, void *queue) {
    (void)L;
    fs_queue_abandon(queue);
}

/* Creates the queue on first use. Its guard stays in the Lua registry until the isolate's state is closed. */
static struct fs_queue *queue_of(lua_State *L) {
    static const char queue_key;
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, &queue_key) == LUA_TNIL) {
        lua_pop(L, 1);
        gc_guard_push(L, abandon_queue);
        lua_pushvalue(L, -1);
        lua_rawsetp(L, LUA_REGISTRYINDEX, &queue_key);
    }
    struct gc_guard *guard = lua_touserdata(L, -1);
    lua_pop(L, 1);
    if (!guard->resource && !(guard->resource = fs_queue_new(script_isolate(L))))
        error_raise(L, ISO_E_LIMIT, "out of memory");
    return guard->resource;
}

/* Checks the path argument at `index`, and pushes it as an absolute path. */
static const char *push_path(lua_State *L, int index, const char *function) {
    size_t size;
    const char *given = expect_string(L, index, function, "argument 1 (path)", &size);
    if (!size || strlen(given) != size)
        error_raise(L, ISO_E_INVALID, "%s: argument 1 (path) %s", function,
                    size ? "has a NUL byte" : "is empty");
    char path[PATH_MAX];
    struct fault fault;
    if (fs_path_make_absolute(path, group_path(script_of(L)->group), script_isolate(L)->grants, given,
                              &fault))
        raise_fault(L, function, &fault);
    return lua_pushstring(L, path);
}

/* Unlike script_charge, this does not end the isolate, since a script does not choose the size of a file. */
static int try_charge(lua_State *L, size_t size, struct fault *fault) {
    struct isolate *isolate = script_isolate(L);
    if (script_try_charge(L, size))
        return 0;
    if (size <= isolate->memory_limit - relaxed_load(&isolate->memory))
        return account_refuse(isolate->actor.account, fault);
    return fault_set(
        fault, ISO_E_TOO_LARGE,
        "%zu bytes do not fit in what is left of the isolate's memory (isolate_memory, %zu bytes)", size,
        isolate->memory_limit);
}

static _Noreturn void raise_for_path(lua_State *L, const struct fs_function *function, const char *path,
                                     const struct fault *fault) {
    error_raise(L, fault->code, "%s: %.300s: %s", function->name, path, fault->text);
}

/* Stack indices while an operation is in progress. */
enum { GIVEN_PATH = 1, DATA, PATH, OPERATION };

static int finish(lua_State *L, CONTINUATION_ARGS) {
    struct fs_operation *operation = lua_touserdata(L, OPERATION);
    const struct fs_function *function = operation->function;
    const struct buffer *result = &operation->job.result;
    isolate_memory_refund(script_isolate(L), operation->job.size);
    struct fault fault = {0};
    if (event_result(L)->error) {
        request_explain(event_result(L), &fault);
    } else if (function->push && !try_charge(L, result->size, &fault)) {
        isolate_memory_refund(script_isolate(L), result->size); /* the charge only checked for room */
        function->push(L, result);
    }
    fs_job_finish(&operation->job);
    if (fault.code)
        raise_for_path(L, function, lua_tostring(L, PATH), &fault);
    return function->push != NULL;
}

static int run(struct fs_job *job, struct fault *fault) {
    struct fs_operation *operation = container_of(job, struct fs_operation, job);
    const struct fs_function *function = operation->function;
    struct isolate *isolate = fs_job_isolate(job);
    if (function->push && isolate_has_ended(isolate))
        return 0; /* a read has no effect, and nobody awaits its result */
    struct resolved_path resolved;
    int error = fs_path_resolve(&resolved, isolate->grants, operation->path, function->last_link, fault);
    if (!error)
        error = fs_guard_check(&resolved, operation->state_folder,
                               function->takes_data || function->act == fs_remove, fault);
    if (!error && (function->takes_data || function->act == fs_read) &&
        fs_path_must_be_folder(operation->path))
        error = fault_set(fault, ISO_E_INVALID, "a file's path cannot end in a slash, . or ..");
    return error ? error : function->act(operation, &resolved, fault);
}

/* The path and the data are copied, since the operation may outlive the isolate. */
static int submit(lua_State *L, const struct fs_function *function, const char *path, struct bytes_view data,
                  struct fs_operation **out, struct fault *fault) {
    struct fs_queue *queue = queue_of(L);
    size_t path_size = strlen(path) + 1, size = sizeof **out + data.size + path_size;
    int error = try_charge(L, size, fault);
    if (error)
        return error;
    struct fs_operation *operation = *out = malloc(size);
    if (operation) {
        *operation = (struct fs_operation){.job = {.run = run, .size = size},
                                           .function = function,
                                           .state_folder = disk_folder(script_isolate(L)->actor.broker->disk),
                                           .data_size = data.size};
        if (data.size)
            memcpy(operation->data, data.data, data.size);
        operation->path = memcpy(operation->data + data.size, path, path_size);
    }
    error = operation ? fs_queue_submit(queue, &operation->job, fault) : fault_no_memory(fault);
    if (error) {
        isolate_memory_refund(script_isolate(L), size);
        free(operation);
    }
    return error;
}

static int start(lua_State *L, const struct fs_function *function) {
    lua_settop(L, DATA);
    const char *path = push_path(L, GIVEN_PATH, function->name);
    struct bytes_view data = {0};
    if (function->takes_data)
        data = bytes_expect_text(L, DATA, function->name, "argument 2 (data)");
    const struct grants *grants = script_isolate(L)->grants;
    if (!grants || !grants->files.count)
        error_raise(L, ISO_E_DENIED,
                    "%s: %.300s: the isolate is granted no folder; give it one with --grant files=FOLDER, or "
                    "\"grants\" in the configuration",
                    function->name, path);
    event_check_can_suspend(L, function->name);
    struct fs_operation *operation;
    struct fault fault;
    if (submit(L, function, path, data, &operation, &fault))
        raise_for_path(L, function, path, &fault);
    lua_pushlightuserdata(L, operation);
    return event_await(L, operation->job.request, finish);
}

static void push_content(lua_State *L, const struct buffer *result) {
    lua_pushlstring(L, (const char *)result->data, result->size);
}

static void push_names(lua_State *L, const struct buffer *result) {
    lua_newtable(L);
    table_kind_set(L, lua_gettop(L), TABLE_RECEIVED_ARRAY);
    lua_Integer count = 0;
    for (size_t at = 0; at < result->size;) {
        at += strlen(lua_pushstring(L, (const char *)result->data + at)) + 1;
        lua_rawseti(L, -2, ++count);
    }
}

static void push_stat(lua_State *L, const struct buffer *result) {
    if (!result->size) {
        lua_pushnil(L);
        return;
    }
    const struct stat *info = (const void *)result->data;
    lua_createtable(L, 0, 3);
    lua_pushstring(L, S_ISREG(info->st_mode) ? "file" : S_ISDIR(info->st_mode) ? "folder" : "other");
    lua_setfield(L, -2, "kind");
    lua_pushinteger(L, info->st_size);
    lua_setfield(L, -2, "size");
    lua_pushnumber(L, (lua_Number)info->st_mtim.tv_sec * 1000 +
                          (lua_Number)info->st_mtim.tv_nsec / (lua_Number)MILLISECOND);
    lua_setfield(L, -2, "modified");
}

/* Each gets a C function without upvalues, so that a spawned function can capture it. */
#define FS_FUNCTIONS(X)                    \
    X(read, .push = push_content)          \
    X(list, .push = push_names)            \
    X(stat, .push = push_stat)             \
    X(append, .takes_data = true)          \
    X(write, .takes_data = true)           \
    X(replace, .takes_data = true)         \
    X(remove, .last_link = KEEP_LAST_LINK) \
    X(mkdir, .last_link = FOLLOW_LAST_LINK)

#define DEFINE(name, ...)                                                                        \
    static int call_##name(lua_State *L) {                                                       \
        static const struct fs_function function = {"fs." #name, .act = fs_##name, __VA_ARGS__}; \
        return start(L, &function);                                                              \
    }
FS_FUNCTIONS(DEFINE)

#define ROW(name, ...) {#name, call_##name},
static const luaL_Reg functions[] = {FS_FUNCTIONS(ROW){NULL, NULL}};

int fs_open(lua_State *L) {
    luaL_newlib(L, functions);
    return 1;
}
