/* Enqueueing, waiting for jobs, and working for a queue. The state of a job is read through `sender`, since a
 * request of the worker's own would carry its reports along. */
#include "tests/library/library_tests.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

/* So many that the library batches their ends, and so few that it reads them all at once. */
enum { BURST = 100 };

static iso_client *sender;

/* Creates the queue "work". `settings` is more params of queue_create, each after a comma. */
static void create_queue(const char *settings) {
    sender = new_client();
    const char *params = text_of("{\"name\": \"work\"%s}", settings);
    assert_ok(sender, iso_request_json(sender, "queue_create", params, ISO_DEFAULT, NULL));
}

static iso_job enqueue(const char *json) {
    iso_job job;
    assert_ok(sender, iso_enqueue_json(sender, "work", json, NULL, &job));
    return job;
}

static iso_enqueue_options with_key(const char *key) {
    iso_enqueue_options options = ISO_ENQUEUE_OPTIONS_INIT;
    options.key = key;
    return options;
}

static iso_client *join(iso_client *client, unsigned concurrency) {
    assert_ok(client, iso_join_pool(client, "work", new_port(client, NULL), concurrency));
    return client;
}

/* Unlike next_message, this leaves the freeing to the test. */
static iso_message *take(iso_client *worker, iso_job job, uint64_t attempt) {
    iso_message *message;
    assert_ok(worker, iso_receive(worker, LONG_WAIT_MS, &message));
    ck_assert_uint_eq(iso_message_job(message), job);
    ck_assert_uint_eq(iso_message_attempt(message), attempt);
    return message;
}

static void assert_result(iso_job job, const char *json) {
    char *result;
    assert_ok(sender, iso_wait_job_json(sender, job, LONG_WAIT_MS, &result));
    ck_assert_str_eq(keep(result), json);
}

static bool is_in_state(iso_job job, const char *state) {
    char params[64], wanted[64], *json;
    snprintf(params, sizeof params, "{\"id\": %" PRIu64 "}", job);
    snprintf(wanted, sizeof wanted, "\"state\":\"%s\"", state);
    assert_ok(sender, iso_request_json(sender, "job", params, ISO_DEFAULT, &json));
    bool found = strstr(json, wanted);
    free(json);
    return found;
}

static void restart_daemon(void) {
    kill_daemon();
    start_daemon(NULL);
    sender = new_client();
}

/* ---- Senders ---- */

START_TEST(a_job_arrives_as_a_call_and_its_reply_is_its_result) {
    create_queue("");
    iso_job job = enqueue("[1, 2]");
    assert_fails(sender, iso_wait_job(sender, job, 0, NULL), ISO_E_TIMEOUT, "has not ended");
    assert_fails(sender, iso_wait_job(sender, job, SHORT_WAIT_MS, NULL), ISO_E_TIMEOUT, "");

    iso_client *worker = join(new_client(), 0);
    iso_message *message = keep_message(take(worker, job, 1));
    ck_assert(iso_message_is_call(message) && iso_message_kind(message) == ISO_CALL);
    ck_assert_int_eq(iso_message_sender(message).uid, geteuid());
    ck_assert_str_eq(iso_message_name(message), "work");
    assert_json(message, "[1,2]");
    assert_ok(worker, iso_reply_json(worker, message, "{\"sum\": 3}"));

    iso_message *result;
    size_t size;
    assert_ok(sender, iso_wait_job(sender, job, ISO_DEFAULT, &result));
    const void *data = iso_message_data(keep_message(result), &size);
    ck_assert(size == 6 && memcmp(data, "\x81\xa3sum\x03", size) == 0);
    assert_ok(sender, iso_wait_job(sender, job, 0, NULL));
}
END_TEST

START_TEST(other_messages_are_no_jobs) {
    iso_client *client = new_client();
    new_port(client, "plain");
    assert_ok(client, iso_post_json(client, iso_named("plain"), "7", 0));
    start_call(client, iso_named("plain"), "7", ISO_DEFAULT);
    for (int count = 0; count < 2; count++)
        ck_assert_uint_eq(iso_message_enqueued(keep_message(take(client, 0, 0))), 0);
}
END_TEST

START_TEST(a_key_makes_a_repeat_the_same_job_and_a_delay_holds_a_job_back) {
    create_queue("");
    iso_enqueue_options options = with_key("k");
    options.delay_ms = UINT64_C(1) << 33;
    iso_job delayed, repeat;
    assert_ok(sender, iso_enqueue_json(sender, "work", "1", &options, &delayed));
    assert_ok(sender, iso_enqueue_json(sender, "work", "2", &options, &repeat));
    ck_assert_uint_eq(repeat, delayed);
    iso_client *worker = join(new_client(), 5);
    keep_message(take(worker, enqueue("3"), 1));
    assert_nothing_came(worker);
}
END_TEST

START_TEST(a_cancelled_job_fails_its_wait_and_never_runs) {
    create_queue("");
    iso_job job = enqueue("1");
    assert_ok(sender, iso_cancel_job(sender, job));
    iso_message *result = (iso_message *)&job;
    assert_fails(sender, iso_wait_job(sender, job, ISO_DEFAULT, &result), ISO_E_FAILED, "was cancelled");
    ck_assert_ptr_null(result);
    keep_message(take(join(new_client(), 0), enqueue("2"), 1));
    assert_fails(sender, iso_cancel_job(sender, job + 1000000), ISO_E_NOT_FOUND, "");
    assert_fails(sender, iso_wait_job(sender, job + 1000000, ISO_DEFAULT, NULL), ISO_E_NOT_FOUND, "");
}
END_TEST

START_TEST(a_bad_enqueue_is_refused_and_gives_no_id) {
    start_daemon("message_size=64KiB", NULL);
    create_queue("");
    new_port(sender, "plain");
    iso_job job = 1;
    assert_fails(sender, iso_enqueue(sender, "absent", NIL, NULL, &job), ISO_E_NOT_FOUND, "absent");
    ck_assert_uint_eq(job, 0);
    assert_fails(sender, iso_enqueue(sender, "plain", NIL, NULL, NULL), ISO_E_INVALID, "queue");
    assert_fails(sender, iso_enqueue(sender, NULL, NIL, NULL, NULL), ISO_E_INVALID, "name");
    assert_fails(sender, iso_enqueue(sender, "work", NULL, 0, NULL, NULL), ISO_E_INVALID, "empty");
    assert_fails(sender, iso_enqueue(sender, "work", BYTES("\x92\x01"), NULL, NULL), ISO_E_INVALID, "");
    assert_fails(sender, iso_enqueue_json(sender, "work", "[1,", NULL, NULL), ISO_E_INVALID, "JSON");
    assert_fails(sender, iso_enqueue_json(sender, "work", "{\"$port\": 1}", NULL, NULL), ISO_E_INVALID,
                 "port");
    assert_fails(sender, iso_enqueue(sender, "work", new_blob(64 * KIB + 1), 64 * KIB + 1, NULL, NULL),
                 ISO_E_TOO_LARGE, "message_size");

    iso_enqueue_options options = with_key("");
    assert_fails(sender, iso_enqueue(sender, "work", NIL, &options, NULL), ISO_E_INVALID, "key");
    options = (iso_enqueue_options){.size = sizeof options, .flags = ISO_MORE};
    assert_fails(sender, iso_enqueue(sender, "work", NIL, &options, NULL), ISO_E_INVALID, "flags");
    options = (iso_enqueue_options){.size = sizeof options, .timeout_ms = -3};
    assert_fails(sender, iso_enqueue(sender, "work", NIL, &options, NULL), ISO_E_INVALID, "not a timeout");
    options.size = 0;
    assert_fails(sender, iso_enqueue(sender, "work", NIL, &options, NULL), ISO_E_INVALID,
                 "ISO_ENQUEUE_OPTIONS_INIT");

    options = with_key(text_of("%0255d", 1));
    assert_ok(sender, iso_enqueue(sender, "work", new_blob(64 * KIB), 64 * KIB, &options, &job));
    keep_message(take(join(new_client(), 0), job, 1));
}
END_TEST

START_TEST(enqueues_in_flight_give_their_ids_and_run_in_order) {
    create_queue("");
    iso_enqueue_options options = ISO_ENQUEUE_OPTIONS_INIT;
    options.flags = ISO_MORE;
    iso_ticket tickets[6], refused;
    uint8_t *blob = new_blob(100 * KIB), *small = new_blob(20);
    for (size_t index = 0; index < COUNT(tickets); index++) {
        uint8_t *message = index % 2 ? blob : small;
        blob_set_number(message, index);
        assert_ok(sender, iso_enqueue_start(sender, "work", message, index % 2 ? 100 * KIB : 20, &options,
                                            &tickets[index]));
    }
    iso_client *worker = join(new_client(), 0);
    for (size_t index = 0; index < COUNT(tickets); index++) {
        iso_message *result;
        assert_ok(sender, iso_wait(sender, tickets[index], &result));
        ck_assert_uint_eq(iso_message_job(keep_message(result)), 0);
        iso_message *job = take(worker, iso_message_enqueued(result), 1);
        ck_assert_uint_eq(blob_number(job), index);
        iso_message_free(job);
    }
    assert_ok(sender, iso_enqueue_start(sender, "absent", NIL, NULL, &refused));
    const iso_message *failure = next_message(sender);
    ck_assert(iso_message_ticket(failure) == refused && iso_message_status(failure) == ISO_E_NOT_FOUND);
    ck_assert_uint_eq(iso_message_enqueued(failure), 0);
}
END_TEST

/* ---- Workers ---- */

START_TEST(freeing_or_finishing_a_job_completes_it) {
    create_queue("");
    iso_job first = enqueue("1"), second = enqueue("2");
    iso_client *worker = join(new_client(), 0);
    iso_message *kept = keep_message(take(worker, first, 1));
    assert_nothing_came(worker);
    iso_message_finish(kept);
    assert_result(first, "null");
    assert_fails(worker, iso_reply(worker, kept, NIL), ISO_E_INVALID, "answered already");
    iso_message_free(take(worker, second, 1));
    assert_result(second, "null");
}
END_TEST

START_TEST(each_failure_costs_an_attempt_and_the_last_is_the_error) {
    create_queue(", \"attempts\": 2, \"backoff_ms\": 1");
    iso_job job = enqueue("1");
    iso_client *worker = join(new_client(), 0);
    iso_message_fail(keep_message(take(worker, job, 1)), "first");
    const char *text = text_of("%0700d.", 2);
    assert_ok(worker, iso_reply_error(worker, keep_message(take(worker, job, 2)), text, NULL, 0));
    assert_fails(sender, iso_wait_job(sender, job, ISO_DEFAULT, NULL), ISO_E_FAILED, "");
    ck_assert_str_eq(iso_last_error(sender), text);
    ck_assert_ptr_null(iso_last_error_data(sender, NULL));
}
END_TEST

START_TEST(a_job_whose_answer_was_refused_is_not_completed_by_freeing_it) {
    create_queue(", \"attempts\": 1");
    iso_job job = enqueue("1");
    iso_client *worker = join(new_client(), 0);
    iso_message *message = take(worker, job, 1);
    int status = _i == 0   ? iso_reply(worker, message, BYTES("\x92"))
                 : _i == 1 ? iso_reply_json(worker, message, "[")
                           : iso_reply_error(worker, message, "broken", BYTES("\x92"));
    ck_assert_int_eq(status, ISO_E_INVALID);
    iso_message_free(message);
    assert_fails(sender, iso_wait_job(sender, job, ISO_DEFAULT, NULL), ISO_E_FAILED, "could not send");
}
END_TEST

START_TEST(a_worker_that_disconnects_pays_only_for_the_job_that_it_has) {
    create_queue(", \"backoff_ms\": 1");
    iso_job started = enqueue("1"), put_back = enqueue("2"), unseen = enqueue("3");
    iso_client *worker = join(new_client(), 3);
    keep_message(take(worker, started, 1));
    assert_ok(worker, iso_unreceive(worker, take(worker, put_back, 1)));
    wait_until(is_in_state(unseen, "running"));
    drop_client(worker);

    worker = join(new_client(), 3);
    for (int count = 0; count < 3; count++) {
        const iso_message *message = next_message(worker);
        ck_assert_uint_eq(iso_message_attempt(message), iso_message_job(message) == started ? 2 : 1);
    }
}
END_TEST

static void end_job(iso_client *worker, iso_message *message, bool replies) {
    if (replies)
        assert_ok(worker, iso_reply_json(worker, message, json_of(message)));
    iso_message_free(message);
}

/* A fast stream of posts has the library batching, and more of them wait behind the job. */
START_TEST(the_end_of_a_job_is_not_batched_with_other_messages) {
    create_queue("");
    iso_client *worker = join(new_client(), 0);
    iso_address stream = iso_to(new_port(worker, NULL));
    for (int count = 0; count < BURST; count++)
        assert_ok(sender, iso_post(sender, stream, NIL, ISO_MORE));
    iso_job job = enqueue("null");
    wait_until(is_in_state(job, "running"));
    assert_ok(sender, iso_post(sender, stream, NIL, ISO_CONFIRM));
    wait_until(count_queued(sender) == 0);
    assert_ok(worker, iso_flush(worker, ISO_DEFAULT));
    for (int count = 0; count < BURST; count++) {
        iso_message *post;
        assert_ok(worker, iso_receive(worker, 0, &post));
        iso_message_free(post);
    }
    end_job(worker, take(worker, job, 1), _i);
    assert_result(job, "null");
}
END_TEST

/* Returns a worker to which all of the jobs have been sent. */
static iso_client *join_with_burst(iso_job jobs[BURST]) {
    iso_ticket tickets[BURST];
    for (int index = 0; index < BURST; index++)
        assert_ok(sender, iso_enqueue_start(sender, "work", (uint8_t[]){index}, 1, NULL, &tickets[index]));
    for (int index = 0; index < BURST; index++) {
        iso_message *result;
        assert_ok(sender, iso_wait(sender, tickets[index], &result));
        jobs[index] = iso_message_enqueued(result);
        iso_message_free(result);
    }
    iso_client *worker = join(new_client(), BURST);
    wait_until(is_in_state(jobs[BURST - 1], "running") && count_queued(sender) == 0);
    return worker;
}

START_TEST(batched_ends_are_written_when_the_worker_takes_its_last_job) {
    create_queue("");
    iso_job jobs[BURST];
    iso_client *worker = join_with_burst(jobs);
    for (int index = 0; index < BURST - 1; index++)
        end_job(worker, take(worker, jobs[index], 1), _i);
    keep_message(take(worker, jobs[BURST - 1], 1));
    for (int index = 0; index < BURST - 1; index++)
        assert_result(jobs[index], _i ? text_of("%d", index) : "null");
}
END_TEST

/* Otherwise a job that hangs would make the finished jobs before it time out too. */
START_TEST(the_end_of_a_job_that_can_time_out_is_never_batched) {
    create_queue(", \"timeout_ms\": 3600000");
    iso_job jobs[BURST];
    iso_client *worker = join_with_burst(jobs);
    for (int index = 0; index < BURST / 2; index++)
        end_job(worker, take(worker, jobs[index], 1), _i);
    for (int index = 0; index < BURST / 2; index++)
        assert_result(jobs[index], _i ? text_of("%d", index) : "null");
}
END_TEST

/* ---- Restarts ---- */

START_TEST(the_jobs_of_a_lost_connection_are_not_received) {
    create_queue("");
    iso_job job = enqueue("1");
    iso_client *worker = join(new_reconnecting_client(), 0);
    wait_until(is_in_state(job, "running") && count_queued(sender) == 0);
    assert_ok(worker, iso_flush(worker, ISO_DEFAULT)); /* reads the job into the library */
    kill_daemon();
    assert_fails(worker, iso_flush(worker, ISO_DEFAULT), ISO_E_DISCONNECTED, "");
    start_daemon(NULL);
    ck_assert_int_eq(iso_message_kind(next_message(worker)), ISO_RECONNECTED);
    ck_assert_uint_eq(iso_message_job(next_message(worker)), job);
}
END_TEST

START_TEST(a_wait_for_a_job_goes_on_across_a_restart) {
    create_queue("");
    iso_job job = enqueue("1");
    iso_client *waiter = new_reconnecting_client(), *plain = new_client();
    restart_daemon();
    iso_client *worker = join(new_client(), 0);
    assert_ok(worker, iso_reply_json(worker, next_message(worker), "2"));
    assert_fails(plain, iso_wait_job(plain, job, ISO_FOREVER, NULL), ISO_E_DISCONNECTED, "is lost");
    sender = waiter;
    assert_result(job, "2");
    kill_daemon();
    assert_fails(waiter, iso_wait_job(waiter, job, SHORT_WAIT_MS, NULL), ISO_E_DISCONNECTED, "is lost");
}
END_TEST

static void wait_across_a_stop(void *job) {
    sender = new_reconnecting_client();
    new_port(sender, "waiter");
    assert_ok(sender, iso_wait_job(sender, *(iso_job *)job, LONG_WAIT_MS, NULL));
}

/* The worker's unfinished job keeps the daemon stopping, until the test lets it go. */
START_TEST(a_stop_ends_the_wait_of_a_client_that_has_messages_to_finish_and_no_other) {
    pid_t daemon = start_daemon(NULL);
    create_queue("");
    iso_job running = enqueue("1"), waiting = enqueue("2");
    iso_client *worker = join(new_reconnecting_client(), 0);
    iso_message *unfinished = take(worker, running, 1);
    pid_t waiter = start_child(wait_across_a_stop, &waiting);
    assert_ok(sender, iso_lookup(sender, "waiter", LONG_WAIT_MS, &(iso_port){0}));

    require(kill(daemon, SIGTERM) == 0);
    assert_fails(worker, iso_wait_job(worker, waiting, ISO_FOREVER, NULL), ISO_E_CLOSED, "is stopping");
    assert_fails(sender, iso_wait_job(sender, waiting, ISO_FOREVER, NULL), ISO_E_CLOSED, "is stopping");
    iso_message_free(unfinished);
    require(waitid(P_PID, (id_t)daemon, &(siginfo_t){0}, WEXITED | WNOWAIT) == 0);
    restart_daemon();
    iso_message_free(take(join(new_client(), 0), waiting, 1));
    assert_child_succeeds(waiter);
}
END_TEST

static void enqueue_during_a_stop(void *waiting) {
    iso_client *keyed = new_reconnecting_client(), *plain = new_client();
    iso_enqueue_options options = with_key("k");
    new_port(plain, "enqueuer");
    assert_fails(plain, iso_wait_job(plain, *(iso_job *)waiting, ISO_FOREVER, NULL), ISO_E_CLOSED,
                 "is stopping");
    /* A connection still accepts what was written before it learned of the stop. */
    assert_ok(keyed, iso_request(keyed, "status", NULL, 0, LONG_WAIT_MS, NULL));
    assert_fails(keyed, iso_enqueue_json(keyed, "work", "3", NULL, NULL), ISO_E_CLOSED, "is stopping");
    require(mkdir("refused", 0700) == 0);
    assert_ok(keyed, iso_enqueue_json(keyed, "work", "3", &options, NULL));
}

START_TEST(an_enqueue_with_a_key_outlasts_a_stop) {
    pid_t daemon = start_daemon(NULL);
    create_queue("");
    iso_job running = enqueue("1"), waiting = enqueue("2");
    iso_message *unfinished = take(join(new_client(), 0), running, 1);
    pid_t enqueuer = start_child(enqueue_during_a_stop, &waiting);
    assert_ok(sender, iso_lookup(sender, "enqueuer", LONG_WAIT_MS, &(iso_port){0}));

    require(kill(daemon, SIGTERM) == 0);
    wait_until(access("refused", F_OK) == 0);
    usleep(SHORT_WAIT_MS * 1000); /* for the first try with the key to be refused too */
    iso_message_free(unfinished);
    require(waitid(P_PID, (id_t)daemon, &(siginfo_t){0}, WEXITED | WNOWAIT) == 0);
    restart_daemon();
    assert_child_succeeds(enqueuer);
    ck_assert(is_in_state(waiting + 1, "waiting"));
}
END_TEST

START_TEST(only_an_enqueue_with_a_key_is_repeated_after_a_reconnect) {
    create_queue("");
    iso_client *keyed = new_reconnecting_client(), *unkeyed = new_reconnecting_client();
    iso_enqueue_options options = with_key("k");
    iso_job first, repeat;
    assert_ok(keyed, iso_enqueue_json(keyed, "work", "1", &options, &first));
    restart_daemon();
    assert_fails(unkeyed, iso_enqueue_json(unkeyed, "work", "2", NULL, NULL), ISO_E_DISCONNECTED, "is lost");
    assert_ok(keyed, iso_enqueue_json(keyed, "work", "1", &options, &repeat));
    ck_assert_uint_eq(repeat, first);
    iso_client *worker = join(new_client(), 5);
    keep_message(take(worker, first, 1));
    keep_message(take(worker, enqueue("3"), 1));

    kill_daemon();
    options.timeout_ms = SHORT_WAIT_MS;
    assert_fails(keyed, iso_enqueue_json(keyed, "work", "1", &options, NULL), ISO_E_DISCONNECTED, "is lost");
    ck_assert(iso_last_error_delivered(keyed));
}
END_TEST

START_TEST(a_frozen_daemon_ends_an_enqueue_with_a_timeout) {
    create_queue("");
    freeze_daemon();
    iso_enqueue_options options = with_key("k");
    options.timeout_ms = SHORT_WAIT_MS;
    assert_fails(sender, iso_enqueue(sender, "work", NIL, &options, NULL), ISO_E_TIMEOUT, "did not answer");
    ck_assert(iso_last_error_delivered(sender));
    thaw_daemon();
}
END_TEST

START_TEST(a_frozen_daemon_ends_an_enqueue_without_a_timeout) {
    start_daemon("send_timeout=10ms", NULL);
    create_queue("");
    freeze_daemon();
    assert_fails(sender, iso_enqueue(sender, "work", NIL, NULL, NULL), ISO_E_TIMEOUT, "did not answer");
    thaw_daemon();
}
END_TEST

TCase *queue_tests(void) {
    TCase *tests = tcase_create("queues");
    tcase_add_test(tests, a_job_arrives_as_a_call_and_its_reply_is_its_result);
    tcase_add_test(tests, other_messages_are_no_jobs);
    tcase_add_test(tests, a_key_makes_a_repeat_the_same_job_and_a_delay_holds_a_job_back);
    tcase_add_test(tests, a_cancelled_job_fails_its_wait_and_never_runs);
    tcase_add_test(tests, a_bad_enqueue_is_refused_and_gives_no_id);
    tcase_add_test(tests, enqueues_in_flight_give_their_ids_and_run_in_order);
    tcase_add_test(tests, freeing_or_finishing_a_job_completes_it);
    tcase_add_test(tests, each_failure_costs_an_attempt_and_the_last_is_the_error);
    tcase_add_loop_test(tests, a_job_whose_answer_was_refused_is_not_completed_by_freeing_it, 0, 3);
    tcase_add_test(tests, a_worker_that_disconnects_pays_only_for_the_job_that_it_has);
    tcase_add_loop_test(tests, the_end_of_a_job_is_not_batched_with_other_messages, 0, 2);
    tcase_add_loop_test(tests, batched_ends_are_written_when_the_worker_takes_its_last_job, 0, 2);
    tcase_add_loop_test(tests, the_end_of_a_job_that_can_time_out_is_never_batched, 0, 2);
    tcase_add_test(tests, the_jobs_of_a_lost_connection_are_not_received);
    tcase_add_test(tests, a_wait_for_a_job_goes_on_across_a_restart);
    tcase_add_test(tests, a_stop_ends_the_wait_of_a_client_that_has_messages_to_finish_and_no_other);
    tcase_add_test(tests, an_enqueue_with_a_key_outlasts_a_stop);
    tcase_add_test(tests, only_an_enqueue_with_a_key_is_repeated_after_a_reconnect);
    tcase_add_test(tests, a_frozen_daemon_ends_an_enqueue_with_a_timeout);
    return tests;
}

TCase *queue_scale_tests(void) {
    TCase *tests = tcase_create("queues at scale");
    tcase_set_tags(tests, "scale");
    tcase_add_test(tests, a_frozen_daemon_ends_an_enqueue_without_a_timeout);
    return tests;
}
