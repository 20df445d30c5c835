/* A module that looks up host names, which a Lua script cannot do for itself.
 *
 *     cc -shared -fPIC $(pkg-config --cflags isoport) -o resolver.so resolver.c
 *     isoport spawn resolver.so
 *     isoport call resolver '"localhost"'     # ["127.0.0.1"]
 */
#include <isoport-module.h>

#include <netdb.h>
#include <string.h>

enum { HOST_SIZE = 256, ADDRESS_SIZE = 64, MOST_ADDRESSES = 15 };

/* The few msgpack forms that are needed here. For more, use msgpack-c, as summary_module.c does. */
enum { FIXARRAY = 0x90, FIXSTR = 0xa0, STR8 = 0xd9, STR16 = 0xda, STR32 = 0xdb };

/* A message is always one valid value, so a string's text is all that follows its header. */
static bool read_host(const isom_event *event, char host[HOST_SIZE]) {
    const uint8_t *bytes = event->data;
    uint8_t form = bytes[0];
    size_t header = (form & 0xe0) == FIXSTR ? 1
                    : form == STR8          ? 2
                    : form == STR16         ? 3
                    : form == STR32         ? 5
                                            : 0;
    size_t size = event->size - header;
    if (!header || !size || size >= HOST_SIZE)
        return false;
    memcpy(host, bytes + header, size);
    host[size] = '\0';
    return strlen(host) == size;
}

static size_t write_addresses(const struct addrinfo *found, uint8_t *out) {
    size_t size = 1, count = 0;
    for (; found && count < MOST_ADDRESSES; found = found->ai_next) {
        char *text = (char *)out + size + 2;
        if (getnameinfo(found->ai_addr, found->ai_addrlen, text, ADDRESS_SIZE, NULL, 0, NI_NUMERICHOST))
            continue;
        out[size] = STR8;
        out[size + 1] = (uint8_t)strlen(text);
        size += 2 + strlen(text);
        count++;
    }
    out[0] = (uint8_t)(FIXARRAY | count);
    return size;
}

static int resolve(isom_self *self, const isom_event *event, void *context) {
    (void)context;
    if (!event->call)
        return 0; /* nobody would get the answer */
    char host[HOST_SIZE];
    if (!read_host(event, host))
        return isom_fail(self, "the message must be a host name of 1 to %d bytes", HOST_SIZE - 1);

    isom_will_block(self); /* a name server can take seconds */
    struct addrinfo *found;
    int error = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (error)
        return isom_fail(self, "%s: %s", host, gai_strerror(error));
    uint8_t reply[1 + MOST_ADDRESSES * (2 + ADDRESS_SIZE)];
    size_t size = write_addresses(found, reply);
    freeaddrinfo(found);
    return isom_reply(self, event->call, reply, size);
}

static int start(isom_self *self, const isom_event *event, void *context) {
    (void)event, (void)context;
    iso_port port;
    int error = isom_open(self, resolve, NULL, &port);
    return error ? error : isom_register(self, "resolver", port);
}

ISOM_MODULE(start);
