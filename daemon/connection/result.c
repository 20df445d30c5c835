#include "daemon/connection/result.h"

#include "daemon/service/service.h"
#include "proto/frame.h"
#include "proto/utf8.h"

size_t result_begin(struct buffer *out, uint64_t id) {
    size_t start = frame_begin(out, FRAME_RESULT, id);
    write_nil(out);
    return start;
}

void result_nil(struct buffer *out, uint64_t id) {
    size_t start = result_begin(out, id);
    write_nil(out);
    frame_end(out, start, 0);
}

/* Whether an error may quote the address. A name that was refused can be too long, or not UTF-8. */
static bool is_printable(const struct address *to) {
    return to && (!to->name || (to->name_size <= NAME_LIMIT && utf8_is_valid(to->name, to->name_size)));
}

void result_error(struct buffer *out, uint64_t id, const struct error_map *map, uint64_t ordinal) {
    const struct address *to = is_printable(map->to) ? map->to : NULL;
    size_t start = frame_begin(out, FRAME_RESULT, id);
    bool knows_delivery = map->is_undelivered || map->is_delivered;
    write_map(out,
              2U + (to != NULL) + (map->data != NULL) + knows_delivery + map->is_fatal + (map->name != NULL));
    put_text(out, "code", error_name(map->code));
    put_text(out, "message", map->text);
    if (map->name)
        put_text(out, "name", map->name);
    if (to) {
        write_text(out, "to");
        if (to->name)
            write_str(out, to->name, to->name_size);
        else
            write_uint(out, to->port);
    }
    if (map->data) {
        write_text(out, "data");
        value_export(out, *map->data, DESCRIPTOR_AS_INDEX);
    }
    if (knows_delivery) {
        write_text(out, "delivered");
        write_bool(out, map->is_delivered);
    }
    if (map->is_fatal) {
        write_text(out, "fatal");
        write_bool(out, true);
    }
    if (ordinal)
        write_uint(out, ordinal);
    else
        write_nil(out);
    frame_end(out, start, 0);
}
