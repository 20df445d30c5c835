/* iso_connect and iso_disconnect: finding the daemon's socket, and the `hello` exchange. */
#include "config.h"

#include "client/lib/api/options.h"
#include "client/lib/api/request.h"
#include "proto/pid_socket.h"
#include "proto/socket_path.h"
#include "proto/utf8.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/param.h>

enum { CONNECT_TIMEOUT_MS = 5000, MAX_PROGRAM_NAME_SIZE = 63 };
enum { MIN_RETRY_MS = 5, MAX_RETRY_MS = 250 }; /* while waiting for the daemon to start */

const char *iso_version(void) {
    return PACKAGE_VERSION;
}

/* Uses secure_getenv, so that the caller of a set-user-ID program cannot choose its daemon. */
static const char *get_variable(const char *name) {
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

/* The socket paths that failed, and the code and advice of the most informative failure. */
struct daemon_search {
    char tried[400];
    int code;
    const char *advice;
    struct sockaddr_un absent[2]; /* the paths at which nothing listened */
    size_t absent_count;
};

static void record_attempt(struct daemon_search *search, const char *path, const char *why) {
    size_t used = strlen(search->tried);
    snprintf(search->tried + used, sizeof search->tried - used, "%s%.200s (%s)", used ? " or " : "", path,
             why);
}

static bool try_address(iso_client *client, struct daemon_search *search) {
    int error = -connection_new(&client->connection, &client->address, CONNECT_TIMEOUT_MS);
    if (!error)
        return true;
    record_attempt(search, client->address.sun_path,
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

static bool try_defaults(iso_client *client, struct daemon_search *search) {
    struct fault ignored;
    const char *folder = get_variable("XDG_RUNTIME_DIR");
    if (folder) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/" USER_SOCKET_NAME, folder);
        if (socket_address(&client->address, path, &ignored))
            record_attempt(search, path, "too long for a socket");
        else if (try_address(client, search))
            return true;
    }
    return !socket_address(&client->address, SYSTEM_SOCKET_PATH, &ignored) && try_address(client, search);
}

/* If a daemon is running whose socket file was deleted, says so in `fault` and returns true. */
static bool explain_deleted_file(const struct daemon_search *search, struct fault *fault) {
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

/* Only the last attempt's error is reported, so only that attempt checks for a deleted socket file. */
static int find_daemon(iso_client *client, const char *path, bool is_last_attempt, struct fault *fault) {
    struct daemon_search search = {.code = ISO_E_DISCONNECTED};
    path = path ? path : get_variable(SOCKET_VARIABLE);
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
                            MAX_PROGRAM_NAME_SIZE);
}

static bool has_upgraded(const iso_client *client) {
    return client->upgrade.state == UPGRADE_NONE;
}

static void client_free(iso_client *client) {
    if (client->connection)
        connection_close(client->connection);
    inbox_deinit(&client->inbox);
    deliveries_clear(&client->deliveries);
    input_clear(&client->input);
    output_deinit(&client->output);
    tickets_deinit(&client->tickets);
    buffer_deinit(&client->drained_streams);
    session_state_deinit(&client->reconnect.state);
    buffer_deinit(&client->reconnect.request_targets);
    free(client->name);
    iso_message_free(client->flow.refusal);
    iso_message_free(client->error_result);
    free(client);
}

static int try_to_connect(iso_client **out, const iso_options *chosen, enum upgrade_state upgrade,
                          bool is_last_attempt, struct fault *fault) {
    iso_client *client = malloc(sizeof *client + INPUT_SIZE);
    if (!client)
        return fault_no_memory(fault);
    /* Until `hello` succeeds, the peer may be any program, whose bytes could read as a huge frame length. */
    *client = (iso_client){.input = {.bytes = (uint8_t *)(client + 1), .max_frame_size = INPUT_SIZE}};
    client->initial_upgrade_state = upgrade;
    client->flow.stops_at_refusal = chosen->flags & ISO_STOP_AT_REFUSAL;
    client->reads_ahead = chosen->flags & ISO_READ_AHEAD;
    client->accepts_descriptors = chosen->flags & ISO_ACCEPT_DESCRIPTORS;
    session_state_init(&client->reconnect.state);
    client->name = copy_name(chosen->name);

    int status = client->name ? find_daemon(client, chosen->socket_path, is_last_attempt, fault)
                              : fault_no_memory(fault);
    if (!status) {
        client->connection->transport.expects_descriptors = client->accepts_descriptors;
        iso_message *hello = NULL;
        struct param_map params =
            params_for_hello(client->name, client->flow.stops_at_refusal, client->accepts_descriptors);
        status = request_run(client, "hello", params, CONNECT_TIMEOUT_MS, &hello);
        if (hello)
            client_apply_hello(client, hello);
        client->upgrade.state = upgrade;
        if (!status && upgrade == UPGRADE_DUE) /* the next API call reports a failure */
            io_wait_until(client, has_upgraded, fixed_limit(deadline_after(CONNECT_TIMEOUT_MS, 0)));
        if (status)
            fault_format(fault, status, "%s", iso_last_error(client));
    }
    if (status) {
        client_free(client);
        return status;
    }
    client->reconnect.enabled = chosen->flags & ISO_RECONNECT;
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
    uint64_t mode = chosen.flags & ~(uint64_t)(ISO_READ_AHEAD | ISO_ACCEPT_DESCRIPTORS);
    if (mode && mode != ISO_RECONNECT && mode != ISO_STOP_AT_REFUSAL)
        return fault_set(fault, ISO_E_INVALID,
                         "the options' flags must be 0, or one of ISO_RECONNECT and ISO_STOP_AT_REFUSAL, "
                         "with or without ISO_READ_AHEAD and ISO_ACCEPT_DESCRIPTORS");
    if (chosen.wait_ms < ISO_DEFAULT)
        return fault_set(fault, ISO_E_INVALID,
                         "%" PRId64 " is not a wait_ms; give milliseconds or ISO_FOREVER", chosen.wait_ms);

    const char *transport = get_variable("ISOPORT_TRANSPORT");
    enum upgrade_state upgrade = transport ? UPGRADE_NONE : UPGRADE_MEASURING;
    if (transport && strcmp(transport, "shm") == 0)
        upgrade = UPGRADE_DUE;
    else if (transport && strcmp(transport, "socket") != 0)
        return fault_set(fault, ISO_E_INVALID, "ISOPORT_TRANSPORT must be socket or shm, or not set");

    /* A daemon that is starting or stopping may accept the connection, and then hang or disconnect. */
    int64_t deadline = deadline_of_wait(chosen.wait_ms);
    for (int retry_ms = MIN_RETRY_MS;; retry_ms = MIN(2 * retry_ms, MAX_RETRY_MS)) {
        bool is_last_attempt = !deadline_left(deadline);
        int status = try_to_connect(out, &chosen, upgrade, is_last_attempt, fault);
        int left_ms = deadline_left(deadline);
        if (is_last_attempt || !(status == ISO_E_DISCONNECTED || (status == ISO_E_TIMEOUT && left_ms)))
            return status;
        poll(NULL, 0, left_ms < 0 ? retry_ms : MIN(retry_ms, left_ms));
    }
}

/* Returns true if the daemon has accepted `hello` on a connection that this process can still use. */
static bool is_connected(const iso_client *client) {
    return !connection_is_inherited(client->connection) && !client->connection_error.code && client->info.id;
}

/* Sends what is buffered, and returns what the program has not received. The daemon reads nothing after that
 * last frame, so the reports must have gone first, and they cannot overtake a frame that is partly written.
 */
static void say_goodbye(iso_client *client) {
    connection_set_batching(client->connection, false);
    if (io_has_unsent(client) && io_drain(client, io_default_limit(client)))
        return;
    if (deliveries_return_all(&client->deliveries, &client->output))
        io_drain(client, io_default_limit(client));
}

void iso_disconnect(iso_client *client) {
    if (!client)
        return;
    if (is_connected(client))
        say_goodbye(client);
    client_free(client);
}

const iso_connection_info *iso_connection(const iso_client *client) {
    return &client->info;
}
