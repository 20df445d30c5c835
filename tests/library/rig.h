/* What the library's tests share. Each test has a folder, which is its working directory, and a real daemon
 * that starts when it is first needed. What these functions hand out is freed when the test ends, and then
 * the daemon must exit 0. */
#pragma once

#include "client/lib/isoport.h"

#include <check.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LONG_WAIT_MS = 30000, /* for an event that must happen; also the daemon's default timeouts */
    SHORT_WAIT_MS = 20,   /* for an event that must not happen */
    KIB = 1024,
    MIB = 1024 * KIB,
};

extern const char *rig_root;
extern char rig_folder[], rig_socket[];
extern unsigned rig_connects; /* how often the library has called connect(2) */

void rig_set_up(void);
void rig_tear_down(void);

/* ---- Assertions ---- */

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A string literal as a pointer and a size. */
#define BYTES(literal) (literal), sizeof(literal) - 1
#define NIL BYTES("\xc0")

/* Check's own assertions make system calls even when they hold, which is too slow for a long loop. */
#define require(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, #condition))
_Noreturn void fail_at(const char *file, int line, const char *what);

#define assert_ok(client, call) check_status(__FILE__, __LINE__, client, call, 0, "")
/* `words` must be in the last error. */
#define assert_fails(client, call, code, words) check_status(__FILE__, __LINE__, client, call, code, words)
void check_status(const char *file, int line, const iso_client *client, int status, int code,
                  const char *words);

#define assert_contains(text, part) ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part)
#define assert_json(message, json) ck_assert_str_eq(json_of(message), json)
#define assert_next(client, json) assert_json(next_message(client), json)

/* Makes a round trip first, so that whatever the daemon had for the client has arrived. */
#define assert_nothing_came(client) \
    assert_fails(client, receive_after_round_trip(client), ISO_E_TIMEOUT, "no message")
int receive_after_round_trip(iso_client *client);

/* The test's own timeout ends this if it never holds. */
#define wait_until(condition) \
    while (!(condition))      \
    usleep(1000)

/* ---- Processes ---- */

/* Takes limits as KEY=VALUE, and then NULL. */
pid_t start_daemon(const char *limit, ...);
void kill_daemon(void);
void freeze_daemon(void);
void thaw_daemon(void);

/* Runs `function` in a child process, whose `require` failures show in its exit status. */
pid_t start_child(void (*function)(void *), void *argument);
#define assert_child_succeeds(child) ck_assert_int_eq(wait_for_child(child), 0)
int wait_for_child(pid_t child);

/* Holds the name "echo" in a process of its own. It replies with the message, but fails the call "fail"
 * with the text "as asked" and the data 7. */
void start_echo(void);

/* ---- Clients ---- */

iso_client *new_client(void);
iso_client *new_reconnecting_client(void);
/* Disconnects a client from new_client or new_reconnecting_client before the test ends. */
void drop_client(iso_client *client);

/* Registers the port too, unless `name` is NULL. */
iso_port new_port(iso_client *client, const char *name);
iso_ticket start_call(iso_client *client, iso_address to, const char *json, int timeout_ms);
iso_message *next_message(iso_client *client);

/* A number in the daemon's `status`. */
uint64_t status_number(iso_client *client, const char *key);
bool uses_rings(iso_client *client);
/* The messages that wait in the daemon for any client. */
uint64_t count_queued(iso_client *client);
/* The messages that the daemon has written to any client. */
uint64_t count_written(iso_client *client);

/* ---- Values ---- */

iso_message *keep_message(iso_message *message);
void *keep(void *memory);
__attribute__((format(printf, 1, 2))) char *text_of(const char *format, ...);
const char *json_of(const iso_message *message);

/* A bin of `size` bytes in all, header included, with room for a number. */
uint8_t *new_blob(size_t size);
void blob_set_number(uint8_t *blob, uint64_t number);
uint64_t blob_number(const iso_message *message);

int64_t now_ms(void);
