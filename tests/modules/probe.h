/* A module that does as it is told. Its argument, and each message, is [operation, arguments...]. What it
 * sees later, it posts to "boss" as [kind, fields]. */
#pragma once

#include "proto/writer.h"

#include <isoport-module.h>

struct probe {
    iso_port port;
    void *block;
    char farewell_path[256];
    uint64_t sent, to_send, timer_ticks;
    iso_port sink;
};

struct command {
    isom_self *self;
    const isom_event *event;
    struct probe *probe;
    struct reader arguments;
    char text[512];
};

struct bytes {
    const void *data;
    size_t size;
};

struct operation {
    const char *name;
    int (*run)(struct command *command);
};

#define OPERATION(name) \
    { #name, do_##name }

extern const struct operation message_operations[], life_operations[], job_operations[], topic_operations[],
    service_operations[];

isom_handler probe_start, probe_obey;
isom_handler probe_report; /* its context is the kind */

static inline struct token next(struct command *command) {
    struct token token;
    reader_next(&command->arguments, &token);
    return token;
}

static inline uint64_t number(struct command *command) {
    return next(command).uint;
}

static inline const char *text_of(struct command *command, struct token token) {
    if (token.type != TOKEN_STR || token.size >= sizeof command->text)
        return NULL;
    memcpy(command->text, token.bytes, token.size);
    command->text[token.size] = '\0';
    return command->text;
}

static inline const char *text(struct command *command) {
    return text_of(command, next(command));
}

static inline isom_address address(struct command *command) {
    struct token token = next(command);
    return token.type == TOKEN_STR ? isom_named(text_of(command, token)) : isom_to(token.uint);
}

/* A value to send comes inside a bin, so that it can be any bytes. */
static inline struct bytes packed(struct command *command) {
    struct token token = next(command);
    return token.type == TOKEN_BIN ? (struct bytes){token.bytes, token.size} : (struct bytes){NULL, 0};
}

/* 0 stands for the present call. */
static inline isom_ticket call_ticket(struct command *command) {
    isom_ticket call = number(command);
    return call ? call : command->event->call;
}

static inline int reply(struct command *command, const struct buffer *value) {
    return isom_reply(command->self, command->event->call, value->data, value->size);
}

static inline int reply_number(struct command *command, uint64_t value) {
    scoped_buffer out = {0};
    write_uint(&out, value);
    return reply(command, &out);
}
