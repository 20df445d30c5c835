/* A backtracking matcher. Wherever it could have gone another way, or has something to undo, it leaves a mark
 * on a stack; at a mismatch it takes up the latest mark. */
#include "daemon/lua/pattern.h"

#include "daemon/lua/state.h"

#include <ctype.h>

/* Where Lua finds a pattern too complex. */
enum { MOST_MARKS = 199 };

enum mark_kind { MARK_OPENED, MARK_CLOSED, MARK_GREEDY, MARK_LAZY };

struct mark {
    enum mark_kind kind;
    int capture;      /* MARK_CLOSED */
    const char *at;   /* where the repetition ends for now */
    const char *rest; /* the pattern after it */
    union {
        const char *floor; /* MARK_GREEDY: how far back it may end */
        const char *item;  /* MARK_LAZY: what is repeated */
    };
};

struct attempt {
    struct matcher *matcher;
    const char *at, *item; /* in the subject, and in the pattern */
    struct mark *top, *marks;
};

static _Noreturn __attribute__((cold)) void refuse(const struct matcher *matcher, const char *reason) {
    luaL_error(matcher->L, "%s", reason);
    __builtin_unreachable();
}

/* For what follows a %: a class's letter, whose capital is its complement, or a character for itself. */
static inline bool escape_has(unsigned char escape, unsigned char character) {
    int has;
    switch (escape | 0x20) {
    case 'a':
        has = isalpha(character);
        break;
    case 'c':
        has = iscntrl(character);
        break;
    case 'd':
        has = isdigit(character);
        break;
    case 'g':
        has = isgraph(character);
        break;
    case 'l':
        has = islower(character);
        break;
    case 'p':
        has = ispunct(character);
        break;
    case 's':
        has = isspace(character);
        break;
    case 'u':
        has = isupper(character);
        break;
    case 'w':
        has = isalnum(character);
        break;
    case 'x':
        has = isxdigit(character);
        break;
    case 'z':
        has = character == '\0';
        break;
    default:
        return escape == character;
    }
    return (has != 0) == (escape >= 'a');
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
    refuse(matcher, "malformed pattern (missing ']')");
}

/* An item stands for one character: it is a character, a dot, an escape or a set. */
static inline const char *end_of_item(const struct matcher *matcher, const char *item) {
    if (*item == '[')
        return end_of_set(matcher, item);
    if (*item != '%')
        return item + 1;
    if (item + 1 == matcher->pattern_end)
        refuse(matcher, "malformed pattern (ends with '%')");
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

/* The first place from `at` on where whether the item fits is not `fitting`, or the subject's end. */
static const char *skip_while(const struct matcher *matcher, const char *item, const char *end,
                              const char *at, bool fitting) {
    if (*item == '.')
        return fitting ? matcher->subject_end : at;
    for (; at < matcher->subject_end && item_fits(matcher, item, end, at) == fitting; at++)
        state_checkpoint(matcher->L);
    return at;
}

static inline void leave_mark(struct attempt *attempt, struct mark mark) {
    if (attempt->top == attempt->marks + MOST_MARKS)
        refuse(attempt->matcher, "pattern too complex");
    *attempt->top++ = mark;
}

/* Each step takes what the pattern has next, and returns false at a mismatch. */

static inline bool step_item(struct attempt *attempt) {
    const char *item = attempt->item, *end = end_of_item(attempt->matcher, item), *at = attempt->at;
    bool fits = item_fits(attempt->matcher, item, end, at);
    if (*end != '*' && *end != '+' && *end != '?' && *end != '-') {
        attempt->item = end;
        attempt->at += fits;
        return fits;
    }
    attempt->item = end + 1;
    if (!fits)
        return *end != '+';
    if (*end == '-') {
        leave_mark(attempt, (struct mark){MARK_LAZY, .at = at, .rest = end + 1, .item = item});
        return true;
    }
    attempt->at = *end == '?' ? at + 1 : skip_while(attempt->matcher, item, end, at + 1, true);
    leave_mark(attempt,
               (struct mark){MARK_GREEDY, .at = attempt->at, .rest = end + 1, .floor = at + (*end == '+')});
    return true;
}

static inline bool step_open(struct attempt *attempt) {
    struct matcher *matcher = attempt->matcher;
    if (matcher->capture_count == MOST_CAPTURES)
        refuse(matcher, "too many captures");
    bool is_position = attempt->item[1] == ')';
    matcher->captures[matcher->capture_count++] =
        (struct capture){attempt->at, is_position ? CAPTURE_POSITION : CAPTURE_OPEN};
    attempt->item += 1 + is_position;
    leave_mark(attempt, (struct mark){.kind = MARK_OPENED});
    return true;
}

static inline bool step_close(struct attempt *attempt) {
    struct matcher *matcher = attempt->matcher;
    int index = matcher->capture_count - 1;
    while (index >= 0 && matcher->captures[index].size != CAPTURE_OPEN)
        index--;
    if (index < 0)
        refuse(matcher, "invalid pattern capture");
    matcher->captures[index].size = attempt->at - matcher->captures[index].start;
    attempt->item++;
    leave_mark(attempt, (struct mark){MARK_CLOSED, .capture = index});
    return true;
}

static inline bool step_balanced(struct attempt *attempt) {
    const struct matcher *matcher = attempt->matcher;
    if (matcher->pattern_end - attempt->item < 4)
        refuse(matcher, "malformed pattern (missing arguments to '%b')");
    char opener = attempt->item[2], closer = attempt->item[3];
    attempt->item += 4;
    if (attempt->at == matcher->subject_end || *attempt->at++ != opener)
        return false;
    size_t depth = 1;
    for (; depth && attempt->at < matcher->subject_end; attempt->at++)
        depth = *attempt->at == closer ? depth - 1 : depth + (*attempt->at == opener);
    return depth == 0;
}

static inline bool step_frontier(struct attempt *attempt) {
    const char *set = attempt->item + 2, *at = attempt->at;
    if (*set != '[')
        refuse(attempt->matcher, "missing '[' after '%f' in pattern");
    const char *end = attempt->item = end_of_set(attempt->matcher, set);
    unsigned char before = at == attempt->matcher->subject ? '\0' : (unsigned char)at[-1];
    return !set_has(set, end, before) && set_has(set, end, (unsigned char)*at);
}

static inline bool step_back_reference(struct attempt *attempt) {
    const struct matcher *matcher = attempt->matcher;
    int number = attempt->item[1] - '0';
    if (number == 0 || number > matcher->capture_count ||
        matcher->captures[number - 1].size == CAPTURE_OPEN) {
        luaL_error(matcher->L, "invalid capture index %%%d", number);
        __builtin_unreachable();
    }
    struct capture capture = matcher->captures[number - 1];
    if (capture.size == CAPTURE_POSITION || capture.size > matcher->subject_end - attempt->at ||
        memcmp(capture.start, attempt->at, (size_t)capture.size) != 0)
        return false;
    attempt->at += capture.size;
    attempt->item += 2;
    return true;
}

static inline bool step(struct attempt *attempt) {
    const char *item = attempt->item;
    switch (*item) {
    case '(':
        return step_open(attempt);
    case ')':
        return step_close(attempt);
    case '$':
        if (item + 1 < attempt->matcher->pattern_end)
            break;
        attempt->item++;
        return attempt->at == attempt->matcher->subject_end;
    case '%':
        if (item[1] == 'b')
            return step_balanced(attempt);
        if (item[1] == 'f')
            return step_frontier(attempt);
        if (item[1] >= '0' && item[1] <= '9')
            return step_back_reference(attempt);
        break;
    default:
        break;
    }
    return step_item(attempt);
}

/* False when no way is left. */
static inline bool backtrack(struct attempt *attempt) {
    struct matcher *matcher = attempt->matcher;
    for (; attempt->top > attempt->marks; attempt->top--) {
        struct mark *mark = attempt->top - 1;
        if (mark->kind == MARK_OPENED) {
            matcher->capture_count--;
        } else if (mark->kind == MARK_CLOSED) {
            matcher->captures[mark->capture].size = CAPTURE_OPEN;
        } else if (mark->kind == MARK_GREEDY ? mark->at > mark->floor
                                             : item_fits(matcher, mark->item, mark->rest - 1, mark->at)) {
            attempt->at = mark->at += mark->kind == MARK_GREEDY ? -1 : 1;
            attempt->item = mark->rest;
            /* An optional item that is left out costs Lua no level. */
            attempt->top -= mark->rest[-1] == '?';
            return true;
        }
    }
    return false;
}

const char *pattern_match(struct matcher *matcher, const char *at) {
    struct mark marks[MOST_MARKS];
    struct attempt attempt = {matcher, at, matcher->pattern, marks, marks};
    matcher->capture_count = 0;
    while (attempt.item < matcher->pattern_end) {
        state_checkpoint(matcher->L);
        if (!step(&attempt) && !backtrack(&attempt))
            return NULL;
    }
    return attempt.at;
}

/* The end of the pattern's first item, if every match starts with that item; or NULL. */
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
