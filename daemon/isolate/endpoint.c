#include "daemon/isolate/endpoint.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#define DIGITS "0123456789"

static bool is_folder_wildcard(const char *path) {
    return strcmp(strrchr(path, '/'), "/*") == 0;
}

/* Each parse function returns NULL, or a description of what is wrong with the text. */

static const char *parse_path(struct endpoint *out, const char *text) {
    size_t size = strlen(text) + 1;
    if (size > sizeof((struct sockaddr_un){0}).sun_path)
        return "a socket's path holds at most 107 bytes";
    const char *name = strrchr(text, '/') + 1;
    if (!*name || strcmp(name, ".") == 0 || strcmp(name, "..") == 0)
        return "the path must end in the socket's name";
    out->kind = ENDPOINT_PATH;
    memcpy(out->host, text, size);
    return NULL;
}

static const char *parse_port(struct endpoint *out, const char *text) {
    if (strcmp(text, "*") == 0) {
        out->port = ANY_PORT;
        return NULL;
    }
    long port = strtol(text, NULL, 10);
    if (!*text || text[strspn(text, DIGITS)] || port > UINT16_MAX)
        return "the port must be a number from 0 to 65535";
    out->port = (int)port;
    return NULL;
}

static const char *parse_ipv6(struct endpoint *out, char *inside) {
    struct in6_addr address;
    if (inet_pton(AF_INET6, inside, &address) != 1)
        return "what is between the brackets is not an IPv6 address";
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&address);
    out->kind = is_ipv4 ? ENDPOINT_IPV4 : ENDPOINT_IPV6;
    inet_ntop(is_ipv4 ? AF_INET : AF_INET6, address.s6_addr + (is_ipv4 ? 12 : 0), out->host,
              sizeof out->host);
    return NULL;
}

static const char *parse_host(struct endpoint *out, char *host) {
    size_t size = strlen(host);
    if (size >= 2 && host[0] == '[' && host[size - 1] == ']') {
        host[size - 1] = '\0';
        return parse_ipv6(out, host + 1);
    }
    if (strchr(host, ':'))
        return "an IPv6 address goes in brackets, as in [::1]:8080, and nothing goes before the host";
    if (!size || size >= sizeof out->host)
        return "the host must have 1 to 255 characters; 0.0.0.0 is every IPv4 interface";
    for (size_t index = 0; index <= size; index++)
        out->host[index] = (char)tolower((unsigned char)host[index]);
    out->kind = strcmp(host, "*") == 0           ? ENDPOINT_ANY_HOST
                : host[strspn(host, DIGITS ".")] ? ENDPOINT_NAME
                                                 : ENDPOINT_IPV4;
    if (out->kind == ENDPOINT_IPV4 && inet_pton(AF_INET, host, &(struct in_addr){0}) != 1)
        return "an IPv4 address is four numbers from 0 to 255";
    if (out->kind == ENDPOINT_NAME && host[strspn(out->host, DIGITS "abcdefghijklmnopqrstuvwxyz-_.")])
        return "a host's name has only letters, digits, dots, hyphens and underscores";
    return NULL;
}

static const char *parse(struct endpoint *out, const char *text, size_t size) {
    struct endpoint_text copy = {0};
    *out = (struct endpoint){0};
    if (size >= sizeof copy.text)
        return "it is too long";
    if (memchr(text, '\0', size))
        return "it holds a zero byte";
    memcpy(copy.text, text, size);
    if (*copy.text == '/')
        return parse_path(out, copy.text);
    char *colon = strrchr(copy.text, ':');
    if (!colon || strchr(colon, ']'))
        return "write HOST:PORT, [IPV6]:PORT or an absolute path";
    *colon = '\0';
    const char *problem = parse_host(out, copy.text);
    return problem ? problem : parse_port(out, colon + 1);
}

static const char *parse_grant(struct endpoint *out, const char *text) {
    return strcmp(text, "*") == 0 ? parse(out, "*:*", 3) : parse(out, text, strlen(text));
}

static int refuse(const char *text, const char *problem, struct fault *fault) {
    return fault_set(fault, ISO_E_INVALID, "\"%.120s\" is not an address: %s", text, problem);
}

int endpoint_parse(struct endpoint *out, const char *text, size_t size, struct fault *fault) {
    const char *problem = parse(out, text, size);
    if (!problem && (out->kind == ENDPOINT_ANY_HOST || out->port == ANY_PORT))
        problem = "* is only for grants; 0.0.0.0 is every IPv4 interface, and port 0 is any free one";
    return problem ? refuse(text, problem, fault) : 0;
}

int net_grant_check(const char *address, struct fault *fault) {
    const char *problem = parse_grant(&(struct endpoint){0}, address);
    return problem ? refuse(address, problem, fault) : 0;
}

struct endpoint_text endpoint_text(const struct endpoint *endpoint) {
    struct endpoint_text out;
    if (endpoint->kind == ENDPOINT_PATH)
        snprintf(out.text, sizeof out.text, "%s", endpoint->host);
    else
        snprintf(out.text, sizeof out.text, endpoint->kind == ENDPOINT_IPV6 ? "[%s]:%d" : "%s:%d",
                 endpoint->host, endpoint->port);
    return out;
}

static bool is_localhost(const struct endpoint *endpoint) {
    return strcmp(endpoint->host, "localhost") == 0;
}

bool endpoint_make_numeric(struct endpoint *endpoint) {
    if (is_localhost(endpoint))
        *endpoint = (struct endpoint){ENDPOINT_IPV4, endpoint->port, "127.0.0.1"};
    return endpoint->kind != ENDPOINT_NAME;
}

static bool covers_path(const char *grant, const char *path) {
    if (!is_folder_wildcard(grant))
        return strcmp(grant, path) == 0;
    size_t folder_size = strlen(grant) - 1;
    return strncmp(grant, path, folder_size) == 0 && !strchr(path + folder_size, '/');
}

static bool covers(const char *text, const struct endpoint *wanted) {
    struct endpoint grant;
    if (parse_grant(&grant, text) || (grant.kind == ENDPOINT_PATH) != (wanted->kind == ENDPOINT_PATH))
        return false;
    if (grant.kind == ENDPOINT_PATH)
        return covers_path(grant.host, wanted->host);
    bool is_loopback = strcmp(wanted->host, "127.0.0.1") == 0 || strcmp(wanted->host, "::1") == 0;
    return (grant.port == ANY_PORT || grant.port == wanted->port) &&
           (grant.kind == ENDPOINT_ANY_HOST || strcmp(grant.host, wanted->host) == 0 ||
            (is_localhost(&grant) && is_loopback));
}

bool net_grant_is_within(const char *inner, const char *outer) {
    struct endpoint wanted;
    return !parse_grant(&wanted, inner) && covers(outer, &wanted);
}

bool endpoint_fit_to_grants(struct endpoint *endpoint, const struct text_list *grants) {
    const struct endpoint choices[] = {
        *endpoint, {ENDPOINT_IPV4, endpoint->port, "127.0.0.1"}, {ENDPOINT_IPV6, endpoint->port, "::1"}};
    for (size_t choice = 0; choice < (is_localhost(endpoint) ? 3 : 1); choice++) {
        for (size_t index = 0; index < grants->count; index++) {
            if (covers(grants->items[index], &choices[choice])) {
                *endpoint = choices[choice];
                return true;
            }
        }
    }
    return false;
}
