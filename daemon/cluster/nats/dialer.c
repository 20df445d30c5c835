#include "daemon/cluster/nats/dialer.h"

#include "daemon/host/sandbox.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { SHORTEST_CONNECT_MS = 1000, LARGEST_CREDENTIALS = 64 << 10, READ_BUFFER_SIZE = 256 << 10 };

#define INTERRUPT_SIGNAL SIGRTMIN

static void on_interrupt(int number) {
    (void)number;
}

void dialer_init(struct dialer *dialer, const struct config_cluster *config) {
    *dialer = (struct dialer){.config = config, .deadline = NEVER};
    /* Without SA_RESTART, so that an interrupted system call fails. */
    sigaction(INTERRUPT_SIGNAL, &(struct sigaction){.sa_handler = on_interrupt}, NULL);
}

void dialer_interrupt(pthread_t thread) {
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

/* The daemon sends heartbeats and reconnects by itself, so both are turned off in libnats. */
static natsStatus set_options(natsOptions *options, const struct dialer *dialer) {
    const struct config_cluster *config = dialer->config;
    char url[sizeof "nats://" + SERVER_ADDRESS_LIMIT], name[128];
    snprintf(url, sizeof url, "nats://%s", dialer->address);
    snprintf(name, sizeof name, "isoportd %s", config->node);
    natsStatus status;
    if ((status = natsOptions_SetURL(options, url)) || (status = natsOptions_SetName(options, name)) ||
        (status = natsOptions_SetTimeout(options, connect_timeout_ms(config))) ||
        (status = natsOptions_SetAllowReconnect(options, false)) ||
        (status = natsOptions_SetPingInterval(options, 0)) ||
        (status = natsOptions_SetSendAsap(options, true)) ||
        (status = natsOptions_SetIOBufSize(options, READ_BUFFER_SIZE)))
        return status;
    /* A server advertises others by IP address, which their certificates are unlikely to contain. */
    char host[SERVER_ADDRESS_LIMIT + 1];
    const char *address = dialer->server->address;
    snprintf(host, sizeof host, "%.*s", (int)(strrchr(address, ':') - address), address);
    if ((config->wants_tls || dialer->server->wants_tls) && strcmp(address, dialer->address) != 0 &&
        (status = natsOptions_SetExpectedHostname(options, host)))
        return status;
    return set_secrets(options, config, dialer->server);
}

/* Returns the last error of libnats without its prefix, which is a source position: "(conn.c:123): ". */
static const char *last_error(natsStatus status) {
    const char *text = nats_GetLastError(NULL), *rest = text ? strstr(text, "): ") : NULL;
    return rest && rest[3] ? rest + 3 : natsStatus_GetText(status);
}

/* Returns a memfd with the file less its carriage returns, which libnats would take for key data; or -1. */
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

static int fail_to_connect(const struct dialer *dialer, const char *why, struct fault *fault) {
    return fault_set(fault, ISO_E_UNREACHABLE, "cannot connect to NATS at %s: %.200s", dialer->address, why);
}

static int connect_in_time(struct dialer *dialer, natsOptions *options, natsConnection **out,
                           struct fault *fault) {
    int64_t timeout_ms = connect_timeout_ms(dialer->config);
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, INTERRUPT_SIGNAL);
    relaxed_store(&dialer->deadline, deadline_after(clock_now(), timeout_ms));
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
    natsStatus status = natsConnection_Connect(out, options);
    pthread_sigmask(SIG_BLOCK, &interrupt, NULL);
    bool is_overdue = dialer_is_overdue(dialer);
    relaxed_store(&dialer->deadline, NEVER);
    if (!status)
        return 0;
    if (status == NATS_NO_SERVER)
        return fail_to_connect(dialer, "no server is there", fault);
    if (status != NATS_TIMEOUT && !is_overdue)
        return fail_to_connect(dialer, last_error(status), fault);
    char why[64];
    snprintf(why, sizeof why, "it did not finish the handshake in %" PRId64 " ms", timeout_ms);
    return fail_to_connect(dialer, why, fault);
}

int dialer_connect_next(struct dialer *dialer, natsStatus (*configure)(natsOptions *options, void *context),
                        void *context, natsConnection **out, struct fault *fault) {
    size_t index = dialer->next % dialer_server_count(dialer), configured = dialer->config->server_count;
    dialer->next = index + 1; /* not wrapped, so that servers discovered later come before this one */
    dialer->server = index < configured ? &dialer->config->servers[index] : dialer->discovered_from;
    snprintf(dialer->address, sizeof dialer->address, "%s",
             index < configured ? dialer->server->address : dialer->discovered[index - configured]);
    int credentials = dialer->config->credentials ? copy_credentials(dialer->config->credentials) : -1;
    if (dialer->config->credentials && credentials < 0)
        return fault_set(fault, ISO_E_UNREACHABLE, "cluster.credentials: cannot read its file: %m%s",
                         sandbox_advise_on_code(dialer->config->credentials, errno).text);
    natsOptions *options = NULL;
    natsStatus status;
    int error;
    if ((status = natsOptions_Create(&options)) || (status = set_options(options, dialer)) ||
        (status = set_credentials(options, credentials)) || (status = configure(options, context)))
        error = fail_to_connect(dialer, last_error(status), fault);
    else
        error = connect_in_time(dialer, options, out, fault);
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

static void remember(struct dialer *dialer, const char *address) {
    if (dialer->discovered_count < MOST_DISCOVERED && !is_configured(dialer->config, address))
        snprintf(dialer->discovered[dialer->discovered_count++], sizeof *dialer->discovered, "%s", address);
}

void dialer_add_discovered(struct dialer *dialer, natsConnection *connection) {
    char **urls = NULL;
    int count = 0;
    if (natsConnection_GetDiscoveredServers(connection, &urls, &count))
        return;
    if (count) {
        dialer->discovered_from = dialer->server;
        dialer->discovered_count = 0;
        /* The list from libnats omits the connected server, so add that first. If it is a discovered server,
         * start the next attempt at the one after it, so that it is tried last. */
        remember(dialer, dialer->address);
        if (dialer->discovered_count)
            dialer->next = dialer->config->server_count + 1;
    }
    for (int index = 0; index < count; index++) {
        const char *slash = strrchr(urls[index], '/');
        remember(dialer, slash ? slash + 1 : urls[index]);
        free(urls[index]);
    }
    free(urls);
}
