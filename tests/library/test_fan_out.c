/* The daemon gives all its subscribing processes one shared message for a small post. Each delivery must
 * still keep its place in the order, and end by itself. */
#include "tests/library/library_tests.h"

#include <inttypes.h>

/* Sizes of values: inside the shared message, in a payload that it points to, and too large for it. */
enum { SMALL = 20, MEDIUM = 900, LARGE = 2000 };

static iso_client *publisher;

static void post_number(const char *name, uint64_t number, size_t size, unsigned flags, iso_port bounce) {
    static uint8_t *blobs[LARGE + 1];
    uint8_t *blob = blobs[size] = blobs[size] ? blobs[size] : new_blob(size);
    blob_set_number(blob, number);
    require(!iso_post_with(publisher, iso_named(name), blob, size, flags | ISO_MORE, ISO_DEFAULT, bounce));
}

static iso_message *take(iso_client *client, const char *name, uint64_t number) {
    iso_message *message;
    require(!iso_receive(client, LONG_WAIT_MS, &message));
    require(blob_number(message) == number && strcmp(iso_message_name(message), name) == 0);
    require(!iso_message_missed(message));
    return message;
}

static iso_port subscribe(iso_client *client, const char *pattern) {
    iso_port port = new_port(client, NULL);
    assert_ok(client, iso_subscribe(client, pattern, port));
    return port;
}

/* A connection's first post is never shared, so this uses it up. */
static iso_client *new_subscriber(const char *first_name, iso_port *port) {
    iso_client *client = new_client();
    *port = subscribe(client, "site.*");
    assert_ok(client, iso_subscribe(client, first_name, *port));
    post_number(first_name, 0, SMALL, ISO_CONFIRM, 0);
    iso_message_free(take(client, first_name, 0));
    assert_nothing_came(client);
    return client;
}

static void assert_bounce(iso_port port, const char *part) {
    const char *json = json_of(next_message(publisher));
    assert_contains(json, text_of("%" PRIu64, port));
    assert_contains(json, part);
}

START_TEST(each_subscriber_ends_its_own_delivery) {
    publisher = new_client();
    iso_port ports[5];
    iso_client *finisher = new_subscriber("a", &ports[0]), *failer = new_subscriber("b", &ports[1]),
               *closer = new_subscriber("c", &ports[2]), *leaver = new_subscriber("d", &ports[3]),
               *keeper = new_subscriber("e", &ports[4]);
    uint64_t finished = status_number(publisher, "finished");
    post_number("site.hall", 1, _i ? MEDIUM : SMALL, ISO_PUBLISH | ISO_CONFIRM, new_port(publisher, NULL));
    wait_until(count_queued(publisher) == 0);

    iso_message_free(take(finisher, "site.hall", 1));
    iso_message_fail(keep_message(take(failer, "site.hall", 1)), "no");
    assert_bounce(ports[1], "\"reason\":\"failed\",\"message\":");
    assert_ok(closer, iso_close(closer, ports[2]));
    assert_bounce(ports[2], "\"reason\":\"closed\",\"delivered\":false,\"message\":");
    keep_message(take(leaver, "site.hall", 1));
    drop_client(leaver);
    assert_bounce(ports[3], "\"reason\":\"closed\",\"message\":");
    iso_message_free(take(keeper, "site.hall", 1));

    wait_until(status_number(publisher, "finished") >= finished + 3); /* the publish itself is one */
    ck_assert_uint_eq(status_number(publisher, "finished"), finished + 3);
    ck_assert_uint_eq(status_number(publisher, "dead_letters"), 3);
}
END_TEST

/* The names have each size of header, and the last is not a topic's. */
static const char *name_for(unsigned number, unsigned run) {
    static const char *const names[] = {"site.a", "site.12345678901234567890123456", "other.b",
                                        "site.123456789012345678901234567", "direct"};
    return names[number / run % COUNT(names)];
}

/* A long run outgrows the socket while the subscriber does not read. */
START_TEST(publishes_and_posts_keep_their_order_across_names_ports_and_sizes) {
    enum { POSTS = 6000 };
    unsigned run = _i ? POSTS / 5 : 3;
    publisher = new_client();
    iso_port site;
    iso_client *client = new_subscriber("a", &site);
    iso_port other = subscribe(client, "other.*"), direct = new_port(client, "direct");
    for (unsigned number = 0; number < POSTS; number++) {
        const char *name = name_for(number, run);
        size_t size = number % 2000 == 1999 ? LARGE : number % 2 ? MEDIUM : SMALL;
        post_number(name, number, size, *name == 'd' ? 0 : ISO_PUBLISH, 0);
    }
    assert_ok(publisher, iso_flush(publisher, ISO_DEFAULT));
    for (unsigned number = 0; number < POSTS; number++) {
        const char *name = name_for(number, run);
        iso_message *message = take(client, name, number);
        require(iso_message_port(message) == (*name == 's' ? site : *name == 'o' ? other : direct));
        iso_message_free(message);
    }
    assert_nothing_came(client);
    ck_assert_uint_eq(count_queued(publisher), 0);
    ck_assert_uint_eq(count_written(publisher), 1 + POSTS);
}
END_TEST

START_TEST(each_delivery_names_its_own_publisher) {
    enum { POSTS = 100 };
    publisher = new_client();
    iso_client *publishers[] = {publisher, new_client()}, *client = new_subscriber("a", &(iso_port){0});
    freeze_daemon(); /* so that it reads from both before it writes to the subscriber */
    for (unsigned number = 0; number < POSTS; number++)
        require(
            !iso_post_json(publishers[number % 2], iso_named("site.a"), number % 2 ? "1" : "0", ISO_PUBLISH));
    thaw_daemon();
    for (unsigned number = 0; number < POSTS; number++) {
        const iso_message *message = next_message(client);
        require(iso_message_sender(message).id == iso_connection(publishers[*json_of(message) - '0'])->id);
    }
}
END_TEST

TCase *fan_out_tests(void) {
    TCase *tests = tcase_create("fan-out");
    tcase_add_loop_test(tests, each_subscriber_ends_its_own_delivery, 0, 2);
    tcase_add_loop_test(tests, publishes_and_posts_keep_their_order_across_names_ports_and_sizes, 0, 2);
    tcase_add_test(tests, each_delivery_names_its_own_publisher);
    return tests;
}
