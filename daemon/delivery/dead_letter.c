#include "daemon/delivery/dead_letter.h"

#include "daemon/delivery/refusal.h"
#include "daemon/delivery/send.h"
#include "proto/validate.h"
#include "proto/writer.h"

/* Tells the sender. A bounce that holds the value must fit in the mailbox, and one without it
 * may overflow. */
static int bounce(struct broker *broker, const struct message *message, int code, bool with_value) {
    scoped_buffer note = {0};
    write_map(&note, with_value ? 3 : 2);
    write_text(&note, "to");
    write_port(&note, message->to);
    write_text(&note, "reason");
    write_text(&note, error_name(code));
    if (with_value) {
        write_text(&note, "message");
        value_flatten(&note, message_value(message));
    }
    /* Inside the map, the value may have become too large or too deep to be a message. */
    struct fault fault;
    if (note.failed || (with_value && (check_message_size(broker, value_of_buffer(&note), "bounce", &fault) ||
                                       validate_message(note.data, note.size, &fault))))
        return ISO_E_LIMIT;
    return send_from_daemon(broker, broker->identity, message->bounce, value_of_buffer(&note),
                            with_value ? ADMISSION_NORMAL : ADMISSION_OVERFLOW);
}

void dead_letter(struct actor *receiver, struct message *message, int code, const char *cause) {
    struct broker *broker = receiver->broker;
    assert(registry_is_held(broker));
    /* The daemon's own messages do not count, and neither does a call that is detached, which ends
     * by itself. */
    bool counts = message->sender.id && (message->call || !message->is_call);
    if (counts)
        broker->observer->on_dead_letter(receiver, message, cause);
    if (message->call) {
        request_end(message->call, code, NULL, code == ISO_E_CLOSED ? NULL : strdup(cause));
        request_release(message->call);
    } else if (counts) {
        relaxed_add(&broker->dead_letters, 1);
        if (message->bounce && bounce(broker, message, code, true) &&
            bounce(broker, message, code, false) == ISO_E_FULL)
            record_unsent(broker, message->bounce, ISO_E_FULL, "a bounce");
    }
    message_free(message);
}
