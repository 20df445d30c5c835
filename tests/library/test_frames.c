/* What today's daemon never sends: a later version's frames, and another program's bytes. A scripted peer
 * stands in for it. */
#include "tests/library/library_tests.h"

#include <endian.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <linux/sockios.h>

struct script {
    int listener;
    uint8_t bytes[1024];
    size_t size;
};

static void add_frame(struct script *script, const char *frame, size_t size) {
    memcpy(script->bytes + script->size, &(uint32_t){htobe32(size)}, sizeof(uint32_t));
    memcpy(script->bytes + script->size + sizeof(uint32_t), frame, size);
    script->size += sizeof(uint32_t) + size;
}

/* Octal escapes, since they end after three digits. The library's first request has the id 4. */
static void add_greeting(struct script *script) {
    add_frame(script, BYTES("\224\002\004\300\205\242id\011\243new\220\254message_size\177"
                            "\254mailbox_size\315\377\377\246window\177"));
}

static bool all_was_read(int connection) {
    int unread;
    return ioctl(connection, SIOCOUTQ, &unread) < 0 || unread == 0;
}

/* Each byte is read before the next is sent, so every frame is split at every place. */
static void play(void *argument) {
    struct script *script = argument;
    int connection = accept(script->listener, NULL, NULL);
    require(connection >= 0);
    for (size_t index = 0; index < script->size; index++) {
        send(connection, &script->bytes[index], 1, MSG_NOSIGNAL);
        wait_until(all_was_read(connection));
    }
    while (read(connection, script->bytes, sizeof script->bytes) > 0)
        continue;
}

static pid_t start_peer(struct script *script) {
    setenv("ISOPORT_TRANSPORT", "socket", 1); /* the script has no part for rings */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s/isoport.sock", rig_folder);
    script->listener = socket(AF_UNIX, SOCK_STREAM, 0);
    require(script->listener >= 0 &&
            bind(script->listener, (struct sockaddr *)&address, sizeof address) == 0);
    require(listen(script->listener, 1) == 0);
    return start_child(play, script);
}

START_TEST(what_a_later_daemon_may_add_is_ignored) {
    struct script script = {0};
    add_greeting(&script);
    add_frame(&script, BYTES("\222\143\243new"));
    add_frame(&script, BYTES("\226\005\007\000\224\003\300\300\221\001\202\243new\221\001\244name\241n\052"));
    add_frame(&script, BYTES("\224\002\010\203\244code\243new\243new\200\247message\243why\300"));
    pid_t peer = start_peer(&script);
    iso_client *client;
    assert_ok(NULL, iso_connect(&client, NULL));

    iso_message *message = next_message(client);
    assert_json(message, "42");
    ck_assert_str_eq(iso_message_name(message), "n");
    iso_sender sender = iso_message_sender(message);
    ck_assert(sender.id == 3 && sender.uid == -1 && sender.pid == -1);
    assert_fails(client, iso_request(client, "status", NULL, 0, LONG_WAIT_MS, NULL), ISO_E_FAILED, "why");
    iso_disconnect(client);
    assert_child_succeeds(peer);
}
END_TEST

static const struct {
    const char *bytes;
    size_t size;
} broken_frames[] = {
    {BYTES("")},
    {BYTES("\005")},
    {BYTES("\226\005\007\000\222\001\001\300\052")},
    {BYTES("\226\005\007\000\223\001\001\001\300")},
    {BYTES("\224\002\010\201\247message\245cut")},
};

static void assert_ends_the_connection(struct script *script) {
    pid_t peer = start_peer(script);
    iso_client *client;
    iso_message *message;
    assert_ok(NULL, iso_connect(&client, NULL));
    assert_fails(client, iso_receive(client, LONG_WAIT_MS, &message), ISO_E_DISCONNECTED, "not isoport's");
    assert_child_succeeds(peer);
    iso_disconnect(client);
}

START_TEST(a_malformed_frame_ends_the_connection) {
    struct script script = {0};
    add_greeting(&script);
    add_frame(&script, broken_frames[_i].bytes, broken_frames[_i].size);
    assert_ends_the_connection(&script);
}
END_TEST

START_TEST(a_length_that_no_frame_has_ends_the_connection) {
    struct script script = {0};
    add_greeting(&script);
    memset(script.bytes + script.size, 0xff, sizeof(uint32_t));
    script.size += sizeof(uint32_t);
    assert_ends_the_connection(&script);
}
END_TEST

START_TEST(another_programs_socket_is_told_from_a_daemons) {
    struct script script = {.bytes = "HTTP", .size = 4};
    pid_t peer = start_peer(&script);
    iso_client *client;
    assert_fails(NULL, iso_connect(&client, NULL), ISO_E_DISCONNECTED, "not isoport's protocol");
    assert_child_succeeds(peer);
}
END_TEST

START_TEST(a_refusal_at_the_door_is_the_error_of_connect) {
    struct script script = {0};
    add_frame(&script, BYTES("\224\002\000\203\244code\246denied\247message\247not you\245fatal\303\300"));
    pid_t peer = start_peer(&script);
    iso_client *client;
    assert_fails(NULL, iso_connect(&client, NULL), ISO_E_DENIED, "not you");
    assert_child_succeeds(peer);
}
END_TEST

START_TEST(a_fatal_result_says_why_the_connection_is_lost) {
    struct script script = {0};
    add_greeting(&script);
    add_frame(&script, BYTES("\224\002\000\203\244code\245limit\247message\246enough\245fatal\303\300"));
    pid_t peer = start_peer(&script);
    iso_client *client;
    assert_ok(NULL, iso_connect(&client, NULL));
    assert_fails(client, iso_request(client, "status", NULL, 0, LONG_WAIT_MS, NULL), ISO_E_DISCONNECTED,
                 "is lost: enough");
    iso_disconnect(client);
    assert_child_succeeds(peer);
}
END_TEST

TCase *frame_tests(void) {
    TCase *tests = tcase_create("frames");
    tcase_add_test(tests, what_a_later_daemon_may_add_is_ignored);
    tcase_add_loop_test(tests, a_malformed_frame_ends_the_connection, 0, COUNT(broken_frames));
    tcase_add_test(tests, a_length_that_no_frame_has_ends_the_connection);
    tcase_add_test(tests, another_programs_socket_is_told_from_a_daemons);
    tcase_add_test(tests, a_refusal_at_the_door_is_the_error_of_connect);
    tcase_add_test(tests, a_fatal_result_says_why_the_connection_is_lost);
    return tests;
}
