#include "client/cli/holder.h"

#include <inttypes.h>

int holder_open(struct session *session, struct holder *holder, const char *label, unsigned concurrency) {
    bool is_pool = session->options[OPTION_POOL].text, is_topic = session->options[OPTION_TOPIC].text;
    if (is_pool && is_topic)
        return session_fail_usage(session,
                                  "a name is a pool or a topic; give only one of --pool and --topic");
    *holder = (struct holder){.name = session->arguments[0]};
    int status = session_connect(session);
    iso_client *client = session->client;
    if (status || (status = session_check(session, iso_open_labelled(client, label, &holder->port))))
        return status;
    return session_check(session, is_pool    ? iso_join_pool(client, holder->name, holder->port, concurrency)
                                  : is_topic ? iso_subscribe(client, holder->name, holder->port)
                                             : iso_register(client, holder->name, holder->port));
}

static void announce_gap(struct holder *holder, const char *reason) {
    if (!holder->in_gap)
        print_warning("disconnected: %s; connecting again", reason);
    holder->in_gap = true;
}

static int take_gap(struct session *session, struct holder *holder, const iso_gap *gap) {
    announce_gap(holder, gap->reason);
    holder->in_gap = false;
    holder->port = iso_gap_port(gap, holder->port);
    if (!holder->port)
        return session_fail(session, ISO_E_LIMIT,
                            "lost the name %s on reconnecting: the daemon opened no port", holder->name);
    if (gap->lost_name_count)
        return session_fail(session, gap->lost_names->code, "lost the name %s on reconnecting: %s",
                            holder->name, gap->lost_names->error);
    print_warning("reconnected after %.1f s, and holds %s again; what was sent meanwhile is missing",
                  (double)gap->duration_ms / 1000, holder->name);
    return 0;
}

static int check_connection(struct session *session, struct holder *holder) {
    int result = iso_connection_status(session->client);
    if (result == ISO_E_DENIED)
        return session_fail(session, result, "lost the name %s on reconnecting: %s", holder->name,
                            iso_last_error(session->client));
    if (result)
        announce_gap(holder, iso_last_error(session->client));
    return 0;
}

int holder_receive(struct session *session, struct holder *holder, iso_message **message) {
    int result = iso_receive(session->client, 0, message);
    if (result && result != ISO_E_TIMEOUT)
        return session_check(session, result);
    const iso_gap *gap = result ? NULL : iso_message_gap(*message);
    uint64_t missed = result ? 0 : iso_message_missed(*message);
    if (!result && !gap && !missed)
        return 0;
    int status = session_flush(session); /* so that what is told stands at its place among the messages */
    if (status)
        return status;
    if (result)
        return check_connection(session, holder);
    if (missed)
        print_warning("missed %" PRIu64 " message%s to %s, since its mailbox was full", missed,
                      missed == 1 ? "" : "s", holder->name);
    return gap ? take_gap(session, holder, gap) : 0;
}

int holder_check_reply(struct session *session, int result) {
    /* After a timeout the reply is still queued, for when the daemon reads again. */
    return result == ISO_E_DISCONNECTED || result == ISO_E_TIMEOUT ? 0 : session_check(session, result);
}
