#include "tests/fuzz/frame_checks.h"

#include "proto/frame.h"
#include "proto/validate.h"

#include <sys/param.h>

struct awaited {
    uint64_t id;
    char method[32];
    bool takes_parts;
    bool shares_id; /* with another that was open, so that nobody can tell whose a part is */
    int64_t unread; /* the cost of its parts, less what the client has reported as read */
};

static bool read_head(struct reader *frame, struct token *array, struct token *kind, struct token *id) {
    return reader_expect(frame, array, TOKEN_ARRAY) && reader_expect(frame, kind, TOKEN_UINT) &&
           reader_expect(frame, id, TOKEN_UINT);
}

/* What the daemon says */

/* Returns its cost as a part. Its descriptors must be the next ones of the frame's batch. */
static size_t require_message(struct rig_client *client, struct reader *frame) {
    struct reader value;
    require(next_step(frame, &value));
    require(validate_message_with_descriptors(value.at, reader_left(&value), &(struct fault){0}) == 0);
    size_t cost = reader_left(&value) + PART_OVERHEAD;
    for (struct token token; reader_next(&value, &token);) {
        if (token.type != TOKEN_EXT || token.ext_type != EXT_DESCRIPTOR)
            continue;
        uint64_t index = htobe64(client->named++);
        require(client->named <= client->announced &&
                same_bytes(token.bytes, token.size, &index, sizeof index));
        cost += PART_DESCRIPTOR_COST;
    }
    return cost;
}

static void check_error(struct rig_client *client, struct reader *frame) {
    struct token map, key, value;
    unsigned needed = 2;
    require(reader_expect(frame, &map, TOKEN_MAP));
    for (uint32_t pair = 0; pair < map.size; pair++) {
        require(reader_expect(frame, &key, TOKEN_STR));
        reader_next(&(struct reader){frame->at, frame->end}, &value);
        require_message(client, frame);
        if (token_equals(&key, "code"))
            require(value.type == TOKEN_STR &&
                    token_equals(&value, error_name(error_from_name((const char *)value.bytes, value.size))));
        needed -= value.type == TOKEN_STR && (token_equals(&key, "code") || token_equals(&key, "message"));
        client->was_told_why |= token_equals(&key, "fatal");
    }
    require(!needed);
}

static struct awaited *find_awaited(struct rig_client *client, uint64_t id) {
    struct awaited *all = (struct awaited *)(void *)client->awaited.data;
    size_t count = client->awaited.size / sizeof *all, index = 0;
    while (index < count && all[index].id != id)
        index++;
    return index < count ? &all[index] : NULL;
}

/* Whatever has an id ends at most once. */
static void check_result(struct rig_client *client, uint64_t id, struct reader *frame) {
    bool has_failed = !reader_take_nil(frame);
    require(!client->begun || (id == client->begun && !has_failed));
    client->begun = 0;
    if (has_failed)
        check_error(client, frame);
    struct reader value = *frame;
    require_message(client, frame);
    if (!id)
        return;
    struct awaited *awaited = find_awaited(client, id);
    require(awaited);
    if (!has_failed && *awaited->method)
        tell(awaited->method, value.at, reader_left(&value));
    client->awaited.size -= sizeof *awaited;
    memmove(awaited, client->awaited.data + client->awaited.size, sizeof *awaited);
}

/* No part follows its call's result, or passes the window. */
static void check_part(struct rig_client *client, uint64_t id, struct reader *frame) {
    struct awaited *awaited = find_awaited(client, id);
    require(awaited);
    awaited->unread += (int64_t)require_message(client, frame);
    require(awaited->shares_id || (awaited->takes_parts && awaited->unread <= STREAM_WINDOW));
    if (awaited->unread > STREAM_WINDOW - STREAM_READ_STEP / 8)
        tell("full window", NULL, 0);
}

/* Read and Cancel are for a call that was delivered, and nothing follows its Cancel. */
static void check_news_of_call(struct rig_client *client, enum frame_kind kind, uint64_t call) {
    uint64_t *all = (uint64_t *)(void *)client->delivered.data;
    size_t count = client->delivered.size / sizeof *all, index = 0;
    while (index < count && all[index] != call)
        index++;
    require(call && index < count);
    if (kind == FRAME_CANCEL)
        all[index] = 0;
}

/* Nothing here makes the kernel refuse a batch, so the count is never 0. */
static void check_announcement(struct rig_client *client, uint64_t count) {
    require(client->may_get_descriptors && !client->announced && client->batches.size);
    client->expects_rings = !client->batches.data[0];
    client->announced = client->expects_rings ? 1 : client->batches.data[0];
    buffer_consume(&client->batches, 1);
    require(count == client->announced);
}

static void check_delivery(struct rig_client *client, struct reader *frame) {
    struct token token;
    require(reader_expect(frame, &token, TOKEN_UINT));
    buffer_append(&client->delivered, &token.uint, sizeof token.uint);
    require(reader_expect(frame, &token, TOKEN_ARRAY) && token.size == 3);
    for (int index = 0; index < 3; index++)
        require(reader_next(frame, &token) && (token.type == TOKEN_UINT || token.type == TOKEN_NIL));
    require(reader_next(&(struct reader){frame->at, frame->end}, &token));
    require(token.type == TOKEN_NIL || token.type == TOKEN_MAP);
    require_message(client, frame);
    require_message(client, frame);
}

void check_frame(struct rig_client *client, struct reader frame) {
    struct token array, kind, id;
    tell("received", frame.at, reader_left(&frame));
    require(!client->was_told_why && read_head(&frame, &array, &kind, &id));
    require(!client->begun || kind.uint == FRAME_RESULT || kind.uint == FRAME_DESCRIPTORS);
    if (kind.uint == FRAME_DESCRIPTORS) {
        check_announcement(client, id.uint);
    } else if (kind.uint == FRAME_SWITCH) {
        require(client->rings.memory && !client->uses_rings);
        client->uses_rings = true;
    } else if (kind.uint == FRAME_RESULT) {
        check_result(client, id.uint, &frame);
    } else if (kind.uint == FRAME_PART) {
        check_part(client, id.uint, &frame);
    } else if (kind.uint == FRAME_BEGIN) {
        client->begun = id.uint;
    } else if (kind.uint == FRAME_READ) {
        struct token cost;
        require(reader_expect(&frame, &cost, TOKEN_UINT) && cost.uint);
        check_news_of_call(client, FRAME_READ, id.uint);
    } else if (kind.uint == FRAME_CANCEL) {
        check_news_of_call(client, FRAME_CANCEL, id.uint);
    } else if (kind.uint != FRAME_WAITING) {
        require(kind.uint == FRAME_DELIVERY);
        check_delivery(client, &frame);
    }
    require(!reader_left(&frame) &&
            (kind.uint == FRAME_SWITCH || array.size == frame_element_count(kind.uint)));
    if (kind.uint == FRAME_DESCRIPTORS)
        return;
    require(client->named + client->expects_rings == client->announced);
    client->named = client->announced = client->expects_rings = false;
}

/* What the client says */

static bool mentions(struct reader frame, const char *word) {
    return memmem(frame.at, reader_left(&frame), word, strlen(word));
}

static void note_read(struct rig_client *client, uint64_t id, struct reader frame) {
    struct awaited *awaited = find_awaited(client, id);
    struct token cost;
    if (awaited && reader_expect(&frame, &cost, TOKEN_UINT))
        awaited->unread -= (int64_t)MIN(cost.uint, STREAM_WINDOW);
}

void note_sent(struct rig_client *client, struct reader frame) {
    struct token array, kind, id, method, port;
    tell("sent", frame.at, reader_left(&frame));
    if (!read_head(&frame, &array, &kind, &id))
        return;
    if (kind.uint == FRAME_READ)
        note_read(client, id.uint, frame);
    if (kind.uint == FRAME_RESULT || (kind.uint >= FRAME_PART && kind.uint <= FRAME_DESCRIPTORS))
        return;
    if (kind.uint == FRAME_RETURN && reader_expect(&frame, &port, TOKEN_UINT) && !port.uint)
        client->has_said_goodbye = true;
    client->may_get_descriptors |= kind.uint == FRAME_REQUEST && mentions(frame, "descriptors");
    struct awaited awaited = {.id = id.uint,
                              .takes_parts = kind.uint == FRAME_CALL && mentions(frame, "stream")};
    if (kind.uint == FRAME_REQUEST && reader_expect(&frame, &method, TOKEN_STR))
        memcpy(awaited.method, method.bytes, MIN(method.size, sizeof awaited.method - 1));
    struct awaited *namesake = find_awaited(client, id.uint);
    if (namesake)
        namesake->shares_id = awaited.shares_id = true;
    buffer_append(&client->awaited, &awaited, sizeof awaited);
}
