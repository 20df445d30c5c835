/* The actor workloads on native isolates, step for step as in actors.lua: each message is encoded when it is
 * made, and decoded where it is checked.
 * usage: isoport run actors.so '{"workload": "ring", "count": 1000}'
 * Prints the seconds that one operation takes. `idle` prints a line when set up, and stays. */
#include "proto/writer.h"

#include <isoport-module.h>

#include <inttypes.h>
#include <time.h>

enum { RING = 503, BURST = 100 };
static const char body[] = "xxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxxx";

/* Room on the stack for any message here, so that it never grows. */
#define MESSAGE_BUFFER \
    { .data = (uint8_t[128]){0}, .capacity = 128 }

static int post_record(isom_self *self, iso_port to, uint64_t id) {
    struct buffer out = MESSAGE_BUFFER;
    write_map(&out, 3);
    write_text(&out, "id");
    write_uint(&out, id);
    write_text(&out, "op");
    write_text(&out, "put");
    write_text(&out, "body");
    write_text(&out, body);
    return isom_post(self, isom_to(to), out.data, out.size);
}

static int post_number(isom_self *self, iso_port to, uint64_t number) {
    struct buffer out = MESSAGE_BUFFER;
    write_uint(&out, number);
    return isom_post(self, isom_to(to), out.data, out.size);
}

/* The values under `keys`, in a map of scalars. Inline, so that the keys are constants, as in a pattern. */
static inline __attribute__((always_inline)) void
read_fields(const isom_event *event, size_t count, const char *const keys[], struct token values[]) {
    struct reader reader = reader_of(event->data, event->size);
    struct token map, key, value;
    memset(values, 0, count * sizeof *values);
    if (!reader_expect(&reader, &map, TOKEN_MAP))
        return;
    while (reader_next(&reader, &key) && reader_next(&reader, &value))
#pragma GCC unroll 4
        for (size_t index = 0; index < count; index++)
            if (token_equals(&key, keys[index]))
                values[index] = value;
}

/* 0 unless it is a whole record. */
static uint64_t read_record(const isom_event *event) {
    struct token fields[3];
    read_fields(event, 3, (const char *const[]){"id", "op", "body"}, fields);
    bool is_whole =
        fields[0].type == TOKEN_UINT && token_equals(&fields[1], "put") && token_equals(&fields[2], body);
    return is_whole ? fields[0].uint : 0;
}

static int verify(isom_self *self, const isom_event *event, uint64_t id) {
    if (read_record(event) == id)
        return 0;
    return isom_fail(self, "message %" PRIu64 " is missing, out of order or damaged", id);
}

static int verify_number(isom_self *self, const isom_event *event, uint64_t expected) {
    struct reader reader = reader_of(event->data, event->size);
    struct token number;
    if (reader_expect(&reader, &number, TOKEN_UINT) && number.uint == expected)
        return 0;
    return isom_fail(self, "a count skipped or repeated a step");
}

/* ---- The children. Each first sends its parent the port on which it listens. ---- */

struct child {
    iso_port to; /* the parent, or the next link */
    uint64_t expected, count;
};

static int echo(isom_self *self, const isom_event *event, void *context) {
    const struct child *child = context;
    return isom_post(self, isom_to(child->to), event->data, event->size);
}

static int sink(isom_self *self, const isom_event *event, void *context) {
    struct child *child = context;
    int error = verify(self, event, ++child->expected);
    return error || child->expected < child->count ? error : post_number(self, child->to, child->expected);
}

static int burst_sink(isom_self *self, const isom_event *event, void *context) {
    struct child *child = context;
    int error = verify(self, event, ++child->expected);
    return error || child->expected % BURST ? error : post_number(self, child->to, child->expected);
}

static int pass_token(isom_self *self, const isom_event *event, void *context) {
    struct child *child = context;
    uint64_t hops = child->expected;
    child->expected += RING;
    int error = verify_number(self, event, hops);
    return error ? error : post_number(self, child->to, hops + 1);
}

static int listen_with(isom_self *self, const isom_event *event, isom_handler *handler) {
    struct token fields[4];
    read_fields(event, 4, (const char *const[]){"parent", "to", "expected", "count"}, fields);
    struct child *child = isom_alloc(self, sizeof *child);
    if (!child)
        return ISO_E_LIMIT;
    *child = (struct child){fields[1].uint, fields[2].uint, fields[3].uint};
    iso_port port;
    int error = isom_open(self, handler, child, &port);
    if (error)
        return error;
    uint8_t packed[ISOM_PACKED_SIZE];
    isom_pack_port(port, packed);
    return isom_post(self, isom_to(fields[0].uint), packed, sizeof packed);
}

static int start_echo(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return listen_with(self, event, echo);
}

static int start_sink(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return listen_with(self, event, sink);
}

static int start_burst_sink(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return listen_with(self, event, burst_sink);
}

static int start_link(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return listen_with(self, event, pass_token);
}

/* ---- The parent. A workload is a chain of steps, each of which handles the next message. ---- */

struct run;
typedef int step(isom_self *self, struct run *run, const isom_event *event);

struct run {
    step *workload, *next;
    iso_port inbox, errors, peer;
    uint64_t count, full_count, done;
    bool is_warm;
    double began;
};

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int spawn_child(isom_self *self, struct run *run, isom_handler *entry, struct child child,
                       step *next) {
    struct buffer out = MESSAGE_BUFFER;
    write_map(&out, 4);
    write_text(&out, "parent");
    write_port(&out, run->inbox);
    write_text(&out, "to");
    write_port(&out, child.to);
    write_text(&out, "expected");
    write_uint(&out, child.expected);
    write_text(&out, "count");
    write_uint(&out, child.count);
    isom_spawn_options options = ISOM_SPAWN_OPTIONS_INIT;
    options.on_error = entry == start_echo ? 0 : run->errors; /* an echo cannot fail; the peers' have none */
    run->next = next;
    return isom_spawn(self, entry, out.data, out.size, &options, NULL);
}

static void meet_child(struct run *run, const isom_event *event, step *next) {
    run->peer = isom_unpack_port(event->data, event->size);
    run->next = next;
    run->began = now();
}

/* The first pass is only to warm up. */
static int finish(isom_self *self, struct run *run) {
    if (run->is_warm) {
        isom_exit(self);
        return isom_print(self, "%g", (now() - run->began) / (double)run->done);
    }
    run->is_warm = true;
    run->count = run->full_count;
    run->done = 0;
    return run->workload(self, run, NULL);
}

static int return_ball(isom_self *self, struct run *run, const isom_event *event) {
    int error = verify(self, event, ++run->done);
    if (error)
        return error;
    return run->done < run->count ? post_record(self, run->peer, run->done + 1) : finish(self, run);
}

static int serve_ball(isom_self *self, struct run *run, const isom_event *event) {
    meet_child(run, event, return_ball);
    return post_record(self, run->peer, 1);
}

static int round_trip(isom_self *self, struct run *run, const isom_event *event) {
    (void)event;
    return spawn_child(self, run, start_echo, (struct child){.to = run->inbox}, serve_ball);
}

static int produce(isom_self *self, const isom_event *event, void *context) {
    (void)event;
    struct run *run = context;
    int error = 0;
    while (!error && run->done < run->count) {
        if (isom_should_yield(self))
            return isom_timer(self, 0, produce, run, NULL);
        error = post_record(self, run->peer, ++run->done);
    }
    return error;
}

static int end_stream(isom_self *self, struct run *run, const isom_event *event) {
    int error = verify_number(self, event, run->count);
    return error ? error : finish(self, run);
}

static int begin_stream(isom_self *self, struct run *run, const isom_event *event) {
    meet_child(run, event, end_stream);
    return produce(self, event, run);
}

static int stream(isom_self *self, struct run *run, const isom_event *event) {
    (void)event;
    return spawn_child(self, run, start_sink, (struct child){run->inbox, 0, run->count}, begin_stream);
}

static int send_burst(isom_self *self, struct run *run) {
    int error = 0;
    for (int index = 0; !error && index < BURST; index++)
        error = post_record(self, run->peer, ++run->done);
    return error;
}

static int end_burst(isom_self *self, struct run *run, const isom_event *event) {
    int error = verify_number(self, event, run->done);
    if (error)
        return error;
    return run->done < run->count * BURST ? send_burst(self, run) : finish(self, run);
}

static int begin_bursts(isom_self *self, struct run *run, const isom_event *event) {
    meet_child(run, event, end_burst);
    return send_burst(self, run);
}

/* A stream of `count` bursts, each sent once the sink has confirmed the last, for counting instructions. */
static int bursts(isom_self *self, struct run *run, const isom_event *event) {
    (void)event;
    return spawn_child(self, run, start_burst_sink, (struct child){.to = run->inbox}, begin_bursts);
}

static int end_lap(isom_self *self, struct run *run, const isom_event *event) {
    run->done += RING;
    int error = verify_number(self, event, run->done);
    if (error)
        return error;
    return run->done < run->count ? post_number(self, run->peer, run->done + 1) : finish(self, run);
}

/* Builds it from its last link to its first. */
static int ring(isom_self *self, struct run *run, const isom_event *event) {
    run->peer = run->inbox;
    if (event)
        meet_child(run, event, end_lap);
    if (++run->done < RING)
        return spawn_child(self, run, start_link, (struct child){run->peer, RING - run->done, 0}, ring);
    run->done = 0;
    return post_number(self, run->peer, 1);
}

static int spawn(isom_self *self, struct run *run, const isom_event *event) {
    if (!event)
        run->began = now();
    else if (++run->done == run->count)
        return finish(self, run);
    return spawn_child(self, run, start_echo, (struct child){.to = run->inbox}, spawn);
}

static int idle(isom_self *self, struct run *run, const isom_event *event) {
    if (event && ++run->done == run->full_count)
        return isom_print(self, "ready");
    return spawn_child(self, run, start_echo, (struct child){.to = run->inbox}, idle);
}

static int take_step(isom_self *self, const isom_event *event, void *context) {
    struct run *run = context;
    return run->next(self, run, event);
}

static int fail_too(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    return isom_fail(self, "a child has failed");
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    static const struct {
        const char *name;
        step *first;
    } workloads[] = {{"round_trip", round_trip}, {"stream", stream}, {"bursts", bursts}, {"ring", ring},
                     {"spawn", spawn},           {"idle", idle}};
    struct token fields[2];
    read_fields(event, 2, (const char *const[]){"workload", "count"}, fields);
    struct run *run = isom_alloc(self, sizeof *run);
    if (!run)
        return ISO_E_LIMIT;
    *run = (struct run){.count = fields[1].uint / 10 + 1, .full_count = fields[1].uint};
    for (size_t index = 0; index < sizeof workloads / sizeof *workloads; index++)
        if (token_equals(&fields[0], workloads[index].name))
            run->workload = workloads[index].first;
    if (!run->workload || !run->full_count)
        return isom_fail(self, "give a known workload and a count above 0");
    int error = isom_open(self, take_step, run, &run->inbox);
    if (!error)
        error = isom_open(self, fail_too, NULL, &run->errors);
    return error ? error : run->workload(self, run, NULL);
}

ISOM_MODULE(start);
