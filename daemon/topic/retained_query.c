/* A search goes in steps. A page ends with the first step that has found a row, so that a search holds no
 * rows between its steps, unless it waits for the backlog. It never ends at a name that the caller may not
 * see. */
#include "daemon/topic/retained_query.h"

#include "daemon/topic/fan_out.h"
#include "daemon/topic/retained.h"
#include "proto/glob_match.h"
#include "proto/writer.h"

#include <stdlib.h>
#include <sys/param.h>

enum { NAMES_PER_STEP = 2048, PAGE_SIZE_LIMIT = 256 << 10 };

struct name_copy {
    uint8_t size;
    char text[NAME_LIMIT];
};

struct page {
    struct buffer rows;
    size_t row_count;
    bool has_more;
    uint64_t last_serial; /* the exchange's, when the page was filled */
};

struct search {
    struct task task;
    struct request *request; /* retained */
    char pattern[NAME_LIMIT + 1];
    struct name_copy last_seen, last_shown;
    bool clears, is_for_node;
    size_t page_size;
    uint64_t cleared, denied;
    struct page page;
};

static void copy_name(struct name_copy *to, const char *text, size_t size) {
    to->size = (uint8_t)size;
    memcpy(to->text, text, size);
}

/* The value stays encoded, since the page would otherwise nest deeper than a message may. */
static void add_row(struct page *page, const struct retained *retained, bool has_serial) {
    const struct message *message = retained->message;
    struct value value = message_value(message);
    write_map(&page->rows, 3 + has_serial);
    write_text(&page->rows, "name");
    write_str(&page->rows, message_name(message), message->name_size);
    write_text(&page->rows, "published_ms");
    write_uint(&page->rows, message->published_ms);
    write_text(&page->rows, "encoded");
    write_bin(&page->rows, value.data, value.size);
    if (has_serial) {
        write_text(&page->rows, "serial");
        write_uint(&page->rows, retained->serial);
    }
    page->row_count++;
}

/* Returns false, having done nothing, if the value has to wait for the next page. */
static bool visit(struct search *search, struct retained *retained, struct page *page) {
    struct actor *caller = search->request->owner;
    const struct message *message = retained->message;
    const char *name = message_name(message);
    size_t size = message->name_size;
    if (!glob_match(search->pattern, name, size, GLOB_STAR_MATCHES_ALL))
        return true;
    bool may_read = actor_has_right(caller, TOPIC_READ, name, size);
    bool clears = search->clears && actor_has_right(caller, TOPIC_WRITE, name, size);
    if (may_read && page->row_count && page->rows.size + message_cost(message) > search->page_size)
        return false;
    if (may_read)
        copy_name(&search->last_shown, name, size);
    if (may_read && search->clears && !clears)
        search->denied++;
    else if (may_read)
        add_row(page, retained, search->is_for_node);
    if (clears && !page->rows.failed) {
        retained_clear(caller->broker->exchange, retained);
        search->cleared++;
    }
    return true;
}

static void fill_page(struct search *search, struct page *page) {
    struct actor *caller = search->request->owner;
    struct exchange *exchange = caller->broker->exchange;
    lock_scope(exchange_lock(exchange));
    lock_acquire(&caller->lock);
    struct retained *at =
        retained_first_candidate(exchange, search->pattern, search->last_seen.text, search->last_seen.size);
    unsigned count = 0;
    for (struct retained *next; at && count < NAMES_PER_STEP; at = next, count++) {
        next = retained_next_candidate(at, search->pattern);
        copy_name(&search->last_seen, at->node.name, at->node.name_size);
        if (!visit(search, at, page))
            break;
    }
    lock_release(&caller->lock);
    page->has_more = at != NULL;
    page->last_serial = exchange->last_serial;
    turn_add_work(count + page->rows.size / 512);
}

static void answer(const struct search *search, const struct page *page) {
    scoped_buffer out = {0};
    write_map(&out, search->clears ? 4 : 2);
    write_text(&out, "rows");
    write_array(&out, page->row_count);
    buffer_append(&out, page->rows.data, page->rows.size);
    write_text(&out, "next");
    if (page->has_more)
        write_str(&out, search->last_shown.text, search->last_shown.size);
    else
        write_nil(&out);
    if (search->clears) {
        write_text(&out, "cleared");
        write_uint(&out, search->cleared);
        write_text(&out, "denied");
        write_uint(&out, search->denied);
    }
    struct fault fault;
    if ((out.failed || page->rows.failed) && fault_no_memory(&fault))
        request_end_with_fault(search->request, &fault);
    else
        request_end_with_copy(search->request, value_of_buffer(&out));
}

static bool waits_for_backlog(const struct search *search) {
    struct exchange *exchange = search->request->owner->broker->exchange;
    if (!search->is_for_node || !search->page.row_count)
        return false;
    lock_scope(exchange_lock(exchange));
    return !backlog_has_passed(exchange, search->page.last_serial);
}

static void run_step(struct task *task) {
    struct search *search = container_of(task, struct search, task);
    struct actor *caller = search->request->owner;
    struct page *page = &search->page;
    bool is_wanted = !request_has_ended(search->request);
    if (is_wanted && !page->row_count)
        fill_page(search, page);
    if (is_wanted && ((page->has_more && !page->row_count) || waits_for_backlog(search))) {
        scheduler_submit_bulk(&caller->broker->scheduler, task, caller->identity.id);
        return;
    }
    answer(search, page);
    buffer_deinit(&page->rows);
    account_refund(caller->account, sizeof *search);
    request_release(search->request);
    free(search);
}

int retained_query_begin(struct actor *caller, const struct retained_query *query, struct request **out,
                         struct fault *fault) {
    int error = name_check_pattern(query->pattern, query->pattern_size, fault);
    if (error || (query->after_size && (error = name_check(query->after, query->after_size, fault))) ||
        (error = account_check(caller->account, sizeof(struct search), fault)))
        return error;
    struct search *search = calloc(1, sizeof *search);
    if (!search)
        return fault_no_memory(fault);
    memcpy(search->pattern, query->pattern, query->pattern_size);
    if (query->clears && !query->after_size) {
        lock_scope(exchange_lock(caller->broker->exchange));
        error = retained_clear_unread(caller, search->pattern, fault);
    }
    if (error || (error = request_begin_work(caller, NEVER, out, fault))) {
        free(search);
        return error;
    }
    search->task = (struct task){.run = run_step, .id = caller->broker->exchange->actor.identity.id};
    search->request = request_retain(*out);
    search->clears = query->clears;
    search->is_for_node = query->is_for_node;
    search->page_size = (size_t)MIN(PAGE_SIZE_LIMIT, caller->broker->limits.mailbox_size / 4);
    if (query->wants_one_row)
        search->page_size = 0;
    else if (query->page_size)
        search->page_size = MIN(search->page_size, query->page_size);
    if (query->after_size)
        copy_name(&search->last_seen, query->after, query->after_size);
    account_charge(caller->account, sizeof *search);
    run_step(&search->task);
    return 0;
}
