#include "daemon/lua/vm/traceback.h"

#include "daemon/lua/vm/group.h"

#include <stdarg.h>

enum { INNER_LEVELS = 24, OUTER_LEVELS = 12, NEAREST_LEVELS = 16 };

/* Reading an outer frame walks all the inner frames, so past this depth only inner frames are shown. */
enum { COUNTED_LEVELS = 20000 };

static __attribute__((format(printf, 2, 3))) void append(struct traceback *traceback, const char *format,
                                                         ...) {
    size_t room = sizeof traceback->text - traceback->size;
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(traceback->text + traceback->size, room, format, arguments);
    va_end(arguments);
    if (size > 0 && (size_t)size < room)
        traceback->size += (size_t)size;
}

static bool is_runtime_lua(const lua_Debug *frame) {
    return strncmp(frame->source, RUNTIME_CHUNK, strlen(RUNTIME_CHUNK)) == 0;
}

bool frame_is_script_code(const lua_Debug *frame) {
    return frame->what[0] != 'C' && !is_runtime_lua(frame);
}

bool find_script_frame(lua_State *L, lua_Debug *frame) {
    for (int level = 0; level < NEAREST_LEVELS && lua_getstack(L, level, frame); level++)
        if (lua_getinfo(L, "Sl", frame) && frame_is_script_code(frame))
            return true;
    return false;
}

const char *frame_file(const lua_Debug *frame) {
    return frame->source[0] == '@' ? frame->source + 1 : frame->short_src;
}

struct call_site call_site_of(lua_State *L) {
    lua_Debug frame;
    if (!find_script_frame(L, &frame))
        return (struct call_site){0};
    return (struct call_site){group_intern_file_name(script_of(L)->group, frame_file(&frame)),
                              frame.currentline};
}

static bool read_frame(lua_State *L, int level, lua_Debug *frame) {
    return lua_getstack(L, level, frame) && lua_getinfo(L, "Sln", frame);
}

static void append_frame(struct traceback *traceback, lua_State *L, int level) {
    lua_Debug frame, caller;
    if (!read_frame(L, level, &frame) || frame.what[0] == 'C' || is_runtime_lua(&frame))
        return;
    append(traceback, "\n\t%s:%d: in ", frame_file(&frame), frame.currentline);
    /* Lua names a function after its caller's variable, which misleads if the caller is the runtime. */
    if (frame.what[0] == 'm')
        append(traceback, "main chunk");
    else if (frame.name && read_frame(L, level + 1, &caller) && !is_runtime_lua(&caller))
        append(traceback, "function '%s'", frame.name);
    else
        append(traceback, "the function at line %d", frame.linedefined);
}

/* A binary search: lua_getstack walks the stack, so counting level by level would be quadratic. */
static int count_levels(lua_State *L) {
    lua_Debug frame;
    int low = 0, high = 1;
    while (lua_getstack(L, high, &frame))
        high *= 2;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (lua_getstack(L, middle, &frame))
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void append_frames(struct traceback *traceback, lua_State *L) {
    lua_Debug frame;
    if (lua_getstack(L, COUNTED_LEVELS, &frame)) {
        for (int level = 0; level < INNER_LEVELS; level++)
            append_frame(traceback, L, level);
        append(traceback, "\n\t... (over %d levels in all)", COUNTED_LEVELS);
        return;
    }
    int count = count_levels(L);
    for (int level = 0; level < count; level++) {
        if (level == INNER_LEVELS && count - level > OUTER_LEVELS) {
            append(traceback, "\n\t... (%d more levels)", count - level - OUTER_LEVELS);
            level = count - OUTER_LEVELS;
        }
        append_frame(traceback, L, level);
    }
}

static void append_stacks(struct traceback *traceback, lua_State *L, const struct resumer *resumer) {
    append_frames(traceback, L);
    for (; resumer; resumer = resumer->outer)
        append_frames(traceback, resumer->coroutine);
}

void traceback_take(struct traceback *traceback, lua_State *L, const struct resumer *resumer) {
    traceback->size = 0;
    append(traceback, "stack traceback:");
    append_stacks(traceback, L, resumer);
}

int traceback_raise_again(lua_State *L) {
    lua_settop(L, 2);
    lua_pushvalue(L, 1);
    return lua_error(L);
}

/* If traceback_raise_again raised the current error, appends the traceback that it was given. Its frame is
 * just below the message handler's, which is at level 0 or 1. */
static void append_origin(struct traceback *traceback, lua_State *L) {
    lua_Debug frame;
    int top = lua_gettop(L);
    for (int level = 1; level <= 2 && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "f", &frame);
        if (lua_tocfunction(L, -1) == traceback_raise_again && lua_getlocal(L, &frame, 2) &&
            lua_type(L, -1) == LUA_TSTRING)
            append(traceback, "%s", lua_tostring(L, -1));
        lua_settop(L, top);
    }
}

void traceback_push(lua_State *L) {
    struct traceback traceback;
    traceback.size = 0;
    append_origin(&traceback, L);
    size_t origin_size = traceback.size;
    append(&traceback, origin_size ? "\n\t(awaited in)" : "stack traceback:");
    size_t heading_size = traceback.size;
    append_stacks(&traceback, L, script_of(L)->resumer);
    if (origin_size && traceback.size == heading_size) /* only the runtime awaited it */
        traceback.size = origin_size;
    lua_pushlstring(L, traceback.text, traceback.size);
}
