/* Connects COUNT clients that each own a port, prints a line, and keeps them idle until it is killed. */
#include <err.h>
#include <isoport.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2)
        errx(2, "usage: idle-clients COUNT");
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--) {
        iso_client *client = NULL;
        iso_port port;
        if (iso_connect(&client, NULL) < 0 || iso_open(client, &port) < 0)
            errx(1, "%s", iso_last_error(client));
    }
    puts("ready");
    fflush(stdout);
    pause();
}
