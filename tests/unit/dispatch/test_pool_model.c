/* A pool under random posts, calls, joins and departures. A model of the members' loads checks each message
 * as it is forwarded. */
#include "daemon/delivery/call.h"
#include "tests/unit/dispatch/cases.h"

enum { STEPS = 3000, SENDERS = 3, WORKERS = 4 };

/* The model of one membership. A worker gets a new one each time that it joins. */
static struct model_member {
    struct port *port;
    unsigned concurrency, in_flight;
    unsigned changed_at; /* among equal loads, the one that has been so for longest is chosen */
} members[STEPS + 1];

static struct worker_state {
    struct actor *actor;
    struct model_member *member; /* NULL while it is not in the pool */
    int last_taken;
} workers[WORKERS];

/* By the number of the message. No send is refused, so the pool must forward them in this order, except that
 * a returned message goes first. */
static struct {
    bool is_unread, was_returned;
    struct model_member *member;
} messages[STEPS];

/* The numbers of some messages. The last is the first to be forwarded. */
struct stack {
    int count, numbers[STEPS];
};

static struct {
    int sent, forwarded, finished, returns, calls, results;
    unsigned member_count, clock;
    struct stack returned;  /* at the head of the pool */
    struct stack returning; /* from a port that is closing. It leaves the pool before it returns them. */
} model;

static struct actor *senders[SENDERS];

static bool is_at_concurrency(const struct model_member *member) {
    return member->concurrency && member->in_flight >= member->concurrency;
}

static bool goes_before(const struct model_member *one, const struct model_member *other) {
    if (is_at_concurrency(one) != is_at_concurrency(other))
        return is_at_concurrency(other);
    return one->in_flight != other->in_flight ? one->in_flight < other->in_flight
                                              : one->changed_at < other->changed_at;
}

static struct model_member *least_loaded(void) {
    struct model_member *least = NULL;
    for (struct worker_state *worker = workers; worker < workers + WORKERS; worker++)
        if (worker->member && (!least || goes_before(worker->member, least)))
            least = worker->member;
    require(least);
    return least;
}

static void complete_return(void) {
    for (int index = 0; index < model.returning.count; index++)
        model.returned.numbers[model.returned.count++] = model.returning.numbers[index];
    model.returning.count = 0;
}

static void check_forward(struct message *message) {
    struct model_member *member = least_loaded();
    int number = number_of(message_value(message));
    if (model.returning.count && number == model.returning.numbers[model.returning.count - 1])
        complete_return();
    require(number ==
            (model.returned.count ? model.returned.numbers[--model.returned.count] : model.forwarded++));
    require(message->port == member->port);
    require(!is_at_concurrency(member));
    messages[number].member = member;
    messages[number].is_unread = true;
    member->in_flight++;
    member->changed_at = ++model.clock;
}

/* Each step changes the model first, because the pool may forward messages before the step returns. */

static void step_send(struct actor *from) {
    if (from->blocked_sends >= 3)
        return;
    struct request *call;
    bool is_call = random_below(2);
    messages[model.sent].is_unread = messages[model.sent].was_returned = false;
    struct send send = with_cost(to_name("pool", model.sent++), (1 + random_below(8)) * COST / 4);
    model.calls += is_call;
    require((is_call ? start_call(from, send, &call) : post(from, send)) >= 0);
}

static void step_take(struct worker_state *worker) {
    struct message *message = take_message(worker->actor);
    if (!message)
        return;
    int number = number_of(message_value(message));
    require(messages[number].is_unread);
    messages[number].is_unread = false;
    if (messages[number].was_returned)
        return;
    require(number > worker->last_taken); /* and so each sender's messages are in order */
    worker->last_taken = number;
}

static void step_finish(struct worker_state *worker) {
    struct list *taken = &worker->actor->in_progress;
    struct message *message = random_below(2) ? list_first(taken, struct message, mail.link)
                                              : list_last(taken, struct message, mail.link);
    if (!message)
        return;
    struct model_member *member = messages[number_of(message_value(message))].member;
    member->in_flight--;
    member->changed_at = ++model.clock;
    model.finished++;
    if (message->call)
        call_reply(worker->actor, call_detach(message), VALUE_NIL);
    actor_finish_message(worker->actor, message);
}

static void step_join(struct worker_state *worker) {
    struct model_member *member = worker->member = &members[model.member_count++];
    *member = (struct model_member){new_port(worker->actor), random_below(3), .changed_at = ++model.clock};
    require(register_as(member->port, "pool", NAME_POOL, member->concurrency) == 0);
}

static void close_member_port(struct port *leaving) {
    list_for_each_reverse (mail, &leaving->owner->mailbox.normal, struct mail, link) {
        struct message *message = container_of(mail, struct message, mail);
        if (message->port != leaving)
            continue;
        int number = number_of(message_value(message));
        model.returning.numbers[model.returning.count++] = number;
        messages[number].was_returned = true;
        model.returns++;
    }
    port_close(leaving);
    complete_return();
}

static void step_leave(struct worker_state *worker) {
    if (list_length(&find_hub("pool")->members) == 1)
        return;
    struct port *leaving = worker->member->port;
    worker->member = NULL;
    if (random_below(2))
        close_member_port(leaving);
    else
        require(leave(worker->actor, "pool") == 0);
}

static void check_after_step(void) {
    /* A message may wait only for a member that has work, since the end of that work makes the pool try
     * again. */
    require((model.forwarded == model.sent && !model.returned.count) || least_loaded()->in_flight);
    for (int index = 0; index < SENDERS; index++) {
        require(!strstr(take_outcomes(senders[index]), ":closed"));
        for (struct request *call; (call = take_result(senders[index])); request_finish(call))
            model.results++;
    }
}

START_TEST(a_pool_forwards_in_order_to_the_least_loaded_member_and_loses_nothing) {
    use_seed(_i);
    memset(&model, 0, sizeof model);
    observer.on_forward = check_forward;
    broker.has_tracers = true;
    for (int index = 0; index < SENDERS; index++)
        senders[index] = new_actor(&plain_ops);
    for (int index = 0; index < WORKERS; index++)
        workers[index] = (struct worker_state){new_actor(&plain_ops), NULL, -1};
    step_join(&workers[0]);

    for (int step = 0; step < STEPS; step++) {
        struct worker_state *worker = &workers[random_below(WORKERS)];
        unsigned action = random_below(100), send_share = step / 250 % 2 ? 10 : 40; /* it fills and drains */
        if (action < send_share)
            step_send(senders[random_below(SENDERS)]);
        else if (action < 96)
            (action % 2 ? step_take : step_finish)(worker);
        else
            (worker->member ? step_leave : step_join)(worker);
        check_after_step();
    }
    for (int step = 0; step < STEPS && model.finished < model.sent; step++) {
        step_take(&workers[step % WORKERS]);
        step_finish(&workers[step % WORKERS]);
        check_after_step();
    }
    require(model.finished == model.sent && model.results == model.calls);
    require(model.returns && !broker.dead_letters && !broker.refused);
}
END_TEST

TCase *pool_model_tests(void) {
    TCase *tests = tcase_create("pool_model");
    tcase_add_checked_fixture(tests, dispatch_setup, dispatch_teardown);
    tcase_add_seeded_test(tests, a_pool_forwards_in_order_to_the_least_loaded_member_and_loses_nothing);
    return tests;
}
