/* Publishing, patterns and retained values. */
#include "tests/library/library_tests.h"

#include <time.h>

static iso_port new_subscriber(iso_client *client, const char *pattern) {
    iso_port port = new_port(client, NULL);
    assert_ok(client, iso_subscribe(client, pattern, port));
    return port;
}

static void publish(iso_client *client, const char *name, const char *json, unsigned flags) {
    assert_ok(client, iso_post_json(client, iso_named(name), json, flags | ISO_CONFIRM));
}

static const iso_message *expect(iso_client *client, const char *name, const char *json, bool is_retained) {
    const iso_message *message = next_message(client);
    ck_assert_pstr_eq(iso_message_name(message), name);
    assert_json(message, json);
    ck_assert_int_eq(iso_message_is_retained(message), is_retained);
    ck_assert_int_eq(iso_message_published_ms(message) != 0, is_retained);
    return message;
}

static uint64_t unix_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

enum { NAME_SIZE = 32, BLOB_SIZE = 100 };

/* The names sort as their numbers do, and each `site.N.*` has ten of them. */
static const char *name_for(unsigned number, char name[NAME_SIZE]) {
    snprintf(name, NAME_SIZE, "site.%05u.%u", number / 10, number % 10);
    return name;
}

static void retain_many(iso_client *client, unsigned count) {
    uint8_t *blob = new_blob(BLOB_SIZE);
    char name[NAME_SIZE];
    for (unsigned number = 0; number < count; number++) {
        blob_set_number(blob, number);
        require(!iso_post(client, iso_named(name_for(number, name)), blob, BLOB_SIZE, ISO_RETAIN | ISO_MORE));
    }
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
}

/* A visitor that requires the values of retain_many, in order. `context` counts them. */
static int require_next_value(const iso_message *value, void *context) {
    unsigned *count = context;
    char name[NAME_SIZE];
    require(iso_message_is_retained(value) && iso_message_published_ms(value) && !iso_message_missed(value));
    require(blob_number(value) == *count && strcmp(iso_message_name(value), name_for(*count, name)) == 0);
    ++*count;
    return 0;
}

START_TEST(a_publish_needs_no_subscriber_and_reaches_a_port_once) {
    iso_client *client = new_client();
    publish(client, "site.hall", "1", ISO_PUBLISH);
    iso_port port = new_subscriber(client, "site.*");
    assert_ok(client, iso_subscribe_with(client, "*.hall", port, ISO_REPORT_MISSES));
    assert_fails(client, iso_subscribe(client, "site.*", port), ISO_E_EXISTS, "site.*");
    publish(client, "site.hall", "2", ISO_PUBLISH);
    assert_ok(client, iso_post_with(client, iso_named("site.yard"), BYTES("\x03"), ISO_PUBLISH | ISO_OPTIONAL,
                                    LONG_WAIT_MS, port));
    ck_assert_ptr_null(iso_message_queue(expect(client, "site.hall", "2", false)));
    expect(client, "site.yard", "3", false);
    assert_fails(client, iso_post(client, iso_named("site.hall"), NIL, ISO_CONFIRM), ISO_E_NOT_FOUND,
                 "publish");

    assert_ok(client, iso_leave(client, "site.*", port));
    publish(client, "site.yard", "4", ISO_PUBLISH);
    publish(client, "site.hall", "5", ISO_PUBLISH);
    expect(client, "site.hall", "5", false);
    assert_ok(client, iso_unregister(client, "*.hall"));
    publish(client, "site.hall", "6", ISO_PUBLISH);
    assert_nothing_came(client);
}
END_TEST

START_TEST(only_a_post_to_a_topics_name_can_be_published) {
    iso_client *client = new_client();
    iso_port port = new_port(client, "single");
    assert_fails(client, iso_post(client, iso_named("single"), NIL, ISO_PUBLISH | ISO_OPTIONAL | ISO_CONFIRM),
                 ISO_E_INVALID, "not a topic");
    assert_ok(client, iso_post(client, iso_to(port), NIL, ISO_RETAIN));
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_INVALID, "a name");
    assert_fails(client, iso_call_start(client, iso_named("a"), NIL, ISO_PUBLISH, 0, &(iso_ticket){0}),
                 ISO_E_INVALID, "flags");
}
END_TEST

START_TEST(a_late_subscriber_gets_the_last_retained_value_with_its_time) {
    iso_client *client = new_client();
    publish(client, "door", "1", ISO_RETAIN);
    uint64_t before = unix_ms();
    publish(client, "door", "2", ISO_RETAIN | ISO_PUBLISH);
    uint64_t after = unix_ms();
    publish(client, "door", "3", ISO_PUBLISH);
    iso_port port = new_subscriber(client, "door");
    expect(client, "door", "2", true);
    assert_ok(client, iso_leave(client, "door", port));
    assert_ok(client, iso_subscribe(client, "door", port)); /* this delivery has the same envelope */
    uint64_t published_ms = iso_message_published_ms(expect(client, "door", "2", true));
    ck_assert(before <= published_ms && published_ms <= after);
    publish(client, "door", "4", ISO_RETAIN);
    expect(client, "door", "4", false);
}
END_TEST

START_TEST(patterns_are_restored_and_their_values_follow_the_news_of_the_gap) {
    iso_client *client = new_reconnecting_client();
    iso_port port = new_subscriber(client, "site.*");
    assert_ok(client, iso_subscribe(client, "left.*", port));
    assert_ok(client, iso_subscribe(client, "door", port));
    assert_ok(client, iso_leave(client, "left.*", port));
    kill_daemon();
    start_daemon(NULL);
    iso_client *publisher = new_client();
    publish(publisher, "site.hall", "1", ISO_RETAIN);
    publish(publisher, "left.hall", "2", ISO_RETAIN);
    publish(publisher, "door", "3", ISO_RETAIN);

    const iso_gap *gap = iso_message_gap(next_message(client));
    ck_assert(gap && !gap->lost_name_count);
    ck_assert_uint_eq(iso_message_port(expect(client, "site.hall", "1", true)), iso_gap_port(gap, port));
    expect(client, "door", "3", true);
    publish(publisher, "site.yard", "4", ISO_PUBLISH);
    expect(client, "site.yard", "4", false);
}
END_TEST

START_TEST(a_captured_job_has_the_published_name_and_tells_its_queue) {
    iso_client *client = new_client();
    const char *params = "{\"name\": \"upload\", \"capture\": [\"site.*\"]}";
    assert_ok(client, iso_request_json(client, "queue_create", params, ISO_DEFAULT, NULL));
    publish(client, "site.hall", "1", ISO_RETAIN);
    assert_ok(client, iso_post_json(client, iso_named("upload"), "2", ISO_CONFIRM));
    assert_ok(client, iso_join_pool(client, "upload", new_port(client, NULL), 2));
    ck_assert_pstr_eq(iso_message_queue(expect(client, "site.hall", "1", false)), "upload");
    ck_assert_pstr_eq(iso_message_queue(expect(client, "upload", "2", false)), "upload");
}
END_TEST

static int stop_at_once(const iso_message *value, void *context) {
    assert_ok(context, iso_request(context, "status", NULL, 0, ISO_DEFAULT, NULL));
    ck_assert_str_eq(iso_message_name(value), "site.00000.0");
    return 7;
}

START_TEST(retained_values_are_read_and_cleared_across_pages) {
    enum { VALUES = 1000 };
    start_daemon("mailbox_size=64KiB", "message_size=16KiB", NULL);
    iso_client *client = new_client();
    retain_many(client, VALUES);
    publish(client, "other", "1", ISO_RETAIN);
    unsigned read = 0, visited = 0;
    uint64_t cleared;
    assert_ok(client, iso_read_retained(client, "site.*", require_next_value, &read));
    ck_assert_int_eq(iso_read_retained(client, "site.*", stop_at_once, client), 7);
    assert_ok(client, iso_clear_retained(client, "site.*", require_next_value, &visited, &cleared));
    ck_assert(read == VALUES && visited == VALUES && cleared == VALUES);
    assert_ok(client, iso_read_retained(client, "site.*", stop_at_once, client));
    assert_ok(client, iso_clear_retained(client, "*", NULL, NULL, &cleared));
    ck_assert_uint_eq(cleared, 1);
    assert_fails(client, iso_read_retained(client, "a b", stop_at_once, client), ISO_E_INVALID,
                 "white space");
    assert_fails(client, iso_clear_retained(client, NULL, NULL, NULL, NULL), ISO_E_INVALID, "name");
}
END_TEST

enum { SMALL_MAILBOX = 256 * KIB };

static void start_small_daemon(void) {
    setenv("ISOPORT_TRANSPORT", "socket", true); /* a ring would hold more than the mailbox */
    start_daemon("mailbox_size=256KiB", "message_size=16KiB", NULL);
}

/* The socket's buffer and the daemon's output come on top of what the library reads ahead. */
static void assert_snapshot_waits_and_comes_whole(iso_client *client, unsigned count) {
    uint64_t written = count_written(new_client());
    ck_assert_uint_lt(written * BLOB_SIZE, 4 * SMALL_MAILBOX);
    for (unsigned received = 0; received < count;) {
        iso_message *message;
        assert_ok(client, iso_receive(client, LONG_WAIT_MS, &message));
        require_next_value(message, &received);
        iso_message_free(message);
    }
    assert_nothing_came(client);
}

/* Each pattern has ten values, so a mailbox holds the snapshots of only a few of them. */
static void subscribe_to_each_group(iso_client *client, iso_port port, unsigned count) {
    for (unsigned group = 0; group < count / 10; group++) {
        char pattern[NAME_SIZE];
        snprintf(pattern, sizeof pattern, "site.%05u.*", group);
        assert_ok(client, iso_subscribe(client, pattern, port));
    }
}

enum { MANY_VALUES = 100000 };

START_TEST(a_large_snapshot_does_not_pile_up_in_a_client_that_goes_on_subscribing) {
    start_small_daemon();
    iso_client *client = new_client();
    retain_many(client, MANY_VALUES);
    subscribe_to_each_group(client, new_subscriber(client, "site.*"), MANY_VALUES / 10);
    assert_snapshot_waits_and_comes_whole(client, MANY_VALUES);
}
END_TEST

START_TEST(snapshots_do_not_pile_up_in_a_client_that_restores_many_patterns) {
    start_small_daemon();
    iso_client *client = new_reconnecting_client();
    subscribe_to_each_group(client, new_port(client, NULL), MANY_VALUES);
    kill_daemon();
    start_small_daemon();
    retain_many(new_client(), MANY_VALUES);
    ck_assert(iso_message_gap(next_message(client)));
    assert_snapshot_waits_and_comes_whole(client, MANY_VALUES);
}
END_TEST

TCase *topic_scale_tests(void) {
    TCase *tests = tcase_create("topics at scale");
    tcase_set_tags(tests, "scale");
    tcase_add_test(tests, a_large_snapshot_does_not_pile_up_in_a_client_that_goes_on_subscribing);
    tcase_add_test(tests, snapshots_do_not_pile_up_in_a_client_that_restores_many_patterns);
    return tests;
}

TCase *topic_tests(void) {
    TCase *tests = tcase_create("topics");
    tcase_add_test(tests, a_publish_needs_no_subscriber_and_reaches_a_port_once);
    tcase_add_test(tests, only_a_post_to_a_topics_name_can_be_published);
    tcase_add_test(tests, a_late_subscriber_gets_the_last_retained_value_with_its_time);
    tcase_add_test(tests, patterns_are_restored_and_their_values_follow_the_news_of_the_gap);
    tcase_add_test(tests, a_captured_job_has_the_published_name_and_tells_its_queue);
    tcase_add_test(tests, retained_values_are_read_and_cleared_across_pages);
    return tests;
}
