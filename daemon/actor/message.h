/* Messages, and the header that they share with the other things that a mailbox holds. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/actor/identifier.h"
#include "daemon/actor/value.h"
#include "proto/list.h"

enum mail_kind {
    MAIL_MESSAGE,      /* struct message: a post, a call or a notification, for one of the actor's ports */
    MAIL_RESULT,       /* struct request: one of the actor's own requests has ended */
    MAIL_BLOCKED_SEND, /* struct blocked_send: the outcome of one of the actor's own blocked sends */
    MAIL_PARTS,        /* struct stream: one of the actor's own calls has parts to take */
    MAIL_CAPTURED,     /* only in a queue's intake: a publish that the queue has captured */
};

/* Set on a message, and on its call, if it is sent while a trace runs. It is packed so that it fits in what
 * would be the padding of struct mail. */
struct __attribute__((packed, aligned(2))) trace_mark {
    uint16_t followers; /* a bit for each tracer whose filter matched the port's names or members */
    uint32_t serial;    /* the message's number in the trace */
};

/* Mail is anything that waits in a mailbox. Each kind of mail starts with this header. */
struct mail {
    struct list link;
    enum mail_kind kind : 8;
    struct trace_mark mark;
};

/* Who an actor is, and so who sent a message. */
struct identity {
    uint64_t id; /* 0 for the daemon itself */
    uint32_t uid, pid;
};

/* The uid and pid of an actor that represents another machine. The kernel gives this value to nobody. */
#define NO_CREDENTIAL UINT32_MAX

static inline bool identity_is_remote(struct identity identity) {
    return identity.uid == NO_CREDENTIAL;
}

/* The envelope of a post, a call or a notification. The encoded value, its payload, is either inline or
 * shared with other messages. */
struct message {
    struct mail mail;
    struct port *port; /* the destination; once the message is taken, valid only until that port is closed */
    union {
        struct message *next_for_port; /* while the message is in the mailbox */
        uint64_t context;              /* before and after that: for the receiver to use */
        atomic_size_t references;      /* instead, of a shared message (daemon/connection/feed.h) */
    };
    struct request *call;  /* NULL for a post, and after call_detach */
    struct account *payer; /* the sender's quota, retained; NULL if the sender has none */
    /* The membership through which it was forwarded, or NULL. The membership is told when the message is
     * freed. When a call is taken, this pointer moves to its request. */
    struct membership *membership;
    struct identity sender;
    uint64_t to; /* the id of the destination */
    union {
        uint64_t bounce;         /* the id of the port that a dead letter returns to, or 0 */
        uint64_t published_ms;   /* instead, if it `is_retained`: a Unix time */
        uint64_t publish_serial; /* instead, if it `updates_retained` and is in a peer's mailbox */
    };
    uint32_t size, referenced_size; /* as in struct value */
    uint32_t missed; /* how many messages of a topic the receiver missed just before this one */
    uint8_t name_size;
    uint8_t trailer_size;        /* 0 unless it has a method */
    bool holds_slot : 1;         /* it is a notification, and has one of the receiver's slots */
    bool is_local_only : 1;      /* it must not be forwarded to another node, which has it already */
    bool has_shared_payload : 1; /* `data` holds a pointer to a blob in place of the payload */
    bool has_no_value : 1;       /* message_drop_value has replaced its value with nil */
    bool is_job : 1;             /* it is a call from a queue */
    bool is_captured : 1;        /* it is a job with the name that it was published to, and not its queue's */
    bool is_retained : 1;        /* it is a name's retained value, and not a new post */
    bool updates_retained : 1;   /* it is a new post that was published with `retain` */
    bool is_call : 1;            /* stays true after call_detach */
    bool was_skipped : 1;        /* it reached the front of the queue while its port could not take it */
    bool has_lent_descriptors : 1; /* its call has their references (daemon/delivery/descriptors.h) */
    bool has_normal_params : 1;    /* its sender's check found that no runtime need normalize them */
    uint8_t data[]; /* the name that it was addressed to, if any, the payload, and the trailer */
};

/* Copies the value, and retains the blobs and attachments in it. Returns NULL if out of memory. */
struct message *message_new(struct value value, const char *name, size_t name_size);

/* Does the same for a message that may have a method, which is at most IDENTIFIER_LIMIT bytes. */
struct message *message_new_with_method(struct value value, const char *name, size_t name_size,
                                        struct identifier method);

enum { LARGEST_COPIED_PAYLOAD = 256 }; /* up to this, a copy is as cheap as an atomic reference count */

/* Makes a message that shares `payload`, which is from blob_of_value. Returns NULL if out of memory. */
struct message *message_new_shared(struct blob *payload, const char *name, size_t name_size);

/* Makes a message with the value, the name and the method of `original`. It shares `payload`, which is from
 * blob_of_value, or copies the value if that is NULL. Returns NULL if out of memory. */
struct message *message_copy(const struct message *original, struct blob *payload);

/* Gives a copy for fan-out what it keeps of the envelope of the post. */
static inline void message_copy_envelope(struct message *copy, const struct message *post) {
    copy->sender = post->sender;
    copy->mail.mark = post->mail.mark;
    copy->bounce = post->bounce;
    copy->updates_retained = post->updates_retained;
}

/* Accepts NULL. It may take locks. So under a proxy's lock, free only a message that has no membership. Under
 * any other actor's lock, it must have no attachment either. */
void message_free(struct message *message);

/* A shared message stands for several receivers' copies of a post. It has no destination, is in no list, and
 * does not change. acq_rel: the thread that frees it does so after all the others have read it. */
static inline void message_release_shared(struct message *shared, size_t count) {
    if (atomic_fetch_sub_explicit(&shared->references, count, memory_order_acq_rel) == count)
        message_free(shared);
}

/* Replaces the message with one that has the same envelope and no value, and returns that. If out of memory,
 * it returns the message unchanged. The message must be in no list. */
struct message *message_drop_value(struct message *message);

/* Replaces the message with one that has nil in place of each descriptor. Otherwise it is like
 * message_drop_value. */
struct message *message_drop_descriptors(struct message *message);

/* Counts the message against its sender's quota, even if the sender goes first. The charge ends when the
 * message is freed, or with message_refund_sender. */
void message_charge_to(struct message *message, struct account *quota);
void message_refund_sender(struct message *message);

/* Whether it must end as either finished or a dead letter. A call ends in a reply or an error instead, and
 * the daemon's own notifications have no sender to miss them. */
static inline bool message_is_counted(const struct message *message) {
    return !message->is_call && message->sender.id;
}

static inline uint64_t message_bounce_port(const struct message *message) {
    return message->is_retained ? 0 : message->bounce;
}

static inline const char *message_name(const struct message *message) {
    return (const char *)message->data;
}

static inline struct blob *message_shared_payload(const struct message *message) {
    struct blob *payload;
    memcpy(&payload, message->data + message->name_size, sizeof(struct blob *));
    return payload;
}

static inline struct value message_value(const struct message *message) {
    const uint8_t *bytes = message->data + message->name_size;
    if (__builtin_expect(message->has_shared_payload, false))
        bytes = message_shared_payload(message)->bytes;
    return (struct value){bytes, message->size, message->referenced_size};
}

/* A message with a method ends in a trailer: the fingerprint of the last interface that it has passed, or 0,
 * and then the method. Such a message never shares its payload. */
enum { FINGERPRINT_SIZE = sizeof(uint64_t) };

static inline size_t message_trailer_offset(const struct message *message) {
    return (size_t)message->name_size + message->size;
}

static inline struct identifier message_method(const struct message *message) {
    if (!message->trailer_size)
        return (struct identifier){0};
    return (struct identifier){message_name(message) + message_trailer_offset(message) + FINGERPRINT_SIZE,
                               (size_t)message->trailer_size - FINGERPRINT_SIZE};
}

static inline uint64_t message_passed_interface(const struct message *message) {
    uint64_t fingerprint = 0;
    if (message->trailer_size)
        memcpy(&fingerprint, message->data + message_trailer_offset(message), sizeof fingerprint);
    return fingerprint;
}

static inline void message_set_passed_interface(struct message *message, uint64_t fingerprint) {
    assert(message->trailer_size);
    memcpy(message->data + message_trailer_offset(message), &fingerprint, sizeof fingerprint);
}

/* The bytes that it takes of a mailbox's limit. Whatever it shares with other messages counts in full. */
static inline size_t message_cost(const struct message *message) {
    return sizeof *message + message->size + message->referenced_size + message->name_size +
           message->trailer_size;
}

static inline bool message_has_blobs(const struct message *message) {
    return __builtin_expect(message->referenced_size || message->has_shared_payload, false);
}

static inline bool message_has_descriptors(const struct message *message) {
    return __builtin_expect(message->referenced_size != 0, false) &&
           value_has_descriptors(message_value(message));
}

/* The part of message_cost that is in blobs, which have charged the daemon's account themselves. */
static inline size_t message_shared_cost(const struct message *message) {
    return (size_t)message->referenced_size + (message->has_shared_payload ? message->size : 0);
}

/* What it takes of the daemon's memory beside its blobs. */
static inline size_t message_own_cost(const struct message *message) {
    return message_cost(message) - message_shared_cost(message);
}
