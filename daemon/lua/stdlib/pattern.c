/* A backtracking matcher. Wherever it has an alternative to try or a capture to undo, it pushes a choice
 * point on a stack. At a mismatch it goes back to the latest choice point. */
#include "daemon/lua/stdlib/pattern.h"

#include "daemon/lua/vm/script.h"

#include <ctype.h>

/* The depth at which Lua's own matcher reports "pattern too complex". */
enum { MAX_CHOICE_POINTS = 199 };

enum choice_kind { CHOICE_OPENED, CHOICE_CLOSED, CHOICE_GREEDY, CHOICE_LAZY };

struct choice_point {
    enum choice_kind kind;
    int capture;      /* CHOICE_CLOSED: the capture to reopen */
    const char *at;   /* where the repetition ends for now */
    const char *rest; /* the pattern after the repetition */
    union {
        const char *floor; /* CHOICE_GREEDY: the earliest that the repetition may end */
        const char *item;  /* CHOICE_LAZY: what is repeated */
    };
};

struct match_state {
    struct matcher *matcher;
    const char *at, *item; /* the positions in the subject and in the pattern */
    struct choice_point *top, *points;
};

static _Noreturn __attribute__((cold)) void raise_pattern_error(const struct matcher *matcher,
                                                                const char *reason) {
    luaL_error(matcher->L, "%s", reason);
    __builtin_unreachable();
}

/* Whether %`escape` matches the character. A capital letter is the complement of its class. */
static inline bool escape_has(unsigned char escape, unsigned char character) {
    bool is_lowercase = escape >= 'a';
    switch (escape | 0x20) {
    case 'a':
        return (bool)isalpha(character) == is_lowercase;
    case 'c':
        return (bool)iscntrl(character) == is_lowercase;
    case 'd':
        return (bool)isdigit(character) == is_lowercase;
    case 'g':
        return (bool)isgraph(character) == is_lowercase;
    case 'l':
        return (bool)islower(character) == is_lowercase;
    case 'p':
        return (bool)ispunct(character) == is_lowercase;
    case 's':
        return (bool)isspace(character) == is_lowercase;
    case 'u':
        return (bool)isupper(character) == is_lowercase;
    case 'w':
        return (bool)isalnum(character) == is_lowercase;
    case 'x':
        return (bool)isxdigit(character) == is_lowercase;
    case 'z':
        return (character == '\0') == is_lowercase;
    default:
        return escape == character;
    }
}

/* `set` is at the opening bracket, and `end` is past the closing one. */
static bool set_has(const char *set, const char *end, unsigned char character) {
    const unsigned char *member = (const unsigned char *)set + 1, *close = (const unsigned char *)end - 1;
    bool is_complement = *member == '^', has = false;
    for (member += is_complement; !has && member < close;) {
        if (member[0] == '%') {
            has = escape_has(member[1], character);
            member += 2;
        } else if (member[1] == '-' && member + 2 < close) {
            has = member[0] <= character && character <= member[2];
            member += 3;
        } else {
            has = *member++ == character;
        }
    }
    return has != is_complement;
}

static const char *end_of_set(const struct matcher *matcher, const char *set) {
    const char *first = set + 1 + (set[1] == '^');
    for (const char *member = first; member < matcher->pattern_end; member += *member == '%' ? 2 : 1)
        if (*member == ']' && member > first)
            return member + 1;
    raise_pattern_error(matcher, "malformed pattern (missing ']')");
}

/* An *item* of a pattern matches one character. It is a literal, a dot, an escape or a set. */
static inline const char *end_of_item(const struct matcher *matcher, const char *item) {
    if (*item == '[')
        return end_of_set(matcher, item);
    if (*item != '%')
        return item + 1;
    if (item + 1 == matcher->pattern_end)
        raise_pattern_error(matcher, "malformed pattern (ends with '%')");
    return item + 2;
}

static inline __attribute__((always_inline)) bool item_fits(const struct matcher *matcher, const char *item,
                                                            const char *end, const char *at) {
    if (at == matcher->subject_end)
        return false;
    if (*item == '%')
        return escape_has((unsigned char)item[1], (unsigned char)*at);
    if (*item == '[')
        return set_has(item, end, (unsigned char)*at);
    return *item == *at || *item == '.';
}

/* Advances `at` for as long as the result of item_fits equals `fitting`, up to the subject's end. */
static const char *skip_while(const struct matcher *matcher, const char *item, const char *end,
                              const char *at, bool fitting) {
    if (*item == '.')
        return fitting ? matcher->subject_end : at;
    for (; at < matcher->subject_end && item_fits(matcher, item, end, at) == fitting; at++)
        script_checkpoint(matcher->L);
    return at;
}

static inline void push_choice(struct match_state *state, struct choice_point point) {
    if (state->top == state->points + MAX_CHOICE_POINTS)
        raise_pattern_error(state->matcher, "pattern too complex");
    *state->top++ = point;
}

/* Each step_ function matches the next element of the pattern, and returns false at a mismatch. */

static inline bool step_item(struct match_state *state) {
    const char *item = state->item, *end = end_of_item(state->matcher, item), *at = state->at;
    bool fits = item_fits(state->matcher, item, end, at);
    if (*end != '*' && *end != '+' && *end != '?' && *end != '-') {
        state->item = end;
        state->at += fits;
        return fits;
    }
    state->item = end + 1;
    if (!fits)
        return *end != '+';
    if (*end == '-') {
        push_choice(state, (struct choice_point){CHOICE_LAZY, .at = at, .rest = end + 1, .item = item});
        return true;
    }
    state->at = *end == '?' ? at + 1 : skip_while(state->matcher, item, end, at + 1, true);
    push_choice(state, (struct choice_point){CHOICE_GREEDY, .at = state->at, .rest = end + 1,
                                             .floor = at + (*end == '+')});
    return true;
}

static inline bool step_open(struct match_state *state) {
    struct matcher *matcher = state->matcher;
    if (matcher->capture_count == MAX_CAPTURES)
        raise_pattern_error(matcher, "too many captures");
    bool is_position = state->item[1] == ')';
    matcher->captures[matcher->capture_count++] =
        (struct capture){state->at, is_position ? CAPTURE_POSITION : CAPTURE_OPEN};
    state->item += 1 + is_position;
    push_choice(state, (struct choice_point){.kind = CHOICE_OPENED});
    return true;
}

static inline bool step_close(struct match_state *state) {
    struct matcher *matcher = state->matcher;
    int index = matcher->capture_count - 1;
    while (index >= 0 && matcher->captures[index].size != CAPTURE_OPEN)
        index--;
    if (index < 0)
        raise_pattern_error(matcher, "invalid pattern capture");
    matcher->captures[index].size = state->at - matcher->captures[index].start;
    state->item++;
    push_choice(state, (struct choice_point){CHOICE_CLOSED, .capture = index});
    return true;
}

static inline bool step_balanced(struct match_state *state) {
    const struct matcher *matcher = state->matcher;
    if (matcher->pattern_end - state->item < 4)
        raise_pattern_error(matcher, "malformed pattern (missing arguments to '%b')");
    char opener = state->item[2], closer = state->item[3];
    state->item += 4;
    if (state->at == matcher->subject_end || *state->at++ != opener)
        return false;
    size_t depth = 1;
    for (; depth && state->at < matcher->subject_end; state->at++)
        depth = *state->at == closer ? depth - 1 : depth + (*state->at == opener);
    return depth == 0;
}

static inline bool step_frontier(struct match_state *state) {
    const char *set = state->item + 2, *at = state->at;
    if (*set != '[')
        raise_pattern_error(state->matcher, "missing '[' after '%f' in pattern");
    const char *end = state->item = end_of_set(state->matcher, set);
    unsigned char before = at == state->matcher->subject ? '\0' : (unsigned char)at[-1];
    return !set_has(set, end, before) && set_has(set, end, (unsigned char)*at);
}

static inline bool step_back_reference(struct match_state *state) {
    const struct matcher *matcher = state->matcher;
    int number = state->item[1] - '0';
    if (number == 0 || number > matcher->capture_count ||
        matcher->captures[number - 1].size == CAPTURE_OPEN) {
        luaL_error(matcher->L, "invalid capture index %%%d", number);
        __builtin_unreachable();
    }
    struct capture capture = matcher->captures[number - 1];
    if (capture.size == CAPTURE_POSITION || capture.size > matcher->subject_end - state->at ||
        memcmp(capture.start, state->at, (size_t)capture.size) != 0)
        return false;
    state->at += capture.size;
    state->item += 2;
    return true;
}

static inline bool step(struct match_state *state) {
    const char *item = state->item;
    switch (*item) {
    case '(':
        return step_open(state);
    case ')':
        return step_close(state);
    case '$':
        if (item + 1 < state->matcher->pattern_end)
            break;
        state->item++;
        return state->at == state->matcher->subject_end;
    case '%':
        if (item[1] == 'b')
            return step_balanced(state);
        if (item[1] == 'f')
            return step_frontier(state);
        if (item[1] >= '0' && item[1] <= '9')
            return step_back_reference(state);
        break;
    default:
        break;
    }
    return step_item(state);
}

/* Returns false if no alternative is left. */
static inline bool backtrack(struct match_state *state) {
    struct matcher *matcher = state->matcher;
    for (; state->top > state->points; state->top--) {
        struct choice_point *point = state->top - 1;
        if (point->kind == CHOICE_OPENED) {
            matcher->capture_count--;
        } else if (point->kind == CHOICE_CLOSED) {
            matcher->captures[point->capture].size = CAPTURE_OPEN;
        } else if (point->kind == CHOICE_GREEDY
                       ? point->at > point->floor
                       : item_fits(matcher, point->item, point->rest - 1, point->at)) {
            state->at = point->at += point->kind == CHOICE_GREEDY ? -1 : 1;
            state->item = point->rest;
            /* Lua's matcher does not recurse for a skipped `?` item, so that must not count as depth. */
            state->top -= point->rest[-1] == '?';
            return true;
        }
    }
    return false;
}

const char *pattern_match(struct matcher *matcher, const char *at) {
    struct choice_point points[MAX_CHOICE_POINTS];
    struct match_state state = {matcher, at, matcher->pattern, points, points};
    matcher->capture_count = 0;
    while (state.item < matcher->pattern_end) {
        script_checkpoint(matcher->L);
        if (!step(&state) && !backtrack(&state))
            return NULL;
    }
    return state.at;
}

/* Returns the end of the pattern's first item if every match must start with that item, or else NULL. */
static const char *end_of_leading_item(const struct matcher *matcher) {
    const char *item = matcher->pattern;
    if (item == matcher->pattern_end || *item == '(' || *item == ')' || *item == '$' ||
        (*item == '%' && (item[1] == 'b' || item[1] == 'f' || isdigit((unsigned char)item[1]))))
        return NULL;
    const char *end = end_of_item(matcher, item);
    return *end == '*' || *end == '?' || *end == '-' ? NULL : end;
}

const char *pattern_search(struct matcher *matcher, const char **at) {
    const char *leading_end = end_of_leading_item(matcher);
    for (const char *start = *at;; start++) {
        if (leading_end)
            start = skip_while(matcher, matcher->pattern, leading_end, start, false);
        const char *end = pattern_match(matcher, start);
        if (end || start == matcher->subject_end) {
            *at = start;
            return end;
        }
    }
}
