#include "daemon/lua/trail.h"

#include "daemon/lua/errors.h"
#include "proto/validate.h"

#include <stdio.h>
#include <string.h>

enum { LONGEST_KEY = 40, STEPS_AT_EACH_END = 3 };

const char *trail_forbids(const struct trail *trail, const void *table) {
    _Static_assert(MESSAGE_MAX_DEPTH == 30, "the text below names it");
    int depth = 0;
    for (; trail && trail->table; trail = trail->parent, depth++)
        if (trail->table == table)
            return "a cycle";
    return depth < MESSAGE_MAX_DEPTH ? NULL : "a table nested more than 30 deep";
}

static void write_key(lua_State *L, int key, char *at, size_t room, bool is_first) {
    static const char word[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (lua_type(L, key) == LUA_TSTRING) {
        size_t size;
        const char *text = lua_tolstring(L, key, &size);
        if (size && size <= LONGEST_KEY && text[0] > '9' && strspn(text, word) == size)
            snprintf(at, room, "%s%s", is_first ? "" : ".", text);
        else
            snprintf(at, room, "[\"%.*s%s\"]", LONGEST_KEY, text, size > LONGEST_KEY ? "..." : "");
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

/* Writes the steps before this one first. Returns how many there are, with this one. */
static int write_steps(lua_State *L, const struct trail *trail, int steps_after, struct trail_text *out) {
    if (!trail)
        return 0;
    int before = write_steps(L, trail->parent, steps_after + 1, out);
    size_t used = strlen(out->text), room = sizeof out->text - used;
    char *at = out->text + used;
    if (before >= STEPS_AT_EACH_END && steps_after >= STEPS_AT_EACH_END)
        snprintf(at, room, "%s", before == STEPS_AT_EACH_END ? " ... " : "");
    else if (trail->step == TRAIL_FIELD)
        write_key(L, trail->key, at, room, before == 0);
    else if (trail->step == TRAIL_ELEMENT)
        snprintf(at, room, "[%lld]", (long long)trail->position);
    else if (trail->step == TRAIL_UPVALUE)
        snprintf(at, room, "%s%s", before ? " -> " : "", trail->name);
    else
        snprintf(at, room, "%s", trail->step == TRAIL_KEY ? "<key>" : "<metatable>");
    return before + 1;
}

struct trail_text trail_text(lua_State *L, const struct trail *trail) {
    struct trail_text out = {""};
    write_steps(L, trail, 0, &out);
    return out;
}
