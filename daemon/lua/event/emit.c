#include "daemon/lua/event/emit.h"

#include "daemon/delivery/stream.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/event_call.h"
#include "daemon/lua/event/failure.h"
#include "daemon/lua/event/reply.h"

/* Several events may emit to one call, and its parts keep the order of their emits. So an emit that has to
 * wait takes a numbered ticket, and so does every later one until all have had their turn. The call's
 * `callee_tag` holds the two counters. */
struct tickets {
    uint32_t next, current;
};

static struct tickets tickets_of(const struct request *call) {
    return (struct tickets){(uint32_t)(call->callee_tag >> 32), (uint32_t)call->callee_tag};
}

static void set_tickets(struct request *call, struct tickets tickets) {
    call->callee_tag = (uint64_t)tickets.next << 32 | tickets.current;
}

/* A userdata on the stack of an event that waits for room. It has a copy of the encoded part. */
struct waiting_part {
    struct object object;
    struct request *call; /* retained; NULL once the wait is over */
    uint32_t ticket;
    bool is_received; /* the event took the call with `receive` */
    struct value value;
    uint8_t bytes[];
};

static void end_wait(struct waiting_part *part) {
    if (!part->call)
        return;
    value_unpin(part->value);
    request_release(part->call);
    part->call = NULL;
}

static int collect_part(lua_State *L) {
    end_wait(lua_touserdata(L, 1));
    return 0;
}

static const struct object_class waiting_part_class = {
    .noun = "a waiting part",
    .metamethods = (const luaL_Reg[]){{"__gc", collect_part}, {NULL, NULL}},
};

static int refuse_answered(struct fault *fault) {
    return fault_set(fault, ISO_E_INVALID,
                     "the call has been answered; its handler must wait for whatever emits to it");
}

/* A loop around `receive` must not end in silence, so only for other events is the error a quiet one. */
static _Noreturn void raise_refusal(lua_State *L, const struct fault *fault, bool is_received) {
    if (fault->code != ISO_E_CLOSED || is_received)
        raise_fault(L, "iso.emit", fault);
    script_unwind_if_ended(L);
    lua_pushfstring(L, "iso.emit: %s", fault->text);
    error_wrap(L, fault->code);
    failure_mark(L, FAILURE_CANCELLED);
    lua_error(L);
    __builtin_unreachable();
}

static int emit_waiting_part(lua_State *L, CONTINUATION_ARGS) {
    struct waiting_part *part = lua_touserdata(L, -1);
    struct request *call = part->call, *wait;
    struct tickets tickets = tickets_of(call);
    bool has_turn = part->ticket == tickets.current || request_has_ended(call);
    struct fault fault;
    int error = call_was_answered(call) ? refuse_answered(&fault)
                : has_turn              ? stream_emit(call, part->value, &fault)
                                        : ISO_E_FULL;
    if (error == ISO_E_FULL) {
        /* Without the turn, it waits as for a part that needs the whole window. */
        struct value needed = has_turn ? part->value : (struct value){.size = STREAM_WINDOW};
        if (!(error = stream_await_room(script_actor(L), call, needed, &wait, &fault)))
            return event_await(L, wait, emit_waiting_part);
        request_abort(call, error, fault.text); /* later tickets could never have their turn */
        error = stream_refuse_cancelled(&fault);
    }
    tickets.current++;
    set_tickets(call, tickets);
    stream_wake_emitters(call);
    end_wait(part);
    if (error)
        raise_refusal(L, &fault, part->is_received);
    return 0;
}

/* The part is at index 1. Making the userdata may collect garbage, so the part is encoded again after that.
 * It can differ only if it has a weak table. */
static int wait_for_room(lua_State *L, struct request *call, size_t size, bool is_received) {
    struct waiting_part *part = object_new(L, &waiting_part_class, sizeof *part + size, 0);
    struct value value = codec_encode(L, 1, "iso.emit: the part");
    struct fault fault;
    if (event_call(L) != call && refuse_answered(&fault)) /* its reply function has been collected */
        raise_fault(L, "iso.emit", &fault);
    if (value.size > size)
        return wait_for_room(L, call, value.size, is_received);
    part->value =
        (struct value){memcpy(part->bytes, value.data, value.size), value.size, value.referenced_size};
    value_pin(part->value);
    part->call = request_retain(call);
    struct tickets tickets = tickets_of(call);
    part->ticket = tickets.next++;
    set_tickets(call, tickets);
    part->is_received = is_received;
    return emit_waiting_part(L, LUA_OK, 0);
}

int emit_part(lua_State *L) {
    struct script_event *event = event_of(L);
    struct value value = codec_encode(L, 1, "iso.emit: the part");
    struct request *call = event_call(L);
    if (!call)
        error_raise(L, ISO_E_INVALID, "iso.emit: this event has no call that takes parts");
    bool is_received = event->reply && event->reply->call == call;
    struct fault fault;
    if (call_was_answered(call) && refuse_answered(&fault))
        raise_fault(L, "iso.emit", &fault);
    /* A job's emit never suspends, since that would commit the worker's writes ahead of the job. */
    if (call->job_id) {
        if (stream_emit(call, value, &fault))
            raise_refusal(L, &fault, is_received);
        return 0;
    }
    event_check_can_suspend(L, "iso.emit");
    struct tickets tickets = tickets_of(call);
    int error = tickets.next == tickets.current ? stream_emit(call, value, &fault) : ISO_E_FULL;
    if (error && error != ISO_E_FULL)
        raise_refusal(L, &fault, is_received);
    if (event->delays_stop || event->delays_reload)
        event_note_received(script_of(L), event, NULL);
    if (error)
        return wait_for_room(L, call, value.size, is_received);
    return event_has_run_long(L) ? event_let_others_run(L, continue_return_nothing) : 0;
}

int emit_is_cancelled(lua_State *L) {
    const struct request *call = event_call(L);
    lua_pushboolean(L, call && call_was_cancelled(call));
    return 1;
}
