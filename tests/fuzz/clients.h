/* The rig's clients, which an input steers, and which hold all that they are sent against docs/protocol.md.
 * Each step is a msgpack value:
 *
 *     0, 1, 2      chooses a client; 2 is the guest. It connects and says hello when it first sends
 *     "hang_up"    closes its socket
 *     "stranger"   likewise, and it connects again without a hello
 *     "reporter"   likewise, and it connects again with a hello that asks for reports
 *     "receiver"   likewise, with a hello that asks for reports and accepts descriptors
 *     "file"       has one more descriptor go with the next frame, in which an ext of type 14 names it
 *     "files"      likewise, with 16 more
 *     "silent"     turns off, or on again, the frame [14, count] that announces them
 *     "raw"        turns off, or on again, the length before its frames
 *     "pad"        has a bin of 7,000 bytes, or of that many more, replace the next frame's last byte
 *     "wait"       lets a timeout of 1 ms pass
 *     an ext       overwrites a word of its rings' header, which the type chooses
 *     any other    is sent as a frame; a bin stands for its contents
 */
#pragma once

#include "proto/ring.h"
#include "tests/fuzz/rig.h"

enum { CLIENT_COUNT = 3 };

struct rig_client {
    bool is_connected, is_raw, is_silent;
    bool uses_rings, has_scribbled, was_told_why;
    bool has_said_goodbye; /* it has returned the deliveries of all its ports */
    int socket;
    struct ring_pair rings;
    struct buffer sent, received; /* the start of a frame */
    struct buffer awaited;        /* of struct awaited */
    struct buffer delivered;      /* the numbers of the calls that are not cancelled, as uint64_t */
    uint64_t begun;               /* the id in a Begin frame, until its result */
    bool may_get_descriptors;
    struct buffer batches; /* a byte with the size of each that no frame has taken; 0 for the rings' memfd */
    unsigned announced, named; /* the descriptors of the frame that comes next */
    bool expects_rings;        /* that frame's descriptor is the rings' memfd, which no value names */
};

struct clients {
    struct rig *rig;
    struct rig_client all[CLIENT_COUNT];
    size_t chosen;
    unsigned waits, pads;
    unsigned files, files_in_all; /* for the next frame, and for the whole input */
    size_t padding;
};

void clients_step(struct clients *clients, struct reader step);

/* Lets the daemon work, and reads what it has sent. */
void clients_listen(struct clients *clients);

/* Requires that the daemon still serves a newcomer, and hangs up all. */
void clients_end(struct clients *clients);
