#include "tests/fuzz/clients.h"

#include "daemon/connection/transport/channel.h"
#include "proto/frame.h"
#include "proto/validate.h"

#include <errno.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

/* An input, even with all its padding, is too short to fill a socket or a ring, so no send here has to wait.
 */

#define HELLO "\x94\1\1\xa5hello\x81\xa7version\1"
#define HELLO_WITH_REPORTS "\x94\1\1\xa5hello\x82\xa7version\1\xa7reports\xc3"
#define STATUS "\x94\1\2\xa6status\xc0"

enum { GUEST_INDEX = 2, MOST_WAITS = 2, MOST_PADS = 6, PAD_SIZE = 7000, HEADER_WORDS = 8 };

struct awaited {
    uint64_t id;
    char method[32];
};

static bool read_head(struct reader *frame, struct token *array, struct token *kind, struct token *id) {
    return reader_expect(frame, array, TOKEN_ARRAY) && reader_expect(frame, kind, TOKEN_UINT) &&
           reader_expect(frame, id, TOKEN_UINT);
}

/* Gives each whole frame at the start of `stream` to `take`, and removes it. */
static void take_frames(struct rig_client *client, struct buffer *stream,
                        void (*take)(struct rig_client *client, struct reader frame)) {
    while (stream->size >= FRAME_PREFIX_SIZE &&
           frame_length(stream->data) <= stream->size - FRAME_PREFIX_SIZE) {
        size_t length = frame_length(stream->data);
        bool used_rings = client->uses_rings;
        take(client, reader_of(stream->data + FRAME_PREFIX_SIZE, length));
        /* After a switch come bells. */
        buffer_consume(stream, client->uses_rings == used_rings ? FRAME_PREFIX_SIZE + length : stream->size);
    }
}

/* What the daemon says */

static void require_message(struct reader *frame) {
    struct reader value;
    require(next_step(frame, &value));
    require(validate_message(value.at, reader_left(&value), &(struct fault){0}) == 0);
}

static void check_error(struct rig_client *client, struct reader *frame) {
    struct token map, key, value;
    unsigned needed = 2;
    require(reader_expect(frame, &map, TOKEN_MAP));
    for (uint32_t pair = 0; pair < map.size; pair++) {
        require(reader_expect(frame, &key, TOKEN_STR));
        reader_next(&(struct reader){frame->at, frame->end}, &value);
        require_message(frame);
        if (token_equals(&key, "code"))
            require(value.type == TOKEN_STR &&
                    token_equals(&value, error_name(error_from_name((const char *)value.bytes, value.size))));
        needed -= value.type == TOKEN_STR && (token_equals(&key, "code") || token_equals(&key, "message"));
        client->was_told_why |= token_equals(&key, "fatal");
    }
    require(!needed);
}

static struct awaited *require_awaited(struct rig_client *client, uint64_t id) {
    struct awaited *all = (struct awaited *)(void *)client->awaited.data;
    size_t count = client->awaited.size / sizeof *all, index = 0;
    while (index < count && all[index].id != id)
        index++;
    require(index < count);
    return &all[index];
}

/* Whatever has an id ends at most once. */
static void check_result(struct rig_client *client, uint64_t id, struct reader *frame) {
    bool has_failed = !reader_take_nil(frame);
    if (has_failed)
        check_error(client, frame);
    struct reader value = *frame;
    require_message(frame);
    if (!id)
        return;
    struct awaited *awaited = require_awaited(client, id);
    if (!has_failed && *awaited->method)
        tell(awaited->method, value.at, reader_left(&value));
    client->awaited.size -= sizeof *awaited;
    memmove(awaited, client->awaited.data + client->awaited.size, sizeof *awaited);
}

static void check_delivery(struct reader *frame) {
    struct token token;
    require(reader_expect(frame, &token, TOKEN_UINT));
    require(reader_expect(frame, &token, TOKEN_ARRAY) && token.size == 3);
    for (int index = 0; index < 3; index++)
        require(reader_next(frame, &token) && (token.type == TOKEN_UINT || token.type == TOKEN_NIL));
    require(reader_next(&(struct reader){frame->at, frame->end}, &token));
    require(token.type == TOKEN_NIL || token.type == TOKEN_MAP);
    require_message(frame);
    require_message(frame);
}

static void check_frame(struct rig_client *client, struct reader frame) {
    struct token array, kind, id;
    tell("received", frame.at, reader_left(&frame));
    require(!client->was_told_why && read_head(&frame, &array, &kind, &id));
    if (kind.uint == FRAME_SWITCH) {
        require(client->rings.memory && !client->uses_rings);
        client->uses_rings = true;
    } else if (kind.uint == FRAME_RESULT) {
        check_result(client, id.uint, &frame);
    } else if (kind.uint == FRAME_PART) {
        require_awaited(client, id.uint); /* no part follows the result */
        require_message(&frame);
    } else if (kind.uint == FRAME_BEGIN) {
        require_awaited(client, id.uint);
    } else if (kind.uint == FRAME_READ) {
        struct token cost;
        require(reader_expect(&frame, &cost, TOKEN_UINT) && cost.uint);
    } else if (kind.uint != FRAME_WAITING && kind.uint != FRAME_CANCEL) {
        require(kind.uint == FRAME_DELIVERY);
        check_delivery(&frame);
    }
    require(!reader_left(&frame) &&
            (kind.uint == FRAME_SWITCH || array.size == frame_element_count(kind.uint)));
}

/* The transport */

static void hang_up(struct rig_client *client) {
    if (client->is_connected)
        close(client->socket);
    ring_pair_unmap(&client->rings);
    buffer_deinit(&client->sent);
    buffer_deinit(&client->received);
    buffer_deinit(&client->awaited);
    *client = (struct rig_client){0};
}

static ssize_t read_socket(struct rig_client *client, void *bytes, size_t size) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t got = recvmsg(client->socket, &message, MSG_CMSG_CLOEXEC);
    const struct cmsghdr *enclosure = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (enclosure) {
        int memory;
        memcpy(&memory, CMSG_DATA(enclosure), sizeof memory);
        require(!client->rings.memory && ring_pair_map(&client->rings, memory, CHANNEL_RING_SIZE, false));
        close(memory);
    }
    return got;
}

static void receive(struct rig_client *client, const void *bytes, size_t size) {
    if (client->has_scribbled)
        return;
    buffer_append(&client->received, bytes, size);
    take_frames(client, &client->received, check_frame);
}

static void ring_bell(struct rig_client *client) {
    send(client->socket, "", 1, MSG_NOSIGNAL);
}

/* The daemon closes no connection without saying why, unless the client has asked it to. */
static void listen_to(struct rig_client *client) {
    uint8_t bytes[4096];
    ssize_t got;
    while ((got = read_socket(client, bytes, sizeof bytes)) > 0)
        if (!client->uses_rings)
            receive(client, bytes, (size_t)got);
    bool is_closed = got == 0 || errno != EAGAIN, wakes;
    while (client->uses_rings && (got = ring_read(&client->rings.in, bytes, sizeof bytes, &wakes)) > 0) {
        receive(client, bytes, (size_t)got);
        if (wakes)
            ring_bell(client);
    }
    if (!is_closed)
        return;
    require(client->was_told_why || client->has_scribbled || client->has_said_goodbye);
    hang_up(client);
}

void clients_listen(struct clients *clients) {
    rig_settle(clients->rig);
    for (size_t index = 0; index < CLIENT_COUNT; index++)
        if (clients->all[index].is_connected)
            listen_to(&clients->all[index]);
}

static void note_sent(struct rig_client *client, struct reader frame) {
    struct token array, kind, id, method;
    tell("sent", frame.at, reader_left(&frame));
    if (!read_head(&frame, &array, &kind, &id) || kind.uint == FRAME_RESULT ||
        (kind.uint >= FRAME_PART && kind.uint <= FRAME_BEGIN))
        return;
    struct token port;
    if (kind.uint == FRAME_RETURN && reader_expect(&frame, &port, TOKEN_UINT) && !port.uint)
        client->has_said_goodbye = true;
    struct awaited awaited = {.id = id.uint};
    if (kind.uint == FRAME_REQUEST && reader_expect(&frame, &method, TOKEN_STR))
        memcpy(awaited.method, method.bytes, MIN(method.size, sizeof awaited.method - 1));
    buffer_append(&client->awaited, &awaited, sizeof awaited);
}

static void send_frame(struct rig_client *client, struct reader body) {
    uint32_t length = htobe32((uint32_t)reader_left(&body));
    struct iovec parts[] = {{&length, client->is_raw ? 0 : sizeof length},
                            {(void *)body.at, reader_left(&body)}};
    buffer_append(&client->sent, parts[0].iov_base, parts[0].iov_len);
    buffer_append(&client->sent, parts[1].iov_base, parts[1].iov_len);
    take_frames(client, &client->sent, note_sent);
    bool wakes = false;
    if (client->uses_rings)
        ring_write(&client->rings.out, parts, 2, &wakes);
    else
        sendmsg(client->socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (wakes)
        ring_bell(client);
}

/* Steps */

/* `hello` may be NULL. */
static void reconnect(struct clients *clients, const char *hello) {
    struct rig_client *client = &clients->all[clients->chosen];
    hang_up(client);
    client->socket = rig_connect(clients->rig, clients->chosen == GUEST_INDEX);
    client->is_connected = true;
    if (hello)
        send_frame(client, reader_of(hello, strlen(hello)));
}

static void send_padded(struct rig_client *client, struct reader body, size_t padding) {
    static const uint8_t zeros[MOST_PADS * PAD_SIZE];
    scoped_buffer padded = {0};
    if (padding && reader_left(&body)) {
        buffer_append(&padded, body.at, reader_left(&body) - 1);
        write_bin(&padded, zeros, padding);
        body = reader_of(padded.data, padded.size);
    }
    send_frame(client, body);
}

static void scribble(struct rig_client *client, const struct token *ext) {
    uint32_t word = 0;
    if (!client->uses_rings)
        return;
    memcpy(&word, ext->bytes, MIN(ext->size, sizeof word));
    client->has_scribbled = true;
    atomic_store((_Atomic uint32_t *)client->rings.memory +
                     (uint8_t)ext->ext_type % HEADER_WORDS * (RING_FIELD_ALIGNMENT / sizeof word),
                 word);
    ring_bell(client);
}

void clients_step(struct clients *clients, struct reader step) {
    struct rig_client *client = &clients->all[clients->chosen];
    struct token token;
    if (!reader_next(&(struct reader){step.at, step.end}, &token))
        token = (struct token){0};
    if (token.type == TOKEN_UINT) {
        clients->chosen = token.uint % CLIENT_COUNT;
        return;
    }
    if (token_equals(&token, "hang_up")) {
        hang_up(client);
    } else if (token_equals(&token, "stranger")) {
        reconnect(clients, NULL);
    } else if (token_equals(&token, "reporter")) {
        reconnect(clients, HELLO_WITH_REPORTS);
    } else if (token_equals(&token, "raw")) {
        client->is_raw = !client->is_raw;
    } else if (token_equals(&token, "pad")) {
        clients->padding += clients->pads++ < MOST_PADS ? PAD_SIZE : 0;
    } else if (token_equals(&token, "wait")) {
        if (clients->waits++ < MOST_WAITS)
            usleep(1500);
    } else if (token.type == TOKEN_EXT) {
        scribble(client, &token);
    } else {
        if (!client->is_connected)
            reconnect(clients, HELLO);
        send_padded(client, step_bytes(step), clients->padding);
        clients->padding = 0;
    }
    clients_listen(clients);
}

void clients_end(struct clients *clients) {
    struct rig_client *newcomer = &clients->all[clients->chosen = 0];
    reconnect(clients, HELLO);
    send_frame(newcomer, reader_of(STATUS, strlen(STATUS)));
    clients_listen(clients);
    require(newcomer->is_connected && !newcomer->awaited.size);
    for (size_t index = 0; index < CLIENT_COUNT; index++)
        hang_up(&clients->all[index]);
}
