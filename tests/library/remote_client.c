/* The library's part in tests/system/cluster/test_cluster.py, which has "echo" on node b, and on node c
 * "once", a port that closes at its first message. */
#include <err.h>
#include <isoport.h>
#include <stdio.h>
#include <string.h>

#define REQUIRE(condition) \
    ((condition) ? (void)0 : errx(1, "line %d: not %s: %s", __LINE__, #condition, iso_last_error(client)))

static bool holds(iso_message *message, const char *text) {
    size_t size;
    const void *data = iso_message_data(message, &size);
    bool is_in = memmem(data, size, text, strlen(text));
    iso_message_free(message);
    return is_in;
}

int main(void) {
    static const char hello[] = "\xa5hello";
    iso_client *client = NULL;
    iso_message *message;
    iso_port listener, once;
    REQUIRE(iso_connect(&client, NULL) == 0);
    REQUIRE(iso_call(client, iso_named("echo@b"), hello, strlen(hello), ISO_FOREVER, &message) == 0);
    REQUIRE(holds(message, hello));
    REQUIRE(iso_call(client, iso_named("nobody@b"), hello, strlen(hello), ISO_FOREVER, &message) ==
            ISO_E_NOT_FOUND);
    REQUIRE(iso_open(client, &listener) == 0);
    REQUIRE(iso_lookup(client, "once@c", 0, &once) == 0);
    REQUIRE(iso_watch(client, once, listener) == 0);
    REQUIRE(iso_post(client, iso_named("once@c"), hello, strlen(hello), 0) == 0);
    REQUIRE(iso_receive(client, ISO_FOREVER, &message) == 0);
    REQUIRE(holds(message, "closed"));
    iso_disconnect(client);
    puts("ok");
}
