#include "daemon/service/config/cluster.h"

#include "daemon/actor/name.h"
#include "daemon/isolate/endpoint.h"
#include "proto/units.h"

#include <config.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

enum { DEFAULT_TIMEOUT_MS = 3000, DEFAULT_FORGET_MS = 600000, MAX_SERVERS = 64 };

/* Checks the type without quoting the value, unlike field.c. Returns whether the field is given and valid. */
static bool expect_type(const struct config_field *field, int type, const char *expected) {
    if (field_is_given(field) && field->json->type != type)
        field_fail(field, "expected %s", expected);
    return field_is_given(field);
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

/* Decodes a user, password or token in place. libnats puts the result into JSON without escaping it. */
static void read_secret(const struct config_field *field, char *secret) {
    decode_percents(secret);
    for (const char *at = secret; *at; at++)
        if (*at == '"' || *at == '\\' || iscntrl((uint8_t)*at))
            field_fail(field,
                       "a user, password or token cannot hold a quote, a backslash or a control character");
}

static void read_address(const struct config_field *field, char *host, struct config_server *server) {
    size_t size = strlen(host);
    if (size && host[size - 1] == '/')
        host[size - 1] = '\0';
    const char *colon = strrchr(host, ':');
    char address[sizeof(struct endpoint_text)];
    int length = snprintf(address, sizeof address, "%s%s", host, colon && !strchr(colon, ']') ? "" : ":4222");
    struct endpoint endpoint;
    if (length > SERVER_ADDRESS_LIMIT ||
        endpoint_parse(&endpoint, address, (size_t)length, &(struct fault){0}) || !endpoint.port)
        field_fail(field, "this is not a server's URL; write nats://HOST:PORT or tls://HOST:PORT, "
                          "with USER:PASSWORD@ or TOKEN@ before the host if it needs one");
    else
        server->address = config_copy(field->loader, endpoint_text(&endpoint).text);
}

static void read_server(const struct config_field *field, struct config_server *server) {
    char *url = expect_type(field, cJSON_String, "a URL in double quotes") ? field_copy_text(field) : NULL;
    if (!url)
        return;
    server->wants_tls = strncmp(url, "tls://", strlen("tls://")) == 0;
    if (server->wants_tls || strncmp(url, "nats://", strlen("nats://")) == 0)
        url = strchr(url, '/') + 2;
    else if (strstr(url, "://"))
        field_fail(field, "a server's URL starts with nats:// or tls://");
    char *at = strrchr(url, '@');
    read_address(field, at ? at + 1 : url, server);
    if (!at)
        return;
    *at = '\0';
    server->user = url;
    if ((server->password = strchr(url, ':'))) {
        *server->password++ = '\0';
        read_secret(field, server->password);
    }
    read_secret(field, server->user);
}

static void read_servers(const struct config_field *field, struct config_cluster *cluster) {
    if (!expect_type(field, cJSON_Array, "a list of URLs in [ ]"))
        return;
    size_t count = (size_t)cJSON_GetArraySize(field->json);
    if (!count || count > MAX_SERVERS)
        field_fail(field, "list from 1 to %d servers", MAX_SERVERS);
    cluster->servers = config_allocate(field->loader, count * sizeof *cluster->servers);
    for (struct config_field url = field_first(field, cJSON_Array); field_is_given(&url); field_advance(&url))
        read_server(&url, &cluster->servers[cluster->server_count++]);
}

/* Refuses a secret that was written in place of a path, since a "file not found" error would quote it. */
static char *copy_secret_path(const struct config_field *field) {
    const char *text = field_text(field);
    if (text && (strchr(text, '\n') || strstr(text, "-----")))
        field_fail(field, "give the path of a file, and not what it holds");
    return field_copy_path(field);
}

static void read_tls(const struct config_field *field, struct config_cluster *cluster) {
    enum { CA, CERTIFICATE, KEY, KEY_COUNT };
    static const char *const keys[] = {"ca", "certificate", "key", NULL};
    struct config_field members[KEY_COUNT];
    cluster->wants_tls = expect_type(field, cJSON_Object, "an object in { }");
    field_read_members(field, keys, members);
    cluster->ca = copy_secret_path(&members[CA]);
    cluster->certificate = copy_secret_path(&members[CERTIFICATE]);
    cluster->key = copy_secret_path(&members[KEY]);
    if (!cluster->certificate != !cluster->key)
        field_fail(field, "give both \"certificate\" and \"key\", or neither");
}

static char *copy_topic(const struct config_field *field) {
    char *name = field_copy_name(field);
    if (name && !config_cluster_exports(&field->loader->config->cluster, name, strlen(name)))
        field_fail(field, "\"%s\" must be matched by \"export\" too", name);
    return name;
}

void config_read_cluster(const struct config_field *field, struct config_cluster *cluster) {
    enum { NODE, SERVERS, EXPORT, TOPICS, TIMEOUT, FORGET, CREDENTIALS, TLS, KEY_COUNT };
    static const char *const keys[] = {"node",   "servers",     "export", "topics", "timeout",
                                       "forget", "credentials", "tls",    NULL};
    static const struct quantity timeout = {units_parse_duration, 60, 3600000},
                                 forget = {units_parse_duration, 0, INT32_MAX};
    if (!expect_type(field, cJSON_Object, "an object in { }"))
        return;
#ifndef HAVE_NATS
    field_fail_key(
        field, "this isoportd was built without libnats; install it (Debian: libnats-dev) and build again");
#endif
    field_check_unique(field, "setting", "cluster");
    struct config_field members[KEY_COUNT];
    field_read_members(field, keys, members);
    if (!members[NODE].json || !members[SERVERS].json)
        field_fail_key(
            field, "a cluster needs \"node\", this machine's name in it, and \"servers\", a list of URLs");
    *cluster = (struct config_cluster){.timeout_ms = DEFAULT_TIMEOUT_MS, .forget_ms = DEFAULT_FORGET_MS};
    cluster->node = field_copy_text(&members[NODE]);
    if (cluster->node && !node_name_is_valid(cluster->node, strlen(cluster->node)))
        field_fail(&members[NODE], NODE_NAME_RULE);
    read_servers(&members[SERVERS], cluster);
    field_read_list(&members[EXPORT], field_copy_pattern, &cluster->exports);
    field_read_list(&members[TOPICS], copy_topic, &cluster->topics);
    field_read_quantity(&members[TIMEOUT], &timeout, &cluster->timeout_ms);
    field_read_quantity(&members[FORGET], &forget, &cluster->forget_ms);
    cluster->credentials = copy_secret_path(&members[CREDENTIALS]);
    read_tls(&members[TLS], cluster);
}

static bool text_equals(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool config_cluster_connection_equals(const struct config_cluster *a, const struct config_cluster *b) {
    bool is_equal = text_equals(a->node, b->node) && a->server_count == b->server_count &&
                    a->timeout_ms == b->timeout_ms && a->forget_ms == b->forget_ms &&
                    text_equals(a->credentials, b->credentials) && a->wants_tls == b->wants_tls &&
                    text_equals(a->ca, b->ca) && text_equals(a->certificate, b->certificate) &&
                    text_equals(a->key, b->key);
    for (size_t index = 0; is_equal && index < a->server_count; index++) {
        const struct config_server *one = &a->servers[index], *other = &b->servers[index];
        is_equal = text_equals(one->address, other->address) && text_equals(one->user, other->user) &&
                   text_equals(one->password, other->password) && one->wants_tls == other->wants_tls;
    }
    return is_equal;
}
