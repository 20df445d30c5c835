/* Both ends of one service on one broker. Each client_*.c defines `service`, and linked with services.c makes
 * one benchmark program. Any failure ends the process. */
#pragma once

#include "tests/bench/processes/peer.h"

#include <stdint.h>

/* With a number, these are the params of every call, and about 64 bytes. */
#define OPERATION "put"
#define BODY "0123456789012345678901234567890123456789"

struct service {
    /* Returns once the service can be called, or for a client once it can call. */
    void (*open)(const char *address, bool is_server);
    /* Answers calls for ever. */
    void (*serve)(void);
    /* Calls a method with three params, and checks that the reply is `id`. */
    void (*call_method)(uint32_t id);
    /* Passes a sealed memfd, and checks that the receiver has mapped `size` bytes. */
    void (*pass_frame)(int memfd, uint32_t size);

    /* The rest are optional. This sends the same params as call_method, to a port without an interface. */
    void (*call_plain)(uint32_t id);
    /* These ask the service for `count` numbered values, and check each. */
    void (*read_posts)(uint32_t count);
    void (*read_parts)(uint32_t count);
};

extern const struct service service;

/* What each receiver does with a frame: checks its seals, maps it and unmaps it. Returns its size. */
uint32_t map_frame(int memfd);
