/* Reads and clears retained values, which the daemon returns a page at a time. */
#include "client/lib/api/request.h"

#include <inttypes.h>

struct walk {
    const char *pattern;
    bool clears;
    iso_retained_visitor *visit; /* may be NULL */
    void *context;
    char after[UINT8_MAX + 1]; /* empty before the first page, and after the last */
    uint64_t cleared, denied;
};

static int fail_malformed(iso_client *client) {
    return client_fail(client, ISO_E_FAILED, "the daemon's page of retained values is malformed");
}

static int visit_rows(iso_client *client, const struct walk *walk, const iso_message *page) {
    struct reader rows = result_find(page, "rows");
    struct token array;
    if (!reader_expect(&rows, &array, TOKEN_ARRAY))
        return fail_malformed(client);
    int status = 0;
    for (uint32_t index = 0; !status && index < array.size; index++) {
        const uint8_t *start = rows.at;
        iso_message value = {.sender = {0, -1, -1}};
        if (!reader_skip(&rows) || !message_view_retained(&value, (struct reader){start, rows.at}))
            return fail_malformed(client);
        status = walk->visit(&value, walk->context);
    }
    return status;
}

static bool read_cursor(struct walk *walk, const iso_message *page) {
    struct reader field = result_find(page, "next");
    struct token next;
    size_t size = reader_expect(&field, &next, TOKEN_STR) ? next.size : 0;
    if (size >= sizeof walk->after)
        return false;
    if (size)
        memcpy(walk->after, next.bytes, size);
    walk->after[size] = '\0';
    return true;
}

static int visit_next_page(iso_client *client, struct walk *walk) {
    struct param_map params = {0};
    params_add_text(&params, "name", walk->pattern);
    params_add_text(&params, "after", *walk->after ? walk->after : NULL);
    params_add_flag(&params, "clear", walk->clears);
    iso_message *page = NULL;
    int status = request_run(client, "retained", params, ISO_DEFAULT, &page);
    if (status)
        return status;
    /* The rows come last, since visiting them changes the page's bytes. */
    walk->cleared += result_get_number(page, "cleared");
    walk->denied += result_get_number(page, "denied");
    if (!read_cursor(walk, page))
        status = fail_malformed(client);
    else if (walk->visit)
        status = visit_rows(client, walk, page);
    iso_message_free(page);
    return status;
}

static int visit_all_pages(iso_client *client, struct walk *walk) {
    int status;
    do
        status = visit_next_page(client, walk);
    while (!status && *walk->after);
    return status;
}

int iso_read_retained(iso_client *client, const char *pattern, iso_retained_visitor *visit, void *context) {
    return visit_all_pages(client, &(struct walk){.pattern = pattern, .visit = visit, .context = context});
}

int iso_clear_retained(iso_client *client, const char *pattern, iso_retained_visitor *visit, void *context,
                       uint64_t *cleared) {
    struct walk walk = {.pattern = pattern, .clears = true, .visit = visit, .context = context};
    int status = visit_all_pages(client, &walk);
    if (cleared)
        *cleared = walk.cleared;
    if (status || !walk.denied)
        return status;
    bool is_one = walk.denied == 1;
    return client_fail(client, ISO_E_DENIED,
                       "%" PRIu64 " retained %s \"%s\" %s not cleared, since this user may not send to %s; "
                       "clearing needs the right `send` in the daemon's access rules",
                       walk.denied, is_one ? "value that matches" : "values that match", pattern,
                       is_one ? "was" : "were", is_one ? "its name" : "their names");
}
