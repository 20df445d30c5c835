#include "daemon/service/config/cluster.h"

#include "daemon/actor/name.h"
#include "daemon/isolate/endpoint.h"
#include "daemon/service/config/keys.h"
#include "proto/glob_match.h"
#include "proto/units.h"

#include <config.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_TIMEOUT_MS = 3000, DEFAULT_FORGET_MS = 600000, MOST_SERVERS = 64 };

/* The usual errors for a wrong type quote the value. */
static bool has_type(const struct node *node, int type, const char *expected) {
    if (node_is_given(node) && node->value->type != type)
        node_fail(node, "expected %s", expected);
    return node_is_given(node);
}

static void decode_percents(char *text) {
    char *out = text;
    for (const char *at = text; *at; out++) {
        bool is_escape = at[0] == '%' && isxdigit((uint8_t)at[1]) && isxdigit((uint8_t)at[2]);
        *out = (char)(is_escape ? strtol((char[]){at[1], at[2], '\0'}, NULL, 16) : *at);
        at += is_escape ? 3 : 1;
    }
    *out = '\0';
}

/* libnats puts these into JSON as they are. */
static void read_secret(const struct node *node, char *secret) {
    decode_percents(secret);
    for (const char *at = secret; *at; at++)
        if (*at == '"' || *at == '\\' || iscntrl((uint8_t)*at))
            node_fail(node,
                      "a user, password or token cannot hold a quote, a backslash or a control character");
}

static void read_address(const struct node *node, char *host, struct config_server *server) {
    size_t size = strlen(host);
    if (size && host[size - 1] == '/')
        host[size - 1] = '\0';
    const char *colon = strrchr(host, ':');
    char address[sizeof(struct endpoint_text)];
    int length = snprintf(address, sizeof address, "%s%s", host, colon && !strchr(colon, ']') ? "" : ":4222");
    struct endpoint endpoint;
    if (length > SERVER_ADDRESS_LIMIT ||
        endpoint_parse(&endpoint, address, (size_t)length, &(struct fault){0}) || !endpoint.port)
        node_fail(node, "this is not a server's URL; write nats://HOST:PORT or tls://HOST:PORT, "
                        "with USER:PASSWORD@ or TOKEN@ before the host if it needs one");
    else
        server->address = config_copy(node->loader, endpoint_text(&endpoint).text);
}

static void read_server(const struct node *node, struct config_server *server) {
    char *url = has_type(node, cJSON_String, "a URL in double quotes") ? node_copy_text(node) : NULL;
    if (!url)
        return;
    server->wants_tls = strncmp(url, "tls://", strlen("tls://")) == 0;
    if (server->wants_tls || strncmp(url, "nats://", strlen("nats://")) == 0)
        url = strchr(url, '/') + 2;
    else if (strstr(url, "://"))
        node_fail(node, "a server's URL starts with nats:// or tls://");
    char *at = strrchr(url, '@');
    read_address(node, at ? at + 1 : url, server);
    if (!at)
        return;
    *at = '\0';
    server->user = url;
    if ((server->password = strchr(url, ':'))) {
        *server->password++ = '\0';
        read_secret(node, server->password);
    }
    read_secret(node, server->user);
}

static void read_servers(const struct node *node, struct config_cluster *cluster) {
    if (!has_type(node, cJSON_Array, "a list of URLs in [ ]"))
        return;
    size_t count = (size_t)cJSON_GetArraySize(node->value);
    if (!count || count > MOST_SERVERS)
        node_fail(node, "list from 1 to %d servers", MOST_SERVERS);
    cluster->servers = config_allocate(node->loader, count * sizeof *cluster->servers);
    for (struct node url = node_first(node, cJSON_Array); node_is_given(&url); node_advance(&url))
        read_server(&url, &cluster->servers[cluster->server_count++]);
}

/* A secret that was put here instead of its file's path would be quoted when that is not found. */
static char *copy_secret_path(const struct node *node) {
    const char *text = node_text(node);
    if (text && (strchr(text, '\n') || strstr(text, "-----")))
        node_fail(node, "give the path of a file, and not what it holds");
    return node_copy_path(node);
}

static void read_tls(const struct node *node, struct config_cluster *cluster) {
    enum { CA, CERTIFICATE, KEY, KEY_COUNT };
    static const char *const keys[] = {"ca", "certificate", "key", NULL};
    struct node members[KEY_COUNT];
    cluster->wants_tls = has_type(node, cJSON_Object, "an object in { }");
    node_read_members(node, keys, members);
    cluster->ca = copy_secret_path(&members[CA]);
    cluster->certificate = copy_secret_path(&members[CERTIFICATE]);
    cluster->key = copy_secret_path(&members[KEY]);
    if (!cluster->certificate != !cluster->key)
        node_fail(node, "give both \"certificate\" and \"key\", or neither");
}

bool config_cluster_exports(const struct config_cluster *cluster, const char *name, size_t size) {
    for (size_t index = 0; size <= NAME_LIMIT && index < cluster->exports.count; index++)
        if (glob_match(cluster->exports.items[index], name, size, GLOB_STAR_EXCLUDES_AT))
            return true;
    return false;
}

static char *copy_topic(const struct node *node) {
    char *name = node_copy_text(node);
    struct fault fault;
    if (name && name_check(name, strlen(name), &fault))
        node_fail(node, "%s", fault.text);
    else if (name && !config_cluster_exports(&node->loader->config->cluster, name, strlen(name)))
        node_fail(node, "\"%s\" must be matched by \"export\" too", name);
    return name;
}

void config_read_cluster(const struct node *node, struct config_cluster *cluster) {
    enum { NODE, SERVERS, EXPORT, TOPICS, TIMEOUT, FORGET, CREDENTIALS, TLS, KEY_COUNT };
    static const char *const keys[] = {"node",   "servers",     "export", "topics", "timeout",
                                       "forget", "credentials", "tls",    NULL};
    static const struct quantity timeout = {units_parse_duration, 60, 3600000},
                                 forget = {units_parse_duration, 0, INT32_MAX};
    if (!has_type(node, cJSON_Object, "an object in { }"))
        return;
#ifndef HAVE_NATS
    node_fail_key(
        node, "this isoportd was built without libnats; install it (Debian: libnats-dev) and build again");
#endif
    node_claim(node, "setting", "cluster");
    struct node members[KEY_COUNT];
    node_read_members(node, keys, members);
    if (!members[NODE].value || !members[SERVERS].value)
        node_fail_key(node,
                      "a cluster needs \"node\", this machine's name in it, and \"servers\", a list of URLs");
    *cluster = (struct config_cluster){.timeout_ms = DEFAULT_TIMEOUT_MS, .forget_ms = DEFAULT_FORGET_MS};
    cluster->node = node_copy_text(&members[NODE]);
    if (cluster->node && !node_name_is_valid(cluster->node, strlen(cluster->node)))
        node_fail(&members[NODE], NODE_NAME_RULE);
    read_servers(&members[SERVERS], cluster);
    node_read_list(&members[EXPORT], config_copy_pattern, &cluster->exports);
    node_read_list(&members[TOPICS], copy_topic, &cluster->topics);
    node_read_quantity(&members[TIMEOUT], &timeout, &cluster->timeout_ms);
    node_read_quantity(&members[FORGET], &forget, &cluster->forget_ms);
    cluster->credentials = copy_secret_path(&members[CREDENTIALS]);
    read_tls(&members[TLS], cluster);
}

static bool same(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool config_cluster_connection_equals(const struct config_cluster *a, const struct config_cluster *b) {
    bool is_alike = same(a->node, b->node) && a->server_count == b->server_count &&
                    a->timeout_ms == b->timeout_ms && a->forget_ms == b->forget_ms &&
                    same(a->credentials, b->credentials) && a->wants_tls == b->wants_tls &&
                    same(a->ca, b->ca) && same(a->certificate, b->certificate) && same(a->key, b->key);
    for (size_t index = 0; is_alike && index < a->server_count; index++) {
        const struct config_server *one = &a->servers[index], *other = &b->servers[index];
        is_alike = same(one->address, other->address) && same(one->user, other->user) &&
                   same(one->password, other->password) && one->wants_tls == other->wants_tls;
    }
    return is_alike;
}
