#include "daemon/net/turn_away.h"

#include "daemon/net/result.h"
#include "daemon/net/systemd.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

void turn_away_waiting_clients(void) {
    /* Anyone may connect, so the cause stays in the log: it can quote the configuration. */
    static const struct failure failure = {
        .code = ISO_E_DISCONNECTED,
        .text = "the daemon cannot start; its log says why: see `journalctl -u isoport`, with --user for a "
                "daemon of your own",
        .is_fatal = true};
    int listener;
    if (systemd_take_socket(&listener, &(struct fault){0}) || listener < 0 ||
        fcntl(listener, F_SETFL, O_NONBLOCK))
        return;
    scoped_buffer frame = {0};
    result_failure(&frame, 0, &failure, 0);
    for (int count = 0; !frame.failed && count < SOMAXCONN; count++) {
        int client = accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (client < 0)
            return;
        send(client, frame.data, frame.size, MSG_NOSIGNAL);
        close(client);
    }
}
