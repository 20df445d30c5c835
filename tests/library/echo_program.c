/* The library's part in tests/system/services/test_program_libraries.py. It holds "svc" and echoes each call
 * but 0, for which it makes the file `hanging` and never answers. */
#include <err.h>
#include <fcntl.h>
#include <isoport.h>
#include <unistd.h>

int main(void) {
    iso_client *client = NULL;
    iso_port port;
    if (iso_connect(&client, NULL) || iso_open(client, &port) || iso_register(client, "svc", port))
        errx(1, "%s", iso_last_error(client));
    for (iso_message *call; iso_receive(client, ISO_FOREVER, &call) == 0; iso_message_free(call)) {
        size_t size;
        const unsigned char *number = iso_message_data(call, &size);
        if (*number == 0 && creat("hanging", 0600) >= 0)
            pause();
        iso_reply(client, call, number, size);
    }
    errx(1, "%s", iso_last_error(client));
}
