#include "client/cli/top/view.h"

#include <stdio.h>
#include <stdlib.h>

const struct key top_keys[TOP_KEYS + 1] = {
    [TOP_ID] = {"id", KEY_NUMBER, false},       [TOP_NAME] = {"name", KEY_TEXT, false},
    [TOP_STATE] = {"state", KEY_TEXT, false},   [TOP_MESSAGES] = {"messages", KEY_NUMBER, false},
    [TOP_IN] = {"in", KEY_NUMBER, false},       [TOP_OUT] = {"out", KEY_NUMBER, false},
    [TOP_CPU] = {"cpu", KEY_NUMBER, false},     [TOP_QUEUED] = {"queued", KEY_NUMBER, false},
    [TOP_MEMORY] = {"memory", KEY_SIZE, false}, [TOP_KIND] = {"kind", KEY_TEXT, false},
    [TOP_PID] = {"pid", KEY_NUMBER, false},
};

struct cell top_cell(const struct top_sample *sample, const struct top_row *row, unsigned key) {
    static const char *const kinds[] = {
        [TOP_ISOLATE] = "isolate", [TOP_CLIENT] = "client", [TOP_QUEUE] = "queue"};
    const struct cell nil = {0};
    if (top_is_in_tenths(key) && !sample->has_rates)
        return nil;
    switch (key) {
    case TOP_ID:
        return top_row_shows_id(row) ? cell_number(row->id) : nil;
    case TOP_NAME:
        return *top_text(sample, row->name) ? cell_text(top_text(sample, row->name)) : nil;
    case TOP_STATE:
        return cell_text(row->kind == TOP_CLIENT ? "client" : top_text(sample, row->state));
    case TOP_MESSAGES:
        return cell_number((uint64_t)row->in_rate + row->out_rate);
    case TOP_IN:
        return cell_number(row->in_rate);
    case TOP_OUT:
        return cell_number(row->out_rate);
    case TOP_CPU:
        return row->kind == TOP_ISOLATE ? cell_number(row->cpu_rate) : nil;
    case TOP_QUEUED:
        return cell_number(row->queued);
    case TOP_MEMORY:
        return row->kind == TOP_ISOLATE ? cell_number(row->memory) : nil;
    case TOP_KIND:
        return cell_text(kinds[row->kind]);
    default:
        return row->kind == TOP_CLIENT ? cell_number(row->pid) : nil;
    }
}

int top_filter_add(struct filter *filter, const char *text, size_t size, struct fault *fault) {
    const char *word;
    size_t word_size = clause_key(text, size, &word);
    char in_name[sizeof "name=**" + CLAUSE_VALUE_LIMIT];
    if (strcspn(text, "=!<>") >= size && word_size <= CLAUSE_VALUE_LIMIT) {
        size = (size_t)snprintf(in_name, sizeof in_name, "name=*%.*s*", (int)word_size, word);
        text = in_name;
    }
    int error = filter_add(filter, top_keys, text, size, fault);
    if (error)
        return error;
    struct clause *clause = &filter->clauses[filter->count - 1];
    if (top_is_in_tenths(clause->key))
        clause->number = clause->number < UINT64_MAX / 10 ? clause->number * 10 : UINT64_MAX;
    return 0;
}

/* A copy of everything that the sort compares, so that sorting stays in the CPU cache. */
struct view_entry {
    struct cell value;
    uint64_t id;
    uint32_t activity, index;
};

/* Scores a row for breaking ties, so that an isolate that spins or is stuck comes above idle isolates. */
static uint32_t activity_of(const struct top_sample *sample, const struct top_row *row) {
    bool is_idle = row->kind == TOP_CLIENT || strcmp(top_text(sample, row->state), "idle") == 0;
    uint64_t sum = (uint64_t)row->cpu_rate * 1000 + row->in_rate + row->out_rate + row->queued + !is_idle;
    return sum < UINT32_MAX ? (uint32_t)sum : UINT32_MAX;
}

static int compare_entries(const void *left_entry, const void *right_entry, void *descending) {
    const struct view_entry *left = left_entry, *right = right_entry;
    int order = cell_compare(left->value, right->value, *(bool *)descending);
    if (order || left->activity != right->activity)
        return order ? order : left->activity > right->activity ? -1 : 1;
    return (left->id > right->id) - (left->id < right->id);
}

static bool passes_filter(const struct top_view *view, const struct top_row *row) {
    for (size_t index = 0; index < view->filter.count; index++) {
        const struct clause *clause = &view->filter.clauses[index];
        if (clause_matches(clause, top_cell(view->sample, row, clause->key)) == clause->is_negated)
            return false;
    }
    return true;
}

int top_view_rebuild(struct cli *cli, struct top_view *view) {
    const struct top_sample *sample = view->sample;
    view->entries.size = 0;
    for (size_t index = 0; index < top_row_count(sample); index++) {
        const struct top_row *row = &top_rows(sample)[index];
        if (!passes_filter(view, row))
            continue;
        struct view_entry entry = {top_cell(sample, row, view->order.key), row->id, activity_of(sample, row),
                                   (uint32_t)index};
        buffer_append(&view->entries, &entry, sizeof entry);
    }
    if (view->entries.size)
        qsort_r(view->entries.data, top_view_count(view), sizeof(struct view_entry), compare_entries,
                &view->order.descending);
    return view->entries.failed ? cli_fail_no_memory(cli) : 0;
}

size_t top_view_count(const struct top_view *view) {
    return view->entries.size / sizeof(struct view_entry);
}

const struct top_row *top_view_row(const struct top_view *view, size_t index) {
    return &top_rows(view->sample)[((const struct view_entry *)(void *)view->entries.data)[index].index];
}
