#include "tests/fuzz/clients.h"

#include "daemon/connection/transport/channel.h"
#include "proto/frame.h"
#include "tests/fuzz/frame_checks.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* An input, even with all its padding, is too short to fill a socket or a ring, so no send here has to wait.
 */

#define HELLO "\x94\1\1\xa5hello\x81\xa7version\1"
#define HELLO_WITH_REPORTS "\x94\1\1\xa5hello\x82\xa7version\1\xa7reports\xc3"
#define HELLO_OF_RECEIVER                                   \
    "\x94\1\1\xa5hello\x83\xa7version\1\xa7reports\xc3\xab" \
    "descriptors\xc3"
#define STATUS "\x94\1\2\xa6status\xc0"

enum { GUEST_INDEX = 2, MOST_WAITS = 2, MOST_PADS = 6, PAD_SIZE = 7000, HEADER_WORDS = 8 };
enum { LARGEST_BATCH = 64, MOST_FILES = 96, FILE_SIZE = 1 };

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

/* The transport */

static void hang_up(struct rig_client *client) {
    if (client->is_connected)
        close(client->socket);
    ring_pair_unmap(&client->rings);
    buffer_deinit(&client->sent);
    buffer_deinit(&client->received);
    buffer_deinit(&client->awaited);
    buffer_deinit(&client->delivered);
    buffer_deinit(&client->batches);
    *client = (struct rig_client){0};
}

/* Each descriptor is either the rings' memfd or a file that a client has sent. */
static void take_batch(struct rig_client *client, const struct cmsghdr *enclosure) {
    uint8_t files = 0;
    for (size_t at = 0; CMSG_LEN(at) < enclosure->cmsg_len; at += sizeof(int)) {
        int descriptor;
        struct stat about;
        memcpy(&descriptor, CMSG_DATA(enclosure) + at, sizeof descriptor);
        require(fstat(descriptor, &about) == 0 && S_ISREG(about.st_mode));
        if (about.st_size == FILE_SIZE)
            files++;
        else
            require(!client->rings.memory &&
                    ring_pair_map(&client->rings, descriptor, CHANNEL_RING_SIZE, false));
        close(descriptor);
    }
    require(!files || client->may_get_descriptors);
    buffer_append(&client->batches, &files, 1);
}

static ssize_t read_socket(struct rig_client *client, void *bytes, size_t size) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(LARGEST_BATCH * sizeof(int))];
    struct msghdr message = {.msg_iov = &(struct iovec){bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    ssize_t got = recvmsg(client->socket, &message, MSG_CMSG_CLOEXEC);
    require(got <= 0 || !(message.msg_flags & MSG_CTRUNC));
    if (got > 0 && CMSG_FIRSTHDR(&message))
        take_batch(client, CMSG_FIRSTHDR(&message));
    return got;
}

/* That many descriptors of a new file go with the first byte. */
static void write_socket(struct rig_client *client, struct iovec *parts, size_t count, unsigned files) {
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(MOST_FILES * sizeof(int))] = {0};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
    int file = files ? memfd_create("fuzz", MFD_CLOEXEC) : -1;
    if (files) {
        require(ftruncate(file, FILE_SIZE) == 0);
        message.msg_control = control;
        message.msg_controllen = CMSG_SPACE(files * sizeof file);
        struct cmsghdr *enclosure = CMSG_FIRSTHDR(&message);
        *enclosure = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(files * sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        for (unsigned index = 0; index < files; index++)
            memcpy(CMSG_DATA(enclosure) + index * sizeof file, &file, sizeof file);
    }
    sendmsg(client->socket, &message, MSG_NOSIGNAL);
    if (files)
        close(file);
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

static void send_frame(struct rig_client *client, struct reader body, unsigned files) {
    uint32_t length = htobe32((uint32_t)reader_left(&body));
    struct iovec parts[] = {{&length, client->is_raw ? 0 : sizeof length},
                            {(void *)body.at, reader_left(&body)}};
    buffer_append(&client->sent, parts[0].iov_base, parts[0].iov_len);
    buffer_append(&client->sent, parts[1].iov_base, parts[1].iov_len);
    take_frames(client, &client->sent, note_sent);
    bool wakes = false;
    if (client->uses_rings && files)
        write_socket(client, &(struct iovec){"", 1}, 1, files);
    if (client->uses_rings)
        ring_write(&client->rings.out, parts, 2, &wakes);
    else
        write_socket(client, parts, 2, files);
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
        send_frame(client, reader_of(hello, strlen(hello)), 0);
}

static void send_step(struct rig_client *client, struct reader step, size_t padding, unsigned files) {
    static const uint8_t zeros[MOST_PADS * PAD_SIZE];
    scoped_buffer body = {0};
    append_with_descriptors(&body, step);
    if (padding && body.size) {
        body.size--;
        write_bin(&body, zeros, padding);
    }
    if (files && !client->is_silent)
        send_frame(client, reader_of((uint8_t[]){0x92, FRAME_DESCRIPTORS, (uint8_t)files}, 3), files);
    send_frame(client, body.size ? reader_of(body.data, body.size) : step, client->is_silent ? files : 0);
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
    } else if (token_equals(&token, "receiver")) {
        reconnect(clients, HELLO_OF_RECEIVER);
    } else if (token_equals(&token, "file") || token_equals(&token, "files")) {
        unsigned more = MIN(token_equals(&token, "file") ? 1 : 16, MOST_FILES - clients->files_in_all);
        clients->files += more;
        clients->files_in_all += more;
    } else if (token_equals(&token, "silent")) {
        client->is_silent = !client->is_silent;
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
        send_step(client, step_bytes(step), clients->padding, clients->files);
        clients->padding = clients->files = 0;
    }
    clients_listen(clients);
}

void clients_end(struct clients *clients) {
    struct rig_client *newcomer = &clients->all[clients->chosen = 0];
    reconnect(clients, HELLO);
    send_frame(newcomer, reader_of(STATUS, strlen(STATUS)), 0);
    clients_listen(clients);
    require(newcomer->is_connected && !newcomer->awaited.size);
    for (size_t index = 0; index < CLIENT_COUNT; index++)
        hang_up(&clients->all[index]);
}
