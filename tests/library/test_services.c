/* A table of methods: registering it, calling it, and dispatching to it. */
#include "tests/library/library_tests.h"

static iso_client *caller, *callee;
static iso_port port;
static iso_message *kept;

static int set_level(iso_client *client, iso_message *message, void *level) {
    char *room;
    int status = iso_param_string(message, "room", &room);
    if (status)
        return status;
    if (strcmp(keep(room), "hall") != 0)
        return iso_fail(client, message, "NoSuchRoom", "there is no such room", BYTES("\x07"));
    *(int64_t *)level = 100;
    if ((status = iso_param_integer(message, "level", level)) == ISO_E_INVALID)
        return status;
    return iso_reply_json(client, message, text_of("%d", (int)*(int64_t *)level));
}

static int do_nothing(iso_client *client, iso_message *message, void *context) {
    (void)client, (void)message, (void)context;
    return 0;
}

static int keep_call(iso_client *client, iso_message *message, void *context) {
    (void)client, (void)context;
    kept = message;
    return ISO_KEEP;
}

static int call_nobody(iso_client *client, iso_message *message, void *context) {
    (void)message, (void)context;
    return iso_call(client, iso_named("nobody"), NIL, ISO_DEFAULT, NULL);
}

static const iso_method methods[] = {
    {"set", set_level, "Dims one room", (const iso_param[]){{"room", "string"}, {"level", "integer?"}, {0}},
     "integer", (const char *const[]){"NoSuchRoom", NULL}, false},
    {.name = "idle", .handler = do_nothing},
    {.name = "keep", .handler = keep_call, .streams = true},
    {.name = "relay", .handler = call_nobody},
};
static const iso_service lights = ISO_SERVICE("The lights", methods);
static int64_t level;

static const char DESCRIPTION[] =
    "{\"description\":\"The lights\",\"methods\":{\"idle\":{},\"keep\":{\"streams\":true},\"relay\":{},"
    "\"set\":{\"description\":\"Dims one room\",\"params\":{\"level\":\"integer?\",\"room\":\"string\"},"
    "\"returns\":\"integer\",\"errors\":[\"NoSuchRoom\"]}}}";

static void serve_lights(void) {
    caller = new_client();
    callee = new_reconnecting_client();
    port = new_port(callee, NULL);
    assert_ok(callee, iso_serve(callee, "lights", port, &lights));
}

static int dispatch_one(void) {
    iso_message *message;
    assert_ok(callee, iso_receive(callee, LONG_WAIT_MS, &message));
    return iso_dispatch(callee, &lights, message, &level);
}

static iso_ticket start(const char *method, const char *params) {
    iso_ticket ticket;
    assert_ok(caller, iso_stream_json(caller, iso_named("lights"), method, params, ISO_DEFAULT, &ticket));
    return ticket;
}

static const char *result_of(iso_ticket ticket) {
    iso_message *result;
    assert_ok(caller, iso_wait(caller, ticket, &result));
    return json_of(keep_message(result));
}

static const char *describe(iso_address to) {
    char *json;
    assert_ok(caller, iso_describe_json(caller, to, ISO_DEFAULT, &json));
    return keep(json);
}

START_TEST(a_table_is_the_interface_of_its_port) {
    serve_lights();
    ck_assert_str_eq(describe(iso_named("lights")), DESCRIPTION);
    ck_assert_str_eq(describe(iso_to(port)), DESCRIPTION);
    ck_assert_str_eq(describe(iso_to(new_port(callee, NULL))), "null");
    iso_address to = iso_named("lights");
    assert_fails(caller, iso_call_method(caller, to, "sett", NULL, 0, ISO_DEFAULT, NULL), ISO_E_INVALID,
                 "set");
    assert_fails(caller, iso_call_method_json(caller, to, "set", "{}", ISO_DEFAULT, NULL), ISO_E_INVALID,
                 "room");
    assert_fails(caller, iso_post_method(caller, to, text_of("%5000s", ""), NULL, 0, 0), ISO_E_INVALID,
                 "too long");
    assert_nothing_came(callee);

    const iso_method untyped[] = {{.name = "a", .handler = do_nothing, .returns = "strng"}};
    const iso_method unhandled[] = {{.name = "a"}};
    iso_port other = new_port(callee, NULL);
    assert_fails(callee, iso_serve(callee, "b", other, &(iso_service)ISO_SERVICE(NULL, untyped)),
                 ISO_E_INVALID, "strng");
    assert_fails(callee, iso_serve(callee, "b", other, &(iso_service)ISO_SERVICE(NULL, unhandled)),
                 ISO_E_INVALID, "methods[0]");
    assert_fails(callee, iso_serve(callee, "b", other, NULL), ISO_E_INVALID, "no table");
}
END_TEST

START_TEST(a_handlers_outcome_is_the_result_of_its_call) {
    serve_lights();
    iso_ticket ticket = start("set", "{\"room\": \"hall\", \"level\": null}");
    assert_ok(callee, dispatch_one());
    ck_assert_str_eq(result_of(ticket), "100");

    ticket = start("idle", NULL);
    assert_ok(callee, dispatch_one());
    ck_assert_str_eq(result_of(ticket), "null");

    ticket = start("set", "{\"room\": \"attic\"}");
    assert_ok(callee, dispatch_one());
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_FAILED, "there is no such room");
    ck_assert_str_eq(iso_last_error_name(caller), "NoSuchRoom");
    ck_assert_int_eq(*(const char *)iso_last_error_data(caller, NULL), 7);

    ticket = start("relay", NULL);
    ck_assert_int_eq(dispatch_one(), ISO_E_NOT_FOUND);
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_FAILED, "nobody");
    ck_assert_ptr_null(iso_last_error_name(caller));

    ticket = start("set", "{\"room\": \"hall\", \"level\": 18446744073709551615}");
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_INVALID, "must be an integer");

    ticket = start("set", "{\"room\": \"ha\\u0000ll\"}");
    ck_assert_int_eq(dispatch_one(), ISO_E_INVALID);
    assert_fails(caller, iso_wait(caller, ticket, NULL), ISO_E_FAILED, "room is not a string without a NUL");

    ticket = start("keep", NULL);
    assert_ok(callee, dispatch_one());
    ck_assert_str_eq(iso_message_method(keep_message(kept)), "keep");
    assert_ok(callee, iso_fail(callee, kept, "Late", NULL, NULL, 0));
    const iso_message *result = next_message(caller);
    ck_assert(iso_message_ticket(result) == ticket && !iso_message_method(result));
    ck_assert_str_eq(iso_message_error_name(result), "Late");
}
END_TEST

START_TEST(one_handler_serves_posts_too) {
    serve_lights();
    for (int wanted = 1; wanted <= 3; wanted++) { /* the library caches the envelopes of similar posts */
        const char *params = text_of("{\"room\": \"hall\", \"level\": %d}", wanted);
        assert_ok(caller, iso_post_method_json(caller, iso_named("lights"), "set", params, ISO_CONFIRM));
        assert_ok(callee, dispatch_one());
        ck_assert_int_eq(level, wanted);
    }
    assert_ok(caller, iso_post_method_with(caller, iso_named("lights"), "set", BYTES("\x81\xa4room\xa1x"), 0,
                                           ISO_DEFAULT, new_port(caller, NULL)));
    assert_ok(callee, dispatch_one());
    assert_contains(json_of(next_message(caller)), "\"reason\":\"failed\"");
    ck_assert_uint_eq(status_number(callee, "finished"), 3);
}
END_TEST

START_TEST(a_service_and_a_pool_of_them_are_restored_after_a_reconnect) {
    serve_lights();
    assert_ok(callee, iso_serve_pool(callee, "dimmers", new_port(callee, NULL), &lights, 1));
    kill_daemon();
    start_daemon(NULL);
    ck_assert_uint_eq(iso_message_gap(next_message(callee))->lost_name_count, 0);
    caller = new_client();
    ck_assert_str_eq(describe(iso_named("dimmers")), DESCRIPTION);
    iso_ticket ticket = start("set", "{\"room\": \"hall\", \"level\": 40}");
    assert_ok(callee, dispatch_one());
    ck_assert_str_eq(result_of(ticket), "40");
}
END_TEST

START_TEST(a_callee_asks_who_is_calling) {
    serve_lights();
    start("idle", NULL);
    const iso_message *call = next_message(callee);
    iso_credentials *who;
    assert_ok(callee, iso_caller(callee, call, &who));
    keep(who);
    ck_assert(who->uid == geteuid() && who->gid == getegid());
    gid_t groups[256];
    for (int count = getgroups(COUNT(groups), groups); count-- > 0;) {
        size_t at = 0;
        while (at < who->group_count && who->groups[at] != groups[count])
            at++;
        require(at < who->group_count || groups[count] == who->gid);
    }
    assert_fails(caller, iso_caller(caller, call, &who), ISO_E_INVALID, "another client");
    assert_ok(callee, iso_reply(callee, call, NIL));
    assert_fails(callee, iso_caller(callee, call, &who), ISO_E_INVALID, "answered already");
}
END_TEST

START_TEST(params_are_found_by_name_and_type) {
    iso_client *client = new_client();
    const char *json =
        "{\"$map\": [[[\"on\"], 1], [\"on\", true], [\"low\", -3], [\"half\", 0.5], [\"none\", null],"
        "[\"to\", {\"$port\": 7}], [\"list\", [1, 2]], [\"nul\", \"a\\u0000b\"]]}";
    assert_ok(client, iso_post_json(client, iso_to(new_port(client, NULL)), json, 0));
    const iso_message *message = next_message(client);
    bool on = false;
    int64_t integer = 9;
    double number;
    char *text;
    size_t size;
    ck_assert(iso_param_boolean(message, "on", &on) == 0 && on);
    assert_fails(NULL, iso_param_integer(message, "none", &integer), ISO_E_NOT_FOUND, "no param none");
    assert_fails(NULL, iso_param_integer(message, "half", &integer), ISO_E_INVALID, "not an integer");
    ck_assert_int_eq(integer, 9);
    ck_assert(iso_param_integer(message, "low", &integer) == 0 && integer == -3);
    ck_assert(iso_param_number(message, "low", &number) == 0 && number == -3);
    ck_assert(iso_param_number(message, "half", &number) == 0 && number == 0.5);
    iso_port port;
    ck_assert(iso_param_port(message, "to", &port) == 0 && port == 7);
    assert_fails(NULL, iso_param_port(message, "low", &port), ISO_E_INVALID, "not a port");
    assert_fails(NULL, iso_param_string(message, "nul", &text), ISO_E_INVALID, "NUL");
    ck_assert(memcmp(iso_param_data(message, "list", &size), "\x92\1\2", 3) == 0 && size == 3);
    ck_assert(!iso_param_data(message, "none", NULL) && !iso_param_data(message, "absent", &size) && !size);
}
END_TEST

TCase *service_tests(void) {
    TCase *tests = tcase_create("services");
    tcase_add_test(tests, a_table_is_the_interface_of_its_port);
    tcase_add_test(tests, a_handlers_outcome_is_the_result_of_its_call);
    tcase_add_test(tests, one_handler_serves_posts_too);
    tcase_add_test(tests, a_service_and_a_pool_of_them_are_restored_after_a_reconnect);
    tcase_add_test(tests, a_callee_asks_who_is_calling);
    tcase_add_test(tests, params_are_found_by_name_and_type);
    return tests;
}
