/* Producers and consumers that run on the scheduler's workers, with a small pool between them. No timer runs,
 * so a lost wake-up hangs the test. */
#include "tests/unit/dispatch/cases.h"

#include <semaphore.h>

enum { PRODUCERS = 3, CONSUMERS = 3, MESSAGES_EACH = 2000, MESSAGES_PER_PORT = 50 };

static struct producer {
    struct actor actor;
    int sent;
} producers[PRODUCERS];

static struct consumer {
    struct actor actor;
    struct port *port;
    int finished, next_at_least[PRODUCERS];
} consumers[CONSUMERS];

static atomic_int ended_messages;
static sem_t all_messages_ended, actor_freed;

static void count_ended_message(void) {
    if (relaxed_add(&ended_messages, 1) + 1 == PRODUCERS * MESSAGES_EACH)
        sem_post(&all_messages_ended);
}

static void count_dead_letter(struct actor *actor, const struct message *message, const char *cause) {
    (void)actor, (void)message, (void)cause;
    count_ended_message();
}

/* Like an isolate, a producer does nothing else while its send is blocked. */
static void run_producer(struct task *task) {
    struct producer *producer = container_of(task, struct producer, actor.task);
    struct actor *actor = &producer->actor;
    while (actor->blocked_sends || producer->sent < MESSAGES_EACH) {
        struct mail *mail;
        if (!actor->blocked_sends) {
            require(post(actor, to_name("pool", producer->sent++)) >= 0);
        } else if (actor_take_mail(actor, SEND_OUTCOMES_ONLY, true, &mail) == TAKE_MAIL) {
            require(!container_of(mail, struct blocked_send, mail)->error);
            blocked_send_free(container_of(mail, struct blocked_send, mail));
        } else {
            return;
        }
    }
    close_actor(actor);
    actor_destroy(actor);
}

static void consume(struct consumer *consumer, struct message *message) {
    int *next_at_least = &consumer->next_at_least[message->sender.pid];
    require(number_of(message_value(message)) >= *next_at_least);
    *next_at_least = number_of(message_value(message)) + 1;
    if (++consumer->finished % MESSAGES_PER_PORT == 0) {
        struct port *old = consumer->port;
        consumer->port = join(&consumer->actor, "pool", NAME_POOL, 0);
        port_close(old);
    }
    actor_finish_message(&consumer->actor, message);
    count_ended_message();
}

/* The test wakes a consumer only to end it. */
static void run_consumer(struct task *task) {
    struct consumer *consumer = container_of(task, struct consumer, actor.task);
    struct mail *mail;
    enum take_result result;
    while ((result = actor_take_mail(&consumer->actor, ALL_MAIL, true, &mail)) == TAKE_MAIL)
        consume(consumer, container_of(mail, struct message, mail));
    if (result == TAKE_WOKEN) {
        close_actor(&consumer->actor);
        actor_destroy(&consumer->actor);
    }
}

static void note_freed(struct actor *actor) {
    (void)actor;
    sem_post(&actor_freed);
}

START_TEST(threads_keep_the_order_of_each_sender_and_lose_no_message_or_wake_up) {
    static const struct actor_ops producer_ops = {"producer", run_producer, note_freed,
                                                  .halts_when_blocked = true};
    static const struct actor_ops consumer_ops = {
        .noun = "consumer", .run = run_consumer, .free = note_freed};
    sem_init(&all_messages_ended, 0, 0);
    sem_init(&actor_freed, 0, 0);
    observer.on_dead_letter = count_dead_letter;
    for (struct consumer *consumer = consumers; consumer < consumers + CONSUMERS; consumer++) {
        actor_init(&consumer->actor, &broker, &consumer_ops, 0, 0);
        consumer->port = join(&consumer->actor, "pool", NAME_POOL, 0);
        go_idle(&consumer->actor, ALL_MAIL);
    }
    for (uint32_t index = 0; index < PRODUCERS; index++) {
        actor_init(&producers[index].actor, &broker, &producer_ops, 0, index); /* the pid tells them apart */
        scheduler_submit(&broker.scheduler, &producers[index].actor.task, RUN_QUEUE_NEW);
    }

    sem_wait(&all_messages_ended);
    for (int index = 0; index < CONSUMERS; index++)
        actor_wake(&consumers[index].actor);
    for (int count = 0; count < PRODUCERS + CONSUMERS; count++)
        sem_wait(&actor_freed);
    uint64_t finished = 0;
    for (int index = 0; index < CONSUMERS; index++)
        finished += (uint64_t)consumers[index].finished;
    ck_assert_uint_eq(finished + broker.dead_letters, PRODUCERS * MESSAGES_EACH);
}
END_TEST

TCase *pool_thread_tests(void) {
    TCase *tests = tcase_create("pool_threads");
    tcase_add_checked_fixture(tests, fixture_setup, fixture_teardown);
    tcase_add_test(tests, threads_keep_the_order_of_each_sender_and_lose_no_message_or_wake_up);
    return tests;
}
