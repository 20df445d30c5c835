/* Filters and orders of rows (docs/listings.md). The daemon applies them to each page of a listing, and the
 * command line to what it puts together from the pages, so both must agree. */
#pragma once

#include "proto/fault.h"

#include <stdbool.h>
#include <stdint.h>

enum key_type { KEY_NUMBER, KEY_SIZE, KEY_MILLISECONDS, KEY_FLAG, KEY_TEXT };

/* The keys of a kind of row are an array, which ends with one that has no name. */
struct key {
    const char *name;
    enum key_type type;
    bool is_list; /* of values of that type */
};

/* One value of a row. Zeroed, it is nil. */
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

/* Numbers, texts and nil come in that order in either direction. worker2 is less than worker10. */
int cell_compare(struct cell left, struct cell right, bool descending);

enum { FILTER_MAX_CLAUSES = 16, CLAUSE_VALUE_LIMIT = 255 };

/* One condition, such as `memory>1MiB`. */
struct clause {
    unsigned key;
    bool is_negated; /* `!=`, which is all that `=` is not */
    bool takes_less, takes_equal, takes_more;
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

/* These three take any bytes, and give ISO_E_INVALID with what would have been right. */
int key_find(const struct key *keys, const char *name, size_t size, unsigned *index, struct fault *fault);
int filter_add(struct filter *filter, const struct key *keys, const char *text, size_t size,
               struct fault *fault);
int sort_order_parse(struct sort_order *order, const struct key *keys, const char *text, size_t size,
                     struct fault *fault);

/* The key that a clause's text starts with: its size, and where it is. */
size_t clause_key(const char *text, size_t size, const char **key);

/* Leaves `is_negated` to the caller, since for a list it applies to all the items together. */
bool clause_matches(const struct clause *clause, struct cell cell);
