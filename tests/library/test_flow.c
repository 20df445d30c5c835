/* Senders that are faster than their receivers. */
#include "tests/library/library_tests.h"

#include <inttypes.h>
#include <sys/mman.h>

#define SMALL_MAILBOX "message_size=64KiB", "mailbox_size=256KiB"
enum { MAILBOX_SIZE = 256 * KIB, BLOB_SIZE = 8 * KIB };

/* A sanitizer keeps freed memory, so resident memory says nothing under one. */
void __sanitizer_print_stack_trace(void) __attribute__((weak));

static uint64_t peak_resident_bytes(pid_t process) {
    FILE *file = fopen(text_of("/proc/%d/status", process), "re");
    require(file);
    const char key[] = "VmHWM:";
    char line[256];
    while (fgets(line, sizeof line, file) && strncmp(line, key, strlen(key)) != 0)
        continue;
    fclose(file);
    uint64_t kib = strtoull(line + strlen(key), NULL, 10);
    require(kib > 0);
    return kib * KIB;
}

static void receive_in_order(iso_client *client, uint64_t count, size_t size) {
    for (uint64_t number = 0; number < count; number++) {
        iso_message *message;
        size_t received_size;
        assert_ok(client, iso_receive(client, LONG_WAIT_MS, &message));
        iso_message_data(message, &received_size);
        require(received_size == size && blob_number(message) == number);
        iso_message_free(message);
    }
}

/* Posts numbered blobs until one is refused for room, and gives how many were not. */
static uint64_t fill(iso_client *client, iso_address to) {
    uint8_t *blob = new_blob(BLOB_SIZE);
    for (uint64_t count = 0;; count++) {
        blob_set_number(blob, count);
        int status = iso_post(client, to, blob, BLOB_SIZE, ISO_NOWAIT | ISO_CONFIRM);
        if (status) {
            assert_fails(client, status, ISO_E_FULL, "mailbox_size");
            return count;
        }
    }
}

/* An isolate that never takes a message: unlike a client's, its mailbox drains into no socket. */
static iso_isolate spawn_full_sink(iso_client *client) {
    static const char source[] =
        "local iso = require 'isoport' iso.register('sink', iso.port(function() end))";
    iso_spawn_options options = ISO_SPAWN_OPTIONS_INIT;
    options.source = source;
    options.source_size = strlen(source);
    iso_isolate sink;
    assert_ok(client, iso_spawn(client, "sink.lua", &options, &sink));
    assert_ok(client, iso_pause(client, &sink, 0, NULL));
    assert_ok(client, iso_ping(client, &sink, new_port(client, NULL), NULL, 0, ISO_IMMEDIATE));
    assert_next(client, "null");
    fill(client, iso_named("sink"));
    return sink;
}

enum { STREAM_POSTS = 1000000, STREAM_POST_SIZE = 64, STALL_MS = 2000 };

static void post_the_stream(void *progress) {
    iso_client *client = new_client();
    uint8_t *blob = new_blob(STREAM_POST_SIZE);
    for (uint64_t number = 0; number < STREAM_POSTS; number++) {
        blob_set_number(blob, number);
        assert_ok(client, iso_post(client, iso_named("stream"), blob, STREAM_POST_SIZE, ISO_MORE));
        *(_Atomic uint64_t *)progress = number;
    }
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    require(iso_posts(client)->accepted == STREAM_POSTS);
}

START_TEST(a_million_posts_arrive_in_order_and_in_bounded_memory_though_the_reader_stalls) {
    enum { BOUND = 16 * MIB }; /* a quarter of the stream */
    pid_t daemon = start_daemon("message_size=64KiB", "mailbox_size=1MiB", NULL);
    iso_client *reader = new_client(), *observer = new_client();
    new_port(reader, "stream");
    uint64_t resident_before = peak_resident_bytes(daemon);
    _Atomic uint64_t *progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(progress != MAP_FAILED);
    pid_t writer = start_child(post_the_stream, progress);

    wait_until(status_number(observer, "memory") > MIB);
    usleep(STALL_MS * 1000);
    ck_assert_uint_lt(*progress, BOUND / STREAM_POST_SIZE);
    ck_assert_uint_lt(status_number(observer, "memory"), BOUND);

    receive_in_order(reader, STREAM_POSTS, STREAM_POST_SIZE);
    assert_child_succeeds(writer);
    assert_nothing_came(reader);
    if (!__sanitizer_print_stack_trace)
        ck_assert_uint_lt(peak_resident_bytes(daemon) - resident_before, BOUND);
}
END_TEST

enum { FLOOD_POSTS = 100 * 1000 * 1000 / BLOB_SIZE + 1 };

struct side {
    const char *own, *other;
};

/* Posts, and receives only when a post is refused with `full`. It must still get all of the other side's
 * posts. */
static void flood(void *argument) {
    const struct side *side = argument;
    iso_client *client = new_client();
    iso_port other;
    new_port(client, side->own);
    assert_ok(client, iso_lookup(client, side->other, LONG_WAIT_MS, &other));
    uint8_t *blob = new_blob(BLOB_SIZE);
    for (uint64_t sent = 0, received = 0; sent < FLOOD_POSTS || received < FLOOD_POSTS;) {
        blob_set_number(blob, sent);
        int status = sent < FLOOD_POSTS ? iso_post(client, iso_to(other), blob, BLOB_SIZE, 0) : ISO_E_FULL;
        if (!status) {
            sent++;
            continue;
        }
        assert_fails(client, status, ISO_E_FULL, "");
        iso_message *message;
        assert_ok(client, iso_receive(client, LONG_WAIT_MS, &message));
        do {
            require(blob_number(message) == received++);
            iso_message_free(message);
        } while (iso_receive(client, 0, &message) == 0);
    }
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
}

START_TEST(two_clients_that_post_100_mb_to_each_other_before_receiving_do_not_hang) {
    start_daemon(NULL);
    pid_t left = start_child(flood, &(struct side){"left", "right"});
    pid_t right = start_child(flood, &(struct side){"right", "left"});
    assert_child_succeeds(left);
    assert_child_succeeds(right);
}
END_TEST

START_TEST(a_client_that_posts_to_itself_gets_full_and_loses_nothing) {
    start_daemon(SMALL_MAILBOX, NULL);
    iso_client *client = new_client();
    iso_address self = iso_to(new_port(client, NULL));
    uint8_t *blob = new_blob(BLOB_SIZE);
    uint64_t count = 0;
    int status;
    do
        blob_set_number(blob, count++);
    while ((status = iso_post_with(client, self, blob, BLOB_SIZE, 0, ISO_FOREVER, 0)) == 0);
    assert_fails(client, status, ISO_E_FULL, "receive them");
    receive_in_order(client, count - 1, BLOB_SIZE);
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_client_that_waits_for_replies_buffers_no_more_than_its_mailbox) {
    start_daemon(SMALL_MAILBOX, NULL);
    start_echo();
    iso_client *client = new_client(), *sender = new_client();
    iso_address to = iso_to(new_port(client, NULL));
    uint8_t *blob = new_blob(BLOB_SIZE);
    uint64_t count = 0;
    for (;; count++) {
        blob_set_number(blob, count);
        int status = iso_post(sender, to, blob, BLOB_SIZE, ISO_NOWAIT | ISO_CONFIRM);
        assert_ok(client, iso_call(client, iso_named("echo"), NIL, ISO_DEFAULT, NULL));
        if (status == ISO_E_FULL)
            break;
        require(status == 0 && count * BLOB_SIZE < 3 * MAILBOX_SIZE);
    }
    receive_in_order(client, count, BLOB_SIZE);
    assert_nothing_came(client);
}
END_TEST

START_TEST(replies_and_requests_get_through_while_posts_wait_for_room) {
    start_daemon(SMALL_MAILBOX, NULL);
    iso_client *client = new_client(), *caller = new_client();
    iso_isolate sink = spawn_full_sink(client);
    iso_ticket ticket = start_call(caller, iso_to(new_port(client, NULL)), "1", ISO_DEFAULT);
    iso_message *call = next_message(client);

    /* These posts fill the window. */
    uint8_t *blob = new_blob(BLOB_SIZE);
    uint64_t before = iso_posts(client)->accepted, count = iso_connection(client)->window / BLOB_SIZE;
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    assert_ok(client, iso_post_with(client, iso_named("sink"), blob, BLOB_SIZE, 0, ISO_FOREVER, 0));
    for (uint64_t index = 1; index < count; index++)
        assert_ok(client, iso_post(client, iso_named("sink"), blob, BLOB_SIZE, 0));
    int status = 0;
    while (!status)
        status = iso_post_with(client, iso_named("sink"), blob, BLOB_SIZE, 0, SHORT_WAIT_MS, 0);
    assert_fails(client, status, ISO_E_FULL, "still waiting for room");
    assert_fails(client, iso_call(client, iso_named("sink"), NIL, SHORT_WAIT_MS, NULL), ISO_E_TIMEOUT,
                 "not sent");
    ck_assert(!iso_last_error_delivered(client));
    assert_fails(client, iso_flush(client, SHORT_WAIT_MS), ISO_E_TIMEOUT, "flush again");

    assert_ok(client, iso_reply_json(client, call, "2"));
    assert_ok(caller, iso_wait(caller, ticket, NULL));
    assert_ok(client, iso_resume(client, &sink, 0));
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    ck_assert_uint_eq(iso_posts(client)->accepted - before, count);
}
END_TEST

START_TEST(a_post_waits_for_room_as_long_as_it_is_told) {
    start_daemon(SMALL_MAILBOX, NULL);
    iso_client *client = new_client();
    spawn_full_sink(client);
    uint8_t *blob = new_blob(BLOB_SIZE);
    int64_t start = now_ms();
    assert_fails(client,
                 iso_post_with(client, iso_named("sink"), blob, BLOB_SIZE, ISO_CONFIRM, SHORT_WAIT_MS, 0),
                 ISO_E_FULL, "mailbox_size");
    ck_assert_int_ge(now_ms() - start, SHORT_WAIT_MS);
}
END_TEST

START_TEST(a_flush_returns_the_earliest_post_refused_though_it_was_refused_last) {
    start_daemon(SMALL_MAILBOX, NULL);
    iso_client *client = new_client();
    spawn_full_sink(client);
    assert_ok(client, iso_post_with(client, iso_named("sink"), new_blob(BLOB_SIZE), BLOB_SIZE, ISO_MORE,
                                    SHORT_WAIT_MS, 0));
    uint64_t earliest = iso_posts(client)->sent;
    assert_ok(client, iso_post(client, iso_named("nobody"), NIL, 0));
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_FULL, "mailbox_size");
    ck_assert_uint_eq(iso_posts(client)->first_refused, earliest);
}
END_TEST

START_TEST(a_post_bounces_if_its_port_closes_first) {
    start_daemon(SMALL_MAILBOX, NULL);
    iso_client *client = new_client(), *receiver = new_client();
    iso_port port = new_port(receiver, NULL), bounce = new_port(client, NULL);
    /* More than the receiver's socket takes, so that the next post stays in the daemon. */
    uint8_t *blob = new_blob(BLOB_SIZE);
    while (count_queued(client) < MAILBOX_SIZE / BLOB_SIZE / 2)
        assert_ok(client, iso_post(client, iso_to(port), blob, BLOB_SIZE, ISO_CONFIRM));
    assert_ok(client, iso_post_with(client, iso_to(port), BYTES("\x2a"), ISO_CONFIRM, ISO_DEFAULT, bounce));
    drop_client(receiver);
    iso_message *returned = next_message(client);
    ck_assert_uint_eq(iso_message_port(returned), bounce);
    assert_json(returned, text_of("{\"to\":{\"$port\":%" PRIu64
                                  "},\"reason\":\"closed\",\"delivered\":false,\"message\":42}",
                                  port));
}
END_TEST

START_TEST(posts_that_wait_for_room_are_delivered_after_their_sender_has_left) {
    start_daemon(SMALL_MAILBOX, NULL);
    iso_client *sender = new_client(), *receiver = new_client();
    iso_address to = iso_to(new_port(receiver, NULL));
    uint64_t count = fill(sender, to);
    assert_ok(sender, iso_flush(sender, ISO_DEFAULT));
    uint8_t *blob = new_blob(BLOB_SIZE);
    for (uint64_t end = count + iso_connection(sender)->window / BLOB_SIZE / 2; count < end; count++) {
        blob_set_number(blob, count);
        assert_ok(sender, iso_post_with(sender, to, blob, BLOB_SIZE, ISO_MORE, ISO_FOREVER, 0));
    }
    drop_client(sender);
    receive_in_order(receiver, count, BLOB_SIZE);
}
END_TEST

#define SHORT_SEND_TIMEOUT "send_timeout=1s"
enum { LIBRARY_DEADLINE_MS = 3000, SMALL_SIZE = 1000 }; /* the deadline is send_timeout and 2 s */

/* A stream, which ends up waiting in the part of the library that it is named after. */
static const struct stream {
    const char *name;
    uint64_t count, client_flags;
    unsigned last_flags;
} streams[] = {
    {"window", 4000, 0, 0},
    {"flush", 1500, 0, 0},
    {"confirmation", 1500, 0, ISO_CONFIRM},
    {"transport", 4000, ISO_STOP_AT_REFUSAL, 0},
};

static iso_client *connect_with_flags(uint64_t flags) {
    iso_client *client;
    assert_ok(NULL, iso_connect(&client, &(iso_options){.size = sizeof(iso_options), .flags = flags}));
    return client;
}

static void send_stream(void *argument) {
    const struct stream *stream = argument;
    iso_client *client = connect_with_flags(stream->client_flags);
    assert_ok(client, iso_lookup(client, stream->name, LONG_WAIT_MS, &(iso_port){0}));
    uint8_t *blob = new_blob(SMALL_SIZE);
    for (uint64_t number = 0; number < stream->count; number++) {
        blob_set_number(blob, number);
        assert_ok(client, iso_post(client, iso_named(stream->name), blob, SMALL_SIZE,
                                   number + 1 < stream->count ? ISO_MORE : stream->last_flags));
    }
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    require(iso_posts(client)->accepted == stream->count);
}

/* Takes 100 ms for each post until the library's deadline is well past, and then hurries. */
static void receive_stream_steadily(void *argument) {
    const struct stream *stream = argument;
    iso_client *client = new_client();
    new_port(client, stream->name);
    int64_t slow_until = 0;
    for (uint64_t number = 0; number < stream->count; number++) {
        iso_message *message;
        assert_ok(client, iso_receive(client, LONG_WAIT_MS, &message));
        require(blob_number(message) == number);
        slow_until = slow_until ? slow_until : now_ms() + LIBRARY_DEADLINE_MS + 500;
        if (now_ms() < slow_until)
            usleep(100 * 1000);
        iso_message_free(message);
    }
}

START_TEST(a_slow_but_steady_receiver_holds_its_sender_back_past_every_default_deadline) {
    start_daemon(SMALL_MAILBOX, SHORT_SEND_TIMEOUT, NULL);
    pid_t children[2 * COUNT(streams)];
    for (size_t index = 0; index < COUNT(children); index++)
        children[index] =
            start_child(index % 2 ? send_stream : receive_stream_steadily, (void *)&streams[index / 2]);
    for (size_t index = 0; index < COUNT(children); index++)
        assert_child_succeeds(children[index]);
}
END_TEST

START_TEST(a_daemon_that_freezes_while_it_holds_posts_back_is_noticed) {
    start_daemon(SMALL_MAILBOX, SHORT_SEND_TIMEOUT, NULL);
    iso_client *client = new_client(), *receiver = new_client();
    iso_address to = iso_to(new_port(receiver, NULL));
    uint8_t *blob = new_blob(BLOB_SIZE);
    for (uint64_t count = 0; count < iso_connection(client)->window / BLOB_SIZE - 8; count++)
        assert_ok(client, iso_post(client, to, blob, BLOB_SIZE, 0));
    /* The daemon says that posts wait, and that does not extend a timeout that the program names. */
    for (int round = 0; round < 30; round++) {
        iso_message_finish(next_message(receiver));
        assert_fails(client, iso_flush(client, SHORT_WAIT_MS), ISO_E_TIMEOUT, "flush again");
    }
    freeze_daemon();
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_TIMEOUT, "does not answer");
    thaw_daemon();
}
END_TEST

START_TEST(a_client_that_stops_at_a_refusal_gets_no_later_post_accepted) {
    iso_client *receiver = new_client(), *client = connect_with_flags(ISO_STOP_AT_REFUSAL);
    iso_address to = iso_to(new_port(receiver, NULL));
    assert_ok(client, iso_post_json(client, to, "1", ISO_MORE));
    assert_ok(client, iso_post_json(client, iso_named("nobody"), "2", ISO_MORE));
    assert_ok(client, iso_post_json(client, to, "3", ISO_MORE));
    assert_fails(client, iso_flush(client, ISO_DEFAULT), ISO_E_NOT_FOUND, "nobody");
    assert_fails(client, iso_post_json(client, to, "4", ISO_CONFIRM), ISO_E_CLOSED, "stops at a refusal");
    ck_assert_uint_eq(iso_posts(client)->accepted, 1);
    assert_next(receiver, "1");
    assert_nothing_came(receiver);
    iso_disconnect(client);

    iso_options both = {.size = sizeof both, .flags = ISO_STOP_AT_REFUSAL | ISO_RECONNECT};
    assert_fails(NULL, iso_connect(&client, &both), ISO_E_INVALID, "one of");
}
END_TEST

/* The refusals come to several times what the daemon keeps unread with so little memory. */
START_TEST(a_client_that_starts_many_calls_before_it_reads_a_result_does_not_hang) {
    enum { CALLS = 30000 };
    start_daemon("memory=2MiB", NULL);
    iso_client *client = new_client();
    for (int count = 0; count < CALLS; count++)
        assert_ok(client, iso_call_start(client, iso_named("nobody"), NIL, 0, ISO_FOREVER, &(iso_ticket){0}));
    for (int count = 0; count < CALLS; count++) {
        iso_message *result;
        assert_ok(client, iso_receive(client, LONG_WAIT_MS, &result));
        require(iso_message_status(result) == ISO_E_NOT_FOUND);
        iso_message_free(result);
    }
}
END_TEST

/* Under a sanitizer this takes as long as all the other tests, so there only a release runs it. */
TCase *flow_scale_tests(void) {
    TCase *tests = tcase_create("flow at scale");
    tcase_set_tags(tests, "scale");
    tcase_add_test(tests, a_million_posts_arrive_in_order_and_in_bounded_memory_though_the_reader_stalls);
    return tests;
}

TCase *flow_tests(void) {
    TCase *tests = tcase_create("flow");
    tcase_add_test(tests, two_clients_that_post_100_mb_to_each_other_before_receiving_do_not_hang);
    tcase_add_test(tests, a_client_that_starts_many_calls_before_it_reads_a_result_does_not_hang);
    tcase_add_test(tests, a_client_that_posts_to_itself_gets_full_and_loses_nothing);
    tcase_add_test(tests, a_client_that_waits_for_replies_buffers_no_more_than_its_mailbox);
    tcase_add_test(tests, replies_and_requests_get_through_while_posts_wait_for_room);
    tcase_add_test(tests, a_post_waits_for_room_as_long_as_it_is_told);
    tcase_add_test(tests, a_flush_returns_the_earliest_post_refused_though_it_was_refused_last);
    tcase_add_test(tests, a_post_bounces_if_its_port_closes_first);
    tcase_add_test(tests, posts_that_wait_for_room_are_delivered_after_their_sender_has_left);
    tcase_add_test(tests, a_slow_but_steady_receiver_holds_its_sender_back_past_every_default_deadline);
    tcase_add_test(tests, a_daemon_that_freezes_while_it_holds_posts_back_is_noticed);
    tcase_add_test(tests, a_client_that_stops_at_a_refusal_gets_no_later_post_accepted);
    return tests;
}
