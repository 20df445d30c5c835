/* Containment. A script runs with no hook, which would halve its speed. Whatever wants its attention arms a
 * count hook on the running coroutine: a signal at the end of a slice or after a kill, or the allocator.
 *
 * Memory past the limit is lent rather than refused, up to as much again, and the hook settles the debt
 * before the next instruction: it collects, and ends the isolate if that is not enough. A refusal would not
 * do, since `pcall` catches it, its traceback is lost, and Lua's string buffers fail without collecting
 * first. */
#include "daemon/base/block_cache.h"
#include "daemon/isolate/memory.h"
#include "daemon/lua/script.h"
#include "daemon/lua/traceback.h"

#include <stdlib.h>

#if defined(__has_feature) && !defined(__SANITIZE_THREAD__)
#if __has_feature(thread_sanitizer)
#define __SANITIZE_THREAD__ 1
#endif
#endif

/* Instructions between looks for a place to yield. */
enum { PATIENT_COUNT = 1000 };

/* Lua can miss a hook that a signal sets, so now and then it is set again. Not each time: that walks the
 * whole stack, which for a deep one takes longer than the gap between signals, and the script would never
 * move. */
enum { SIGNALS_PER_REPEAT = 8 };

enum { FRAME_SIZE = 128 }; /* about: a call's record and a few slots */

static void hook(lua_State *L, lua_Debug *where);

static void set_count(lua_State *L, int count) {
    if (lua_gethookcount(L) != count)
        lua_sethook(L, hook, LUA_MASKCOUNT, count);
}

static void disarm(lua_State *L) {
#if defined(__SANITIZE_THREAD__)
    /* ThreadSanitizer holds a signal back until instrumented code runs, and a loop in liblua runs none. */
    set_count(L, PATIENT_COUNT);
#else
    lua_sethook(L, NULL, 0, 0);
#endif
}

/* Has the running coroutine call script_attend before its next instruction. */
static void interrupt(struct script *script) {
    relaxed_store(&script->state.interrupted, true);
    lua_State *running = relaxed_load(&script->running);
    if (running)
        lua_sethook(running, hook, LUA_MASKCOUNT, 1);
}

void script_take_signal(struct script *script) {
    lua_State *running = relaxed_load(&script->running);
    if (running && lua_gethookmask(running) && ++script->signal_count % SIGNALS_PER_REPEAT)
        relaxed_store(&script->state.interrupted, true);
    else
        interrupt(script);
}

void script_switch(struct script *script, lua_State *thread) {
    relaxed_store(&script->running, thread);
    if (relaxed_load(&script->state.interrupted))
        interrupt(script);
}

/* An allocation that Lua was not given. Its error runs no message handler, so the traceback is taken here. */
struct refusal {
    struct fault fault;
    struct traceback traceback;
};

/* A block that is being resized may be the very stack that a traceback would read. */
static void refuse(struct script *script, size_t size, bool is_new_block, const struct fault *fault) {
    bool is_first = !script->refused;
    script->refused = size;
    interrupt(script);
    if (!is_first || !(script->refusal || (script->refusal = malloc(sizeof *script->refusal))))
        return;
    script->refusal->fault = *fault;
    script->refusal->traceback.size = 0;
    lua_State *running = relaxed_load(&script->running);
    if (running && is_new_block)
        traceback_take(&script->refusal->traceback, running, script->resumer);
}

static __attribute__((cold)) bool borrow(struct script *script, size_t size, bool is_new_block) {
    struct isolate *isolate = script->state.isolate;
    size_t used = relaxed_load(&isolate->memory) + script->overdraft;
    if (used / 2 + size / 2 > isolate->memory_limit || size > SIZE_MAX / 4) {
        struct fault fault;
        isolate_memory_explain_limit(isolate, SIZE_MAX, &fault);
        refuse(script, size, is_new_block, &fault);
        return false;
    }
    if (size == script->refused) /* Lua has collected, and this is its second try */
        script->refused = 0;
    if (!script->overdraft)
        interrupt(script);
    script->overdraft += size;
    return true;
}

static inline bool is_in_debt(const struct script *script) {
    return script->overdraft | script->refused;
}

static inline void refund(struct script *script, size_t size) {
    size_t repaid = size < script->overdraft ? size : script->overdraft;
    script->overdraft -= repaid;
    isolate_memory_refund(script->state.isolate, size - repaid);
}

static inline bool is_birth_string(const struct script *script, const void *block) {
    return (uintptr_t)block - (uintptr_t)script->birth_strings < sizeof script->birth_strings;
}

static inline void *reallocate(void *context, void *block, size_t old_size, size_t size) {
    if (size)
        return block ? realloc(block, block_cache_round_size(size)) : block_cache_alloc(size);
    if (block && !is_birth_string(context, block))
        block_cache_free(block, old_size);
    return NULL;
}

static __attribute__((noinline)) void *reallocate_with_care(struct script *script, void *block,
                                                            size_t old_size, size_t size) {
    if (size <= old_size) {
        block = reallocate(script, block, old_size, size);
        if (block || !size)
            refund(script, old_size - size);
        return block;
    }
    size_t growth = size - old_size;
    if ((is_in_debt(script) || !isolate_memory_charge(script->state.isolate, growth)) &&
        !borrow(script, growth, !block))
        return NULL;
    void *grown = reallocate(script, block, old_size, size);
    if (!grown) {
        struct fault fault;
        (void)fault_no_memory(&fault);
        refund(script, growth);
        refuse(script, growth, !block, &fault);
    }
    return grown;
}

/* Nearly every call makes or frees a small object, with room to spare, and needs no further call. */
static void *reallocate_within_limit(void *context, void *block, size_t old_size, size_t size) {
    struct script *script = context;
    struct isolate *isolate = script->state.isolate;
    if (!block)
        old_size = 0; /* Lua passes the object's type */
    if (is_in_debt(script))
        return reallocate_with_care(script, block, old_size, size);
    if (!size) {
        isolate_memory_refund(isolate, old_size);
        return reallocate(script, block, old_size, 0);
    }
    if (block || !block_cache_has(size) || !isolate_memory_charge_reserved(isolate, size))
        return reallocate_with_care(script, block, old_size, size);
    return block_cache_alloc(size);
}

/* A new state starts with some fifty tiny strings, which it keeps for life. Side by side they take a third
 * less room, and no time. */
static void *reallocate_at_birth(void *context, void *block, size_t old_size, size_t size) {
    struct script *script = context;
    size_t used = script->birth_strings_size, room = (size + sizeof(void *) - 1) & -sizeof(void *);
    if (block || old_size != LUA_TSTRING || room > sizeof script->birth_strings - used ||
        !isolate_memory_charge(script->state.isolate, size))
        return reallocate_within_limit(context, block, old_size, size);
    script->birth_strings_size += room;
    return script->birth_strings + used;
}

static bool settle_debt(struct script *script, lua_State *L) {
    if (script->refused)
        return false;
    if (!isolate_memory_charge(script->state.isolate, script->overdraft)) {
        lua_gc(L, LUA_GCCOLLECT);
        if (script->refused || !isolate_memory_charge(script->state.isolate, script->overdraft))
            return false;
    }
    script->overdraft = 0;
    return true;
}

static void explain_debt(struct script *script, struct fault *fault) {
    if (script->refused && script->refusal)
        *fault = script->refusal->fault;
    else if (script->overdraft && !script->refused)
        isolate_memory_explain_limit(script->state.isolate, script->overdraft, fault);
    else
        (void)fault_no_memory(fault);
}

static void fail(struct script *script, lua_State *L, const struct fault *fault, const char *remark) {
    char text[sizeof fault->text + 64];
    snprintf(text, sizeof text, "%s: %s%s", error_name(fault->code), fault->text, remark);
    struct traceback traceback;
    if (script->refused && script->refusal && script->refusal->traceback.size)
        traceback = script->refusal->traceback;
    else
        traceback_take(&traceback, L, script->resumer);
    isolate_report_error(script->state.isolate, &(struct uncaught){.text = text,
                                                                   .text_size = strlen(text),
                                                                   .traceback = traceback.text,
                                                                   .traceback_size = traceback.size,
                                                                   .always_fatal = true});
}

/* Endless recursion with small frames reaches the memory limit before Lua's own limit on the stack. */
static bool is_mostly_stack(const struct script *script, lua_State *L) {
    size_t depth = script->state.isolate->memory_limit / 2 / FRAME_SIZE;
    lua_Debug frame;
    return depth < LUAI_MAXSTACK && lua_getstack(L, (int)depth, &frame);
}

void script_fail_for_memory(struct script *script, lua_State *L) {
    if (isolate_has_ended(script->state.isolate))
        return;
    struct fault fault;
    explain_debt(script, &fault);
    fail(script, L, &fault, is_mostly_stack(script, L) ? " in a stack overflow" : "");
}

enum interrupt script_attend(struct script *script, lua_State *L) {
    struct isolate *isolate = script->state.isolate;
    if (is_in_debt(script) && !isolate_has_ended(isolate) && !settle_debt(script, L))
        script_fail_for_memory(script, L);

    relaxed_store(&script->state.interrupted, false);
    enum interrupt demand = isolate_check_interrupt(isolate);
    if (demand == INTERRUPT_OVERRUN) {
        struct fault fault;
        isolate_explain_overrun(isolate, &fault);
        fail(script, L, &fault, "");
        demand = INTERRUPT_END;
    }
    if (demand == INTERRUPT_END)
        interrupt(script);
    return demand;
}

/* Lua takes this very string for a memory error, which skips message handlers: one that ran inside the hook
 * would have hooks off, and could loop for ever. Whoever catches it meets the hook again at once. */
void script_leave(lua_State *L) {
    interrupt(script_of(L));
    lua_pushliteral(L, "not enough memory");
    lua_error(L);
    __builtin_unreachable();
}

static void hook(lua_State *L, lua_Debug *where) {
    (void)where;
    struct script *script = script_of(L);
    enum interrupt demand = script_attend(script, L);
    if (demand == INTERRUPT_NONE) {
        disarm(L);
    } else if (script_can_yield(L)) {
        /* Lua skips the next hook in a function that a hook yielded from: let that be a needless one. */
        set_count(L, 1);
        script->pause = PAUSE_SLICED;
        lua_yield(L, 0);
    } else if (demand == INTERRUPT_END) {
        script_leave(L);
    } else {
        set_count(L, PATIENT_COUNT);
    }
}

void state_check_interrupt(lua_State *L) {
    struct script *script = script_of(L);
    if (relaxed_load(&script->running) && script_attend(script, L) == INTERRUPT_END)
        script_leave(L);
}

void state_charge(lua_State *L, size_t size) {
    if (isolate_memory_charge(state_isolate(L), size))
        return;
    lua_gc(L, LUA_GCCOLLECT);
    if (isolate_memory_charge(state_isolate(L), size))
        return;
    struct fault fault;
    isolate_memory_explain_limit(state_isolate(L), size, &fault);
    refuse(script_of(L), size, true, &fault);
    state_check_interrupt(L);
    script_leave(L);
}

int script_open(struct script *script, lua_CFunction set_up, void *argument, struct fault *fault) {
    lua_State *L = script->main = lua_newstate(reallocate_at_birth, script);
    int status = LUA_ERRMEM;
    if (L) {
        lua_setallocf(L, reallocate_within_limit, script);
        *state_mark(L) = (char *)&script->state;
        lua_pushcfunction(L, set_up);
        lua_pushlightuserdata(L, argument);
        status = lua_pcall(L, 1, LUA_MULTRET, 0);
    }
    if (status == LUA_ERRMEM || !settle_debt(script, L)) {
        explain_debt(script, fault);
        return ISO_E_LIMIT;
    }
    if (status != LUA_OK)
        return fault_set(fault, ISO_E_FAILED, "the Lua state could not be set up");
    disarm(L); /* new coroutines inherit this */
    return 0;
}

void script_close(struct script *script) {
    free(script->refusal);
    if (!script->main)
        return;
    /* Core refunds the whole heap at once. */
    lua_setallocf(script->main, reallocate, script);
    lua_close(script->main);
}
