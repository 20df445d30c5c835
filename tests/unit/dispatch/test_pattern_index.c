/* The index of patterns, against the plain matcher. */
#include "daemon/topic/pattern_index.h"
#include "proto/glob_match.h"
#include "tests/unit/dispatch/cases.h"

enum { PATTERN_COUNT = 300, LONGEST = 9 };

struct item {
    struct pattern_entry entry;
    char pattern[NAME_LIMIT + 1];
    bool is_in_index;
    unsigned visits;
};

static struct pattern_index patterns;

static void count_visit(struct pattern_entry *entry, void *context) {
    container_of(entry, struct item, entry)->visits++;
    ++*(size_t *)context;
}

static size_t search(const char *name) {
    size_t count = 0;
    pattern_index_search(&patterns, name, strlen(name), count_visit, &count);
    return count;
}

/* A small alphabet makes patterns share their nodes, and match in many ways. */
static void fill_randomly(char *out, const char *alphabet) {
    size_t size = 1 + random_below(LONGEST);
    for (size_t index = 0; index < size; index++)
        out[index] = alphabet[random_below((unsigned)strlen(alphabet))];
    out[size] = '\0';
}

static void add_or_remove(struct item *item) {
    if (item->is_in_index) {
        pattern_index_remove(&patterns, &item->entry);
    } else {
        fill_randomly(item->pattern, "aab.\xc3**");
        require(!pattern_index_add(&patterns, &item->entry, item->pattern, random_below(3), &fault));
    }
    item->is_in_index = !item->is_in_index;
}

START_TEST(a_search_finds_once_each_pattern_that_the_plain_matcher_accepts) {
    enum { ROUNDS = 2000 };
    static struct item items[PATTERN_COUNT];
    size_t matches = 0;
    use_seed(_i);
    for (int round = 0; round < ROUNDS; round++) {
        char name[LONGEST + 1];
        add_or_remove(&items[random_below(PATTERN_COUNT)]);
        fill_randomly(name, "aaabb.\xc3");
        matches += search(name);
        for (struct item *item = items; item < items + PATTERN_COUNT; item++) {
            bool expected =
                item->is_in_index && glob_match(item->pattern, name, strlen(name), GLOB_STAR_MATCHES_ALL);
            if (item->visits != expected)
                fail_at(__FILE__, __LINE__, "\"%s\" was found %u times for \"%s\"", item->pattern,
                        item->visits, name);
            item->visits = 0;
        }
    }
    ck_assert_uint_gt(matches, ROUNDS);
    for (struct item *item = items; item < items + PATTERN_COUNT; item++)
        if (item->is_in_index)
            add_or_remove(item);
    ck_assert(!pattern_index_count(&patterns) && !patterns.children.count && !patterns.root.star);
    ck_assert_uint_eq(patterns.star_owners.count, 0);
}
END_TEST

/* A search that tried every way to place the stars would run into the test's time limit. */
START_TEST(many_stars_do_not_take_exponential_time) {
    static struct item item;
    char name[NAME_LIMIT + 1] = "";
    for (size_t at = 0; at < NAME_LIMIT; at++) {
        item.pattern[at] = at == NAME_LIMIT - 1 ? 'b' : "a*"[at % 2];
        name[at] = 'a';
    }
    require(!pattern_index_add(&patterns, &item.entry, item.pattern, NO_STAR_LIMIT, &fault));
    ck_assert_uint_eq(search(name), 0);
    name[NAME_LIMIT - 1] = 'b';
    ck_assert_uint_eq(search(name), 1);
    pattern_index_remove(&patterns, &item.entry);
}
END_TEST

TCase *pattern_index_tests(void) {
    TCase *tests = tcase_create("pattern_index");
    tcase_add_seeded_test(tests, a_search_finds_once_each_pattern_that_the_plain_matcher_accepts);
    tcase_add_test(tests, many_stars_do_not_take_exponential_time);
    return tests;
}
