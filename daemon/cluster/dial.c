#include "daemon/cluster/dial.h"

#include "daemon/host/sandbox.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { SHORTEST_CONNECT_MS = 1000, LARGEST_CREDENTIALS = 64 << 10 };

#define INTERRUPT_SIGNAL SIGRTMIN

static void on_interrupt(int number) {
    (void)number;
}

void dial_init(struct dial *dial, const struct config_cluster *config) {
    *dial = (struct dial){.config = config, .deadline = NEVER};
    /* Without SA_RESTART, so that the system call fails. */
    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
}

void dial_interrupt(pthread_t thread) {
    pthread_kill(thread, INTERRUPT_SIGNAL);
}

static int64_t connect_timeout_ms(const struct config_cluster *config) {
    return MAX((int64_t)config->timeout_ms / 2, SHORTEST_CONNECT_MS);
}

static natsStatus set_secrets(natsOptions *options, const struct config_cluster *config,
                              const struct config_server *server) {
    natsStatus status = NATS_OK;
    if (server->password)
        status = natsOptions_SetUserInfo(options, server->user, server->password);
    else if (server->user)
        status = natsOptions_SetToken(options, server->user);
    if (!status && (server->wants_tls || config->wants_tls))
        status = natsOptions_SetSecure(options, true);
    if (!status && config->ca)
        status = natsOptions_LoadCATrustedCertificates(options, config->ca);
    if (!status && config->certificate)
        status = natsOptions_LoadCertificatesChain(options, config->certificate, config->key);
    return status;
}

/* The bridge has its own heartbeat and reconnects by itself, so libnats acts only when it is called. */
static natsStatus set_options(natsOptions *options, const struct dial *dial) {
    const struct config_cluster *config = dial->config;
    char url[sizeof "nats://" + SERVER_ADDRESS_LIMIT], name[128];
    snprintf(url, sizeof url, "nats://%s", dial->address);
    snprintf(name, sizeof name, "isoportd %s", config->node);
    natsStatus status;
    if ((status = natsOptions_SetURL(options, url)) || (status = natsOptions_SetName(options, name)) ||
        (status = natsOptions_SetTimeout(options, connect_timeout_ms(config))) ||
        (status = natsOptions_SetAllowReconnect(options, false)) ||
        (status = natsOptions_SetPingInterval(options, 0)) ||
        (status = natsOptions_SetSendAsap(options, true)) ||
        (status = natsOptions_SetIOBufSize(options, DIAL_READ_SIZE)))
        return status;
    /* A server tells of others by their IP addresses, which no certificate is likely to have. */
    char host[SERVER_ADDRESS_LIMIT + 1];
    const char *address = dial->server->address;
    snprintf(host, sizeof host, "%.*s", (int)(strrchr(address, ':') - address), address);
    if ((config->wants_tls || dial->server->wants_tls) && strcmp(address, dial->address) != 0 &&
        (status = natsOptions_SetExpectedHostname(options, host)))
        return status;
    return set_secrets(options, config, dial->server);
}

/* libnats puts the place in its own source first: "(conn.c:123): ". */
static const char *last_error(natsStatus status) {
    const char *text = nats_GetLastError(NULL), *rest = text ? strstr(text, "): ") : NULL;
    return rest && rest[3] ? rest + 3 : natsStatus_GetText(status);
}

/* libnats takes a carriage return for part of the key, so it is given a copy without any. Gives a descriptor,
 * or -1. */
static int copy_credentials(const char *path) {
    FILE *file = fopen(path, "re");
    int copy = file ? memfd_create("credentials", MFD_CLOEXEC) : -1;
    char text[LARGEST_CREDENTIALS];
    size_t size = 0;
    for (int byte; copy >= 0 && size < sizeof text && (byte = getc(file)) != EOF;)
        if (byte != '\r')
            text[size++] = (char)byte;
    if (copy >= 0 && write(copy, text, size) < 0) {
        close(copy);
        copy = -1;
    }
    if (file)
        fclose(file);
    return copy;
}

static natsStatus set_credentials(natsOptions *options, int descriptor) {
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return descriptor < 0 ? NATS_OK : natsOptions_SetUserCredentialsFromFiles(options, path, NULL);
}

static int fail_to_connect(const struct dial *dial, const char *why, struct fault *fault) {
    return fault_set(fault, ISO_E_UNREACHABLE, "cannot connect to NATS at %s: %.200s", dial->address, why);
}

static int connect_in_time(struct dial *dial, natsOptions *options, natsConnection **out,
                           struct fault *fault) {
    int64_t timeout_ms = connect_timeout_ms(dial->config);
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, INTERRUPT_SIGNAL);
    relaxed_store(&dial->deadline, deadline_after(clock_now(), timeout_ms));
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
    natsStatus status = natsConnection_Connect(out, options);
    pthread_sigmask(SIG_BLOCK, &interrupt, NULL);
    bool is_overdue = dial_is_overdue(dial);
    relaxed_store(&dial->deadline, NEVER);
    if (!status)
        return 0;
    if (status == NATS_NO_SERVER)
        return fail_to_connect(dial, "no server is there", fault);
    if (status != NATS_TIMEOUT && !is_overdue)
        return fail_to_connect(dial, last_error(status), fault);
    char why[64];
    snprintf(why, sizeof why, "it did not finish the handshake in %" PRId64 " ms", timeout_ms);
    return fail_to_connect(dial, why, fault);
}

int dial_next(struct dial *dial, natsStatus (*configure)(natsOptions *options, void *context), void *context,
              natsConnection **out, struct fault *fault) {
    size_t index = dial->next % dial_choices(dial), configured = dial->config->server_count;
    dial->next = index + 1; /* so that this server comes last, even when there are more choices by then */
    dial->server = index < configured ? &dial->config->servers[index] : dial->informant;
    snprintf(dial->address, sizeof dial->address, "%s",
             index < configured ? dial->server->address : dial->discovered[index - configured]);
    int credentials = dial->config->credentials ? copy_credentials(dial->config->credentials) : -1;
    if (dial->config->credentials && credentials < 0)
        return fault_set(fault, ISO_E_UNREACHABLE, "cluster.credentials: cannot read its file: %m%s",
                         sandbox_advise_on_code(dial->config->credentials, errno).text);
    natsOptions *options = NULL;
    natsStatus status;
    int error;
    if ((status = natsOptions_Create(&options)) || (status = set_options(options, dial)) ||
        (status = set_credentials(options, credentials)) || (status = configure(options, context)))
        error = fail_to_connect(dial, last_error(status), fault);
    else
        error = connect_in_time(dial, options, out, fault);
    natsOptions_Destroy(options);
    if (credentials >= 0)
        close(credentials);
    return error;
}

static bool is_configured(const struct config_cluster *config, const char *address) {
    for (size_t index = 0; index < config->server_count; index++)
        if (strcmp(config->servers[index].address, address) == 0)
            return true;
    return false;
}

static void remember(struct dial *dial, const char *address) {
    if (dial->discovered_count < MOST_DISCOVERED && !is_configured(dial->config, address))
        snprintf(dial->discovered[dial->discovered_count++], sizeof *dial->discovered, "%s", address);
}

void dial_learn(struct dial *dial, natsConnection *connection) {
    char **urls = NULL;
    int count = 0;
    if (natsConnection_GetDiscoveredServers(connection, &urls, &count))
        return;
    if (count) {
        dial->informant = dial->server;
        dial->discovered_count = 0;
        /* libnats leaves out the server that was dialled. If that is a discovered one, the next try is of the
         * server after it, so that it comes last. */
        remember(dial, dial->address);
        if (dial->discovered_count)
            dial->next = dial->config->server_count + 1;
    }
    for (int index = 0; index < count; index++) {
        const char *slash = strrchr(urls[index], '/');
        remember(dial, slash ? slash + 1 : urls[index]);
        free(urls[index]);
    }
    free(urls);
}
