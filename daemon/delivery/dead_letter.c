#include "daemon/delivery/dead_letter.h"

#include "daemon/actor/observer.h"
#include "daemon/dispatch/hub.h"
#include "proto/validate.h"
#include "proto/writer.h"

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
    /* Wrapped, the value may have become too large or too deep to be a message. */
    struct fault fault;
    if (note.failed || (with_value && (check_message_size(broker, value_of_buffer(&note), "bounce", &fault) ||
                                       validate_message(note.data, note.size, &fault))))
        return ISO_E_LIMIT;
    return send_from_daemon(broker, broker->identity, message->bounce, value_of_buffer(&note),
                            with_value ? IF_FULL_FAIL : IF_FULL_OVERFLOW);
}

void dead_letter_as(struct actor *receiver, struct message *message, int code, const char *cause) {
    struct broker *broker = receiver->broker;
    if (message->sender.id && (message->call || !message->is_call))
        observe_dead_letter(receiver, message, cause);
    if (message->call) {
        request_end(message->call, code, NULL, code == ISO_E_CLOSED ? NULL : strdup(cause));
        request_release(message->call);
    } else if (message->sender.id && !message->is_call) {
        relaxed_add(&broker->dead_letters, 1);
        if (message->bounce && bounce(broker, message, code, true) &&
            bounce(broker, message, code, false) == ISO_E_FULL)
            post_count_unsent_notice(broker, message->bounce, ISO_E_FULL, "a bounce");
    }
    message_free(message);
}

void dead_letter(struct actor *receiver, struct message *message, const char *cause) {
    if (actor_is_route(receiver) && hub_of(receiver)->refusal)
        dead_letter_as(receiver, message, hub_of(receiver)->fate, hub_of(receiver)->refusal);
    else
        dead_letter_as(receiver, message, ISO_E_CLOSED, cause);
}
