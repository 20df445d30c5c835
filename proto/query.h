/* Filtering and sorting of rows (docs/listings.md). The daemon applies them to each page of a listing, and
 * the command line to the rows that it merges from those pages, so both must agree. */
#pragma once

#include "proto/fault.h"

#include <stdbool.h>
#include <stdint.h>

enum key_type { KEY_NUMBER, KEY_SIZE, KEY_MILLISECONDS, KEY_FLAG, KEY_TEXT };

/* A column of a listing. A listing's keys are an array that ends with a NULL name. */
struct key {
    const char *name;
    enum key_type type;
    bool is_list; /* the column holds a list of values of `type` */
};

/* One value in a row. A zeroed cell is nil. */
struct cell {
    enum { CELL_NIL, CELL_NUMBER, CELL_TEXT } type;
    union {
        uint64_t number; /* 0 or 1 for a flag */
        const char *text;
    };
};

static inline struct cell cell_number(uint64_t number) {
    return (struct cell){CELL_NUMBER, .number = number};
}

static inline struct cell cell_text(const char *text) {
    return (struct cell){text ? CELL_TEXT : CELL_NIL, .text = text};
}

/* Numbers sort before texts, and nil last, in either direction. "worker2" sorts before "worker10". */
int cell_compare(struct cell left, struct cell right, bool descending);

enum { FILTER_MAX_CLAUSES = 16, CLAUSE_VALUE_LIMIT = 255 };

/* One condition, such as `memory>1MiB`. */
struct clause {
    unsigned key;
    bool is_negated; /* `!=`, which matches whatever `=` does not */
    bool accepts_less, accepts_equal, accepts_greater;
    uint64_t number;
    char value[CLAUSE_VALUE_LIMIT + 1];
};

struct filter {
    size_t count;
    struct clause clauses[FILTER_MAX_CLAUSES];
};

struct sort_order {
    unsigned key;
    bool descending;
};

/* These three accept untrusted text. On ISO_E_INVALID, the fault says what would have been valid. */
int key_find(const struct key *keys, const char *name, size_t size, unsigned *index, struct fault *fault);
int filter_add(struct filter *filter, const struct key *keys, const char *text, size_t size,
               struct fault *fault);
int sort_order_parse(struct sort_order *order, const struct key *keys, const char *text, size_t size,
                     struct fault *fault);

/* Points `*key` at the key name that a clause's text starts with, and returns the name's size. */
size_t clause_key(const char *text, size_t size, const char **key);

/* Ignores `is_negated`. The caller applies that, since for a list it negates the match of all the items. */
bool clause_matches(const struct clause *clause, struct cell cell);
