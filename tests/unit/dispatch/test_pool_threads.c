/* Producers and consumers that run on the scheduler's workers, with a small pool between them. No timer runs,
 * so a lost wake-up hangs the test. */
#include "daemon/dispatch/member.h"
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

/* Consumers keep changing their ports. A port that only leaves the pool keeps its messages, so order holds.
 * A port that closes returns them, and they may then come behind later ones. */
static bool closes_ports;

static atomic_bool was_finished[PRODUCERS][MESSAGES_EACH];
static atomic_int finished_messages;
static sem_t all_messages_finished, actor_freed;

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

static void change_port(struct consumer *consumer) {
    struct port *old = consumer->port;
    consumer->port = join(&consumer->actor, "pool", NAME_POOL, 0);
    if (closes_ports) {
        port_close(old);
        return;
    }
    registry_scope(&broker);
    member_leave(member_of(list_first(&old->memberships, struct membership, port_link)));
}

static void consume(struct consumer *consumer, struct message *message) {
    int number = number_of(message_value(message));
    int *next_at_least = &consumer->next_at_least[message->sender.pid];
    require(!atomic_exchange(&was_finished[message->sender.pid][number], true));
    require(closes_ports || number >= *next_at_least);
    *next_at_least = number + 1;
    if (++consumer->finished % MESSAGES_PER_PORT == 0)
        change_port(consumer);
    actor_finish_message(&consumer->actor, message);
    if (relaxed_add(&finished_messages, 1) + 1 == PRODUCERS * MESSAGES_EACH)
        sem_post(&all_messages_finished);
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
    closes_ports = _i;
    sem_init(&all_messages_finished, 0, 0);
    sem_init(&actor_freed, 0, 0);
    for (struct consumer *consumer = consumers; consumer < consumers + CONSUMERS; consumer++) {
        actor_init(&consumer->actor, &broker, &consumer_ops, 0, 0);
        consumer->port = join(&consumer->actor, "pool", NAME_POOL, 0);
        go_idle(&consumer->actor, ALL_MAIL);
    }
    for (uint32_t index = 0; index < PRODUCERS; index++) {
        actor_init(&producers[index].actor, &broker, &producer_ops, 0, index); /* the pid tells them apart */
        scheduler_submit(&broker.scheduler, &producers[index].actor.task, RUN_QUEUE_NEW);
    }

    sem_wait(&all_messages_finished);
    for (int index = 0; index < CONSUMERS; index++)
        actor_wake(&consumers[index].actor);
    for (int count = 0; count < PRODUCERS + CONSUMERS; count++)
        sem_wait(&actor_freed);
    ck_assert_uint_eq(broker.dead_letters, 0);
}
END_TEST

TCase *pool_thread_tests(void) {
    TCase *tests = tcase_create("pool_threads");
    tcase_add_checked_fixture(tests, dispatch_setup, dispatch_teardown);
    tcase_add_loop_test(tests, threads_keep_the_order_of_each_sender_and_lose_no_message_or_wake_up, 0, 2);
    return tests;
}
