/* The lights of a house, as a service in a C program. The other files in this folder are the same service.
 *
 *     msgpack=$(pkg-config --cflags --libs msgpack-c 2>/dev/null || pkg-config --cflags --libs msgpack)
 *     cc lights_program.c -o lights $(pkg-config --cflags --libs isoport) $msgpack
 *     ./lights &
 *     isoport call lights set '{"room": "hall", "level": 40}' */
#include <isoport.h>

#include "pack.h"

#include <stdio.h>
#include <stdlib.h>

enum { ROOM_COUNT = 2, PARTS_PER_TURN = 1000 };

static const char *const rooms[ROOM_COUNT] = {"hall", "kitchen"};

struct house {
    int64_t levels[ROOM_COUNT];
    int64_t streams, parts;
    iso_message *ready; /* the first of the streams that wait for their next turn */
};

static int reply(iso_client *client, const iso_message *call, struct packed *value) {
    int status = value->failed ? ISO_E_LIMIT : iso_reply(client, call, value->bytes.data, value->bytes.size);
    packed_free(value);
    return status;
}

static int reply_integer(iso_client *client, const iso_message *call, int64_t number) {
    struct packed value = {0};
    pack_integer(&value, number);
    return reply(client, call, &value);
}

/* Returns the room's index, or an error. If there is no such room, it has failed the call. */
static int find_room(iso_client *client, const iso_message *call) {
    char *room, text[200];
    int status = iso_param_string(call, "room", &room);
    if (status < 0)
        return status;
    int index = ROOM_COUNT - 1;
    while (index >= 0 && strcmp(rooms[index], room) != 0)
        index--;
    snprintf(text, sizeof text, "there is no room %s", room);
    free(room);
    if (index >= 0)
        return index;
    iso_fail(client, call, "NoSuchRoom", text, NULL, 0);
    return ISO_E_FAILED;
}

static int set(iso_client *client, iso_message *call, void *context) {
    struct house *house = context;
    int room = find_room(client, call);
    if (room < 0)
        return room;
    int64_t level = 100;
    iso_param_integer(call, "level", &level);
    if (level < 0 || level > 100)
        return iso_fail(client, call, "BadLevel", "a level is from 0 to 100", NULL, 0);
    house->levels[room] = level;
    return reply_integer(client, call, level);
}

static int get(iso_client *client, iso_message *call, void *context) {
    const struct house *house = context;
    int room = find_room(client, call);
    return room < 0 ? room : reply_integer(client, call, house->levels[room]);
}

static const iso_param scene_params[] = {
    {"name", "string"}, {"on", "boolean?"}, {"warmth", "number?"},    {"icon", "bytes?"}, {"rooms", "array?"},
    {"levels", "map?"}, {"owner", "port?"}, {"sound", "descriptor?"}, {"note", "any?"},   {0}};

static int preview(iso_client *client, iso_message *call, void *context) {
    (void)context;
    size_t given = 0, size;
    for (const iso_param *param = scene_params; param->name; param++)
        given += iso_param_data(call, param->name, NULL) != NULL;
    struct packed scene = {0};
    pack_map(&scene, given);
    for (const iso_param *param = scene_params; param->name; param++) {
        const void *value = iso_param_data(call, param->name, &size);
        if (value) {
            pack_text(&scene, param->name);
            pack_raw(&scene, value, size);
        }
    }
    return reply(client, call, &scene);
}

/* ---- A stream. One thread serves everyone, so streams take turns, and never wait for a reader. ---- */

struct counter {
    int64_t sent, to;
    iso_message *next_ready;
};

static int emit_next(iso_client *client, const iso_message *call, struct counter *counter) {
    struct packed part = {0};
    pack_integer(&part, counter->sent + 1);
    int status = part.failed
                     ? ISO_E_LIMIT
                     : iso_emit(client, call, part.bytes.data, part.bytes.size, ISO_NOWAIT | ISO_MORE);
    packed_free(&part);
    counter->sent += status == 0;
    return status;
}

/* ISO_E_FULL means that the reader is behind. A notice then comes when it has read, or has cancelled. */
static void count_on(iso_client *client, iso_message *call, struct house *house) {
    struct counter *counter = iso_message_context(call);
    int status = 0;
    for (int turn = 0; status == 0 && counter->sent < counter->to; turn++) {
        if (turn == PARTS_PER_TURN) {
            counter->next_ready = house->ready;
            house->ready = call;
            return;
        }
        status = emit_next(client, call, counter);
        house->parts += status == 0;
    }
    if (status == ISO_E_FULL)
        return;
    if (status < 0)
        iso_fail(client, call, NULL, iso_strerror(status), NULL, 0);
    else
        iso_reply_json(client, call, "null");
    house->streams--;
    free(counter);
    iso_message_free(call);
}

static void give_turns(iso_client *client, struct house *house) {
    iso_message *next = house->ready;
    house->ready = NULL;
    for (iso_message *call; (call = next);) {
        next = ((struct counter *)iso_message_context(call))->next_ready;
        count_on(client, call, house);
    }
}

static int count(iso_client *client, iso_message *call, void *context) {
    struct house *house = context;
    int64_t to;
    int status = iso_param_integer(call, "to", &to);
    struct counter *counter = status < 0 ? NULL : malloc(sizeof *counter);
    if (!counter)
        return status < 0 ? status : ISO_E_LIMIT;
    *counter = (struct counter){.to = to};
    iso_message_set_context(call, counter);
    house->streams++;
    count_on(client, call, house);
    return ISO_KEEP;
}

static int statistics(iso_client *client, iso_message *call, void *context) {
    const struct house *house = context;
    struct packed value = {0};
    pack_statistics(&value, house->streams, house->parts);
    return reply(client, call, &value);
}

/* ---- A call that lasts until it is cancelled. It is declared as a stream, so that it has no timeout. ----
 */

static int switch_lamp(iso_client *client, const iso_message *call, bool is_on) {
    size_t size;
    const void *value = iso_param_data(call, "lamp", &size);
    iso_port lamp;
    int status = iso_unpack_port(value, size, &lamp);
    return status < 0 ? status : iso_post(client, iso_to(lamp), is_on ? PACKED_TRUE : PACKED_FALSE, 1, 0);
}

static int keep_on(iso_client *client, iso_message *call, void *context) {
    (void)context;
    int status = switch_lamp(client, call, true);
    if (status < 0)
        return status;
    status = iso_watch_call(client, call);
    return status < 0 ? status : ISO_KEEP;
}

static int whoami(iso_client *client, iso_message *call, void *context) {
    (void)context;
    iso_credentials *caller;
    int status = iso_caller(client, call, &caller);
    if (status < 0)
        return status;
    struct packed value = {0};
    pack_caller(&value, caller->uid, caller->gid, caller->groups, caller->group_count);
    free(caller);
    return reply(client, call, &value);
}

/* ---- The interface ---- */

static const iso_param set_params[] = {{"room", "string"}, {"level", "integer?"}, {0}};
static const iso_param get_params[] = {{"room", "string"}, {0}};
static const iso_param count_params[] = {{"to", "integer"}, {0}};
static const iso_param keep_on_params[] = {{"lamp", "port"}, {0}};
static const char *const set_errors[] = {"NoSuchRoom", "BadLevel", NULL};
static const char *const get_errors[] = {"NoSuchRoom", NULL};

static const iso_method methods[] = {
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
static const iso_service lights = ISO_SERVICE("The lights of the house", methods);

/* A notice is about a call that a handler has kept. */
static void on_notice(iso_client *client, iso_message *call, struct house *house) {
    if (strcmp(iso_message_method(call), "count") == 0) {
        count_on(client, call, house);
        return;
    }
    switch_lamp(client, call, false);
    iso_message_free(call);
}

int main(void) {
    iso_options options = ISO_OPTIONS_INIT;
    options.flags = ISO_ACCEPT_DESCRIPTORS;
    iso_client *client;
    if (iso_connect(&client, &options) < 0) {
        fprintf(stderr, "lights: %s\n", iso_last_error(NULL));
        return EXIT_FAILURE;
    }
    iso_port port;
    int status = iso_open(client, &port);
    if (status == 0)
        status = iso_serve(client, "lights", port, &lights);

    struct house house = {0};
    while (status == 0 || (status == ISO_E_TIMEOUT && house.ready)) {
        give_turns(client, &house);
        iso_message *message;
        status = iso_receive(client, house.ready ? 0 : ISO_FOREVER, &message);
        if (status == 0 && iso_message_call(message)) {
            on_notice(client, iso_message_call(message), &house);
            iso_message_free(message);
        } else if (status == 0) {
            iso_dispatch(client, &lights, message, &house);
        }
    }
    fprintf(stderr, "lights: %s\n", iso_last_error(client));
    iso_disconnect(client);
    return EXIT_FAILURE;
}
