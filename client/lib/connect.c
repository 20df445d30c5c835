/* Finding the daemon, greeting it, and leaving. */
#include "config.h"

#include "client/lib/greeting.h"
#include "client/lib/options.h"
#include "proto/pid_socket.h"
#include "proto/socket_path.h"
#include "proto/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { CONNECT_TIMEOUT_MS = 5000, LONGEST_PROGRAM_NAME = 63 };
enum { FIRST_PAUSE_MS = 5, LONGEST_PAUSE_MS = 250 }; /* between the attempts of a wait for the daemon */

const char *iso_version(void) {
    return PACKAGE_VERSION;
}

/* A program that runs with raised privileges does not let its caller choose the daemon. */
static const char *variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* The places where no daemon was found, and the most telling of the reasons. */
struct search {
    char tried[400];
    int code;
    const char *advice;
    struct sockaddr_un absent[2]; /* the paths at which nothing listened */
    size_t absent_count;
};

static void note_attempt(struct search *search, const char *path, const char *why) {
    size_t used = strlen(search->tried);
    snprintf(search->tried + used, sizeof search->tried - used, "%s%.200s (%s)", used ? " or " : "", path,
             why);
}

static bool try_address(iso_client *client, struct search *search) {
    int error = -link_new(&client->link, &client->address, CONNECT_TIMEOUT_MS);
    if (!error)
        return true;
    note_attempt(search, client->address.sun_path,
                 error == ECONNREFUSED ? "nothing listens there" : strerror(error));
    if (error == ENOENT || error == ECONNREFUSED) {
        search->absent[search->absent_count++] = client->address;
    } else if (error == EACCES || error == EPERM) {
        search->code = ISO_E_DENIED;
        search->advice = "check the permissions of the socket and its folders";
    } else if (error == ETIMEDOUT) {
        search->code = ISO_E_TIMEOUT;
        search->advice = "the daemon is frozen or overloaded";
    } else if (error == EMFILE || error == ENFILE || error == ENOMEM) {
        search->code = ISO_E_LIMIT;
        search->advice = "this process is out of descriptors or memory";
    }
    return false;
}

static bool try_defaults(iso_client *client, struct search *search) {
    struct fault ignored;
    const char *folder = variable("XDG_RUNTIME_DIR");
    if (folder) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/" USER_SOCKET_NAME, folder);
        if (socket_address(&client->address, path, &ignored))
            note_attempt(search, path, "too long for a socket");
        else if (try_address(client, search))
            return true;
    }
    return !socket_address(&client->address, SYSTEM_SOCKET_PATH, &ignored) && try_address(client, search);
}

/* Words the error, and gives true, if a daemon is running whose socket file has been deleted. */
static bool explain_deleted_file(const struct search *search, struct fault *fault) {
    for (size_t index = 0; index < search->absent_count; index++) {
        struct socket_owner owner = pid_socket_ask(&search->absent[index]);
        if (socket_owner_lost_file(owner)) {
            fault_format(fault, search->code, "%s",
                         socket_owner_explain_lost_file(owner, &search->absent[index]).text);
            return true;
        }
    }
    return false;
}

/* Only the last attempt's error is seen, so the others do not look into why the daemon is absent. */
static int find_daemon(iso_client *client, const char *path, bool is_last_attempt, struct fault *fault) {
    struct search search = {.code = ISO_E_DISCONNECTED};
    path = path ? path : variable(SOCKET_VARIABLE);
    if (path && socket_address(&client->address, path, fault))
        return fault->code;
    if (path ? try_address(client, &search) : try_defaults(client, &search))
        return 0;
    if (is_last_attempt && explain_deleted_file(&search, fault))
        return search.code;
    if (search.advice)
        return fault_set(fault, search.code, "cannot connect to %s; %s", search.tried, search.advice);
    if (path)
        return fault_set(fault, search.code, "no daemon at %s; start one with `isoportd --socket %s`",
                         search.tried, path);
    return fault_set(fault, search.code,
                     "no daemon at %s; start one with `isoportd`, or set " SOCKET_VARIABLE " to its socket",
                     search.tried);
}

static char *copy_name(const char *name) {
    return name ? strdup(name)
                : utf8_copy(program_invocation_short_name, strlen(program_invocation_short_name),
                            LONGEST_PROGRAM_NAME);
}

static int greet(iso_client *client) {
    struct params params = greeting_params(client);
    iso_message *hello = NULL;
    int status = request_run(client, "hello", &params, CONNECT_TIMEOUT_MS, &hello);
    if (hello)
        greeting_take(client, hello);
    return status;
}

static bool has_upgraded(const iso_client *client) {
    return client->upgrade.state == UPGRADE_NONE;
}

static void client_free(iso_client *client) {
    if (client->link)
        link_close(client->link);
    inbox_deinit(&client->inbox);
    input_clear(&client->input);
    output_deinit(&client->output);
    tickets_deinit(&client->tickets);
    reconnect_deinit(&client->reconnect);
    free(client->name);
    iso_message_free(client->flow.refusal);
    iso_message_free(client->failure);
    free(client);
}

static int try_to_connect(iso_client **out, const iso_options *chosen, enum upgrade_state upgrade,
                          bool is_last_attempt, struct fault *fault) {
    iso_client *client = malloc(sizeof *client + INPUT_SIZE);
    if (!client)
        return fault_no_memory(fault);
    /* Until the greeting, the peer may be any program, whose first bytes would read as a huge length. */
    *client = (iso_client){.input = {.bytes = (uint8_t *)(client + 1), .longest_frame = INPUT_SIZE}};
    client->first_upgrade_state = upgrade;
    client->name = copy_name(chosen->name);

    int status = client->name ? find_daemon(client, chosen->socket_path, is_last_attempt, fault)
                              : fault_no_memory(fault);
    if (!status) {
        status = greet(client);
        client->upgrade.state = upgrade;
        if (!status && upgrade == UPGRADE_DUE) /* a failure shows at the next use */
            pump_until(client, has_upgraded, deadline_after(CONNECT_TIMEOUT_MS, 0));
        if (status)
            fault_format(fault, status, "%s", iso_last_error(client));
    }
    if (status) {
        client_free(client);
        return status;
    }
    client->reconnect.enabled = chosen->flags & ISO_RECONNECT;
    holdings_init(&client->reconnect.holdings);
    *out = client;
    return 0;
}

static int64_t deadline_of_wait(int64_t wait_ms) {
    if (wait_ms == ISO_FOREVER || wait_ms > DEADLINE_NEVER / 2)
        return DEADLINE_NEVER;
    return wait_ms > 0 ? deadline_now() + wait_ms + 1 : 0;
}

int iso_connect(iso_client **out, const iso_options *options) {
    *out = NULL;
    struct fault *fault = thread_fault();
    iso_options chosen;
    if (options_copy(&chosen, sizeof chosen, SIZE_THROUGH(iso_options, name), options, "ISO_OPTIONS_INIT",
                     fault))
        return fault->code;
    if (chosen.flags & ~(uint64_t)ISO_RECONNECT)
        return fault_set(fault, ISO_E_INVALID, "the options' flags must be 0 or ISO_RECONNECT");
    if (chosen.wait_ms < ISO_DEFAULT)
        return fault_set(fault, ISO_E_INVALID,
                         "%" PRId64 " is not a wait_ms; give milliseconds or ISO_FOREVER", chosen.wait_ms);

    enum upgrade_state upgrade;
    if (!upgrade_choose(variable(TRANSPORT_VARIABLE), &upgrade))
        return fault_set(fault, ISO_E_INVALID, TRANSPORT_VARIABLE " must be socket or shm, or not set");

    /* A daemon that is starting or stopping may also accept the connection, and then not answer or hang up.
     */
    int64_t deadline = deadline_of_wait(chosen.wait_ms);
    for (int pause_ms = FIRST_PAUSE_MS;; pause_ms = MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        bool is_last_attempt = !deadline_left(deadline);
        int status = try_to_connect(out, &chosen, upgrade, is_last_attempt, fault);
        int left_ms = deadline_left(deadline);
        if (is_last_attempt || !(status == ISO_E_DISCONNECTED || (status == ISO_E_TIMEOUT && left_ms)))
            return status;
        poll(NULL, 0, left_ms < 0 ? pause_ms : MIN(pause_ms, left_ms));
    }
}

void iso_disconnect(iso_client *client) {
    if (!client)
        return;
    if (!link_is_inherited(client->link) && !client->reconnect.phase && pump_has_unsent(client))
        pump_drain(client, pump_send_deadline(client));
    client_free(client);
}

const iso_connection_info *iso_connection(const iso_client *client) {
    return &client->info;
}
