/* The bridge of a running daemon, "near". This file stands in for its link, so there is no NATS and no
 * network. Steps are as in clients.h, and these, which first say where the arrays and bins after them go:
 *
 *     "records"    into the stream from the node "far", with which there is a session
 *     "packets"    to the daemon's own subject
 *     "hellos"     to the subject of hellos
 *     "plain"      [the subject's tail, the reply subject, the payload], from a NATS client
 *     "beat"       is one heartbeat
 */
#include "daemon/cluster/presence.h"
#include "daemon/cluster/session.h"
#include "proto/frame.h"
#include "proto/json.h"
#include "proto/validate.h"
#include "tests/fuzz/clients.h"
#include "tests/fuzz/codec_checks.h"

enum { MAX_PAYLOAD = 1024, FAR_SESSION = 9 };
enum outlet { TO_RECORDS, TO_PACKETS, TO_HELLOS, TO_PLAIN, TO_CLIENTS };

static const struct daemon_id far = {"far", 7};

/* Under the bridge's lock, or while the rig is settled. The bridge's struct nats_link points to it. */
static struct fake_link {
    struct link_listener *listener;
    struct nats_subject own;
    uint64_t session, sent;    /* the daemon's half of the session's id; how much far has sent in it */
    struct byte_stream stream; /* from the daemon to far */
} the_link;

static struct bridge *bridge_of(struct fake_link *link) {
    return container_of(link->listener, struct bridge, listener);
}

/* What the daemon publishes must be what another would accept. */

static void check_records(struct fake_link *link, struct packet *packet) {
    struct reader bytes;
    struct wire_record record;
    if (packet->session != link->session) {
        byte_stream_reset(&link->stream);
        link->session = packet->session;
        link->sent = 0;
    }
    packet->received = 0; /* far keeps nothing to be acknowledged */
    require(byte_stream_receive(&link->stream, packet));
    while (byte_stream_next_record(&link->stream, &packet->bytes, UINT32_MAX, &bytes)) {
        tell("record", bytes.at, reader_left(&bytes));
        require(record_parse(&record, bytes.at, reader_left(&bytes)));
        require(!record.value.data ||
                validate_message(record.value.data, record.value.size, &(struct fault){0}) == 0);
    }
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static void check_plain(const char *subject, const struct buffer *payload) {
    scoped_buffer message = {0};
    struct fault fault;
    bool is_json = json_to_message(&message, (const char *)payload->data, payload->size, &fault) == 0;
    bool is_msgpack = validate_message(payload->data, payload->size, &fault) == 0;
    tell(subject, is_json ? message.data : payload->data, is_json ? message.size : payload->size);
    if (starts_with(subject, SUBJECT_ROOT))
        require(starts_with(subject, SUBJECT_ROOT "topic.json.") ? is_json : is_msgpack);
    else
        require(is_json || is_msgpack);
}

bool link_publish(struct nats_link *link, const struct publication *publication) {
    struct fake_link *fake = (struct fake_link *)link;
    const char *subject = publication->subject;
    scoped_buffer payload = {0};
    struct packet packet;
    buffer_append(&payload, publication->head.at, reader_left(&publication->head));
    buffer_append(&payload, publication->body.at, reader_left(&publication->body));
    if (!bridge_of(fake)->is_connected)
        return false;
    require(payload.size <= MAX_PAYLOAD && !strpbrk(subject, " \t\r\n"));
    if (starts_with(subject, SUBJECT_ROOT))
        require_subject(subject);
    if (strcmp(subject, SUBJECT_HELLO) == 0) {
        require(hello_parse(&(struct hello){0}, payload.data, payload.size));
    } else if (starts_with(subject, SUBJECT_ROOT "node.")) {
        require(packet_parse(&packet, payload.data, payload.size));
        if (strcmp(subject, subject_of_daemon(&far).text) == 0)
            check_records(fake, &packet);
    } else {
        check_plain(subject, &payload);
    }
    return true;
}

/* The rest of daemon/cluster/nats/link.h */

struct nats_link *link_new(const struct config_cluster *config,
                           const struct nats_subject subjects[static SUBSCRIPTION_COUNT],
                           struct scheduler *scheduler, struct link_listener *listener) {
    (void)config, (void)scheduler;
    the_link = (struct fake_link){.listener = listener, .own = subjects[SUBSCRIPTION_PACKETS]};
    return (struct nats_link *)&the_link;
}

bool link_start(struct nats_link *link) {
    return link;
}

bool link_stop(struct nats_link *link, uint64_t deadline) {
    (void)deadline;
    return link;
}

void link_free(struct nats_link *link) {
    byte_stream_reset(&((struct fake_link *)link)->stream);
}

bool link_has_room(struct nats_link *link, size_t limit) {
    (void)limit;
    return link;
}

void link_flush(struct nats_link *link) {
    (void)link;
}

bool link_is_sending_backlog(struct nats_link *link) {
    (void)link;
    return false;
}

void link_check_deadline(struct nats_link *link) {
    (void)link;
}

void link_abort_connection(struct nats_link *link) {
    (void)link;
}

/* What arrives */

static void arrive(enum nats_subscription kind, const char *subject, const char *reply,
                   struct reader payload) {
    struct nats_message message = {kind, subject, reply, payload.at, reader_left(&payload)};
    the_link.listener->received(the_link.listener, &message, 1);
}

static void send_packet(uint64_t echo, const struct buffer *records) {
    scoped_buffer bytes = {0};
    packet_write_head(&bytes,
                      &(struct packet){far, FAR_SESSION, echo, .offset = the_link.sent,
                                       .received = the_link.stream.received, .ping = records->size % 4});
    buffer_append(&bytes, records->data, records->size);
    the_link.sent += records->size;
    arrive(SUBSCRIPTION_PACKETS, the_link.own.text, NULL, reader_of(bytes.data, bytes.size));
}

static void send_record(struct reader record) {
    scoped_buffer bytes = {0};
    buffer_append(&bytes, &(uint32_t){htobe32((uint32_t)reader_left(&record))}, RECORD_PREFIX_SIZE);
    buffer_append(&bytes, record.at, reader_left(&record));
    send_packet(the_link.session, &bytes);
}

static void send_plain(struct reader step) {
    struct token array, tail, reply, text;
    char subject[INPUT_LIMIT + 32], reply_subject[INPUT_LIMIT];
    if (!reader_expect(&step, &array, TOKEN_ARRAY) || !reader_expect(&step, &tail, TOKEN_STR) ||
        !reader_expect(&step, &reply, TOKEN_STR))
        return;
    snprintf(subject, sizeof subject, SUBJECT_ROOT "name.near.%.*s", (int)tail.size,
             (const char *)tail.bytes);
    snprintf(reply_subject, sizeof reply_subject, "%.*s", (int)reply.size, (const char *)reply.bytes);
    bool is_text = reader_expect(&(struct reader){step.at, step.end}, &text, TOKEN_STR);
    arrive(SUBSCRIPTION_PLAIN, subject, reply_subject,
           is_text ? reader_of(text.bytes, text.size) : step_bytes(step));
}

static void beat(void) {
    struct bridge *bridge = bridge_of(&the_link);
    lock_acquire(&bridge->lock);
    presence_heartbeat(bridge);
    flush_and_unlock(bridge);
}

static void take_step(struct clients *clients, struct reader step, enum outlet *outlet) {
    static const char *const outlets[TO_CLIENTS] = {"records", "packets", "hellos", "plain"};
    struct token token;
    if (!reader_next(&(struct reader){step.at, step.end}, &token))
        token = (struct token){0};
    for (enum outlet index = 0; index < TO_CLIENTS; index++)
        if (token_equals(&token, outlets[index])) {
            *outlet = index;
            return;
        }
    if (token.type == TOKEN_UINT)
        *outlet = TO_CLIENTS;
    if (token_equals(&token, "beat"))
        beat();
    else if (*outlet == TO_CLIENTS || token.type == TOKEN_STR)
        clients_step(clients, step);
    else if (*outlet == TO_RECORDS)
        send_record(step_bytes(step));
    else if (*outlet == TO_PACKETS)
        arrive(SUBSCRIPTION_PACKETS, the_link.own.text, NULL, step_bytes(step));
    else if (*outlet == TO_HELLOS)
        arrive(SUBSCRIPTION_HELLOS, SUBJECT_HELLO, NULL, step_bytes(step));
    else
        send_plain(step);
    clients_listen(clients);
}

static void run(const uint8_t *data, size_t size) {
    struct rig rig;
    struct clients clients = {.rig = &rig};
    enum outlet outlet = TO_CLIENTS;
    rig_start(&rig, ", \"cluster\": {\"node\": \"near\", \"servers\": [\"127.0.0.1\"], \"timeout\": \"1h\","
                    " \"forget\": \"80m\", \"export\": [\"echo\", \"open.*\"], \"topics\": [\"open.news\"]}");
    the_link.listener->connected(the_link.listener, "nowhere");
    the_link.listener->max_payload_set(the_link.listener, MAX_PAYLOAD);
    send_packet(0, &(struct buffer){0});
    send_packet(the_link.session, &(struct buffer){0});
    rig_settle(&rig);
    rig_restart_ids();
    for (struct reader input = reader_of(data, size), step; next_step(&input, &step);)
        take_step(&clients, step, &outlet);
    clients_end(&clients);
    the_link.listener->disconnected(the_link.listener, "the input has ended");
    rig_stop(&rig);
}

const struct target bridge_target = {"bridge", run, .rounds = 100};
