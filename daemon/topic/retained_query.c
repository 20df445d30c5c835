/* A search goes in steps. A page ends with the first step that has found a row, so that a search holds no
 * rows between its steps, unless it waits for the backlog. It never ends at a name that the caller may not
 * see. */
#include "daemon/topic/retained_query.h"

#include "daemon/topic/fan_out.h"
#include "daemon/topic/retained_saving.h"
#include "proto/glob_match.h"
#include "proto/writer.h"

#include <stdlib.h>
#include <sys/param.h>

enum { NAMES_PER_STEP = 2048, PAGE_SIZE_LIMIT = 256 << 10, PAGE_OVERHEAD = 512 };

struct name_copy {
    uint8_t size;
    char text[NAME_LIMIT];
};

struct page {
    struct buffer rows;
    size_t row_count;
    bool has_more;
    struct fault failure; /* its code is 0 while there is none */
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

static bool fits_callers_quota(const struct search *search, const struct message *value) {
    struct account *account = search->request->owner->account;
    return !account_is_quota(account) ||
           account_has_room_quietly(account, message_cost(value) + PAGE_OVERHEAD);
}

/* Returns false, having done nothing, if the value has to wait for the next page, or fails this one. A value
 * that does not fit the caller's quota can still be cleared, since that is how a user makes room. */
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
    bool has_room = page->row_count || fits_callers_quota(search, message);
    if (may_read && !has_room && !search->clears) {
        fault_format(
            &page->failure, ISO_E_LIMIT,
            "the retained value of \"%.*s\" takes %zu bytes, more than the limit user_memory has left "
            "for this client",
            (int)size, name, message_cost(message));
        return false;
    }
    if (may_read)
        copy_name(&search->last_shown, name, size);
    if (may_read && search->clears && !clears)
        search->denied++;
    else if (may_read && has_room)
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
    page->has_more = at && !page->failure.code;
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
    struct fault fault = page->failure;
    if (fault.code || ((out.failed || page->rows.failed) && fault_no_memory(&fault)))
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

/* A page always has its first row, so a size of 0 gives one. */
static size_t choose_page_size(const struct actor *caller, const struct retained_query *query) {
    if (query->wants_one_row)
        return 0;
    uint64_t room = MIN(caller->broker->limits.mailbox_size, account_limit(caller->account));
    return (size_t)MIN(MIN(PAGE_SIZE_LIMIT, room / 4), query->page_size ? query->page_size : SIZE_MAX);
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
    search->page_size = choose_page_size(caller, query);
    if (query->after_size)
        copy_name(&search->last_seen, query->after, query->after_size);
    account_charge(caller->account, sizeof *search);
    run_step(&search->task);
    return 0;
}

bool retained_is_readable(struct actor *caller, const char *text, size_t size) {
    lock_acquire(exchange_lock(caller->broker->exchange));
    bool exists = retained_find(caller->broker->exchange, text, size) != NULL;
    lock_release(exchange_lock(caller->broker->exchange));
    lock_scope(&caller->lock);
    return exists && actor_has_right(caller, TOPIC_READ, text, size);
}
