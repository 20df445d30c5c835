#include "daemon/cluster/dial.h"

#include "daemon/core/log.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

enum { SHORTEST_CONNECT_MS = 1000, LARGEST_CREDENTIALS = 64 << 10 };

/* On a thread of libnats, which would otherwise print it. */
static void on_error(natsConnection *connection, natsSubscription *subscription, natsStatus status,
                     void *unused) {
    static struct log_gate gate;
    (void)subscription, (void)unused;
    const char *text = NULL;
    natsConnection_GetLastError(connection, &text);
    log_bounded(&gate, "NATS reports: %.200s", text && *text ? text : natsStatus_GetText(status));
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
        (status =
             natsOptions_SetTimeout(options, MAX((int64_t)config->timeout_ms / 2, SHORTEST_CONNECT_MS))) ||
        (status = natsOptions_SetAllowReconnect(options, false)) ||
        (status = natsOptions_SetPingInterval(options, 0)) ||
        (status = natsOptions_SetSendAsap(options, true)) ||
        (status = natsOptions_SetIOBufSize(options, DIAL_READ_SIZE)) ||
        (status = natsOptions_SetErrorHandler(options, on_error, NULL)))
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

int dial_next(struct dial *dial, natsStatus (*drive)(natsOptions *options, void *context), void *context,
              natsConnection **out, struct fault *fault) {
    size_t index = dial->next % dial_choices(dial), configured = dial->config->server_count;
    dial->next = index + 1; /* so that this server comes last, even when there are more choices by then */
    dial->server = index < configured ? &dial->config->servers[index] : dial->informant;
    snprintf(dial->address, sizeof dial->address, "%s",
             index < configured ? dial->server->address : dial->discovered[index - configured]);
    int credentials = dial->config->credentials ? copy_credentials(dial->config->credentials) : -1;
    if (dial->config->credentials && credentials < 0)
        return fault_set(fault, ISO_E_UNREACHABLE, "cluster.credentials: cannot read its file: %m");
    natsOptions *options = NULL;
    natsStatus status;
    if ((status = natsOptions_Create(&options)) || (status = set_options(options, dial)) ||
        (status = set_credentials(options, credentials)) || (status = drive(options, context)) ||
        (status = natsConnection_Connect(out, options)))
        fault_format(fault, ISO_E_UNREACHABLE, "cannot connect to NATS at %s: %.200s", dial->address,
                     status == NATS_NO_SERVER ? "no server is there" : last_error(status));
    natsOptions_Destroy(options);
    if (credentials >= 0)
        close(credentials);
    return status ? ISO_E_UNREACHABLE : 0;
}

static bool is_configured(const struct config_cluster *config, const char *address) {
    for (size_t index = 0; index < config->server_count; index++)
        if (strcmp(config->servers[index].address, address) == 0)
            return true;
    return false;
}

void dial_learn(struct dial *dial, natsConnection *connection) {
    char **urls = NULL;
    int count = 0;
    if (natsConnection_GetDiscoveredServers(connection, &urls, &count))
        return;
    if (count) {
        dial->informant = dial->server;
        dial->discovered_count = 0;
    }
    for (int index = 0; index < count; index++) {
        const char *slash = strrchr(urls[index], '/'), *address = slash ? slash + 1 : urls[index];
        if (dial->discovered_count < MOST_DISCOVERED && !is_configured(dial->config, address))
            snprintf(dial->discovered[dial->discovered_count++], sizeof *dial->discovered, "%s", address);
        free(urls[index]);
    }
    free(urls);
}
