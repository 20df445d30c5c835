/* Finding the daemon, and losing it. */
#include "tests/library/library_tests.h"

#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

static int try_connect(const iso_options *options) {
    iso_client *client = (iso_client *)rig_folder;
    int status = iso_connect(&client, options);
    require(!client == (status != 0));
    iso_disconnect(client);
    return status;
}

static int try_path(const char *path) {
    iso_options options = ISO_OPTIONS_INIT;
    options.socket_path = path;
    return try_connect(&options);
}

/* Makes the library use its default paths, after checking that rig.c hides the system's socket. */
static void use_default_paths(void) {
    unsigned before = rig_connects;
    try_path(rig_socket);
    require(rig_connects > before);
    unsetenv("ISOPORT_SOCKET");
}

START_TEST(a_connection_knows_its_socket_and_the_daemons_limits) {
    start_daemon("message_size=100KiB", "mailbox_size=1MiB", "send_timeout=41s", "call_timeout=42s", NULL);
    const iso_connection_info *info = iso_connection(new_client());
    ck_assert_str_eq(info->socket_path, rig_socket);
    ck_assert_uint_eq(info->message_size, 100 * KIB);
    ck_assert_uint_eq(info->mailbox_size, MIB);
    ck_assert_uint_gt(info->window, 0);
    ck_assert_int_eq(info->send_timeout_ms, 41000);
    ck_assert_int_eq(info->call_timeout_ms, 42000);
    ck_assert_uint_ne(info->id, iso_connection(new_client())->id);
}
END_TEST

START_TEST(a_client_is_listed_under_its_name_or_its_programs) {
    iso_client *unnamed = new_client(), *named;
    iso_options options = ISO_OPTIONS_INIT;
    options.name = "thermostat";
    assert_ok(NULL, iso_connect(&named, &options));
    char *rows;
    assert_ok(unnamed, iso_request_json(unnamed, "clients", NULL, ISO_DEFAULT, &rows));
    keep(rows);
    assert_contains(rows, "\"thermostat\"");
    assert_contains(rows, "\"library_tests\"");
    iso_disconnect(named);
}
END_TEST

START_TEST(the_option_comes_before_the_variable_and_that_before_the_users_socket) {
    start_daemon(NULL);
    setenv("ISOPORT_SOCKET", text_of("%s/other.sock", rig_folder), true);
    assert_ok(NULL, try_path(rig_socket));
    assert_fails(NULL, try_connect(NULL), ISO_E_DISCONNECTED, "other.sock");
    use_default_paths();
    assert_ok(NULL, try_connect(NULL));
    setenv("ISOPORT_SOCKET", "", true);
    assert_ok(NULL, try_connect(NULL));
}
END_TEST

START_TEST(without_a_daemon_the_error_names_the_path_and_how_to_start_one) {
    assert_fails(NULL, try_connect(NULL), ISO_E_DISCONNECTED, text_of("isoportd --socket %s", rig_socket));
    assert_contains(iso_last_error(NULL), text_of("no daemon at %s", rig_socket));
}
END_TEST

START_TEST(without_a_daemon_the_error_names_both_default_paths_in_order) {
    use_default_paths();
    assert_fails(NULL, try_connect(NULL), ISO_E_DISCONNECTED, "start one with `isoportd`");
    const char *users = strstr(iso_last_error(NULL), rig_socket);
    ck_assert_ptr_nonnull(users);
    assert_contains(users, "/run/isoport/isoport.sock");
}
END_TEST

START_TEST(a_stale_socket_is_no_daemon) {
    start_daemon(NULL);
    kill_daemon();
    assert_fails(NULL, try_connect(NULL), ISO_E_DISCONNECTED, "nothing listens there");
}
END_TEST

START_TEST(a_path_may_have_107_bytes_and_no_more) {
    char *path = text_of("%s/%0*d", rig_folder, 107 - (int)strlen(rig_folder) - 1, 0);
    start_daemon(NULL);
    require(symlink(rig_socket, path) == 0);
    assert_ok(NULL, try_path(path));
    assert_fails(NULL, try_path(text_of("%s0", path)), ISO_E_INVALID, "too long: 108 bytes, and 107");
    setenv("ISOPORT_SOCKET", text_of("%s%05000d", path, 0), true);
    assert_fails(NULL, try_connect(NULL), ISO_E_INVALID, "too long");
    assert_fails(NULL, try_path(""), ISO_E_INVALID, "empty");
}
END_TEST

START_TEST(a_runtime_folder_that_is_too_long_is_named_and_passed_over) {
    use_default_paths();
    setenv("XDG_RUNTIME_DIR", text_of("%s/%0300d", rig_folder, 0), true);
    assert_fails(NULL, try_connect(NULL), ISO_E_DISCONNECTED, "(too long for a socket) or /run/isoport/");
}
END_TEST

START_TEST(options_from_a_newer_program_serve_unless_a_new_one_is_set) {
    start_daemon(NULL);
    struct {
        iso_options known;
        uint64_t newer;
    } options = {.known.size = sizeof options};
    assert_ok(NULL, try_connect(&options.known));
    options.newer = 1;
    assert_fails(NULL, try_connect(&options.known), ISO_E_INVALID, "newer libisoport");
    assert_fails(NULL, try_connect(&(iso_options){0}), ISO_E_INVALID, "ISO_OPTIONS_INIT");
}
END_TEST

START_TEST(options_from_a_program_built_before_wait_ms_do_not_wait) {
    iso_options options = {.size = offsetof(iso_options, wait_ms), .wait_ms = ISO_FOREVER};
    assert_fails(NULL, try_connect(&options), ISO_E_DISCONNECTED, "no daemon");
    start_daemon(NULL);
    assert_ok(NULL, try_connect(&options));
}
END_TEST

static int try_waiting(int64_t wait_ms) {
    iso_options options = ISO_OPTIONS_INIT;
    options.wait_ms = wait_ms;
    return try_connect(&options);
}

static void connect_when_possible(void *unused) {
    (void)unused;
    assert_ok(NULL, try_waiting(ISO_FOREVER));
}

START_TEST(a_wait_outlasts_a_daemon_that_hangs_up_and_ends_with_the_next) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", rig_socket);
    pid_t child = start_child(connect_when_possible, NULL);
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    require(listener >= 0 && bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
            listen(listener, 1) == 0);
    int accepted = accept(listener, NULL, NULL);
    require(accepted >= 0);
    close(listener);
    close(accepted);
    start_daemon(NULL);
    assert_child_succeeds(child);
}
END_TEST

START_TEST(a_wait_for_no_daemon_ends_and_a_refusal_ends_it_at_once) {
    int64_t start = now_ms();
    assert_fails(NULL, try_waiting(SHORT_WAIT_MS), ISO_E_DISCONNECTED, "no daemon");
    require(now_ms() - start >= SHORT_WAIT_MS);
    assert_fails(NULL, try_waiting(ISO_DEFAULT), ISO_E_DISCONNECTED, "no daemon");
    assert_fails(NULL, try_waiting(-3), ISO_E_INVALID, "wait_ms");
    start_daemon("clients=1", NULL);
    iso_client *first;
    wait_until(iso_connect(&first, NULL) == 0);
    assert_fails(NULL, try_waiting(INT64_MAX), ISO_E_LIMIT, "clients");
    iso_disconnect(first);
}
END_TEST

START_TEST(a_daemon_that_has_no_place_for_a_client_says_so) {
    start_daemon("clients=1", NULL);
    iso_client *first;
    wait_until(iso_connect(&first, NULL) == 0);
    assert_fails(NULL, try_connect(NULL), ISO_E_LIMIT, "clients");
    iso_disconnect(first);
}
END_TEST

START_TEST(running_out_of_descriptors_is_a_limit_and_leaks_none) {
    start_daemon(NULL);
    struct rlimit usual;
    getrlimit(RLIMIT_NOFILE, &usual);
    int lowest_free = dup(STDERR_FILENO);
    close(lowest_free);
    for (int spare = 0; spare < 2; spare++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free + spare, usual.rlim_max});
        int status = try_connect(NULL);
        setrlimit(RLIMIT_NOFILE, &usual);
        assert_fails(NULL, status, ISO_E_LIMIT, "out of descriptors");
    }
    ck_assert_int_eq(dup(STDERR_FILENO), lowest_free);
}
END_TEST

START_TEST(what_had_arrived_is_received_before_the_loss_is_reported) {
    iso_client *client = new_client();
    iso_address self = iso_to(new_port(client, NULL));
    assert_ok(client, iso_post_json(client, self, "1", 0));
    assert_ok(client, iso_post_json(client, self, "2", 0));
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    iso_client *observer = new_client();
    wait_until(count_queued(observer) == 0);
    assert_ok(client, iso_flush(client, ISO_DEFAULT));
    kill_daemon();

    assert_fails(client, iso_post(client, self, NIL, 0), ISO_E_DISCONNECTED, rig_socket);
    assert_next(client, "1");
    assert_next(client, "2");
    iso_message *message;
    assert_fails(client, iso_receive(client, ISO_FOREVER, &message), ISO_E_DISCONNECTED, "is lost");
}
END_TEST

START_TEST(a_frozen_daemon_gives_timeouts_and_the_client_outlives_them) {
    start_echo();
    iso_client *client = new_client();
    freeze_daemon();
    assert_fails(client, iso_request(client, "status", NULL, 0, SHORT_WAIT_MS, NULL), ISO_E_TIMEOUT,
                 "not answer");
    assert_fails(client, iso_flush(client, SHORT_WAIT_MS), ISO_E_TIMEOUT, "flush again");
    iso_ticket ticket = start_call(client, iso_named("echo"), "1", SHORT_WAIT_MS);
    assert_fails(client, iso_call_json(client, iso_named("echo"), "2", SHORT_WAIT_MS, NULL), ISO_E_TIMEOUT,
                 "");
    ck_assert(iso_last_error_delivered(client));
    assert_fails(client, iso_wait(client, ticket, NULL), ISO_E_TIMEOUT, "not answer");
    thaw_daemon();

    char *reply;
    assert_ok(client, iso_call_json(client, iso_named("echo"), "3", ISO_DEFAULT, &reply));
    ck_assert_str_eq(keep(reply), "3");
    assert_nothing_came(client);
}
END_TEST

TCase *connecting_tests(void) {
    TCase *tests = tcase_create("connecting");
    tcase_add_test(tests, a_connection_knows_its_socket_and_the_daemons_limits);
    tcase_add_test(tests, a_client_is_listed_under_its_name_or_its_programs);
    tcase_add_test(tests, the_option_comes_before_the_variable_and_that_before_the_users_socket);
    tcase_add_test(tests, without_a_daemon_the_error_names_the_path_and_how_to_start_one);
    tcase_add_test(tests, without_a_daemon_the_error_names_both_default_paths_in_order);
    tcase_add_test(tests, a_stale_socket_is_no_daemon);
    tcase_add_test(tests, a_path_may_have_107_bytes_and_no_more);
    tcase_add_test(tests, a_runtime_folder_that_is_too_long_is_named_and_passed_over);
    tcase_add_test(tests, options_from_a_newer_program_serve_unless_a_new_one_is_set);
    tcase_add_test(tests, options_from_a_program_built_before_wait_ms_do_not_wait);
    tcase_add_test(tests, a_wait_outlasts_a_daemon_that_hangs_up_and_ends_with_the_next);
    tcase_add_test(tests, a_wait_for_no_daemon_ends_and_a_refusal_ends_it_at_once);
    tcase_add_test(tests, a_daemon_that_has_no_place_for_a_client_says_so);
    tcase_add_test(tests, running_out_of_descriptors_is_a_limit_and_leaks_none);
    tcase_add_test(tests, what_had_arrived_is_received_before_the_loss_is_reported);
    tcase_add_test(tests, a_frozen_daemon_gives_timeouts_and_the_client_outlives_them);
    return tests;
}
