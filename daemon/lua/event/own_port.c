#include "daemon/lua/event/own_port.h"

#include "daemon/delivery/call.h"
#include "daemon/delivery/lifecycle.h"
#include "daemon/isolate/answer.h"
#include "daemon/isolate/handler_error.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/async.h"
#include "daemon/lua/event/event_call.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/handler_scope.h"
#include "daemon/lua/event/params.h"
#include "daemon/lua/event/received_job.h"
#include "daemon/lua/event/reply.h"
#include "daemon/lua/event/saturation.h"
#include "proto/utf8.h"

/* A userdata, anchored in the Lua registry under its own address while the port is open. */
struct own_port {
    struct port *port; /* NULL once it is closed */
    struct list link;
    struct list receivers;
    struct script_event *serial_event; /* for a serial port: the event of the handler that has not ended */
    struct call_site opened_at;
    bool has_handler, is_serial, is_received_from;
    bool is_service; /* its HANDLER_VALUE is a table of handlers, by method */
};

enum { HANDLER_VALUE = 1, PORT_VALUE, VALUE_COUNT = PORT_VALUE };

/* Tells the mailbox whether the script can take this port's next message now. */
static void update_mode(struct own_port *own) {
    enum port_mode mode = PORT_ON_HOLD;
    if (!list_is_empty(&own->receivers))
        mode = PORT_TO_RECEIVE;
    else if (own->has_handler && !own->serial_event)
        mode = PORT_TO_HANDLER;
    if (mode != own->port->mode)
        port_set_mode(own->port, mode);
}

static struct own_port *expect_own_port(lua_State *L, int index, const char *function, const char *argument) {
    const struct port_value *value = object_expect(L, index, &port_class, function, argument);
    if (value->own)
        return value->own;
    struct port *port;
    struct fault fault;
    if (!port_find_own(script_actor(L), value->interned.id, &port, &fault))
        fault_format(&fault, ISO_E_DENIED, "a control port takes no messages");
    raise_fault(L, function, &fault);
}

struct port *own_port_expect(lua_State *L, int index, const char *function, const char *argument) {
    return expect_own_port(L, index, function, argument)->port;
}

struct call_site own_port_site(const struct port *port) {
    const struct own_port *own = pointer_of(port->context);
    return own ? own->opened_at : (struct call_site){0};
}

static void set_handler(lua_State *L, struct own_port *own, int handler) {
    lua_rawgetp(L, LUA_REGISTRYINDEX, own);
    lua_pushvalue(L, handler);
    lua_setiuservalue(L, -2, HANDLER_VALUE);
    lua_pop(L, 1);
    own->has_handler = true;
}

static const char *expect_label(lua_State *L, const char *function) {
    size_t size;
    const char *label = expect_string(L, -1, function, "option 'label'", &size);
    if (size > PORT_LABEL_LIMIT || strlen(label) != size || !utf8_is_valid(label, size))
        error_raise(L, ISO_E_INVALID, "%s: option 'label' must be UTF-8 text of at most %d bytes", function,
                    PORT_LABEL_LIMIT);
    return label;
}

struct port *own_port_push_new(lua_State *L, const char *function, int handler, int options) {
    bool keep_alive = true, is_serial = false, errors_are_fatal = false;
    const char *label = NULL;
    if (!lua_isnil(L, options)) {
        read_boolean_option(L, options, function, "keep_alive", &keep_alive);
        read_boolean_option(L, options, function, "serial", &is_serial);
        read_boolean_option(L, options, function, "errors_are_fatal", &errors_are_fatal);
        if (push_option(L, options, "label"))
            label = expect_label(L, function);
    }
    if (lua_isfunction(L, handler))
        async_bind(L, handler);

    struct own_port *own = lua_newuserdatauv(L, sizeof *own, VALUE_COUNT);
    *own = (struct own_port){
        .opened_at = call_site_of(L), .is_serial = is_serial, .is_service = lua_istable(L, handler)};
    list_init(&own->receivers);
    struct fault fault;
    if (port_open(script_actor(L), label, keep_alive, &own->port, &fault))
        raise_fault(L, function, &fault);
    /* From here on only an allocation can fail. That ends the isolate, which closes the port. */
    own->port->context = (uintptr_t)own;
    own->port->errors_are_fatal = errors_are_fatal;
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, own);
    list_append(&script_of(L)->own_ports, &own->link);
    scalars_push_port(L, own->port->id)->own = own;
    lua_pushvalue(L, -1);
    lua_setiuservalue(L, -3, PORT_VALUE);
    if (!lua_isnil(L, handler))
        set_handler(L, own, handler);
    update_mode(own);
    return own->port;
}

int own_port_open(lua_State *L) {
    static const char *const keys[] = {"label", "keep_alive", "serial", "errors_are_fatal", NULL};
    lua_settop(L, 2);
    if (!lua_isnil(L, 1))
        expect_function(L, 1, "iso.port", "argument 1 (handler)");
    expect_options(L, 2, "iso.port", "argument 2 (options)", keys);
    own_port_push_new(L, "iso.port", 1, 2);
    return 1;
}

int own_port_listen(lua_State *L) {
    expect_port(L, 1, "port:listen", "self");
    expect_function(L, 2, "port:listen", "argument 1 (handler)");
    async_bind(L, 2); /* first, since a zone's hook could close the port */
    struct own_port *own = expect_own_port(L, 1, "port:listen", "self");
    if (own->is_service)
        error_raise(L, ISO_E_INVALID,
                    "port:listen: this port is a service's, so its methods have the handlers");
    set_handler(L, own, 2);
    update_mode(own);
    return 0;
}

static void stop_receiving(struct script_event *event) {
    script_of(event->coroutine)->receiving_events--;
    list_remove(&event->link);
    event->receiving_from = NULL;
    if (event->timeout)
        request_finish(event->timeout);
    event->timeout = NULL;
}

int own_port_close(lua_State *L) {
    struct port_value *value = object_expect(L, 1, &port_class, "port:close", "self");
    struct port *port;
    struct fault fault;
    if (!value->own && port_find_own(script_actor(L), value->interned.id, &port, &fault) == ISO_E_CLOSED)
        return 0;
    struct own_port *own = expect_own_port(L, 1, "port:close", "self");
    list_for_each (event, &own->receivers, struct script_event, link) {
        stop_receiving(event);
        event_push(L, event);
        event_queue(L, QUEUE_LAST);
    }
    if (own->serial_event)
        own->serial_event->serial_port = NULL;
    value->own = NULL;
    list_remove(&own->link);
    port_close(own->port);
    own->port = NULL;
    lua_pushnil(L);
    lua_rawsetp(L, LUA_REGISTRYINDEX, own);
    script_unwind_if_ended(L); /* closing a console's port can kill this isolate */
    return 0;
}

/* Returns false, and pushes nothing, if the isolate's memory does not hold the message. */
static bool push_message(lua_State *L, const struct message *message) {
    if (!codec_try_decode(L, message_value(message)))
        return false;
    struct script_event *event = event_of(L);
    event->sender = message->sender;
    event->has_sender = true;
    event->missed = message->missed;
    event->is_retained = message->is_retained;
    event->published_ms = message->published_ms;
    event->job_id = message->call ? message->call->job_id : 0;
    if (event->job_id)
        event_note_job(L, message->call, message->is_captured);
    return true;
}

static void reject_too_large(lua_State *L, struct message *message) {
    struct fault fault;
    codec_explain_too_large(L, message_value(message), "a message", &fault);
    actor_reject_message(script_actor(L), message, &fault);
}

static int collect_reply(lua_State *L) {
    static const char text[] = "the callee received the call and dropped its reply function";
    struct reply *reply = lua_touserdata(L, 1);
    lua_getiuservalue(L, 1, 1);
    struct script_event *event = lua_touserdata(L, -1);
    if (event->reply == reply)
        event->reply = NULL;
    /* When the isolate ends, the lower layers end and free its calls. */
    if (reply->call && !isolate_has_ended(script_isolate(L)))
        call_fail(script_actor(L), reply->call, text, sizeof text - 1, NULL);
    return 0;
}

static const struct object_class reply_class = {
    .noun = "a reply function",
    .metamethods = (const luaL_Reg[]){{"__gc", collect_reply}, {NULL, NULL}},
};

static int call_reply_function(lua_State *L) {
    struct reply *reply = lua_touserdata(L, lua_upvalueindex(1));
    if (!reply->call)
        error_raise(L, ISO_E_INVALID, "reply: this call has been answered already");
    if (lua_isnil(L, 1) && !lua_isnoneornil(L, 2)) {
        failure_reply(L, 2, &reply->call);
    } else {
        struct value value = codec_encode(L, 1, "reply: the value");
        isolate_reply(script_isolate(L), reply->call, value);
        reply->call = NULL;
    }
    return 0;
}

/* Takes the call out of the message, and pushes the function that replies to it. */
static void push_reply_function(lua_State *L, struct message *message) {
    struct reply *reply = object_new(L, &reply_class, sizeof *reply, 1);
    event_push(L, event_of(L));
    lua_setiuservalue(L, -2, 1);
    event_of(L)->reply = reply;
    reply->call = call_detach(message);
    lua_pushcclosure(L, call_reply_function, 1);
}

static int finish_receive(lua_State *L, CONTINUATION_ARGS) {
    struct script_state *script = script_of(L);
    struct script_event *event = script->current;
    if (!script->mail)
        error_raise(L, ISO_E_CLOSED, "port:receive: the port was closed while waiting");
    if (script->mail->kind == MAIL_RESULT) {
        struct own_port *own = event->receiving_from;
        event->timeout = NULL; /* the timer is script->mail, which event_run finishes */
        stop_receiving(event);
        update_mode(own);
        error_raise(L, ISO_E_TIMEOUT, "port:receive: no message came within %g ms", lua_tonumber(L, 2));
    }
    struct message *message = container_of(script->mail, struct message, mail);
    if (!push_message(L, message)) {
        script->mail = NULL;
        reject_too_large(L, message);
        lua_settop(L, 2);
        return own_port_receive(L);
    }
    event_copy_name(L, message);
    event->has_received = true;
    bool is_for_stream = (message->call && call_is_stream(message->call)) || event_serves_stream(L);
    event_note_received(script, event, is_for_stream ? NULL : message);
    if (!message->call)
        return 1;
    push_reply_function(L, message);
    if (event->job_id)
        received_job_hold(L, message->port->id);
    return 2;
}

int own_port_receive(lua_State *L) {
    struct own_port *own = expect_own_port(L, 1, "port:receive", "self");
    int64_t timeout = expect_timeout(L, 2, "port:receive", "argument 1 (timeout)", TIMEOUT_FOREVER);
    if (own->has_handler)
        error_raise(L, ISO_E_INVALID, "port:receive: this port has a handler, which gets all its messages");
    event_check_can_suspend(L, "port:receive");
    received_job_release(L, own->port->id);

    struct script_event *event = event_of(L);
    if (event->owns_scope && !event->message)
        handler_scope_close(event);
    event->receiving_from = own;
    event->reply = NULL;
    own->is_received_from = !event_serves_stream(L);
    list_append(&own->receivers, &event->link);
    script_of(L)->receiving_events++;
    event_note_received(script_of(L), event, NULL);
    update_mode(own);
    if (timeout == TIMEOUT_FOREVER)
        return event_suspend(L, finish_receive);

    struct fault fault;
    if (request_timer(script_actor(L), timeout ? deadline_after(clock_now(), timeout) : 0, &event->timeout,
                      &fault)) {
        stop_receiving(event);
        update_mode(own);
        raise_fault(L, "port:receive", &fault);
    }
    return event_await(L, event->timeout, finish_receive);
}

int own_port_sender(lua_State *L) {
    const struct script_event *event = event_of(L);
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

int own_port_addressed(lua_State *L) {
    event_push_name(L);
    return 1;
}

int own_port_is_retained(lua_State *L) {
    const struct script_event *event = event_of(L);
    lua_pushboolean(L, event->is_retained);
    if (!event->is_retained)
        return 1;
    lua_pushinteger(L, (lua_Integer)event->published_ms);
    return 2;
}

int own_port_missed(lua_State *L) {
    lua_pushinteger(L, event_of(L)->missed);
    return 1;
}

static int reply_with_top(lua_State *L) {
    struct value reply = codec_encode(L, -1, "the reply");
    isolate_reply(script_isolate(L), call_detach(event_of(L)->message), reply);
    return 0;
}

/* A handler may return anything for a post, and so for a job that came from a post. If that cannot be sent,
 * the job stays unanswered, and the end of the event completes it. */
static int send_reply(lua_State *L, CONTINUATION_ARGS) {
    struct message *message = event_of(L)->message;
    if (!message || !message->call)
        return 0;
    script_checkpoint(L);
    if (!message->call->is_posted)
        return reply_with_top(L);
    lua_pushcfunction(L, reply_with_top);
    lua_insert(L, -2);
    if (lua_pcall(L, 1, 0, 0) != LUA_OK)
        script_checkpoint(L);
    return 0;
}

static int finish_handler(lua_State *L, CONTINUATION_ARGS) {
    return async_resolve_result(L, send_reply);
}

/* The stack of a handler's event. */
enum { OWN_PORT_INDEX = 1, HANDLER_INDEX };

static int retry_handler(lua_State *L, CONTINUATION_ARGS);

/* Decodes the message, and calls the handler that is on top of the stack. send_reply then answers a call. */
static int call_handler(lua_State *L) {
    struct script_event *event = event_of(L);
    saturation_on_handler_start(script_of(L));
    if (push_message(L, event->message)) {
        bool must_normalize = event->message->trailer_size && !event->message->has_normal_params;
        const struct own_port *own = must_normalize ? lua_touserdata(L, OWN_PORT_INDEX) : NULL;
        if (own)
            params_normalize(L, own->port ? relaxed_load(&own->port->interface) : NULL, event->message);
        lua_callk(L, 1, 1, 0, finish_handler);
        return finish_handler(L, LUA_OK, 0);
    }
    if (saturation_may_find_room(L))
        return saturation_wait_for_room(L, retry_handler);
    reject_too_large(L, event->message);
    event->message = NULL;
    return 0;
}

static int retry_handler(lua_State *L, CONTINUATION_ARGS) {
    return call_handler(L);
}

/* The daemon has checked the method of every message but its own notifications. */
static void push_method_handler(lua_State *L, const struct message *message) {
    struct identifier method = message_method(message);
    if (!method.size)
        error_raise(
            L, ISO_E_INVALID,
            "a service's port has no handler for a notification; give the listener a port of its own");
    lua_pushlstring(L, method.text, method.size);
    lua_rawget(L, HANDLER_INDEX);
}

/* An event's function. */
static int run_handler(lua_State *L) {
    const struct message *message = event_of(L)->message;
    const struct own_port *own = pointer_of(message->port->context);
    lua_rawgetp(L, LUA_REGISTRYINDEX, own);
    lua_getiuservalue(L, OWN_PORT_INDEX, HANDLER_VALUE);
    if (own->is_service)
        push_method_handler(L, message);
    return call_handler(L);
}

static void release_serial(struct script_state *script, struct script_event *event) {
    (void)script;
    if (event->serial_port) {
        event->serial_port->serial_event = NULL;
        update_mode(event->serial_port);
    }
}

/* Each subscriber of a topic decodes its own copy of a post's strings and tables. Left to Lua's collector, a
 * thousand dead copies would be in memory together. A collection costs less than the decoding did, if the
 * heap is not much larger than the post. */
static bool is_worth_a_collection(const struct isolate *isolate, const struct message *post) {
    enum { LEAST_SIZE = 64 << 10 };
    return post->size >= LEAST_SIZE &&
           post->size >= (relaxed_load(&isolate->memory) - isolate->memory_shared) / 2;
}

enum step own_port_deliver(struct script_state *script, struct message *message) {
    if (message->has_shared_payload)
        script->must_collect |= is_worth_a_collection(script->isolate, message);
    struct own_port *own = pointer_of(message->port->context);
    if (!list_is_empty(&own->receivers)) {
        struct script_event *receiver = container_of(own->receivers.next, struct script_event, link);
        stop_receiving(receiver);
        update_mode(own);
        return event_run(script, receiver, &message->mail);
    }
    struct script_event *event = event_create(script, run_handler);
    if (!event)
        return STEP_DONE;
    event->message = message;
    event->errors_are_fatal = own->port->errors_are_fatal;
    event->awaits_result = message->call || own->is_serial;
    if (own->is_serial) {
        event->serial_port = own;
        event->on_end = release_serial;
        own->serial_event = event;
        update_mode(own);
    }
    return event_run(script, event, NULL);
}

bool own_port_has_backlog(struct script_state *script) {
    list_for_each (own, &script->own_ports, struct own_port, link)
        if (own->is_received_from && port_backlog(own->port))
            return true;
    return false;
}
