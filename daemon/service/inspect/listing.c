#include "daemon/service/inspect/listing.h"

#include "daemon/service/access/access.h"

#include <stdlib.h>
#include <sys/param.h>

enum { PAGE_BYTES = 32 << 10, LIST_ITEMS = 1000 };

/* The last item of a list that was cut short. It holds a space, so it cannot be mistaken for a name. */
static const char AND_MORE[] = "and more";

/* A row that is on the page, and the cells that it is sorted by. */
struct page_row {
    struct cell value, tie;
    uint32_t start, size; /* in the page's `written` */
};

struct listing_page {
    const struct listing_ops *listing;
    struct listing_iterator iterator;
    struct filter filter;
    struct sort_order order;
    bool is_sorted, rows_are_arrays;
    uint64_t limit;
    size_t byte_limit;
    unsigned columns[ROW_MAX_KEYS], column_count;
    struct buffer written; /* the rows as msgpack, including those that were later pushed off the page */
    struct buffer items;   /* the items of one list, until their number is known */
    size_t count;
    struct page_row rows[PAGE_STEPS]; /* in order; no more rows than this are looked at */
};

/* Checks a param that is nil, one str or an array of strs. Gives a reader of the strs, and their number. */
static int read_text_list(const struct token *param, const char *name, struct reader *texts, uint32_t *count,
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

static int read_filter(struct listing_page *page, const struct token *param, struct fault *fault) {
    struct reader texts;
    uint32_t count;
    int error = read_text_list(param, "filter", &texts, &count, fault);
    for (struct token text; !error && count-- && reader_next(&texts, &text);)
        error = filter_add(&page->filter, page->listing->keys, (const char *)text.bytes, text.size, fault);
    return error;
}

static int read_response(struct listing_page *page, const struct token *param, struct fault *fault) {
    const struct key *keys = page->listing->keys;
    struct reader texts;
    uint32_t count;
    int error = read_text_list(param, "response", &texts, &count, fault);
    if (!error && count > ROW_MAX_KEYS)
        return fault_set(fault, ISO_E_INVALID, "the param response has %d keys at most", ROW_MAX_KEYS);
    page->rows_are_arrays = count > 0;
    for (struct token text; !error && count-- && reader_next(&texts, &text);)
        error =
            key_find(keys, (const char *)text.bytes, text.size, &page->columns[page->column_count++], fault);
    for (unsigned key = 0; !page->rows_are_arrays && keys[key].name; key++)
        page->columns[page->column_count++] = key;
    return error;
}

static int read_params(struct listing_page *page, const union params *params, struct fault *fault) {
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

/* The cursor stops at the highest hash, since 0 would mean the start again. */
struct table_entry *listing_next_in_table(struct table *table, uint64_t *cursor) {
    struct table_entry *entry = *cursor == UINT64_MAX ? NULL : table_seek(table, *cursor);
    if (entry)
        *cursor = entry->hash == UINT64_MAX ? UINT64_MAX : entry->hash + 1;
    return entry;
}

static bool next_item(struct listing_page *page, const struct listing_row *row,
                      struct item_position *position, struct cell *item) {
    bool has_item = page->listing->next_item(&page->iterator, row, position, item);
    page->iterator.steps += has_item;
    return has_item;
}

/* Examines the whole list, even if the page shows only its start, so that no match is missed. */
static bool list_matches(struct listing_page *page, const struct listing_row *row,
                         const struct clause *clause) {
    struct item_position position = {0};
    struct cell item;
    if (!*clause->value)
        return !next_item(page, row, &position, &item);
    while (next_item(page, row, &position, &item))
        if (clause_matches(clause, item))
            return true;
    return false;
}

static bool passes_filter(struct listing_page *page, const struct listing_row *row) {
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

void listing_write_cell(struct buffer *out, struct cell cell, enum key_type type) {
    if (cell.type != CELL_NUMBER)
        write_text(out, cell.text);
    else if (type == KEY_FLAG)
        write_bool(out, cell.number);
    else
        write_uint(out, cell.number);
}

static void write_list(struct listing_page *page, const struct listing_row *row, enum key_type type) {
    struct buffer *items = &page->items;
    struct item_position position = {0};
    size_t count = 0;
    bool is_cut = false;
    items->size = 0;
    for (struct cell item; !is_cut && next_item(page, row, &position, &item); count++) {
        is_cut = count == LIST_ITEMS || items->size >= page->byte_limit;
        listing_write_cell(items, is_cut ? cell_text(AND_MORE) : item, type);
    }
    write_array(&page->written, count);
    buffer_append(&page->written, items->data, items->size);
    page->written.failed |= items->failed;
}

static void write_row(struct listing_page *page, const struct listing_row *row) {
    struct buffer *out = &page->written;
    if (page->rows_are_arrays)
        write_array(out, page->column_count);
    else
        write_map(out, page->column_count);
    for (unsigned index = 0; index < page->column_count; index++) {
        const struct key *key = &page->listing->keys[page->columns[index]];
        if (!page->rows_are_arrays)
            write_text(out, key->name);
        if (key->is_list)
            write_list(page, row, key->type);
        else
            listing_write_cell(out, row->cells[page->columns[index]], key->type);
    }
}

static bool sorts_before(const struct listing_page *page, const struct page_row *row,
                         const struct page_row *other) {
    int order = cell_compare(row->value, other->value, page->order.descending);
    return (order ? order : cell_compare(row->tie, other->tie, false)) < 0;
}

static size_t insertion_index(const struct listing_page *page, const struct page_row *row) {
    size_t low = page->is_sorted ? 0 : page->count, high = page->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (sorts_before(page, row, &page->rows[middle]))
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Inserts the row in order, unless `limit` rows sort before it. */
static void add_row(struct listing_page *page, const struct listing_row *row) {
    /* A configured isolate that is not running has no id, so its name breaks ties instead. */
    bool ties_by_name = row->cells[0].type == CELL_NIL && row->cells[1].type == CELL_TEXT;
    struct page_row added = {row->cells[page->order.key], row->cells[ties_by_name],
                             .start = (uint32_t)page->written.size};
    size_t index = insertion_index(page, &added);
    if (index == page->limit)
        return;
    write_row(page, row);
    added.size = (uint32_t)page->written.size - added.start;
    page->count += page->count < page->limit;
    memmove(&page->rows[index + 1], &page->rows[index], (page->count - 1 - index) * sizeof added);
    page->rows[index] = added;
}

static bool is_full(const struct listing_page *page) {
    return page->iterator.steps >= PAGE_STEPS || page->written.size >= page->byte_limit ||
           (!page->is_sorted && page->count == page->limit);
}

/* Returns false if the listing has ended. */
static bool fill_page(struct listing_page *page) {
    for (struct listing_row row; !is_full(page); page->iterator.steps++) {
        enum listing_result result = page->listing->step(&page->iterator, &row);
        if (result == LISTING_END)
            return false;
        if (result == LISTING_ROW && passes_filter(page, &row))
            add_row(page, &row);
    }
    return true;
}

static void write_result(const struct listing_page *page, bool has_more, struct buffer *out) {
    write_map(out, 2);
    write_text(out, "rows");
    write_array(out, page->count);
    for (size_t index = 0; index < page->count; index++)
        buffer_append(out, page->written.data + page->rows[index].start, page->rows[index].size);
    write_text(out, "next");
    if (has_more)
        write_uint(out, page->iterator.cursor);
    else
        write_nil(out);
}

const size_t listing_page_size = sizeof(struct listing_page);

int listing_page_new(struct invocation *invocation, const struct listing_ops *listing, uint64_t room,
                     struct listing_page **out) {
    struct actor *viewer = invocation->caller;
    struct listing_page *page = calloc(1, sizeof *page);
    if (!page)
        return fault_no_memory(invocation->fault);
    page->listing = listing;
    page->iterator =
        (struct listing_iterator){invocation->service, viewer, listing->context,
                                  access_is_administrator(viewer), .cursor = invocation->params.cursor.uint};
    page->byte_limit = room < PAGE_BYTES ? (size_t)MAX(room, 1) : PAGE_BYTES;
    int error = read_params(page, &invocation->params, invocation->fault);
    if (error)
        free(page);
    else
        *out = page;
    return error;
}

int listing_page_write(struct listing_page *page, struct buffer *out, struct fault *fault) {
    bool has_more = fill_page(page);
    if (page->written.failed)
        return fault_no_memory(fault);
    write_result(page, has_more, out);
    return 0;
}

void listing_page_free(struct listing_page *page) {
    if (!page)
        return;
    buffer_deinit(&page->written);
    buffer_deinit(&page->items);
    free(page);
}

int listing_write_page(struct invocation *invocation, const struct listing_ops *listing) {
    struct listing_page *page;
    int error = listing_page_new(invocation, listing, invocation->caller->broker->limits.message_size, &page);
    if (error)
        return error;
    registry_lock(invocation->caller->broker);
    error = listing_page_write(page, invocation->out, invocation->fault);
    registry_unlock(invocation->caller->broker);
    listing_page_free(page);
    return error;
}
