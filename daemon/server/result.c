#include "daemon/server/result.h"

#include "proto/frame.h"
#include "proto/utf8.h"

size_t result_begin(struct buffer *out, uint64_t id) {
    size_t start = frame_begin(out, FRAME_RESULT, id);
    write_nil(out);
    return start;
}

void result_nil(struct buffer *out, uint64_t id) {
    size_t start = result_begin(out, id);
    write_nil(out);
    frame_end(out, start, 0);
}

/* What was refused for not being a name may not be fit to send back. */
static bool is_printable(const struct address *to) {
    return to && (!to->name || (to->name_size <= NAME_LIMIT && utf8_is_valid(to->name, to->name_size)));
}

void result_failure(struct buffer *out, uint64_t id, const struct failure *failure, uint64_t ordinal) {
    const struct address *to = is_printable(failure->to) ? failure->to : NULL;
    size_t start = frame_begin(out, FRAME_RESULT, id);
    write_map(out, 2U + (to != NULL) + (failure->data != NULL) + failure->is_undelivered + failure->is_fatal);
    write_text(out, "code");
    write_text(out, error_name(failure->code));
    write_text(out, "message");
    write_text(out, failure->text);
    if (to) {
        write_text(out, "to");
        if (to->name)
            write_str(out, to->name, to->name_size);
        else
            write_uint(out, to->port);
    }
    if (failure->data) {
        write_text(out, "data");
        value_flatten(out, *failure->data);
    }
    if (failure->is_undelivered) {
        write_text(out, "delivered");
        write_bool(out, false);
    }
    if (failure->is_fatal) {
        write_text(out, "fatal");
        write_bool(out, true);
    }
    if (ordinal)
        write_uint(out, ordinal);
    else
        write_nil(out);
    frame_end(out, start, 0);
}

void result_fatal(struct connection *connection, const struct fault *fault) {
    struct actor *actor = &connection->client.actor;
    if (connection->is_over)
        return;
    connection->is_over = true;
    result_failure(&connection->output.bytes, 0,
                   &(struct failure){.code = fault->code, .text = fault->text, .is_fatal = true}, 0);
    if (fault->code != ISO_E_DISCONNECTED)
        log_rate_limited(&actor->broker->refusal_log, "disconnected %s: %s: %s", actor_title(actor).text,
                         error_name(fault->code), fault->text);
}
