/* Spawning and controlling isolates. */
#include "tests/library/library_tests.h"

#include <sys/stat.h>

#define PRELUDE "local iso = require 'isoport'\n"

static const char counter[] =
    PRELUDE "local total = ... or 0\n"
            "iso.register('counter', iso.port(function(step)\n"
            "  if step == 'raise' then return iso.microtask(function() error('as asked') end) end\n"
            "  if step == 'spin' then iso.send('listener', 'spinning') end\n"
            "  while step == 'spin' do end\n"
            "  total = total + step\n"
            "  return total\n"
            "end))\n"
            "iso.on_stop(function() iso.send('listener', total) end)\n";

static iso_client *client;
static iso_port listener;
static iso_spawn_options options;
static iso_isolate isolate;

static void prepare(void) {
    client = new_client();
    listener = new_port(client, "listener");
    options = (iso_spawn_options)ISO_SPAWN_OPTIONS_INIT;
}

static int spawn(const char *source) {
    options.source = source;
    options.source_size = strlen(source);
    return iso_spawn(client, "script.lua", &options, &isolate);
}

static const char *add(const char *step) {
    char *total;
    assert_ok(client, iso_call_json(client, iso_named("counter"), step, ISO_DEFAULT, &total));
    return keep(total);
}

static void post(const char *json) {
    assert_ok(client, iso_post_json(client, iso_named("counter"), json, ISO_CONFIRM));
}

/* Returns once the isolate has handled the immediate requests before it. */
static void ping(void) {
    assert_ok(client, iso_ping(client, &isolate, listener, BYTES("\244pong"), ISO_IMMEDIATE));
    assert_next(client, "\"pong\"");
}

START_TEST(a_script_is_read_from_the_callers_working_directory_and_gets_its_message) {
    prepare();
    require(mkdir("scripts", 0700) == 0 && chdir("scripts") == 0);
    FILE *file = fopen("counter.lua", "we");
    require(file && fputs(counter, file) >= 0 && fclose(file) == 0);
    options.message = "\x64";
    options.message_size = 1;
    assert_ok(client, iso_spawn(client, "counter.lua", &options, &isolate));
    ck_assert(isolate.id && isolate.control_port && isolate.pause_capability && isolate.terminate_capability);
    ck_assert_str_eq(add("5"), "105");
    assert_ok(client, iso_unregister(client, "counter"));
    assert_ok(client, iso_spawn(client, text_of("%s/scripts/counter.lua", rig_folder), NULL, NULL));
}
END_TEST

START_TEST(a_spawn_that_fails_says_why) {
    prepare();
    assert_fails(client, spawn("\nlocal = 1"), ISO_E_INVALID, "script.lua:2");
    assert_fails(client, spawn("error('as asked')"), ISO_E_FAILED, "as asked");
    assert_fails(client, iso_spawn(client, NULL, NULL, NULL), ISO_E_INVALID, "path is missing");
    assert_fails(client, iso_spawn(client, text_of("%05000d", 0), NULL, NULL), ISO_E_INVALID, "too long");
    assert_fails(client, iso_spawn(client, "a.lua", &(iso_spawn_options){0}, NULL), ISO_E_INVALID, "_INIT");
    ck_assert_int_lt(iso_spawn(client, "absent.lua", NULL, NULL), 0);
    assert_contains(iso_last_error(client), "absent.lua");
    options.flags = 1024;
    assert_fails(client, spawn(""), ISO_E_INVALID, "flags");
    options.flags = 0;
    options.message = "\x91";
    options.message_size = 1;
    assert_fails(client, spawn(""), ISO_E_INVALID, "byte");
}
END_TEST

START_TEST(a_handle_can_be_found_by_id_or_name) {
    prepare();
    options.name = "tally";
    assert_ok(client, spawn(counter));
    iso_isolate by_id, by_name;
    assert_ok(client, iso_isolate_by_id(client, isolate.id, &by_id));
    assert_ok(client, iso_isolate_by_name(client, "tally", &by_name));
    ck_assert_mem_eq(&by_id, &isolate, sizeof isolate);
    ck_assert_mem_eq(&by_name, &isolate, sizeof isolate);
    assert_fails(client, iso_isolate_by_name(client, "nobody", &by_name), ISO_E_NOT_FOUND, "nobody");
    assert_fails(client, iso_isolate_by_id(client, isolate.id + 1000, &by_id), ISO_E_NOT_FOUND, "");
}
END_TEST

START_TEST(listeners_given_at_the_spawn_hear_of_the_error_and_then_the_exit) {
    prepare();
    options.on_error = listener;
    options.on_exit = new_port(client, NULL);
    options.flags = ISO_SPAWN_NOWAIT;
    assert_ok(client, spawn("error('as asked', 0)"));
    iso_message *error = next_message(client), *end = next_message(client);
    const char *json = json_of(error);
    assert_contains(json, "[\"as asked\",");
    assert_json(end, "null");
    ck_assert(iso_message_port(error) == listener && iso_message_port(end) == options.on_exit);
}
END_TEST

START_TEST(a_console_gets_what_is_printed_and_the_exit) {
    prepare();
    options.console = listener;
    assert_ok(client, spawn("print('hi')"));
    const char *printed = json_of(next_message(client));
    assert_contains(printed, "{\"print\":{\"$bin\":\"aGk");
    assert_next(client, "{\"exit\":\"exited\"}");
}
END_TEST

START_TEST(a_memory_limit_given_at_the_spawn_holds) {
    prepare();
    const char hungry[] = "local text = ('x'):rep(4 << 20)";
    assert_ok(client, spawn(hungry));
    options.memory = MIB;
    assert_fails(client, spawn(hungry), ISO_E_FAILED, "memory");
}
END_TEST

START_TEST(a_spawn_waits_for_the_entry_only_as_long_as_it_is_told) {
    prepare();
    options.timeout_ms = SHORT_WAIT_MS;
    options.flags = ISO_SPAWN_LINKED;
    assert_fails(client, spawn("while true do end"), ISO_E_TIMEOUT, "in time");
}
END_TEST

START_TEST(a_linked_isolate_ends_with_its_client) {
    prepare();
    options.flags = ISO_SPAWN_LINKED;
    assert_ok(client, spawn(counter));
    iso_client *watcher = new_client();
    assert_ok(watcher, iso_add_exit_listener(watcher, &isolate, new_port(watcher, NULL), NULL, 0));
    assert_nothing_came(watcher);
    drop_client(client);
    assert_next(watcher, "null");
}
END_TEST

START_TEST(a_paused_start_waits_for_its_pause_capability) {
    prepare();
    options.flags = ISO_SPAWN_PAUSED;
    assert_ok(client, spawn(PRELUDE "iso.send('listener', 'started')"));
    ping();
    assert_nothing_came(client);
    assert_ok(client, iso_resume(client, &isolate, isolate.pause_capability));
    assert_next(client, "\"started\"");
}
END_TEST

START_TEST(an_isolate_is_paused_while_it_holds_any_token) {
    prepare();
    assert_ok(client, spawn(counter));
    iso_capability made, given;
    assert_ok(client, iso_pause(client, &isolate, 0, &made));
    assert_ok(client, iso_pause(client, &isolate, 77, &given));
    ck_assert(made != 0 && given == 77);
    assert_ok(client, iso_ping(client, &isolate, listener, NULL, 0, ISO_BEFORE_NEXT_EVENT));
    assert_ok(client, iso_resume(client, &isolate, made));
    ping();
    assert_nothing_came(client);
    assert_ok(client, iso_resume(client, &isolate, given));
    assert_next(client, "null");
}
END_TEST

START_TEST(only_an_immediate_kill_ends_an_endless_loop) {
    prepare();
    assert_ok(client, spawn(counter));
    assert_ok(client, iso_add_exit_listener(client, &isolate, listener, BYTES("\244gone")));
    post("\"spin\"");
    assert_next(client, "\"spinning\"");
    assert_ok(client, iso_kill(client, &isolate, ISO_BEFORE_NEXT_EVENT));
    ping();
    assert_ok(client, iso_kill(client, &isolate, ISO_IMMEDIATE));
    assert_next(client, "\"gone\"");
    assert_ok(client, iso_kill(client, &isolate, ISO_IMMEDIATE));
}
END_TEST

START_TEST(a_stop_finishes_the_backlog_first) {
    prepare();
    options.on_exit = listener;
    assert_ok(client, spawn(counter));
    post("1");
    post("2");
    assert_ok(client, iso_stop(client, &isolate));
    assert_next(client, "3");
    assert_next(client, "null");
}
END_TEST

START_TEST(a_request_without_its_capability_is_ignored) {
    prepare();
    assert_ok(client, spawn(counter));
    iso_isolate bare = {.control_port = isolate.control_port};
    assert_ok(client, iso_pause(client, &bare, 0, NULL));
    assert_ok(client, iso_stop(client, &bare));
    assert_ok(client, iso_kill(client, &bare, ISO_IMMEDIATE));
    ping();
    ck_assert_str_eq(add("1"), "1");
}
END_TEST

START_TEST(errors_reach_listeners_until_they_are_removed_and_are_fatal_when_set_so) {
    prepare();
    options.flags = ISO_SPAWN_ERRORS_NOT_FATAL;
    assert_ok(client, spawn(counter));
    iso_port removed = new_port(client, NULL);
    assert_ok(client, iso_add_error_listener(client, &isolate, listener));
    assert_ok(client, iso_add_exit_listener(client, &isolate, removed, BYTES("\001")));
    assert_ok(client, iso_add_exit_listener(client, &isolate, listener, BYTES("\002")));
    post("\"raise\"");
    const char *error = json_of(next_message(client));
    assert_contains(error, "as asked");
    ck_assert_str_eq(add("1"), "1");

    assert_ok(client, iso_remove_error_listener(client, &isolate, listener));
    assert_ok(client, iso_remove_exit_listener(client, &isolate, removed));
    assert_ok(client, iso_set_errors_fatal(client, &isolate, true));
    post("\"raise\"");
    assert_next(client, "2");
    assert_nothing_came(client);
}
END_TEST

START_TEST(a_listener_must_be_ones_own_and_a_response_well_formed) {
    prepare();
    assert_ok(client, spawn(counter));
    assert_fails(client, iso_add_error_listener(client, &isolate, new_port(new_client(), NULL)), ISO_E_DENIED,
                 "");
    assert_fails(client, iso_ping(client, &isolate, listener, BYTES("\x91"), ISO_IMMEDIATE), ISO_E_INVALID,
                 "byte");
}
END_TEST

TCase *isolate_tests(void) {
    TCase *tests = tcase_create("isolates");
    tcase_add_test(tests, a_script_is_read_from_the_callers_working_directory_and_gets_its_message);
    tcase_add_test(tests, a_spawn_that_fails_says_why);
    tcase_add_test(tests, a_handle_can_be_found_by_id_or_name);
    tcase_add_test(tests, listeners_given_at_the_spawn_hear_of_the_error_and_then_the_exit);
    tcase_add_test(tests, a_console_gets_what_is_printed_and_the_exit);
    tcase_add_test(tests, a_memory_limit_given_at_the_spawn_holds);
    tcase_add_test(tests, a_spawn_waits_for_the_entry_only_as_long_as_it_is_told);
    tcase_add_test(tests, a_linked_isolate_ends_with_its_client);
    tcase_add_test(tests, a_paused_start_waits_for_its_pause_capability);
    tcase_add_test(tests, an_isolate_is_paused_while_it_holds_any_token);
    tcase_add_test(tests, only_an_immediate_kill_ends_an_endless_loop);
    tcase_add_test(tests, a_stop_finishes_the_backlog_first);
    tcase_add_test(tests, a_request_without_its_capability_is_ignored);
    tcase_add_test(tests, errors_reach_listeners_until_they_are_removed_and_are_fatal_when_set_so);
    tcase_add_test(tests, a_listener_must_be_ones_own_and_a_response_well_formed);
    return tests;
}
