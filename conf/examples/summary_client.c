/* Builds a structured message and reads a structured reply, both with msgpack-c. It calls summary_module.c.
 *
 *     msgpack=$(pkg-config --cflags --libs msgpack-c 2>/dev/null || pkg-config --cflags --libs msgpack)
 *     cc summary_client.c -o summary $(pkg-config --cflags --libs isoport) $msgpack
 *     ./summary hall 20 21.5 23
 *
 * That prints "hall: mean 21.5, from 20 to 23". msgpack-c was called msgpack before its version 6. */
#include <isoport.h>
#include <msgpack.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool complain(const char *problem, const char *detail) {
    fprintf(stderr, "summary: %s: %s\n", problem, detail);
    return false;
}

static int pack_text(msgpack_packer *packer, const char *text) {
    return msgpack_pack_str_with_body(packer, text, strlen(text));
}

/* Builds {"sensor": sensor, "readings": [...]}. A map or an array is its number of items, followed by those
 * items. Each step fails if memory runs out. */
static bool build(msgpack_sbuffer *buffer, const char *sensor, char **readings, int count) {
    msgpack_packer packer;
    msgpack_packer_init(&packer, buffer, msgpack_sbuffer_write);
    int failed = msgpack_pack_map(&packer, 2);
    failed |= pack_text(&packer, "sensor");
    failed |= pack_text(&packer, sensor);
    failed |= pack_text(&packer, "readings");
    failed |= msgpack_pack_array(&packer, (size_t)count);
    for (int index = 0; index < count; index++) {
        char *end;
        failed |= msgpack_pack_double(&packer, strtod(readings[index], &end));
        if (*end || end == readings[index])
            return complain("not a number", readings[index]);
    }
    return !failed || complain("cannot build the message", "out of memory");
}

/* Returns NULL if `map` is not a map, or lacks the key. The keys of a map come in no fixed order. */
static const msgpack_object *find(const msgpack_object *map, const char *key) {
    for (uint32_t index = 0; map->type == MSGPACK_OBJECT_MAP && index < map->via.map.size; index++) {
        const msgpack_object_kv *entry = &map->via.map.ptr[index];
        if (entry->key.type == MSGPACK_OBJECT_STR && entry->key.via.str.size == strlen(key) &&
            memcmp(entry->key.via.str.ptr, key, strlen(key)) == 0)
            return &entry->val;
    }
    return NULL;
}

/* A number has one of four types, depending on its value and on its sender. */
static bool read_number(const msgpack_object *value, double *out) {
    if (value->type == MSGPACK_OBJECT_POSITIVE_INTEGER)
        *out = (double)value->via.u64;
    else if (value->type == MSGPACK_OBJECT_NEGATIVE_INTEGER)
        *out = (double)value->via.i64;
    else if (value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64)
        *out = value->via.f64;
    else
        return false;
    return true;
}

/* The daemon has checked that the reply is valid msgpack. Its shape is for the program to check. */
static bool print(const msgpack_object *reply) {
    const msgpack_object *sensor = find(reply, "sensor"), *mean = find(reply, "mean");
    const msgpack_object *range = find(reply, "range");
    double average, lowest, highest;
    if (!sensor || sensor->type != MSGPACK_OBJECT_STR || !mean || !read_number(mean, &average))
        return complain("unexpected reply", "it needs a sensor and a mean");
    if (!range || range->type != MSGPACK_OBJECT_ARRAY || range->via.array.size != 2 ||
        !read_number(&range->via.array.ptr[0], &lowest) || !read_number(&range->via.array.ptr[1], &highest))
        return complain("unexpected reply", "it needs a range of two numbers");
    /* A string has no NUL at its end. */
    printf("%.*s: mean %g, from %g to %g\n", (int)sensor->via.str.size, sensor->via.str.ptr, average, lowest,
           highest);
    return true;
}

static bool call(iso_client *client, const msgpack_sbuffer *message) {
    iso_message *reply;
    int status = iso_call(client, iso_named("summary"), message->data, message->size, ISO_DEFAULT, &reply);
    if (status < 0)
        return complain(iso_strerror(status), iso_last_error(client));
    size_t size;
    const char *data = iso_message_data(reply, &size);
    msgpack_unpacked unpacked;
    msgpack_unpacked_init(&unpacked);
    bool is_done = msgpack_unpack_next(&unpacked, data, size, NULL) == MSGPACK_UNPACK_SUCCESS
                       ? print(&unpacked.data)
                       : complain("cannot read the reply", "it is nested too deeply, or memory ran out");
    msgpack_unpacked_destroy(&unpacked);
    iso_message_free(reply); /* not earlier, since the unpacked strings point into it */
    return is_done;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fputs("usage: summary SENSOR READING...\n", stderr);
        return 2;
    }
    iso_client *client;
    if (iso_connect(&client, NULL) < 0) {
        complain("cannot connect", iso_last_error(NULL));
        return EXIT_FAILURE;
    }
    msgpack_sbuffer message;
    msgpack_sbuffer_init(&message);
    bool is_done = build(&message, argv[1], argv + 2, argc - 2) && call(client, &message);
    msgpack_sbuffer_destroy(&message);
    iso_disconnect(client);
    return is_done ? EXIT_SUCCESS : EXIT_FAILURE;
}
