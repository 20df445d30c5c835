/* The fields come in the order in which retained_query.c writes them. */
#include "daemon/topic/retained_page.h"

/* Returns the first token of the value of the next field, which has this key. */
static struct token read_field(struct reader *reader, const char *key) {
    struct token token;
    reader_next(reader, &token);
    assert(token_equals(&token, key));
    (void)key;
    reader_next(reader, &token);
    return token;
}

struct retained_page retained_page_of(const struct request *request) {
    struct value value = request_value(request);
    struct reader reader = reader_of(value.data, value.size);
    struct token map;
    reader_next(&reader, &map);
    struct retained_page page = {.rows_left = read_field(&reader, "rows").size};
    page.rows = reader;
    for (uint32_t row = 0; row < page.rows_left; row++)
        reader_skip(&reader);
    struct token next = read_field(&reader, "next");
    if (next.type == TOKEN_STR) {
        page.next = (const char *)next.bytes;
        page.next_size = next.size;
    }
    if (reader_left(&reader))
        page.cleared = read_field(&reader, "cleared").uint;
    return page;
}

bool retained_page_take_row(struct retained_page *page, struct retained_row *out) {
    if (!page->rows_left)
        return false;
    page->rows_left--;
    struct token map;
    reader_next(&page->rows, &map);
    struct token name = read_field(&page->rows, "name");
    uint64_t published_ms = read_field(&page->rows, "published_ms").uint;
    struct token encoded = read_field(&page->rows, "encoded");
    *out = (struct retained_row){(const char *)name.bytes, name.size, published_ms,
                                 value_of(encoded.bytes, encoded.size),
                                 map.size > 3 ? read_field(&page->rows, "serial").uint : 0};
    return true;
}
