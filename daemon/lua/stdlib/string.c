/* Interruptible versions of the `string` functions whose work can outgrow their input: searches, and rep. */
#include "daemon/lua/stdlib/library.h"
#include "daemon/lua/stdlib/modules.h"
#include "daemon/lua/stdlib/pattern.h"
#include "daemon/lua/vm/script.h"

#include <limits.h>
#include <lualib.h>

enum { SUBJECT = 1, PATTERN, REPLACEMENT };

/* The bytes that a plain search covers between checkpoints, and how often it tries memchr before memmem. */
enum { STRIDE = 64 << 10, FALSE_STARTS = 16 };

static void init_matcher(struct matcher *matcher, lua_State *L, int subject, int pattern) {
    size_t size;
    matcher->L = L;
    matcher->subject = luaL_checklstring(L, subject, &size);
    matcher->subject_end = matcher->subject + size;
    matcher->pattern = luaL_checklstring(L, pattern, &size);
    matcher->pattern_end = matcher->pattern + size;
}

static bool take_anchor(struct matcher *matcher) {
    bool is_anchored = *matcher->pattern == '^';
    matcher->pattern += is_anchored;
    return is_anchored;
}

/* Returns where argument 3 says to start, or NULL if that is past the end. */
static const char *start_position(const struct matcher *matcher) {
    lua_Integer size = matcher->subject_end - matcher->subject, position = luaL_optinteger(matcher->L, 3, 1);
    if (position > 0)
        return position - 1 > size ? NULL : matcher->subject + position - 1;
    return position == 0 || position < -size ? matcher->subject : matcher->subject_end + position;
}

/* If the pattern has no captures, the whole match counts as the first capture. */
static struct capture capture_at(const struct matcher *matcher, int index, const char *start,
                                 const char *end) {
    if (index >= matcher->capture_count) {
        if (index > 0)
            luaL_error(matcher->L, "invalid capture index %%%d", index + 1);
        return (struct capture){start, end - start};
    }
    if (matcher->captures[index].size == CAPTURE_OPEN)
        luaL_error(matcher->L, "unfinished capture");
    return matcher->captures[index];
}

static void push_capture(const struct matcher *matcher, struct capture capture) {
    if (capture.size == CAPTURE_POSITION)
        lua_pushinteger(matcher->L, capture.start - matcher->subject + 1);
    else
        lua_pushlstring(matcher->L, capture.start, (size_t)capture.size);
}

static int push_captures(const struct matcher *matcher, const char *start, const char *end) {
    int count = matcher->capture_count ? matcher->capture_count : 1;
    if (count > LUA_MINSTACK / 2)
        luaL_checkstack(matcher->L, count, "too many captures");
    for (int index = 0; index < count; index++)
        push_capture(matcher, capture_at(matcher, index, start, end));
    return count;
}

static bool is_plain(const struct matcher *matcher) {
    static const bool is_magic[UCHAR_MAX + 1] = {
        ['^'] = true, ['$'] = true, ['*'] = true, ['+'] = true, ['?'] = true,
        ['.'] = true, ['('] = true, ['['] = true, ['%'] = true, ['-'] = true};
    for (const char *at = matcher->pattern; at < matcher->pattern_end; at++)
        if (is_magic[(unsigned char)*at])
            return false;
    return true;
}

/* memmem is linear whatever the text, but slow to start and slower than memchr on a rare first character. */
static const char *find_text(const char *at, const char *end, const char *text, size_t size) {
    for (int tries = 0; tries < FALSE_STARTS && size && (size_t)(end - at) >= size; tries++, at++) {
        at = memchr(at, text[0], (size_t)(end - at) - size + 1);
        if (!at || memcmp(at, text, size) == 0)
            return at;
    }
    return memmem(at, (size_t)(end - at), text, size);
}

/* Like pattern_search, for a pattern that is plain text. */
static const char *search_plain(struct matcher *matcher, const char **at) {
    size_t size = (size_t)(matcher->pattern_end - matcher->pattern), stride = STRIDE + size;
    matcher->capture_count = 0;
    for (const char *start = *at;; start += stride) {
        script_checkpoint(matcher->L);
        size_t left = (size_t)(matcher->subject_end - start);
        bool is_last = left <= stride + size;
        if ((*at = find_text(start, start + (is_last ? left : stride + size), matcher->pattern, size)))
            return *at + size;
        if (is_last)
            return NULL;
    }
}

static const char *search(struct matcher *matcher, const char **at) {
    return take_anchor(matcher) ? pattern_match(matcher, *at) : pattern_search(matcher, at);
}

static int return_failure(lua_State *L) {
    luaL_pushfail(L);
    return 1;
}

static int string_find(lua_State *L) {
    struct matcher matcher;
    init_matcher(&matcher, L, SUBJECT, PATTERN);
    const char *start = start_position(&matcher);
    if (!start)
        return return_failure(L);
    const char *end = (lua_toboolean(L, 4) || is_plain(&matcher) ? search_plain : search)(&matcher, &start);
    if (!end)
        return return_failure(L);
    lua_pushinteger(L, start - matcher.subject + 1);
    lua_pushinteger(L, end - matcher.subject);
    return matcher.capture_count ? 2 + push_captures(&matcher, start, end) : 2;
}

static int string_match(lua_State *L) {
    struct matcher matcher;
    init_matcher(&matcher, L, SUBJECT, PATTERN);
    const char *start = start_position(&matcher), *end = start ? search(&matcher, &start) : NULL;
    return end ? push_captures(&matcher, start, end) : return_failure(L);
}

/* Like pattern_search, but it skips an empty match at the end of the previous match. */
static const char *search_after(struct matcher *matcher, const char **at, const char *last_end) {
    const char *end = pattern_search(matcher, at);
    if (!end || end != last_end)
        return end;
    if (end == matcher->subject_end)
        return NULL;
    ++*at;
    return pattern_search(matcher, at);
}

/* The third upvalue of gmatch's iterator. The first two keep the subject and the pattern alive. */
struct iteration {
    const char *at, *last_end;
    struct matcher matcher;
};

static int next_match(lua_State *L) {
    struct iteration *iteration = lua_touserdata(L, lua_upvalueindex(3));
    iteration->matcher.L = L;
    const char *start = iteration->at;
    const char *end = start ? search_after(&iteration->matcher, &start, iteration->last_end) : NULL;
    if (!end)
        return 0;
    iteration->at = iteration->last_end = end;
    return push_captures(&iteration->matcher, start, end);
}

static int string_gmatch(lua_State *L) {
    struct iteration iteration = {0};
    init_matcher(&iteration.matcher, L, SUBJECT, PATTERN);
    iteration.at = start_position(&iteration.matcher);
    lua_settop(L, PATTERN);
    memcpy(lua_newuserdatauv(L, sizeof iteration, 0), &iteration, sizeof iteration);
    lua_pushcclosure(L, next_match, 3);
    return 1;
}

static void add_expansion(const struct matcher *matcher, luaL_Buffer *out, const char *start,
                          const char *end) {
    size_t size;
    const char *text = lua_tolstring(matcher->L, REPLACEMENT, &size), *text_end = text + size;
    for (const char *escape; (escape = memchr(text, '%', (size_t)(text_end - text))); text = escape + 2) {
        script_checkpoint(matcher->L);
        luaL_addlstring(out, text, (size_t)(escape - text));
        struct capture part = {escape, 1};
        if (escape[1] == '0')
            part = (struct capture){start, end - start};
        else if (escape[1] >= '1' && escape[1] <= '9')
            part = capture_at(matcher, escape[1] - '1', start, end);
        else if (escape[1] != '%')
            luaL_error(matcher->L, "invalid use of '%%' in replacement string");
        if (part.size == CAPTURE_POSITION) {
            push_capture(matcher, part);
            luaL_addvalue(out);
        } else {
            luaL_addlstring(out, part.start, (size_t)part.size);
        }
    }
    luaL_addlstring(out, text, (size_t)(text_end - text));
}

static void add_replacement(const struct matcher *matcher, luaL_Buffer *out, int type, const char *start,
                            const char *end) {
    lua_State *L = matcher->L;
    if (type == LUA_TFUNCTION) {
        lua_pushvalue(L, REPLACEMENT);
        lua_call(L, push_captures(matcher, start, end), 1);
    } else if (type == LUA_TTABLE) {
        push_capture(matcher, capture_at(matcher, 0, start, end));
        lua_gettable(L, REPLACEMENT);
    } else {
        add_expansion(matcher, out, start, end);
        return;
    }
    if (lua_isstring(L, -1)) {
        luaL_addvalue(out);
    } else if (lua_toboolean(L, -1)) {
        luaL_error(L, "invalid replacement value (a %s)", luaL_typename(L, -1));
    } else {
        lua_pop(L, 1);
        luaL_addlstring(out, start, (size_t)(end - start));
    }
}

static int string_gsub(lua_State *L) {
    struct matcher matcher;
    init_matcher(&matcher, L, SUBJECT, PATTERN);
    int type = lua_type(L, REPLACEMENT);
    lua_Integer max_count = luaL_optinteger(L, 4, LUA_MAXINTEGER), count = 0;
    luaL_argexpected(L, lua_isstring(L, REPLACEMENT) || type == LUA_TFUNCTION || type == LUA_TTABLE,
                     REPLACEMENT, "string/function/table");
    bool is_anchored = take_anchor(&matcher);
    if (is_anchored && max_count > 1)
        max_count = 1;

    luaL_Buffer out;
    luaL_buffinit(L, &out);
    const char *copied = matcher.subject;
    for (; count < max_count; count++) {
        script_checkpoint(L);
        const char *start = copied;
        const char *end = is_anchored ? pattern_match(&matcher, start)
                                      : search_after(&matcher, &start, count ? copied : NULL);
        if (!end)
            break;
        luaL_addlstring(&out, copied, (size_t)(start - copied));
        add_replacement(&matcher, &out, type, start, end);
        copied = end;
    }
    if (count) {
        luaL_addlstring(&out, copied, (size_t)(matcher.subject_end - copied));
        luaL_pushresult(&out);
    } else {
        lua_pushvalue(L, SUBJECT);
    }
    lua_pushinteger(L, count);
    return 2;
}

/* It copies by doubling, so its time depends on the result's size, which is limited, and not on the count. */
static int string_rep(lua_State *L) {
    size_t text_size, separator_size, size;
    const char *text = luaL_checklstring(L, 1, &text_size);
    lua_Integer count = luaL_checkinteger(L, 2);
    const char *separator = luaL_optlstring(L, 3, "", &separator_size);
    size_t period = text_size + separator_size;
    if (count <= 0 || period == 0) {
        lua_pushliteral(L, "");
        return 1;
    }
    if (__builtin_mul_overflow(period, count, &size) || size > INT_MAX)
        return luaL_error(L, "resulting string too large");
    size -= separator_size;
    luaL_Buffer result;
    char *out = luaL_buffinitsize(L, &result, size);
    memcpy(out, text, text_size);
    if (count > 1)
        memcpy(out + text_size, separator, separator_size);
    for (size_t filled = period; filled < size; filled *= 2) {
        script_checkpoint(L);
        memcpy(out + filled, out, filled < size - filled ? filled : size - filled);
    }
    luaL_pushresultsize(&result, size);
    return 1;
}

int library_open_string(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"find", string_find},   {"gmatch", string_gmatch}, {"gsub", string_gsub},
        {"match", string_match}, {"rep", string_rep},       {NULL, NULL},
    };
    luaopen_string(L); /* this also gives strings their real metatable */
    luaL_setfuncs(L, functions, 0);
    stock_cap_arguments(L, "string");
    return 1;
}

static int index_string(lua_State *L) {
    modules_push_builtin(L, "string");
    lua_pushvalue(L, 2);
    lua_gettable(L, -2);
    return 1;
}

void library_defer_string(lua_State *L) {
    lua_pushliteral(L, "__index"); /* any string will do, and this one needs no allocation */
    lua_createtable(L, 0, 9);
    luaL_setfuncs(L, stock_functions("metatable"), 0);
    lua_pushcfunction(L, index_string);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, -2);
    lua_pop(L, 1);
}
