#include "tests/library/rig.h"

#include <cJSON.h>
#include <endian.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>

enum { MOST_KEPT = 512, BLOB_HEADER_SIZE = 5 };

const char *rig_root;
char rig_folder[64], rig_socket[80];
unsigned rig_connects;

static pid_t daemon_pid, echo_pid;
static bool in_child;
static iso_client *clients[MOST_KEPT];
static iso_message *messages[MOST_KEPT];
static void *memories[MOST_KEPT];
static size_t client_count, message_count, memory_count;

/* Wraps connect(2), so that the library finds no socket outside the test's folder. Otherwise a test of the
 * default paths could reach the machine's own daemon. */
int __real_connect(int descriptor, const struct sockaddr *address, socklen_t size);
int __wrap_connect(int descriptor, const struct sockaddr *address, socklen_t size) {
    rig_connects++;
    if (strncmp(((const struct sockaddr_un *)address)->sun_path, rig_folder, strlen(rig_folder)) == 0)
        return __real_connect(descriptor, address, size);
    errno = ENOENT;
    return -1;
}

void rig_set_up(void) {
    snprintf(rig_folder, sizeof rig_folder, "%s/XXXXXX", rig_root);
    require(mkdtemp(rig_folder) && chdir(rig_folder) == 0);
    snprintf(rig_socket, sizeof rig_socket, "%s/isoport.sock", rig_folder);
    setenv("ISOPORT_SOCKET", rig_socket, true);
    setenv("XDG_RUNTIME_DIR", rig_folder, true);
    setenv("XDG_STATE_HOME", rig_folder, true);
    unsetenv("STATE_DIRECTORY");
}

void rig_tear_down(void) {
    while (client_count)
        iso_disconnect(clients[--client_count]);
    while (message_count)
        iso_message_free(messages[--message_count]);
    while (memory_count)
        free(memories[--memory_count]);
    if (daemon_pid) {
        kill(daemon_pid, SIGTERM);
        assert_child_succeeds(daemon_pid);
    }
    if (echo_pid)
        assert_child_succeeds(echo_pid);
    daemon_pid = echo_pid = 0;
}

/* ---- Assertions ---- */

void fail_at(const char *file, int line, const char *what) {
    if (!in_child)
        ck_abort_msg("%s:%d: %s", file, line, what);
    fprintf(stderr, "%s:%d: in a child process: %s\n", file, line, what);
    _exit(EXIT_FAILURE);
}

void check_status(const char *file, int line, const iso_client *client, int status, int code,
                  const char *words) {
    if (status != code || (code && !strstr(iso_last_error(client), words)))
        fail_at(file, line,
                text_of("wanted %s \"%s\", and got %s \"%s\"", iso_strerror(code), words,
                        iso_strerror(status), status ? iso_last_error(client) : ""));
}

int receive_after_round_trip(iso_client *client) {
    iso_message *message;
    assert_ok(client, iso_request(client, "status", NULL, 0, ISO_DEFAULT, NULL));
    int status = iso_receive(client, SHORT_WAIT_MS, &message);
    iso_message_free(message);
    return status;
}

/* ---- Processes ---- */

pid_t start_child(void (*function)(void *), void *argument) {
    pid_t child = fork();
    require(child >= 0);
    if (child == 0) {
        in_child = true;
        function(argument);
        _exit(EXIT_SUCCESS);
    }
    return child;
}

int wait_for_child(pid_t child) {
    int status;
    require(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
    return status;
}

static void run_program(void *words) {
    const char *program = *(char **)words;
    /* Check gives each test a process group, but cannot end that group if Check itself is killed. */
    require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
    require(program && execv(program, words) == 0);
}

static bool daemon_answers(void) {
    require(waitpid(daemon_pid, NULL, WNOHANG) == 0);
    iso_client *probe;
    int status = iso_connect(
        &probe, &(iso_options){.size = sizeof(iso_options), .socket_path = rig_socket, .name = "probe"});
    iso_disconnect(probe);
    return status == 0;
}

pid_t start_daemon(const char *limit, ...) {
    const char *words[32] = {getenv("ISOPORTD"),
                             "--socket",
                             rig_socket,
                             "--limit",
                             "memory=512MiB",
                             "--limit",
                             text_of("send_timeout=%dms", LONG_WAIT_MS),
                             "--limit",
                             text_of("call_timeout=%dms", LONG_WAIT_MS)};
    va_list limits;
    va_start(limits, limit);
    for (size_t count = 9; limit; limit = va_arg(limits, const char *)) {
        words[count++] = "--limit";
        words[count++] = limit;
    }
    va_end(limits);
    require(!daemon_pid);
    daemon_pid = start_child(run_program, words);
    wait_until(daemon_answers());
    return daemon_pid;
}

void kill_daemon(void) {
    require(daemon_pid && kill(daemon_pid, SIGKILL) == 0);
    wait_for_child(daemon_pid);
    daemon_pid = 0;
}

void freeze_daemon(void) {
    require(daemon_pid && kill(daemon_pid, SIGSTOP) == 0);
    require(waitpid(daemon_pid, NULL, WUNTRACED) == daemon_pid);
}

void thaw_daemon(void) {
    require(daemon_pid && kill(daemon_pid, SIGCONT) == 0);
}

static void serve_echo(void *unused) {
    (void)unused;
    iso_client *client = new_client();
    new_port(client, "echo");
    for (iso_message *call; iso_receive(client, ISO_FOREVER, &call) == 0; iso_message_free(call)) {
        size_t size;
        const void *data = iso_message_data(call, &size);
        if (size == 5 && memcmp(data, "\244fail", size) == 0)
            iso_reply_error(client, call, "as asked", BYTES("\x07"));
        else
            iso_reply(client, call, data, size);
    }
}

void start_echo(void) {
    iso_client *client = new_client();
    echo_pid = start_child(serve_echo, NULL);
    assert_ok(client, iso_lookup(client, "echo", LONG_WAIT_MS, &(iso_port){0}));
    drop_client(client);
}

/* ---- Clients ---- */

static iso_client *connect_with(uint64_t flags) {
    if (!daemon_pid)
        start_daemon(NULL);
    require(client_count < MOST_KEPT);
    assert_ok(NULL, iso_connect(&clients[client_count],
                                &(iso_options){.size = sizeof(iso_options), .flags = flags}));
    return clients[client_count++];
}

iso_client *new_client(void) {
    return connect_with(0);
}

iso_client *new_reconnecting_client(void) {
    return connect_with(ISO_RECONNECT);
}

void drop_client(iso_client *client) {
    for (size_t index = 0; index < client_count; index++)
        if (clients[index] == client)
            clients[index] = NULL;
    iso_disconnect(client);
}

iso_port new_port(iso_client *client, const char *name) {
    iso_port port;
    assert_ok(client, iso_open(client, &port));
    if (name)
        assert_ok(client, iso_register(client, name, port));
    return port;
}

iso_ticket start_call(iso_client *client, iso_address to, const char *json, int timeout_ms) {
    void *msgpack;
    size_t size;
    iso_ticket ticket;
    assert_ok(NULL, iso_json_to_msgpack(json, strlen(json), &msgpack, &size));
    assert_ok(client, iso_call_start(client, to, keep(msgpack), size, 0, timeout_ms, &ticket));
    return ticket;
}

iso_message *next_message(iso_client *client) {
    iso_message *message;
    assert_ok(client, iso_receive(client, LONG_WAIT_MS, &message));
    return keep_message(message);
}

static cJSON *request_tree(iso_client *client, const char *method) {
    char *json;
    assert_ok(client, iso_request_json(client, method, NULL, ISO_DEFAULT, &json));
    cJSON *tree = cJSON_Parse(json);
    free(json);
    return tree;
}

static uint64_t number_in(const cJSON *object, const char *key) {
    double number = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(object, key));
    require(number >= 0);
    return (uint64_t)number;
}

uint64_t status_number(iso_client *client, const char *key) {
    cJSON *status = request_tree(client, "status");
    uint64_t number = number_in(status, key);
    cJSON_Delete(status);
    return number;
}

bool uses_rings(iso_client *client) {
    cJSON *page = request_tree(client, "clients"), *row;
    bool found = false;
    cJSON_ArrayForEach(row, cJSON_GetObjectItemCaseSensitive(page, "rows")) {
        if (number_in(row, "id") == iso_connection(client)->id)
            found =
                strcmp(cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(row, "transport")), "shm") == 0;
    }
    cJSON_Delete(page);
    return found;
}

static uint64_t sum_over_clients(iso_client *client, const char *key) {
    cJSON *page = request_tree(client, "clients");
    uint64_t count = 0;
    for (cJSON *row = cJSON_GetObjectItemCaseSensitive(page, "rows")->child; row; row = row->next)
        count += number_in(row, key);
    cJSON_Delete(page);
    return count;
}

uint64_t count_queued(iso_client *client) {
    return sum_over_clients(client, "queued");
}

uint64_t count_written(iso_client *client) {
    return sum_over_clients(client, "received");
}

/* ---- Values ---- */

iso_message *keep_message(iso_message *message) {
    require(message && message_count < MOST_KEPT);
    return messages[message_count++] = message;
}

void *keep(void *memory) {
    require(memory && memory_count < MOST_KEPT);
    return memories[memory_count++] = memory;
}

char *text_of(const char *format, ...) {
    char *text;
    va_list values;
    va_start(values, format);
    int size = vasprintf(&text, format, values);
    va_end(values);
    return keep(size < 0 ? NULL : text);
}

const char *json_of(const iso_message *message) {
    char *json;
    assert_ok(NULL, iso_message_json(message, &json));
    return keep(json);
}

uint8_t *new_blob(size_t size) {
    uint8_t *blob = keep(malloc(size));
    blob[0] = 0xc6;
    memcpy(blob + 1, &(uint32_t){htobe32(size - BLOB_HEADER_SIZE)}, sizeof(uint32_t));
    for (size_t index = BLOB_HEADER_SIZE; index < size; index++)
        blob[index] = index % 251; /* a prime, so that bytes moved by a buffer's length show */
    return blob;
}

void blob_set_number(uint8_t *blob, uint64_t number) {
    memcpy(blob + BLOB_HEADER_SIZE, &number, sizeof number);
}

uint64_t blob_number(const iso_message *message) {
    uint64_t number;
    memcpy(&number, (const uint8_t *)iso_message_data(message, NULL) + BLOB_HEADER_SIZE, sizeof number);
    return number;
}

int64_t now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
