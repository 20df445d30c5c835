/* Shows that a receiver which accepts messages only later needs no change to the send path. The queue runs on
 * the scheduler's workers, and each of its commits lasts until the test ends it. */
#include "tests/unit/delivery/cases.h"
#include "tests/unit/delivery/journal.h"

#include <semaphore.h>

static struct port *queue; /* NULL once it is closed */
static sem_t commit_began, commit_may_end;
static struct transcript batch_numbers;
static const char *commit_failure;

static const char *commit(struct storage *storage, const struct buffer *batch) {
    (void)storage;
    batch_numbers.text[0] = '\0';
    for (struct reader reader = reader_of(batch->data, batch->size); reader_left(&reader);
         reader_skip(&reader))
        transcript_add(&batch_numbers, "%d", number_of(value_of(reader.at, reader_left(&reader))));
    sem_post(&commit_began);
    sem_wait(&commit_may_end);
    return commit_failure;
}

static void setup(void) {
    static struct storage storage = {commit};
    fixture_setup();
    sem_init(&commit_began, 0, 0);
    sem_init(&commit_may_end, 0, 0);
    require(journal_open(&broker, &storage, &queue, &fault) == 0);
}

static void teardown(void) {
    if (queue)
        journal_close(queue->owner);
    fixture_teardown();
}

/* Waits for the next commit to begin, and returns the numbers in its batch. */
static const char *await_commit(void) {
    sem_wait(&commit_began);
    return batch_numbers.text;
}

static void end_commit(const char *failure) {
    commit_failure = failure;
    sem_post(&commit_may_end);
}

static void await_mail(struct actor *actor) {
    while (!actor_has_mail(actor))
        sched_yield();
}

static const char *await_outcome(struct actor *actor) {
    await_mail(actor);
    return take_outcomes(actor);
}

START_TEST(a_post_is_accepted_only_after_its_commit) {
    broker.has_tracers = true;
    ck_assert_int_eq(post(sender, to_port(queue, 1)), BLOCKED);
    ck_assert_str_eq(await_commit(), "1");
    ck_assert_str_eq(take_outcomes(sender), "");
    ck_assert_str_eq(take_events(), "send:1");
    end_commit(NULL);
    ck_assert_str_eq(await_outcome(sender), "1:ok");
    const char *events = take_events();
    assert_contains(events, "accept:1");
}
END_TEST

START_TEST(sends_that_arrive_during_a_commit_share_the_next_one) {
    struct actor *other = new_actor(&halting_ops);
    post(sender, to_port(queue, 1));
    await_commit();
    ck_assert_int_eq(post(other, to_port(queue, 2)), BLOCKED);
    ck_assert_int_eq(post(sender, to_port(queue, 3)), BLOCKED);
    end_commit(NULL);
    ck_assert_str_eq(await_commit(), "2 3");
    ck_assert_str_eq(take_outcomes(sender), "1:ok");
    ck_assert_str_eq(take_outcomes(other), "");
    end_commit(NULL);
    ck_assert_str_eq(await_outcome(other), "2:ok");
    ck_assert_str_eq(await_outcome(sender), "3:ok");
}
END_TEST

START_TEST(a_failed_commit_refuses_the_post_in_the_words_of_the_storage) {
    post(sender, to_port(queue, 1));
    await_commit();
    end_commit("the disk is full");
    ck_assert_str_eq(await_outcome(sender), "1:failed");
    ck_assert_str_eq(fault.text, "the disk is full");
    ck_assert_str_eq(take_events(), "refusal:failed");
}
END_TEST

START_TEST(a_slow_commit_times_the_post_out_in_the_words_of_the_queue) {
    post(sender, to_port(queue, 1));
    await_commit();
    expire_within(queue->owner, SEND_TIMEOUT);
    ck_assert_str_eq(take_outcomes(sender), "1:timeout");
    ck_assert_str_eq(fault.text, "the journal did not commit the message in time");

    ck_assert_int_eq(post(sender, to_port(queue, 2)), BLOCKED);
    end_commit(NULL);
    ck_assert_str_eq(await_commit(), "2");
    ck_assert_str_eq(take_outcomes(sender), "");
    end_commit(NULL);
    ck_assert_str_eq(await_outcome(sender), "2:ok");
}
END_TEST

START_TEST(a_call_is_answered_after_its_commit_or_fails_with_it) {
    struct request *call;
    const char *failure = _i ? "the disk is full" : NULL;
    ck_assert_int_eq(start_call(sender, to_port(queue, 1), &call), BLOCKED);
    await_commit();
    ck_assert(!request_has_ended(call));
    end_commit(failure);
    while (sender->blocked_sends)
        await_outcome(sender);
    await_mail(sender);
    ck_assert_ptr_eq(take_result(sender), call);
    ck_assert_int_eq(call->error, failure ? ISO_E_FAILED : 0);
    ck_assert_pstr_eq(call->text, failure);
    ck_assert_int_eq(request_was_delivered(call), !failure);
}
END_TEST

START_TEST(the_queue_refuses_at_once_what_cannot_wait_or_has_no_room) {
    ck_assert_int_eq(post(sender, with_if_full(to_port(queue, 1), IF_FULL_FAIL)), ISO_E_INVALID);
    assert_contains(fault.text, "must be able to wait for the commit");
    ck_assert_int_eq(post(sender, with_cost(to_port(queue, 2), MAILBOX_SIZE)), BLOCKED);
    ck_assert_int_eq(post(sender, to_port(queue, 3)), ISO_E_FULL);
    ck_assert_str_eq(await_commit(), "2");
    end_commit(NULL);
}
END_TEST

START_TEST(a_send_that_its_senders_death_cancels_is_not_accepted_after_the_commit) {
    sender->cancels_sends_on_close = true;
    post(sender, to_port(queue, 1));
    await_commit();
    close_actor(sender);
    end_commit(NULL);
    ck_assert_str_eq(await_outcome(sender), "1:closed");
}
END_TEST

START_TEST(closing_the_queue_refuses_the_sends_that_wait) {
    post(sender, to_port(queue, 1));
    await_commit();
    post(sender, to_port(queue, 2));
    journal_close(queue->owner);
    queue = NULL;
    ck_assert_str_eq(take_outcomes(sender), "1:closed 2:closed");
    end_commit(NULL);
}
END_TEST

TCase *journal_tests(void) {
    TCase *tests = tcase_create("journal");
    tcase_add_checked_fixture(tests, setup, teardown);
    tcase_add_test(tests, a_post_is_accepted_only_after_its_commit);
    tcase_add_test(tests, sends_that_arrive_during_a_commit_share_the_next_one);
    tcase_add_test(tests, a_failed_commit_refuses_the_post_in_the_words_of_the_storage);
    tcase_add_test(tests, a_slow_commit_times_the_post_out_in_the_words_of_the_queue);
    tcase_add_loop_test(tests, a_call_is_answered_after_its_commit_or_fails_with_it, 0, 2);
    tcase_add_test(tests, the_queue_refuses_at_once_what_cannot_wait_or_has_no_room);
    tcase_add_test(tests, a_send_that_its_senders_death_cancels_is_not_accepted_after_the_commit);
    tcase_add_test(tests, closing_the_queue_refuses_the_sends_that_wait);
    return tests;
}
