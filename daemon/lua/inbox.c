#include "daemon/lua/inbox.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/lua/arguments.h"
#include "daemon/lua/async.h"
#include "daemon/lua/event.h"
#include "daemon/lua/reply.h"
#include "proto/utf8.h"

/* A userdata, in the registry under its own address while the port is open. */
struct inbox {
    struct port *port;
    struct list link;
    struct list receivers;
    struct event *busy; /* of a serial port: the handler that has not ended */
    const char *file;   /* with `line`, where it was opened */
    int line;
    bool has_handler, is_serial, is_received_from;
};

enum { HANDLER_VALUE = 1, PORT_VALUE, VALUE_COUNT = PORT_VALUE };

static void update_gate(struct inbox *inbox) {
    enum port_mode gate = PORT_ON_HOLD;
    if (!list_is_empty(&inbox->receivers))
        gate = PORT_TO_RECEIVE;
    else if (inbox->has_handler && !inbox->busy)
        gate = PORT_TO_HANDLER;
    if (gate != inbox->port->mode)
        port_set_mode(inbox->port, gate);
}

static struct inbox *expect_inbox(lua_State *L, int index, const char *function, const char *argument) {
    const struct port_value *value = object_expect(L, index, &port_class, function, argument);
    if (value->owned)
        return value->owned;
    struct port *port;
    struct fault fault;
    if (!port_find_own(script_handler(L), value->interned.id, &port, &fault))
        fault_format(&fault, ISO_E_DENIED, "a control port takes no messages");
    raise_refusal(L, function, &fault);
}

struct port *inbox_expect_port(lua_State *L, int index, const char *function, const char *argument) {
    return expect_inbox(L, index, function, argument)->port;
}

struct site inbox_site(const struct port *port) {
    const struct inbox *inbox = pointer_of(port->context);
    return inbox ? (struct site){inbox->file, inbox->line} : (struct site){0};
}

static void set_handler(lua_State *L, struct inbox *inbox, int handler) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, inbox);
    lua_pushvalue(L, handler);
    lua_setiuservalue(L, -2, HANDLER_VALUE);
    lua_pop(L, 1);
    inbox->has_handler = true;
}

static const char *expect_label(lua_State *L) {
    size_t size;
    const char *label = expect_string(L, -1, "iso.port", "option 'label'", &size);
    if (size > PORT_LABEL_LIMIT || strlen(label) != size || !utf8_is_valid(label, size))
        error_raise(L, ISO_E_INVALID, "iso.port: option 'label' must be UTF-8 text of at most %d bytes",
                    PORT_LABEL_LIMIT);
    return label;
}

int inbox_open(lua_State *L) {
    static const char *const keys[] = {"label", "keep_alive", "serial", NULL};
    lua_settop(L, 2);
    bool has_handler = !lua_isnil(L, 1), keep_alive = true, is_serial = false;
    if (has_handler)
        expect_function(L, 1, "iso.port", "argument 1 (handler)");
    const char *label = NULL;
    if (expect_options(L, 2, "iso.port", "argument 2 (options)", keys)) {
        read_boolean_option(L, 2, "iso.port", "keep_alive", &keep_alive);
        read_boolean_option(L, 2, "iso.port", "serial", &is_serial);
        if (push_option(L, 2, "label"))
            label = expect_label(L);
    }
    if (has_handler)
        async_bind(L, 1);

    struct inbox *inbox = lua_newuserdatauv(L, sizeof *inbox, VALUE_COUNT);
    struct site site = insight_calling_site(L);
    *inbox = (struct inbox){.file = site.file, .line = site.line, .is_serial = is_serial};
    list_init(&inbox->receivers);
    struct fault fault;
    if (port_open(script_handler(L), label, keep_alive, &inbox->port, &fault))
        raise_refusal(L, "iso.port", &fault);
    /* From here only memory can fail, which ends the isolate and so closes the port. */
    inbox->port->context = (uintptr_t)inbox;
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, inbox);
    list_append(&script_of(L)->inboxes, &inbox->link);
    values_push_port(L, inbox->port->id)->owned = inbox;
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, -3, PORT_VALUE);
    if (has_handler)
        set_handler(L, inbox, 1);
    update_gate(inbox);
    return 1;
}

int inbox_listen(lua_State *L) {
    expect_port(L, 1, "port:listen", "self");
    expect_function(L, 2, "port:listen", "argument 1 (handler)");
    async_bind(L, 2); /* first, since a zone's hook could close the port */
    struct inbox *inbox = expect_inbox(L, 1, "port:listen", "self");
    set_handler(L, inbox, 2);
    update_gate(inbox);
    return 0;
}

static void stop_receiving(struct event *event) {
    list_remove(&event->link);
    event->source = NULL;
    if (event->timeout)
        request_finish(event->timeout);
    event->timeout = NULL;
}

int inbox_close(lua_State *L) {
    struct port_value *value = object_expect(L, 1, &port_class, "port:close", "self");
    struct port *port;
    struct fault fault;
    if (!value->owned && port_find_own(script_handler(L), value->interned.id, &port, &fault) == ISO_E_CLOSED)
        return 0;
    struct inbox *inbox = expect_inbox(L, 1, "port:close", "self");
    list_each (item, &inbox->receivers) {
        struct event *event = container_of(item, struct event, link);
        stop_receiving(event);
        event_push(L, event);
        event_queue(L, QUEUE_LAST);
    }
    if (inbox->busy)
        inbox->busy->serial = NULL;
    value->owned = NULL;
    list_remove(&inbox->link);
    port_close(inbox->port);
    lua_pushnil(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, inbox);
    script_leave_if_ended(L); /* it can have been a console */
    return 0;
}

static void push_message(lua_State *L, const struct message *message) {
    struct event *event = event_of(L);
    event->sender = message->sender;
    event->has_sender = true;
    event->missed = message->missed;
    values_push(L, message_value(message));
}

static int finish_receive(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    struct script *script = script_of(L);
    struct event *event = script->current;
    if (!script->mail)
        error_raise(L, ISO_E_CLOSED, "port:receive: the port was closed while waiting");
    if (script->mail->kind == MAIL_RESULT) {
        struct inbox *inbox = event->source;
        event->timeout = NULL; /* it is the mail, and is finished as such */
        stop_receiving(event);
        update_gate(inbox);
        error_raise(L, ISO_E_TIMEOUT, "port:receive: no message came within %g ms", lua_tonumber(L, 2));
    }
    struct message *message = container_of(script->mail, struct message, mail);
    event_note_received(script, event, message);
    push_message(L, message);
    if (!message->call)
        return 1;
    reply_push(L, message);
    return 2;
}

int inbox_receive(lua_State *L) {
    struct inbox *inbox = expect_inbox(L, 1, "port:receive", "self");
    int64_t timeout = expect_timeout(L, 2, "port:receive", "argument 1 (timeout)", TIMEOUT_FOREVER);
    if (inbox->has_handler)
        error_raise(L, ISO_E_INVALID, "port:receive: this port has a handler, which gets all its messages");
    event_expect_yield(L, "port:receive");

    struct event *event = event_of(L);
    event->source = inbox;
    inbox->is_received_from = true;
    list_append(&inbox->receivers, &event->link);
    event_note_received(script_of(L), event, NULL);
    update_gate(inbox);
    if (timeout == TIMEOUT_FOREVER)
        return event_suspend(L, finish_receive);

    struct fault fault;
    if (request_timer(script_handler(L), timeout ? deadline_after(clock_now(), timeout) : 0, &event->timeout,
                      &fault)) {
        stop_receiving(event);
        update_gate(inbox);
        raise_refusal(L, "port:receive", &fault);
    }
    return event_await(L, event->timeout, finish_receive);
}

int inbox_sender(lua_State *L) {
    const struct event *event = event_of(L);
    if (!event->has_sender) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushinteger(L, (lua_Integer)event->sender.id);
    if (identity_is_remote(event->sender)) {
        lua_pushnil(L);
        lua_pushnil(L);
    } else {
        lua_pushinteger(L, event->sender.uid);
        lua_pushinteger(L, event->sender.pid);
    }
    return 3;
}

int inbox_missed(lua_State *L) {
    lua_pushinteger(L, event_of(L)->missed);
    return 1;
}

static int send_reply(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    struct message *message = event_of(L)->message;
    if (message->call) {
        state_checkpoint(L);
        struct value reply = values_encode(L, -1, "the reply");
        call_reply(script_handler(L), call_detach(message), reply);
    }
    return 0;
}

static int finish_handler(lua_State *L, int status, lua_KContext context) {
    (void)status, (void)context;
    return event_of(L)->awaits_result ? async_resolve(L, send_reply) : 0;
}

static int run_handler(lua_State *L) {
    const struct message *message = event_of(L)->message;
    lua_rawgetp(L, LUA_REGISTRYINDEX, pointer_of(message->port->context));
    lua_getiuservalue(L, 1, HANDLER_VALUE);
    push_message(L, message);
    lua_callk(L, 1, 1, 0, finish_handler);
    return finish_handler(L, LUA_OK, 0);
}

static void release_serial(struct script *script, struct event *event) {
    (void)script;
    if (event->serial) {
        event->serial->busy = NULL;
        update_gate(event->serial);
    }
}

enum step inbox_deliver(struct script *script, struct message *message) {
    struct inbox *inbox = pointer_of(message->port->context);
    if (!list_is_empty(&inbox->receivers)) {
        struct event *receiver = container_of(inbox->receivers.next, struct event, link);
        stop_receiving(receiver);
        update_gate(inbox);
        return event_run(script, receiver, &message->mail);
    }
    struct event *event = event_open(script, run_handler);
    if (!event)
        return STEP_DONE;
    event->message = message;
    event->awaits_result = message->call || inbox->is_serial;
    if (inbox->is_serial) {
        event->serial = inbox;
        event->on_end = release_serial;
        inbox->busy = event;
        update_gate(inbox);
    }
    return event_run(script, event, NULL);
}

bool inbox_has_backlog(struct script *script) {
    list_each (item, &script->inboxes) {
        struct inbox *inbox = container_of(item, struct inbox, link);
        if (inbox->is_received_from && port_backlog(inbox->port))
            return true;
    }
    return false;
}
