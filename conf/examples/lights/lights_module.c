/* The lights of a house, as a service in a module. The other files in this folder are the same service.
 *
 *     msgpack=$(pkg-config --cflags --libs msgpack-c 2>/dev/null || pkg-config --cflags --libs msgpack)
 *     cc -shared -fPIC lights_module.c -o lights.so $(pkg-config --cflags isoport) $msgpack
 *     isoport spawn lights.so
 *     isoport call lights set '{"room": "hall", "level": 40}' */
#include <isoport-module.h>

#include "pack.h"

enum { ROOM_COUNT = 2, CHECK_PERIOD_MS = 50 };

static const char *const rooms[ROOM_COUNT] = {"hall", "kitchen"};

struct house {
    int64_t levels[ROOM_COUNT];
    int64_t streams, parts;
};

static int reply(isom_self *self, const isom_event *event, struct packed *value) {
    int error = value->failed ? isom_fail(self, "out of memory")
                              : isom_reply(self, event->call, value->bytes.data, value->bytes.size);
    packed_free(value);
    return error;
}

static int reply_integer(isom_self *self, const isom_event *event, int64_t number) {
    struct packed value = {0};
    pack_integer(&value, number);
    return reply(self, event, &value);
}

/* Returns the room's index, or an error. */
static int find_room(isom_self *self, const isom_event *event) {
    const char *room;
    size_t size;
    int error = isom_param_string(event, "room", &room, &size);
    if (error)
        return error;
    for (int index = 0; index < ROOM_COUNT; index++)
        if (strlen(rooms[index]) == size && memcmp(rooms[index], room, size) == 0)
            return index;
    return isom_fail_named(self, "NoSuchRoom", "there is no room %.*s", (int)size, room);
}

static int set(isom_self *self, const isom_event *event, void *context) {
    struct house *house = context;
    int room = find_room(self, event);
    if (room < 0)
        return room;
    int64_t level = 100;
    isom_param_integer(event, "level", &level);
    if (level < 0 || level > 100)
        return isom_fail_named(self, "BadLevel", "a level is from 0 to 100");
    house->levels[room] = level;
    return reply_integer(self, event, level);
}

static int get(isom_self *self, const isom_event *event, void *context) {
    const struct house *house = context;
    int room = find_room(self, event);
    return room < 0 ? room : reply_integer(self, event, house->levels[room]);
}

static int preview(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    return isom_reply(self, event->call, event->data, event->size);
}

/* ---- A stream. C cannot suspend, so each call's place is kept in a struct. ---- */

struct counter {
    struct house *house;
    int64_t sent, to;
};

static int emit_next(isom_self *self, isom_ticket call, struct counter *counter) {
    struct packed part = {0};
    pack_integer(&part, counter->sent + 1);
    int error = part.failed ? isom_fail(self, "out of memory")
                            : isom_emit(self, call, part.bytes.data, part.bytes.size);
    packed_free(&part);
    counter->sent += !error;
    counter->house->parts += !error;
    return error;
}

/* ISO_E_FULL means that the reader is behind, and ISO_E_CLOSED that the call is cancelled. */
static int count_on(isom_self *self, const isom_event *event, void *context) {
    struct counter *counter = context;
    int error = event->status;
    while (!error && counter->sent < counter->to)
        error = isom_should_yield(self) ? ISO_E_FULL : emit_next(self, event->call, counter);
    if (error == ISO_E_FULL && !(error = isom_await_room(self, event->call, count_on, counter, NULL)))
        return 0;
    counter->house->streams--;
    isom_free(self, counter);
    return error;
}

static int count(isom_self *self, const isom_event *event, void *context) {
    int64_t to;
    int error = isom_param_integer(event, "to", &to);
    struct counter *counter = error ? NULL : isom_alloc(self, sizeof *counter);
    if (!counter)
        return error ? error : ISO_E_LIMIT;
    *counter = (struct counter){context, 0, to};
    counter->house->streams++;
    return count_on(self, event, counter);
}

static int statistics(isom_self *self, const isom_event *event, void *context) {
    const struct house *house = context;
    struct packed value = {0};
    pack_statistics(&value, house->streams, house->parts);
    return reply(self, event, &value);
}

/* ---- A call that lasts until it is cancelled. It is declared as a stream, so that it has no timeout. ----
 */

struct lit_lamp {
    isom_ticket call;
    iso_port port;
};

static int switch_lamp(isom_self *self, iso_port lamp, bool is_on) {
    return isom_post(self, isom_to(lamp), is_on ? PACKED_TRUE : PACKED_FALSE, 1);
}

static int check_lamp(isom_self *self, const isom_event *event, void *context) {
    struct lit_lamp *lamp = context;
    if (!isom_is_cancelled(self, lamp->call))
        return 0;
    switch_lamp(self, lamp->port,
                false); /* the lamp may be gone, and a timer's error would end the isolate */
    isom_reply(self, lamp->call, NULL, 0); /* nobody gets this, but it frees the call */
    isom_cancel(self, event->ticket);
    isom_free(self, lamp);
    return 0;
}

static int keep_on(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    struct lit_lamp *lamp = isom_alloc(self, sizeof *lamp);
    if (!lamp)
        return ISO_E_LIMIT;
    lamp->call = event->call;
    isom_ticket timer = 0;
    int error = isom_param_port(event, "lamp", &lamp->port);
    if (!error)
        error = switch_lamp(self, lamp->port, true);
    if (!error)
        error = isom_periodic(self, CHECK_PERIOD_MS, check_lamp, lamp, &timer);
    if (!error)
        error = isom_defer(self, event->call);
    if (error) {
        isom_cancel(self, timer);
        isom_free(self, lamp);
    }
    return error;
}

static int whoami(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    isom_credentials *caller;
    int error = isom_caller(self, event->call, &caller);
    if (error)
        return error;
    struct packed value = {0};
    pack_caller(&value, caller->uid, caller->gid, caller->groups, caller->group_count);
    isom_free(self, caller);
    return reply(self, event, &value);
}

/* ---- The interface ---- */

static const isom_param set_params[] = {{"room", "string"}, {"level", "integer?"}, {0}};
static const isom_param get_params[] = {{"room", "string"}, {0}};
static const isom_param scene_params[] = {
    {"name", "string"}, {"on", "boolean?"}, {"warmth", "number?"},    {"icon", "bytes?"}, {"rooms", "array?"},
    {"levels", "map?"}, {"owner", "port?"}, {"sound", "descriptor?"}, {"note", "any?"},   {0}};
static const isom_param count_params[] = {{"to", "integer"}, {0}};
static const isom_param keep_on_params[] = {{"lamp", "port"}, {0}};
static const char *const set_errors[] = {"NoSuchRoom", "BadLevel", NULL};
static const char *const get_errors[] = {"NoSuchRoom", NULL};

static const isom_method methods[] = {
    {"set", set, "Dims one room", set_params, .returns = "integer", .errors = set_errors},
    {"get", get, "Gives one room's level", get_params, .returns = "integer", .errors = get_errors},
    {"preview", preview, "Gives a scene back as the service understands it", scene_params, .returns = "map"},
    {"count", count, "Counts from 1", count_params, .streams = true},
    {"statistics", statistics, "Says how many streams are open, and how many parts they have all sent",
     .returns = "map"},
    {"keep_on", keep_on, "Posts true to a lamp, and false once the call is cancelled", keep_on_params,
     .streams = true},
    {"whoami", whoami, "Gives the caller's uid, gid and groups", .returns = "map"},
};
static const isom_service lights = ISOM_SERVICE("The lights of the house", methods);

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    struct house *house = isom_alloc(self, sizeof *house);
    return house ? isom_serve(self, "lights", &lights, house, NULL) : ISO_E_LIMIT;
}

ISOM_MODULE(start);
