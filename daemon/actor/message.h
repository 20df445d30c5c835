/* What a mailbox holds. Every kind of mail starts with `struct mail`. */
#pragma once

#include "daemon/account/account.h"
#include "daemon/actor/value.h"
#include "proto/list.h"

enum mail_kind {
    MAIL_MESSAGE,      /* struct message: a post, a call or a notice, for one of the actor's ports */
    MAIL_RESULT,       /* struct request: one of the actor's own requests has ended */
    MAIL_BLOCKED_SEND, /* struct blocked_send: a send that waited for room is accepted or refused */
};

/* What a message, and its call, are given if they are sent during a trace. Packed, it fits in what would be
 * the padding of `struct mail`. */
struct __attribute__((packed, aligned(2))) trace_mark {
    uint16_t followers; /* a bit for each tracer that follows whom its port stands for */
    uint32_t serial;
};

struct mail {
    struct list link;
    enum mail_kind kind : 8;
    struct trace_mark mark;
};

/* Who sent a message. Handler 0 is the daemon itself. */
struct identity {
    uint64_t id;
    uint32_t uid, pid;
};

/* The uid and pid of what stands for another machine. The kernel gives it to no user or process. */
#define NO_CREDENTIAL UINT32_MAX

static inline bool identity_is_remote(struct identity identity) {
    return identity.uid == NO_CREDENTIAL;
}

struct message {
    struct mail mail;
    struct port *port; /* once taken, valid only until its owner closes that port */
    union {
        struct message *next_for_port; /* while queued */
        uint64_t context;              /* once taken: the receiver's to use */
    };
    struct request *call;  /* NULL for a post, and once answered */
    struct account *payer; /* NULL, or the sender's share, retained */
    struct member
        *member; /* of a pool or a provided name: whose work it is until it is freed or, if a call, taken */
    struct identity sender;
    uint64_t to, bounce; /* port ids */
    uint32_t size, shared_size;
    uint32_t missed; /* of a topic: how many the receiver had no room for, just before this one */
    uint8_t name_size;
    bool is_call;        /* still, once `call` is detached */
    bool holds_slot : 1; /* a notice, counted among the receiver's requests */
    bool is_relayed : 1; /* of a topic: it was posted on another node, which tells the others itself */
    bool passed_over;    /* the queue reached it while its port could not take it */
    uint8_t data[];      /* the value, then the name that it was addressed to */
};

/* Copies the value and retains its blobs. NULL if out of memory. */
struct message *message_new(struct value value, const char *name, size_t name_size);
void message_free(struct message *message);

/* Holds it against a share until it is freed, wherever it waits, and whether or not its sender lives. */
void message_charge_to(struct message *message, struct account *share);

static inline struct value message_value(const struct message *message) {
    return (struct value){message->data, message->size, message->shared_size};
}

static inline const char *message_name(const struct message *message) {
    return (const char *)message->data + message->size;
}

/* What it costs a mailbox. */
static inline size_t message_cost(const struct message *message) {
    return sizeof *message + message->size + message->shared_size + message->name_size;
}
