#include "daemon/service/inspect/listing.h"

#include "daemon/actor/broker.h"
#include "daemon/service/access/access.h"

enum { PAGE_STEPS = 256, PAGE_BYTES = 32 << 10, LIST_ITEMS = 1000 };

/* Ends a list that was cut. With its space, it can be no name. */
static const char AND_MORE[] = "and more";

/* A row that is written, and what it is sorted by. */
struct kept {
    struct cell value, tie;
    uint32_t start, size; /* in the page's `written` */
};

struct page {
    const struct listing *listing;
    struct walk walk;
    struct filter filter;
    struct sort_order order;
    bool is_sorted, has_arrays;
    uint64_t limit;
    size_t enough_bytes;
    unsigned shown[ROW_MOST_KEYS], shown_count;
    struct buffer written; /* with the rows that better ones have pushed out */
    struct buffer items;   /* of a list, until their number is known */
    size_t count;
    struct kept *kept; /* in order; each has taken a step */
};

/* Params */

/* Gives how many strs follow, for a param that is nil, one str or an array of them. */
static int open_texts(const struct token *param, const char *name, struct reader *texts, uint32_t *count,
                      struct fault *fault) {
    struct value value = param_message(param);
    struct reader reader = *texts = reader_of(value.data, value.size);
    struct token token;
    reader_next(&reader, &token);
    *count = token.type == TOKEN_ARRAY ? token.size : token.type != TOKEN_NIL;
    if (token.type == TOKEN_ARRAY)
        *texts = reader;
    reader = *texts;
    /* Lua cannot tell an empty array from an empty map. */
    if (token.type == TOKEN_MAP && !token.size)
        *count = 0;
    for (uint32_t index = 0; index < *count; index++)
        if (!reader_expect(&reader, &token, TOKEN_STR))
            return fault_set(fault, ISO_E_INVALID, "the param %s must be a str or an array of them", name);
    return 0;
}

static int read_filter(struct page *page, const struct token *param, struct fault *fault) {
    struct reader texts;
    uint32_t count;
    int error = open_texts(param, "filter", &texts, &count, fault);
    for (struct token text; !error && count-- && reader_next(&texts, &text);)
        error = filter_add(&page->filter, page->listing->keys, (const char *)text.bytes, text.size, fault);
    return error;
}

static int read_response(struct page *page, const struct token *param, struct fault *fault) {
    const struct key *keys = page->listing->keys;
    struct reader texts;
    uint32_t count;
    int error = open_texts(param, "response", &texts, &count, fault);
    if (!error && count > ROW_MOST_KEYS)
        return fault_set(fault, ISO_E_INVALID, "the param response has %d keys at most", ROW_MOST_KEYS);
    page->has_arrays = count > 0;
    for (struct token text; !error && count-- && reader_next(&texts, &text);)
        error = key_find(keys, (const char *)text.bytes, text.size, &page->shown[page->shown_count++], fault);
    for (unsigned key = 0; !page->has_arrays && keys[key].name; key++)
        page->shown[page->shown_count++] = key;
    return error;
}

static int read_params(struct page *page, const union params *params, struct fault *fault) {
    page->limit = param_is_given(&params->limit) ? params->limit.uint : UINT64_MAX;
    if (!page->limit)
        return fault_set(fault, ISO_E_INVALID, "the limit must be 1 or more; leave it out for every row");
    page->is_sorted = param_is_given(&params->sort);
    int error = read_filter(page, &params->filter, fault);
    if (!error && page->is_sorted)
        error = sort_order_parse(&page->order, page->listing->keys, (const char *)params->sort.bytes,
                                 params->sort.size, fault);
    return error ? error : read_response(page, &params->response, fault);
}

/* Filtering */

static bool next_item(struct page *page, const struct row *row, struct item_place *place, struct cell *item) {
    bool has_item = page->listing->next_item(&page->walk, row, place, item);
    page->walk.steps += has_item;
    return has_item;
}

/* Goes through the whole list, even one that is shown cut, so that no match is missed. */
static bool list_matches(struct page *page, const struct row *row, const struct clause *clause) {
    struct item_place place = {0};
    struct cell item;
    if (!*clause->value)
        return !next_item(page, row, &place, &item);
    while (next_item(page, row, &place, &item))
        if (clause_matches(clause, item))
            return true;
    return false;
}

static bool passes_filter(struct page *page, const struct row *row) {
    for (size_t index = 0; index < page->filter.count; index++) {
        const struct clause *clause = &page->filter.clauses[index];
        bool matches = page->listing->keys[clause->key].is_list
                           ? list_matches(page, row, clause)
                           : clause_matches(clause, row->cells[clause->key]);
        if (matches == clause->is_negated)
            return false;
    }
    return true;
}

/* Writing */

static void write_cell(struct buffer *out, struct cell cell, enum key_type type) {
    if (cell.type != CELL_NUMBER)
        write_text(out, cell.text);
    else if (type == KEY_FLAG)
        write_bool(out, cell.number);
    else
        write_uint(out, cell.number);
}

static void write_list(struct page *page, const struct row *row, enum key_type type) {
    struct buffer *items = &page->items;
    struct item_place place = {0};
    size_t count = 0;
    bool is_cut = false;
    items->size = 0;
    for (struct cell item; !is_cut && next_item(page, row, &place, &item); count++) {
        is_cut = count == LIST_ITEMS || items->size >= page->enough_bytes;
        write_cell(items, is_cut ? cell_text(AND_MORE) : item, type);
    }
    write_array(&page->written, count);
    buffer_append(&page->written, items->data, items->size);
    page->written.failed |= items->failed;
}

static void write_row(struct page *page, const struct row *row) {
    struct buffer *out = &page->written;
    if (page->has_arrays)
        write_array(out, page->shown_count);
    else
        write_map(out, page->shown_count);
    for (unsigned index = 0; index < page->shown_count; index++) {
        const struct key *key = &page->listing->keys[page->shown[index]];
        if (!page->has_arrays)
            write_text(out, key->name);
        if (key->is_list)
            write_list(page, row, key->type);
        else
            write_cell(out, row->cells[page->shown[index]], key->type);
    }
}

/* The page */

static bool goes_before(const struct page *page, const struct kept *row, const struct kept *other) {
    int order = cell_compare(row->value, other->value, page->order.descending);
    return (order ? order : cell_compare(row->tie, other->tie, false)) < 0;
}

static size_t place_for(const struct page *page, const struct kept *row) {
    size_t low = page->is_sorted ? 0 : page->count, high = page->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (goes_before(page, row, &page->kept[middle]))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* A row is written only if it is among the best so far. */
static void offer(struct page *page, const struct row *row) {
    /* A configured isolate that is not running has no id, so its name stands in. */
    bool has_stand_in = row->cells[0].type == CELL_NIL && row->cells[1].type == CELL_TEXT;
    struct kept kept = {row->cells[page->order.key], row->cells[has_stand_in],
                        .start = (uint32_t)page->written.size};
    size_t place = place_for(page, &kept);
    if (place == page->limit)
        return;
    write_row(page, row);
    kept.size = (uint32_t)page->written.size - kept.start;
    page->count += page->count < page->limit;
    memmove(&page->kept[place + 1], &page->kept[place], (page->count - 1 - place) * sizeof kept);
    page->kept[place] = kept;
}

static bool is_full(const struct page *page) {
    return page->walk.steps >= PAGE_STEPS || page->written.size >= page->enough_bytes ||
           (!page->is_sorted && page->count == page->limit);
}

/* False if the listing has ended. */
static bool fill(struct page *page) {
    registry_scope(page->walk.viewer->broker);
    for (struct row row; !is_full(page); page->walk.steps++) {
        enum found found = page->listing->step(&page->walk, &row);
        if (found == FOUND_END)
            return false;
        if (found == FOUND_ROW && passes_filter(page, &row))
            offer(page, &row);
    }
    return true;
}

static void write_result(const struct page *page, bool has_more, struct buffer *out) {
    write_map(out, 2);
    write_text(out, "rows");
    write_array(out, page->count);
    for (size_t index = 0; index < page->count; index++)
        buffer_append(out, page->written.data + page->kept[index].start, page->kept[index].size);
    write_text(out, "next");
    if (has_more)
        write_uint(out, page->walk.cursor);
    else
        write_nil(out);
}

int listing_write_page(struct invocation *invocation, const struct listing *listing) {
    struct actor *viewer = invocation->caller;
    uint64_t message_size = viewer->broker->limits.message_size;
    struct kept kept[PAGE_STEPS];
    struct page page = {
        .listing = listing,
        .walk = {invocation->service, viewer, access_is_administrator(viewer),
                 .cursor = invocation->params.cursor.uint},
        .enough_bytes = message_size < PAGE_BYTES ? message_size : PAGE_BYTES,
        .kept = kept,
    };
    int error = read_params(&page, &invocation->params, invocation->fault);
    if (error)
        return error;
    bool has_more = fill(&page);
    if (page.written.failed)
        error = fault_no_memory(invocation->fault);
    else
        write_result(&page, has_more, invocation->out);
    buffer_deinit(&page.written);
    buffer_deinit(&page.items);
    return error;
}
