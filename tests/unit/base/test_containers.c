/* The hash table, the priority queue and the list. */
#include "daemon/base/pqueue.h"
#include "daemon/base/table.h"
#include "proto/list.h"
#include "tests/unit/base/cases.h"

#include <stdlib.h>

enum { MANY = 5000 };

struct item {
    int number; /* first, so that a loop which forgot the offset of a link would fail */
    struct list link;
    struct table_entry entry;
};

START_TEST(a_walk_meets_each_lasting_entry_once_while_the_table_grows_and_shrinks) {
    static struct table_entry lasting[100], passing[MANY];
    unsigned met[100] = {0};
    struct table table = {0};
    for (size_t index = 0; index < 100; index++)
        table_add(&table, &lasting[index], hash_id(index));
    uint64_t cursor = 0;
    bool is_crowded = false;
    for (struct table_entry *entry; (entry = table_seek(&table, cursor));) {
        cursor = entry->hash + 1;
        if (entry < lasting || entry >= lasting + 100)
            continue;
        met[entry - lasting]++;
        is_crowded = !is_crowded;
        for (size_t index = 0; index < MANY; index++)
            if (is_crowded)
                table_add(&table, &passing[index], hash_id(100 + index));
            else
                table_remove(&table, &passing[index]);
    }
    for (size_t index = 0; index < 100; index++) {
        ck_assert_uint_eq(met[index], 1);
        ck_assert_ptr_eq(table_find(&table, hash_id(index)), &lasting[index]);
        table_remove(&table, &lasting[index]);
    }
    ck_assert_ptr_null(table.buckets);
}
END_TEST

static void check_holds_exactly(struct table *table, struct table_entry *entries, size_t count) {
    size_t met = 0;
    uint64_t last = 0;
    for (struct table_entry *entry = table_seek(table, 0); entry; entry = table_next(table, entry), met++) {
        require(entry->hash >= last && entry < entries + count);
        last = entry->hash;
    }
    require(met == count);
    for (size_t index = 0; index < count; index++)
        require(table_find(table, hash_id(index)) == &entries[index]);
}

START_TEST(a_large_table_is_resized_over_many_changes_and_is_whole_at_each) {
    enum { COUNT = 5000 };
    static struct table_entry entries[COUNT];
    struct table table = {0};
    size_t while_growing = 0, while_shrinking = 0;
    for (size_t count = 1; count <= COUNT; count++) {
        table_add(&table, &entries[count - 1], hash_id(count - 1));
        if (table.old && ++while_growing)
            check_holds_exactly(&table, entries, count);
    }
    for (size_t count = COUNT; count--;) {
        table_remove(&table, &entries[count]);
        if (table.old && ++while_shrinking)
            check_holds_exactly(&table, entries, count);
    }
    ck_assert_uint_ge(while_growing, 4096 / 64);
    ck_assert_uint_ge(while_shrinking, 8192 / 64);
    ck_assert(!table.buckets && !table.old && !table.only_bucket);
}
END_TEST

START_TEST(deadlines_come_by_time_then_by_age_whatever_is_removed) {
    static struct pqueue_node deadlines[MANY];
    struct pqueue heap = {0};
    for (size_t index = 0; index < MANY; index++) {
        pqueue_insert(&heap, &deadlines[index], index * 7919 % 50);
        if (index % 3 == 2)
            pqueue_remove(&heap, index % 2 ? heap.first : &deadlines[index / 2]);
    }
    size_t expected = 0, count = 0;
    for (size_t index = 0; index < MANY; index++)
        expected += deadlines[index].pprev != NULL;
    for (struct pqueue_node *last = NULL, *first; (first = heap.first); last = first, count++) {
        pqueue_remove(&heap, first);
        require(!last || last->key < first->key || (last->key == first->key && last < first));
    }
    ck_assert_uint_eq(count, expected);
    ck_assert_uint_ge(count, MANY * 2 / 3);
}
END_TEST

static size_t released;

static void free_item(struct table_entry *entry) {
    free(container_of(entry, struct item, entry));
    released++;
}

static const size_t table_sizes[] = {0, 3, 1025, MANY}; /* 3 need no array, and 1,025 are in mid-resize */

START_TEST(clearing_a_table_releases_each_entry_and_leaves_it_usable) {
    struct table table = {0};
    for (size_t index = 0; index < table_sizes[_i]; index++) {
        struct item *item = calloc(1, sizeof *item);
        require(item);
        table_add(&table, &item->entry, hash_id(index / 2));
    }
    released = 0;
    table_clear(&table, free_item);
    ck_assert_uint_eq(released, table_sizes[_i]);
    ck_assert_uint_eq(table.count, 0);
    ck_assert_ptr_null(table_seek(&table, 0));

    struct item item;
    table_add(&table, &item.entry, hash_id(1));
    ck_assert_ptr_eq(table_get(&table, hash_id(1), struct item, entry), &item);
}
END_TEST

START_TEST(table_loops_give_all_items_in_hash_order_or_those_with_one_hash) {
    static const uint64_t hashes[] = {UINT64_MAX, 7, 0, 7, UINT64_C(1) << 63, 8, 7, UINT64_MAX};
    struct item items[8];
    struct table table = {0};
    for (int index = 0; index < 8; index++) {
        items[index].number = 1 << index;
        table_add(&table, &items[index].entry, hashes[index]);
    }
    int all = 0, matches = 0;
    uint64_t last_hash = 0;
    table_for_each (item, &table, struct item, entry) {
        ck_assert_uint_ge(item->entry.hash, last_hash);
        last_hash = item->entry.hash;
        all += item->number;
    }
    table_for_each_match (item, &table, 7, struct item, entry)
        matches += item->number;
    ck_assert_int_eq(all, 0xff);
    ck_assert_int_eq(matches, items[1].number + items[3].number + items[6].number);
    ck_assert_ptr_null(table_get(&table, 6, struct item, entry));
    for (int index = 0; index < 8; index++)
        table_remove(&table, &items[index].entry);
}
END_TEST

START_TEST(list_loops_go_either_way_and_let_the_body_free_the_item) {
    DEFINE_LIST(list);
    for (int number = 1; number <= 5; number++) {
        struct item *item = calloc(1, sizeof *item);
        require(item);
        item->number = number;
        list_append(&list, &item->link);
    }
    struct transcript forward = {0}, backward = {0};
    list_for_each (item, &list, struct item, link) {
        transcript_add(&forward, "%d", item->number);
        if (item->number % 2 == 0) {
            list_remove(&item->link);
            free(item);
        }
    }
    list_for_each_reverse (item, &list, struct item, link) {
        transcript_add(&backward, "%d", item->number);
        list_remove(&item->link);
        free(item);
    }
    ck_assert_str_eq(forward.text, "1 2 3 4 5");
    ck_assert_str_eq(backward.text, "5 3 1");
    ck_assert(list_is_empty(&list));
}
END_TEST

START_TEST(an_empty_list_has_no_first_or_last_item) {
    DEFINE_LIST(list);
    ck_assert_ptr_null(list_first(&list, struct item, link));
    ck_assert_ptr_null(list_last(&list, struct item, link));
    list_for_each (item, &list, struct item, link)
        ck_abort_msg("the loop found an item");
    struct item first, last;
    list_append(&list, &last.link);
    list_prepend(&list, &first.link);
    ck_assert_ptr_eq(list_first(&list, struct item, link), &first);
    ck_assert_ptr_eq(list_last(&list, struct item, link), &last);
}
END_TEST

START_TEST(a_headless_list_points_to_its_oldest_item) {
    struct list links[3], *oldest = NULL;
    for (int index = 0; index < 3; index++) {
        list_init(&links[index]);
        headless_list_append(&oldest, &links[index]);
    }
    headless_list_remove(&oldest, &links[1]);
    ck_assert_ptr_eq(oldest, &links[0]);
    headless_list_remove(&oldest, &links[0]);
    ck_assert_ptr_eq(oldest, &links[2]);
    headless_list_remove(&oldest, &links[2]);
    ck_assert_ptr_null(oldest);
}
END_TEST

START_TEST(a_long_run_of_inserts_leaves_little_work_for_the_first_removal) {
    static struct pqueue_node nodes[64000];
    struct pqueue queue = {0};
    for (size_t index = 0; index < 64000; index++)
        pqueue_insert(&queue, &nodes[index], 7);
    size_t children = 0;
    for (const struct pqueue_node *child = queue.first->child; child; child = child->sibling)
        children++;
    ck_assert_uint_le(children, 1000);
    for (size_t index = 0; index < 64000; index++) {
        require(queue.first == &nodes[index]);
        pqueue_remove(&queue, queue.first);
    }
}
END_TEST

TCase *container_tests(void) {
    TCase *tests = tcase_create("containers");
    tcase_add_test(tests, a_walk_meets_each_lasting_entry_once_while_the_table_grows_and_shrinks);
    tcase_add_test(tests, a_large_table_is_resized_over_many_changes_and_is_whole_at_each);
    tcase_add_test(tests, deadlines_come_by_time_then_by_age_whatever_is_removed);
    tcase_add_test(tests, a_long_run_of_inserts_leaves_little_work_for_the_first_removal);
    tcase_add_loop_test(tests, clearing_a_table_releases_each_entry_and_leaves_it_usable, 0,
                        sizeof table_sizes / sizeof *table_sizes);
    tcase_add_test(tests, table_loops_give_all_items_in_hash_order_or_those_with_one_hash);
    tcase_add_test(tests, list_loops_go_either_way_and_let_the_body_free_the_item);
    tcase_add_test(tests, an_empty_list_has_no_first_or_last_item);
    tcase_add_test(tests, a_headless_list_points_to_its_oldest_item);
    return tests;
}
