#include "tests/unit/delivery/fixture.h"

#include "proto/json.h"

#include <endian.h>
#include <stdlib.h>

enum { MOST_QUOTAS = 8, BIN_HEADER = 5, LARGEST_COST = 16 * COST };

struct broker broker;
struct observer observer;
struct actor *sender, *receiver;
struct port *port;
_Thread_local struct fault fault;

static struct list living_actors;
static atomic_uint unfreed_actors;
static struct account *quotas[MOST_QUOTAS]; /* retained, so that teardown can check them */
static unsigned quota_count;

/* The observer. It traces only messages, and only if a test sets broker.has_tracers. */

static pthread_mutex_t events_lock = PTHREAD_MUTEX_INITIALIZER;
static struct transcript events;

static void record(const char *event, const struct message *message) {
    pthread_mutex_lock(&events_lock);
    transcript_add(&events, "%s:%d", event, number_of(message_value(message)));
    pthread_mutex_unlock(&events_lock);
}

const char *take_events(void) {
    static struct transcript taken;
    pthread_mutex_lock(&events_lock);
    taken = events;
    events.text[0] = '\0';
    pthread_mutex_unlock(&events_lock);
    return taken.text;
}

#define UNUSED __attribute__((unused))

static void on_send(UNUSED struct actor *from, struct message *message) {
    record("send", message);
}

static void on_accept(UNUSED struct actor *from, const struct message *message) {
    record("accept", message);
}

static void on_forward(struct message *message) {
    record("forward", message);
}

static void on_take(UNUSED struct actor *actor, const struct message *message) {
    record("take", message);
}

static void on_finish(UNUSED struct actor *actor, const struct message *message) {
    record("finish", message);
}

static void on_abandon(UNUSED struct actor *actor, const struct message *message) {
    record("abandon", message);
}

static void on_dead_letter(UNUSED struct actor *actor, const struct message *message,
                           UNUSED const char *cause) {
    record("dead_letter", message);
}

static void on_miss(UNUSED struct actor *subscriber, const struct message *message, UNUSED bool is_first) {
    record("miss", message);
}

static void on_refusal(UNUSED struct broker *its_broker, UNUSED struct actor *from,
                       UNUSED const struct refused *refused, const struct fault *error) {
    pthread_mutex_lock(&events_lock);
    transcript_add(&events, "refusal:%s", error_name(error->code));
    pthread_mutex_unlock(&events_lock);
}

static void ignore_reply(UNUSED struct actor *callee, UNUSED const struct request *call,
                         UNUSED const char *text, UNUSED size_t text_size, UNUSED const struct value *value) {
}

static void ignore_timeout(UNUSED const struct request *call) {
}

static void ignore_failure(UNUSED struct actor *actor, UNUSED const struct request *call, UNUSED int code,
                           UNUSED const char *text, UNUSED size_t text_size) {
}

static void ignore_port_open(UNUSED struct port *opened) {
}

static void ignore_port_close(UNUSED struct port *closed, UNUSED const char *reason) {
}

static void ignore_before_close(UNUSED struct actor *actor, UNUSED const char *reason) {
}

static void ignore_after_close(UNUSED struct actor *actor) {
}

static void ignore_stuck(UNUSED struct scheduler *scheduler, UNUSED uint64_t id, UNUSED uint64_t duration) {
}

static void ignore_emit(const struct request *call, struct value part) {
    (void)call, (void)part;
}

static void ignore_cancel(const struct request *call, struct actor *callee, int code, const char *text) {
    (void)call, (void)callee, (void)code, (void)text;
}

/* Setup and teardown */

void fixture_setup(void) {
    observer = (struct observer){.on_send = on_send,
                                 .on_accept = on_accept,
                                 .on_forward = on_forward,
                                 .on_take = on_take,
                                 .on_finish = on_finish,
                                 .on_abandon = on_abandon,
                                 .on_reply = ignore_reply,
                                 .on_emit = ignore_emit,
                                 .on_cancel = ignore_cancel,
                                 .on_timeout = ignore_timeout,
                                 .on_failure = ignore_failure,
                                 .on_port_open = ignore_port_open,
                                 .on_port_close = ignore_port_close,
                                 .before_close = ignore_before_close,
                                 .after_close = ignore_after_close,
                                 .on_dead_letter = on_dead_letter,
                                 .on_miss = on_miss,
                                 .on_refusal = on_refusal};
    struct limits limits = {.message_size = 2 * MAILBOX_SIZE,
                            .mailbox_size = MAILBOX_SIZE,
                            .ports = 1000,
                            .requests = 1000,
                            .send_timeout = SEND_TIMEOUT,
                            .call_timeout = CALL_TIMEOUT,
                            .user_memory = 1 << 20,
                            .memory = 64 << 20};
    require(broker_init(&broker, &limits, 4, &observer, &fault) == 0);
    broker.scheduler.on_stuck = ignore_stuck;
    take_events();
    list_init(&living_actors);
    sender = new_actor(&plain_ops);
    receiver = new_actor(&plain_ops);
    port = new_port(receiver);
}

void end_all_actors(void) {
    list_for_each (actor, &living_actors, struct test_actor, link)
        end_actor(&actor->actor);
}

void fixture_teardown(void) {
    end_all_actors();
    while (quota_count) {
        struct account *quota = quotas[--quota_count];
        ck_assert_uint_eq(quota->total, 0);
        account_release(quota);
    }
    ck_assert(broker_deinit(&broker, NEVER));
    ck_assert_uint_eq(broker.account.total, 0);
    ck_assert_uint_eq(unfreed_actors, 0);
    ck_assert(!broker.ports.count && !broker.names.table.count && !broker.watches.count);
}

/* Actors */

static struct test_actor *test_actor_of(struct actor *actor) {
    return container_of(actor, struct test_actor, actor);
}

/* The actor stays scheduled, so the test's thread is its runner again. */
void test_actor_run(struct task *task) {
    container_of(task, struct test_actor, actor.task)->turns++;
}

void test_actor_free(struct actor *actor) {
    free(test_actor_of(actor));
    unfreed_actors--;
}

const struct actor_ops plain_ops = {TEST_ACTOR_OPS};
const struct actor_ops halting_ops = {TEST_ACTOR_OPS, .halts_when_blocked = true};

struct actor *new_actor(const struct actor_ops *ops) {
    struct test_actor *actor = calloc(1, sizeof *actor);
    require(actor);
    actor_init(&actor->actor, &broker, ops, 1000, 1);
    list_append(&living_actors, &actor->link);
    unfreed_actors++;
    return &actor->actor;
}

struct actor *new_actor_with_quota(void) {
    struct actor *actor = new_actor(&plain_ops);
    actor->account = quota_new(&broker.account, 2000 + quota_count);
    require(actor->account && quota_count < MOST_QUOTAS);
    quotas[quota_count++] = account_retain(actor->account);
    return actor;
}

struct port *new_port(struct actor *owner) {
    struct port *opened;
    require(port_open(owner, NULL, false, &opened, &fault) == 0);
    return opened;
}

void close_actor(struct actor *actor) {
    registry_scope(&broker);
    actor_close(actor, "killed", ISO_E_CLOSED, "its receiver was killed");
}

void end_actor(struct actor *actor) {
    if (!actor_is_closed(actor))
        close_actor(actor);
    actor_wake(actor); /* if it is idle, this thread has to become its runner again */
    count_turns(actor);
    list_remove(&test_actor_of(actor)->link);
    actor_destroy(actor);
}

void go_idle(struct actor *actor, enum mail_filter filter) {
    struct mail *mail;
    require(actor_take_mail(actor, filter, true, &mail) == TAKE_EMPTY);
}

unsigned count_turns(struct actor *actor) {
    scheduler_enter_loop();
    scheduler_collect_inline_tasks(&broker.scheduler);
    scheduler_leave_loop(&broker.scheduler);
    unsigned turns = test_actor_of(actor)->turns;
    test_actor_of(actor)->turns = 0;
    return turns;
}

void expire_within(struct actor *actor, int64_t milliseconds) {
    uint64_t then = deadline_after(clock_now(), milliseconds);
    lock_acquire(&broker.timers.lock);
    bool is_due = actor->timer.deadline.pprev && actor->timer.deadline.key <= then;
    lock_release(&broker.timers.lock);
    if (!is_due)
        return;
    timer_cancel(&broker.timers, &actor->timer);
    actor->timer.on_expiry(&actor->timer, then);
}

/* Sending */

/* The value is a bin whose first bytes are the number. */
struct value numbered(int number, size_t cost) {
    static _Thread_local uint8_t bytes[LARGEST_COST];
    require(cost >= sizeof(struct message) + BIN_HEADER + sizeof number && cost <= LARGEST_COST);
    size_t size = cost - sizeof(struct message);
    bytes[0] = 0xc6;
    memcpy(bytes + 1, &(uint32_t){htobe32((uint32_t)(size - BIN_HEADER))}, sizeof(uint32_t));
    memcpy(bytes + BIN_HEADER, &number, sizeof number);
    return value_of(bytes, size);
}

/* Returns -1 for any other value. */
int number_of(struct value value) {
    int number = -1;
    if (*(const uint8_t *)value.data == 0xc6)
        memcpy(&number, (const uint8_t *)value.data + BIN_HEADER, sizeof number);
    return number;
}

struct send to_id(uint64_t id, int number) {
    return (struct send){.to.port = id, .value = numbered(number, COST), .timeout_ms = TIMEOUT_DEFAULT};
}

struct send to_port(const struct port *to, int number) {
    return to_id(to->id, number);
}

struct send to_name(const char *name, int number) {
    struct send send = to_id(0, number);
    send.to = (struct address){.name = name, .name_size = strlen(name)};
    return with_cost(send, COST);
}

struct send with_cost(struct send send, size_t cost) {
    send.value = numbered(number_of(send.value), cost - send.to.name_size);
    return send;
}

struct send with_timeout(struct send send, int64_t timeout_ms) {
    send.timeout_ms = timeout_ms;
    return send;
}

struct send with_if_full(struct send send, enum if_full if_full) {
    send.if_full = if_full;
    return send;
}

static int outcome_of(int error, struct blocked_send *blocked, struct value value) {
    require(!error || (!blocked && error == fault.code));
    if (!blocked)
        return error;
    blocked->tag = (uint64_t)number_of(value);
    return BLOCKED;
}

int post(struct actor *from, struct send send) {
    struct blocked_send *blocked;
    int error = send_post(from, &send, &blocked, &fault);
    return outcome_of(error, blocked, send.value);
}

int start_call(struct actor *from, struct send send, struct request **call) {
    struct blocked_send *blocked;
    int error = send_call(from, &send, call, &blocked, &fault);
    return outcome_of(error, blocked, send.value);
}

void post_range(const struct port *to, int first, int last) {
    for (int number = first; number <= last; number++)
        require(post(sender, to_port(to, number)) == ACCEPTED);
}

void post_range_to_name(const char *name, int first, int last) {
    for (int number = first; number <= last; number++)
        require(post(sender, to_name(name, number)) == ACCEPTED);
}

/* Receiving */

static struct mail *take(struct actor *actor, enum mail_kind kind) {
    struct mail *mail;
    enum take_result result;
    do
        result =
            actor_take_mail(actor, kind == MAIL_BLOCKED_SEND ? SEND_OUTCOMES_ONLY : ALL_MAIL, false, &mail);
    while (result == TAKE_WOKEN);
    require(result == TAKE_EMPTY || mail->kind == kind);
    return result == TAKE_MAIL ? mail : NULL;
}

struct message *take_message(struct actor *actor) {
    struct mail *mail = take(actor, MAIL_MESSAGE);
    return mail ? container_of(mail, struct message, mail) : NULL;
}

struct request *take_result(struct actor *actor) {
    struct mail *mail = take(actor, MAIL_RESULT);
    return mail ? container_of(mail, struct request, mail) : NULL;
}

const char *receive_all(struct actor *actor) {
    static struct transcript received;
    received.text[0] = '\0';
    for (struct message *message; (message = take_message(actor)); actor_finish_message(actor, message)) {
        struct value value = message_value(message);
        if (number_of(value) >= 0) {
            transcript_add(&received, "%d", number_of(value));
            continue;
        }
        scoped_buffer json = {0};
        require(json_from_message(&json, value.data, value.size, &fault) == 0);
        transcript_add(&received, "%.*s", (int)json.size, (const char *)json.data);
    }
    return received.text;
}

int receive_one(struct actor *actor) {
    struct message *message = take_message(actor);
    require(message);
    int number = number_of(message_value(message));
    actor_finish_message(actor, message);
    require(!take(actor, MAIL_BLOCKED_SEND)); /* the room comes back at the next take */
    return number;
}

const char *take_outcomes(struct actor *actor) {
    static struct transcript outcomes;
    outcomes.text[0] = '\0';
    for (struct mail *mail; (mail = take(actor, MAIL_BLOCKED_SEND));) {
        struct blocked_send *blocked = container_of(mail, struct blocked_send, mail);
        transcript_add(&outcomes, "%d:%s", (int)blocked->tag, error_name(blocked->error));
        if (blocked->error)
            blocked_send_explain(blocked, &fault);
        blocked_send_free(blocked);
    }
    return outcomes.text;
}

const char *take_results(struct actor *actor) {
    static struct transcript results;
    results.text[0] = '\0';
    for (struct request *request; (request = take_result(actor)); request_finish(request)) {
        transcript_add(&results, "%s%s", error_name(request->error),
                       request->error && request_was_delivered(request) ? "+delivered" : "");
        if (request->error)
            request_explain(request, &fault);
    }
    return results.text;
}
