/* A module that reads a structured message and builds a structured reply, both with msgpack-c.
 *
 *     msgpack=$(pkg-config --cflags --libs msgpack-c 2>/dev/null || pkg-config --cflags --libs msgpack)
 *     cc -shared -fPIC summary_module.c -o summary.so $(pkg-config --cflags isoport) $msgpack
 *     isoport spawn summary.so
 *     isoport call summary '{"sensor": "hall", "readings": [20, 21.5, 23]}'
 *
 * That prints {"sensor":"hall","count":3,"mean":21.5,"range":[20.0,23.0]}. summary_client.c calls it from C.
 * msgpack-c was called msgpack before its version 6. */
#include <isoport-module.h>
#include <msgpack.h>

#include <math.h>
#include <string.h>

struct summary {
    msgpack_object_str sensor; /* it points into the event, and has no NUL at its end */
    uint32_t count;
    double sum, lowest, highest;
};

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

/* The daemon has checked that the message is valid msgpack. Its shape is for the module to check. */
static int summarise(isom_self *self, const msgpack_object *message, struct summary *out) {
    const msgpack_object *sensor = find(message, "sensor"), *readings = find(message, "readings");
    if (!sensor || sensor->type != MSGPACK_OBJECT_STR)
        return isom_fail(self, "the message must be a map whose \"sensor\" is a string");
    if (!readings || readings->type != MSGPACK_OBJECT_ARRAY || !readings->via.array.size)
        return isom_fail(self, "\"readings\" must be an array of at least one number");
    *out = (struct summary){sensor->via.str, readings->via.array.size, 0, INFINITY, -INFINITY};
    for (uint32_t index = 0; index < out->count; index++) {
        double reading;
        if (!read_number(&readings->via.array.ptr[index], &reading))
            return isom_fail(self, "reading %u is not a number", index + 1);
        out->sum += reading;
        out->lowest = reading < out->lowest ? reading : out->lowest;
        out->highest = reading > out->highest ? reading : out->highest;
    }
    return 0;
}

static int pack_text(msgpack_packer *packer, const char *text) {
    return msgpack_pack_str_with_body(packer, text, strlen(text));
}

/* A map or an array is its number of items, followed by those items. Each step fails if memory runs out. */
static int reply(isom_self *self, isom_ticket call, const struct summary *summary) {
    msgpack_sbuffer buffer;
    msgpack_sbuffer_init(&buffer);
    msgpack_packer packer;
    msgpack_packer_init(&packer, &buffer, msgpack_sbuffer_write);

    int failed = msgpack_pack_map(&packer, 4);
    failed |= pack_text(&packer, "sensor");
    failed |= msgpack_pack_str_with_body(&packer, summary->sensor.ptr, summary->sensor.size);
    failed |= pack_text(&packer, "count");
    failed |= msgpack_pack_uint32(&packer, summary->count);
    failed |= pack_text(&packer, "mean");
    failed |= msgpack_pack_double(&packer, summary->sum / summary->count);
    failed |= pack_text(&packer, "range");
    failed |= msgpack_pack_array(&packer, 2);
    failed |= msgpack_pack_double(&packer, summary->lowest);
    failed |= msgpack_pack_double(&packer, summary->highest);

    int error = failed ? isom_fail(self, "out of memory") : isom_reply(self, call, buffer.data, buffer.size);
    msgpack_sbuffer_destroy(&buffer);
    return error;
}

static int handle(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    msgpack_unpacked message;
    msgpack_unpacked_init(&message);
    struct summary summary = {0};
    int error = msgpack_unpack_next(&message, event->data, event->size, NULL) == MSGPACK_UNPACK_SUCCESS
                    ? summarise(self, &message.data, &summary)
                    : isom_fail(self, "the message is nested too deeply, or memory ran out");
    msgpack_unpacked_destroy(&message);
    return error ? error : reply(self, event->call, &summary);
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    iso_port port;
    int error = isom_open(self, handle, NULL, &port);
    return error ? error : isom_register(self, "summary", port);
}

ISOM_MODULE(start);
