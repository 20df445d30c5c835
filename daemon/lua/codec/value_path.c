#include "daemon/lua/codec/value_path.h"

#include "daemon/lua/vm/errors.h"
#include "proto/validate.h"

#include <stdio.h>
#include <string.h>

enum { MAX_KEY_LENGTH = 40, STEPS_AT_EACH_END = 3 };

const char *value_path_check(const struct value_path *path, const void *table) {
    _Static_assert(MESSAGE_MAX_DEPTH == 30, "the text below names it");
    int depth = 0;
    for (; path && path->table; path = path->parent, depth++)
        if (path->table == table)
            return "a cycle";
    return depth < MESSAGE_MAX_DEPTH ? NULL : "a table nested more than 30 deep";
}

static void write_key(lua_State *L, int key, char *at, size_t room, bool is_first) {
    static const char word[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (lua_type(L, key) == LUA_TSTRING) {
        size_t size;
        const char *text = lua_tolstring(L, key, &size);
        if (size && size <= MAX_KEY_LENGTH && text[0] > '9' && strspn(text, word) == size)
            snprintf(at, room, "%s%s", is_first ? "" : ".", text);
        else
            snprintf(at, room, "[\"%.*s%s\"]", MAX_KEY_LENGTH, text, size > MAX_KEY_LENGTH ? "..." : "");
    } else if (lua_isinteger(L, key)) {
        snprintf(at, room, "[%lld]", (long long)lua_tointeger(L, key));
    } else if (lua_isnumber(L, key)) {
        snprintf(at, room, "[%.14g]", lua_tonumber(L, key));
    } else if (lua_isboolean(L, key)) {
        snprintf(at, room, "[%s]", lua_toboolean(L, key) ? "true" : "false");
    } else {
        snprintf(at, room, "[%s]", error_describe(L, key));
    }
}

/* Writes the path from the root up to this step, and returns the number of steps. */
static int write_steps(lua_State *L, const struct value_path *path, int steps_after,
                       struct value_path_text *out) {
    if (!path)
        return 0;
    int before = write_steps(L, path->parent, steps_after + 1, out);
    size_t used = strlen(out->text), room = sizeof out->text - used;
    char *at = out->text + used;
    if (before >= STEPS_AT_EACH_END && steps_after >= STEPS_AT_EACH_END)
        snprintf(at, room, "%s", before == STEPS_AT_EACH_END ? " ... " : "");
    else if (path->step == STEP_INTO_FIELD)
        write_key(L, path->key, at, room, before == 0);
    else if (path->step == STEP_INTO_ELEMENT)
        snprintf(at, room, "[%lld]", (long long)path->position);
    else if (path->step == STEP_INTO_UPVALUE)
        snprintf(at, room, "%s%s", before ? " -> " : "", path->name);
    else
        snprintf(at, room, "%s", path->step == STEP_INTO_KEY ? "<key>" : "<metatable>");
    return before + 1;
}

struct value_path_text value_path_text(lua_State *L, const struct value_path *path) {
    struct value_path_text out = {""};
    write_steps(L, path, 0, &out);
    return out;
}
