/* Descriptors in messages, and sealed memfds. */
#include "tests/library/library_tests.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>

static const char echo_script[] = "local iso = require 'isoport'\n"
                                  "iso.register('lua', iso.port(function(message) return message end))";

static iso_client *accepting;

static iso_client *connect_accepting(uint64_t more_flags) {
    iso_options options = ISO_OPTIONS_INIT;
    options.flags = ISO_ACCEPT_DESCRIPTORS | more_flags;
    status_number(new_client(), "pid"); /* which starts the daemon */
    assert_ok(NULL, iso_connect(&accepting, &options));
    return accepting;
}

static void disconnect_accepting(void) {
    iso_disconnect(accepting);
}

static void spawn_echo(iso_client *client) {
    iso_spawn_options options = ISO_SPAWN_OPTIONS_INIT;
    options.source = echo_script;
    options.source_size = sizeof echo_script - 1;
    assert_ok(client, iso_spawn(client, "/echo.lua", &options, NULL));
}

/* The arguments for a message that is one descriptor. */
#define PACKED(descriptor) pack_into((uint8_t[ISO_PACKED_SIZE]){0}, descriptor), ISO_PACKED_SIZE

static const uint8_t *pack_into(uint8_t *out, int descriptor) {
    iso_pack_descriptor(descriptor, out);
    return out;
}

static int descriptor_in(const iso_message *message) {
    size_t size;
    const void *data = iso_message_data(message, &size);
    int descriptor;
    require(iso_unpack_descriptor(data, size, &descriptor) == 0);
    return descriptor;
}

static int count_open_files(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* Closes the test's writing end, and reads until no process has one. */
static const char *read_to_end(const int ends[2]) {
    char *text = keep(calloc(1, 256));
    close(ends[1]);
    for (char *at = text; read(ends[0], at, 1) == 1;)
        at++;
    close(ends[0]);
    return text;
}

static void write_and_free(iso_message *message, const char *letter) {
    require(write(descriptor_in(message), letter, 1) == 1);
    iso_message_free(message);
}

static iso_message *receive(iso_client *client) {
    iso_message *message;
    require(iso_receive(client, LONG_WAIT_MS, &message) == 0);
    return message;
}

START_TEST(posts_calls_parts_replies_and_errors_carry_descriptors) {
    iso_client *client = connect_accepting(0);
    iso_address self = iso_to(new_port(client, NULL));
    int ends[2];
    require(pipe(ends) == 0);
    assert_ok(client, iso_post(client, self, PACKED(ends[1]), 0));
    write_and_free(receive(client), "a");

    iso_ticket ticket;
    iso_message *got;
    assert_ok(client, iso_stream(client, self, NULL, PACKED(ends[1]), ISO_DEFAULT, &ticket));
    iso_message *call = receive(client);
    assert_ok(client, iso_emit(client, call, PACKED(descriptor_in(call)), 0));
    assert_ok(client, iso_reply(client, call, PACKED(descriptor_in(call))));
    write_and_free(call, "b");
    ck_assert_int_eq(iso_stream_next(client, ticket, &got), ISO_GOT_PART);
    write_and_free(got, "c");
    assert_ok(client, iso_stream_next(client, ticket, &got));
    write_and_free(got, "d");

    assert_ok(client, iso_call_start(client, self, NIL, 0, ISO_DEFAULT, &ticket));
    assert_ok(client, iso_fail(client, next_message(client), "Broken", "see the log", PACKED(ends[1])));
    got = receive(client);
    ck_assert_int_eq(iso_message_status(got), ISO_E_FAILED);
    write_and_free(got, "e");
    ck_assert_str_eq(read_to_end(ends), "abcde");
}
END_TEST

START_TEST(a_message_closes_what_the_program_does_not_take) {
    iso_client *client = connect_accepting(0), *sender = new_client();
    iso_port port = new_port(client, "files");
    int taken[2], left[2], unreceived[2], descriptor;
    require(pipe(taken) == 0 && pipe(left) == 0 && pipe(unreceived) == 0);
    uint8_t params[] = "\x82\xa1x----------\xa1y----------";
    iso_pack_descriptor(taken[1], params + 3);
    iso_pack_descriptor(left[1], params + 15);
    assert_ok(sender, iso_post(sender, iso_named("files"), params, sizeof params - 1, 0));
    assert_ok(sender, iso_post(sender, iso_named("files"), PACKED(unreceived[1]), ISO_CONFIRM));

    iso_message *post = receive(client);
    assert_ok(NULL, iso_param_descriptor(post, "x", &descriptor));
    assert_contains(json_of(post), text_of("{\"x\":{\"$descriptor\":%d},", descriptor));
    ck_assert(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
    assert_ok(NULL, iso_message_take_descriptor(post, descriptor));
    assert_fails(NULL, iso_message_take_descriptor(post, descriptor), ISO_E_INVALID, "taken already");
    iso_message_free(post);
    ck_assert_str_eq(read_to_end(left), "");
    require(write(descriptor, "x", 1) == 1 && close(descriptor) == 0);
    ck_assert_str_eq(read_to_end(taken), "x");
    assert_ok(client, iso_close(client, port));
    ck_assert_str_eq(read_to_end(unreceived), "");
}
END_TEST

START_TEST(a_bad_descriptor_sends_nothing) {
    iso_client *client = connect_accepting(0);
    iso_address self = iso_to(new_port(client, NULL));
    assert_fails(client, iso_post(client, self, PACKED(9999), 0), ISO_E_INVALID, "descriptor 9999");
    assert_fails(client, iso_post(client, self, PACKED(-1), 0), ISO_E_INVALID, "negative");
    assert_fails(client, iso_post(client, self, BYTES("\xd7\x62\0\0\0\0\0\0\0\2"), 0), ISO_E_INVALID,
                 "not from iso_pack_descriptor");
    uint8_t many[3 + 65 * ISO_PACKED_SIZE] = {0xdc, 0, 65};
    for (size_t index = 0; index < 65; index++)
        iso_pack_descriptor(STDERR_FILENO, many + 3 + index * ISO_PACKED_SIZE);
    assert_fails(client, iso_post(client, self, many, sizeof many, 0), ISO_E_TOO_LARGE, "64 is the most");
    new_port(new_client(), "plain");
    int before = count_open_files();
    assert_fails(client, iso_call(client, iso_named("plain"), PACKED(STDERR_FILENO), ISO_DEFAULT, NULL),
                 ISO_E_INVALID, "does not accept descriptors");
    ck_assert_int_eq(count_open_files(), before);
    assert_ok(client, iso_post_json(client, self, "1", 0));
    assert_next(client, "1");
}
END_TEST

static void check_echo(iso_client *client, uint32_t number, size_t padding) {
    int memfd;
    require(iso_sealed_make(&number, sizeof number, &memfd) == 0);
    size_t size = 1 + ISO_PACKED_SIZE + 5 + padding;
    uint8_t *message = calloc(1, size), *bin = message + 1 + ISO_PACKED_SIZE;
    message[0] = 0x92;
    iso_pack_descriptor(memfd, message + 1);
    memcpy(bin, (uint8_t[]){0xc6, 0, (uint8_t)(padding >> 16), (uint8_t)(padding >> 8), (uint8_t)padding}, 5);
    iso_message *reply;
    require(iso_call(client, iso_named("lua"), message, size, ISO_DEFAULT, &reply) == 0);
    free(message);
    close(memfd);
    const void *bytes;
    require(iso_unpack_descriptor((const char *)iso_message_data(reply, NULL) + 1, ISO_PACKED_SIZE, &memfd) ==
            0);
    require(iso_sealed_map(memfd, &bytes, &size) == 0);
    iso_message_free(reply);
    require(size == sizeof number && memcmp(bytes, &number, size) == 0);
    iso_sealed_unmap(bytes, size);
}

START_TEST(descriptors_stay_in_step_while_the_transport_changes) {
    unsetenv("ISOPORT_TRANSPORT");
    iso_client *client = connect_accepting(0);
    spawn_echo(client);
    int before = count_open_files();
    uint32_t number = 0;
    do
        for (int count = 0; count < 300; count++, number++)
            check_echo(client, number, count == 299 ? MIB : 0);
    while (!uses_rings(client));
    check_echo(client, number, MIB);
    ck_assert_int_eq(count_open_files(), before);
}
END_TEST

START_TEST(a_burst_waits_for_the_daemon_and_for_its_reader) {
    iso_client *client = connect_accepting(0), *sender = new_client();
    new_port(client, "files");
    int before = count_open_files(), file = open("/dev/null", O_RDONLY);
    for (int count = 0; count < 800; count++)
        require(iso_post(sender, iso_named("files"), PACKED(file), ISO_MORE) == 0);
    close(file);
    assert_ok(sender, iso_flush(sender, LONG_WAIT_MS));
    for (int count = 0; count < 50; count++) /* each wait reads what has come */
        status_number(client, "pid");
    ck_assert_int_le(count_open_files() - before, 300);
    for (int count = 0; count < 800; count++) {
        iso_message *post = receive(client);
        require(fcntl(descriptor_in(post), F_GETFD) >= 0);
        iso_message_free(post);
    }
    ck_assert_int_eq(count_open_files(), before);
}
END_TEST

START_TEST(a_stream_of_descriptors_waits_for_its_reader) {
    iso_client *reader = connect_accepting(0), *callee = new_client();
    new_port(callee, "files");
    iso_ticket ticket;
    assert_ok(reader, iso_stream(reader, iso_named("files"), NULL, NIL, ISO_DEFAULT, &ticket));
    iso_message *call = next_message(callee), *part;
    for (int round = 0; round < 3; round++) {
        int emitted = 0;
        while (iso_emit(callee, call, PACKED(STDERR_FILENO), ISO_NOWAIT) == 0)
            emitted++;
        ck_assert(emitted > 0 && emitted < 128);
        for (; emitted; emitted--) {
            require(iso_stream_next(reader, ticket, &part) == ISO_GOT_PART);
            iso_message_free(part);
        }
        assert_nothing_came(reader);
        ck_assert_int_eq(iso_message_kind(next_message(callee)), ISO_ROOM);
    }
}
END_TEST

START_TEST(a_program_at_its_limit_loses_only_those_messages) {
    iso_client *client = connect_accepting(0), *other = new_client();
    new_port(client, "files");
    new_port(other, "other");
    iso_ticket called, replied, streamed;
    assert_ok(client, iso_call_start(client, iso_named("other"), NIL, 0, ISO_DEFAULT, &replied));
    assert_ok(client, iso_stream(client, iso_named("other"), NULL, NIL, ISO_DEFAULT, &streamed));
    assert_ok(other, iso_reply(other, next_message(other), PACKED(STDERR_FILENO)));
    iso_message *stream = next_message(other);
    assert_ok(other, iso_emit(other, stream, PACKED(STDERR_FILENO), 0));
    assert_ok(other,
              iso_call_start(other, iso_named("files"), PACKED(STDERR_FILENO), 0, ISO_DEFAULT, &called));
    assert_ok(other, iso_post_json(other, iso_named("files"), "1", 0));

    struct rlimit usual;
    require(getrlimit(RLIMIT_NOFILE, &usual) == 0);
    require(setrlimit(RLIMIT_NOFILE, &(struct rlimit){2, usual.rlim_max}) == 0); /* poll needs as many */
    int reply_status = iso_wait(client, replied, NULL), part_status = iso_wait(client, streamed, NULL);
    iso_message *post = receive(client);
    require(setrlimit(RLIMIT_NOFILE, &usual) == 0);

    ck_assert_int_eq(reply_status, ISO_E_LIMIT);
    ck_assert_int_eq(part_status, ISO_E_LIMIT);
    assert_json(keep_message(post), "1");
    assert_fails(other, iso_wait(other, called, NULL), ISO_E_FAILED, "limit on open files");
    assert_nothing_came(client);
    wait_until(iso_is_cancelled(other, stream));
    assert_ok(other, iso_post(other, iso_named("files"), PACKED(STDERR_FILENO), 0));
    ck_assert_int_ge(descriptor_in(next_message(client)), 0);
}
END_TEST

START_TEST(a_client_still_accepts_them_after_it_has_reconnected) {
    iso_client *client = connect_accepting(ISO_RECONNECT);
    kill_daemon();
    start_daemon(NULL);
    ck_assert_int_eq(iso_message_kind(next_message(client)), ISO_RECONNECTED);
    spawn_echo(client);
    check_echo(client, 7, 0);
}
END_TEST

static void fill_with(void *bytes, size_t size, void *letter) {
    memset(bytes, *(char *)letter, size);
}

START_TEST(only_a_sealed_memfd_is_mapped) {
    int memfd;
    const void *bytes;
    size_t size;
    assert_ok(NULL, iso_sealed_make_with(MIB, fill_with, "x", &memfd));
    ck_assert(write(memfd, "y", 1) < 0 && ftruncate(memfd, 1) < 0);
    assert_ok(NULL, iso_sealed_map(memfd, &bytes, &size));
    ck_assert(size == MIB && ((const char *)bytes)[MIB - 1] == 'x');
    iso_sealed_unmap(bytes, size);

    assert_ok(NULL, iso_sealed_make(NULL, 0, &memfd));
    assert_ok(NULL, iso_sealed_map(memfd, &bytes, &size));
    ck_assert(bytes && size == 0);
    iso_sealed_unmap(bytes, size);

    for (int seals = 0; seals < 2; seals++) {
        memfd = memfd_create("test", MFD_ALLOW_SEALING);
        require(fcntl(memfd, F_ADD_SEALS, seals ? F_SEAL_WRITE : F_SEAL_SHRINK) == 0);
        assert_fails(NULL, iso_sealed_map(memfd, &bytes, &size), ISO_E_INVALID, "not sealed");
    }
    assert_fails(NULL, iso_sealed_map(open("/dev/null", O_RDONLY), &bytes, &size), ISO_E_INVALID,
                 "not a memfd");
}
END_TEST

TCase *descriptor_tests(void) {
    TCase *tests = tcase_create("descriptors");
    tcase_add_checked_fixture(tests, NULL, disconnect_accepting);
    tcase_add_test(tests, posts_calls_parts_replies_and_errors_carry_descriptors);
    tcase_add_test(tests, a_message_closes_what_the_program_does_not_take);
    tcase_add_test(tests, a_bad_descriptor_sends_nothing);
    tcase_add_test(tests, descriptors_stay_in_step_while_the_transport_changes);
    tcase_add_test(tests, a_burst_waits_for_the_daemon_and_for_its_reader);
    tcase_add_test(tests, a_stream_of_descriptors_waits_for_its_reader);
    tcase_add_test(tests, a_program_at_its_limit_loses_only_those_messages);
    tcase_add_test(tests, a_client_still_accepts_them_after_it_has_reconnected);
    tcase_add_test(tests, only_a_sealed_memfd_is_mapped);
    return tests;
}
