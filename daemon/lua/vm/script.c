/* Containment. A script runs with no hook, which would halve its speed. Whatever wants its attention arms a
 * count hook on the running coroutine: a signal at the end of a slice or after a kill, or the allocator.
 *
 * Memory past the limit is lent rather than refused, up to as much again, and the hook settles the debt
 * before the next instruction: it collects, and ends the isolate if that is not enough. A refusal would not
 * do, since `pcall` catches it, its traceback is lost, and Lua's string buffers report_fatal without
 * collecting first. */
#include "daemon/lua/vm/script.h"
#include "daemon/base/block_cache.h"
#include "daemon/isolate/memory.h"
#include "daemon/lua/vm/traceback.h"

#include <stdlib.h>

#if defined(__has_feature) && !defined(__SANITIZE_THREAD__)
#if __has_feature(thread_sanitizer)
#define __SANITIZE_THREAD__ 1
#endif
#endif

/* Instructions between looks for a place to yield. */
enum { POLL_INSTRUCTIONS = 1000 };

/* Lua can miss a hook that a signal sets, so now and then it is set again. Not each time: that walks the
 * whole stack, which for a deep one takes longer than the gap between signals, and the script would never
 * move. */
enum { SIGNALS_PER_REPEAT = 8 };

enum { FRAME_SIZE = 128 }; /* about: a call's record and a few slots */

static void hook(lua_State *L, lua_Debug *where);

static void set_hook(lua_State *L, int count) {
    if (lua_gethookcount(L) != count)
        lua_sethook(L, hook, LUA_MASKCOUNT, count);
}

static void remove_hook(lua_State *L) {
#if defined(__SANITIZE_THREAD__)
    /* ThreadSanitizer holds a signal back until instrumented code runs, and a loop in liblua runs none. */
    set_hook(L, POLL_INSTRUCTIONS);
#else
    lua_sethook(L, NULL, 0, 0);
#endif
}

/* Has the running coroutine call script_handle_interrupt before its next instruction. */
static void interrupt(struct script_state *script) {
    relaxed_store(&script->interrupted, true);
    lua_State *running = relaxed_load(&script->running);
    if (running)
        lua_sethook(running, hook, LUA_MASKCOUNT, 1);
}

void script_on_signal(struct script_state *script) {
    lua_State *running = relaxed_load(&script->running);
    if (running && lua_gethookmask(running) && ++script->signal_count % SIGNALS_PER_REPEAT)
        relaxed_store(&script->interrupted, true);
    else
        interrupt(script);
}

void script_set_running(struct script_state *script, lua_State *coroutine) {
    relaxed_store(&script->running, coroutine);
    if (relaxed_load(&script->interrupted))
        interrupt(script);
}

/* An allocation that Lua was not given. Its error runs no message handler, so the traceback is taken here. */
struct allocation_failure {
    struct fault fault;
    struct traceback traceback;
};

/* A block that is being resized may be the very stack that a traceback would read. */
static void record_failure(struct script_state *script, size_t size, bool is_new_block,
                           const struct fault *fault) {
    bool is_first = !script->failed_size;
    script->failed_size = size;
    interrupt(script);
    if (!is_first || !(script->allocation_failure ||
                       (script->allocation_failure = malloc(sizeof *script->allocation_failure))))
        return;
    script->allocation_failure->fault = *fault;
    script->allocation_failure->traceback.size = 0;
    lua_State *running = relaxed_load(&script->running);
    if (running && is_new_block)
        traceback_take(&script->allocation_failure->traceback, running, script->resumer);
}

static __attribute__((cold)) bool allow_excess(struct script_state *script, size_t size, bool is_new_block) {
    struct isolate *isolate = script->isolate;
    size_t used = relaxed_load(&isolate->memory) + script->excess_bytes;
    if (used / 2 + size / 2 > isolate->memory_limit || size > SIZE_MAX / 4) {
        struct fault fault;
        isolate_memory_explain_limit(isolate, SIZE_MAX, &fault);
        record_failure(script, size, is_new_block, &fault);
        return false;
    }
    if (size == script->failed_size) /* Lua has collected, and this is its second try */
        script->failed_size = 0;
    if (!script->excess_bytes)
        interrupt(script);
    script->excess_bytes += size;
    return true;
}

static inline bool is_over_limit(const struct script_state *script) {
    return script->excess_bytes | script->failed_size;
}

static inline void refund(struct script_state *script, size_t size) {
    size_t from_excess = size < script->excess_bytes ? size : script->excess_bytes;
    script->excess_bytes -= from_excess;
    isolate_memory_refund(script->isolate, size - from_excess);
}

static inline bool is_initial_string(const struct script_state *script, const void *block) {
    return (uintptr_t)block - (uintptr_t)script->initial_strings < sizeof script->initial_strings;
}

static inline void *reallocate(void *context, void *block, size_t old_size, size_t size) {
    if (size)
        return block ? realloc(block, block_cache_round_size(size)) : block_cache_alloc(size);
    if (block && !is_initial_string(context, block))
        block_cache_free(block, old_size);
    return NULL;
}

static __attribute__((noinline)) void *reallocate_slow(struct script_state *script, void *block,
                                                       size_t old_size, size_t size) {
    if (size <= old_size) {
        block = reallocate(script, block, old_size, size);
        if (block || !size)
            refund(script, old_size - size);
        return block;
    }
    size_t growth = size - old_size;
    if ((is_over_limit(script) || !isolate_memory_charge(script->isolate, growth)) &&
        !allow_excess(script, growth, !block))
        return NULL;
    void *grown = reallocate(script, block, old_size, size);
    if (!grown) {
        struct fault fault;
        (void)fault_no_memory(&fault);
        refund(script, growth);
        record_failure(script, growth, !block, &fault);
    }
    return grown;
}

/* Nearly every call makes or frees a small object, with room to spare, and needs no further call. */
static void *reallocate_within_limit(void *context, void *block, size_t old_size, size_t size) {
    struct script_state *script = context;
    struct isolate *isolate = script->isolate;
    if (!block)
        old_size = 0; /* Lua passes the object's type */
    if (is_over_limit(script))
        return reallocate_slow(script, block, old_size, size);
    if (!size) {
        isolate_memory_refund(isolate, old_size);
        return reallocate(script, block, old_size, 0);
    }
    if (block || !block_cache_has(size) || !isolate_memory_charge_reserved(isolate, size))
        return reallocate_slow(script, block, old_size, size);
    return block_cache_alloc(size);
}

/* A new state starts with some fifty tiny strings, which it keeps for life. Side by side they take a third
 * less room, and no time. */
static void *reallocate_initial(void *context, void *block, size_t old_size, size_t size) {
    struct script_state *script = context;
    size_t used = script->initial_strings_size, room = (size + sizeof(void *) - 1) & -sizeof(void *);
    if (block || old_size != LUA_TSTRING || room > sizeof script->initial_strings - used ||
        !isolate_memory_charge(script->isolate, size))
        return reallocate_within_limit(context, block, old_size, size);
    script->initial_strings_size += room;
    return script->initial_strings + used;
}

static bool charge_excess(struct script_state *script, lua_State *L) {
    if (script->failed_size)
        return false;
    if (!isolate_memory_charge(script->isolate, script->excess_bytes)) {
        lua_gc(L, LUA_GCCOLLECT);
        if (script->failed_size || !isolate_memory_charge(script->isolate, script->excess_bytes))
            return false;
    }
    script->excess_bytes = 0;
    return true;
}

static void explain_memory_error(struct script_state *script, struct fault *fault) {
    if (script->failed_size && script->allocation_failure)
        *fault = script->allocation_failure->fault;
    else if (script->excess_bytes && !script->failed_size)
        isolate_memory_explain_limit(script->isolate, script->excess_bytes, fault);
    else
        (void)fault_no_memory(fault);
}

static void report_fatal(struct script_state *script, lua_State *L, const struct fault *fault,
                         const char *suffix) {
    char text[sizeof fault->text + 64];
    snprintf(text, sizeof text, "%s: %s%s", error_name(fault->code), fault->text, suffix);
    struct traceback traceback;
    if (script->failed_size && script->allocation_failure && script->allocation_failure->traceback.size)
        traceback = script->allocation_failure->traceback;
    else
        traceback_take(&traceback, L, script->resumer);
    isolate_report_error(script->isolate, &(struct uncaught){.text = text,
                                                             .text_size = strlen(text),
                                                             .traceback = traceback.text,
                                                             .traceback_size = traceback.size,
                                                             .always_fatal = true});
}

/* Endless recursion with small frames reaches the memory limit before Lua's own limit on the stack. */
static bool is_mostly_stack(const struct script_state *script, lua_State *L) {
    size_t depth = script->isolate->memory_limit / 2 / FRAME_SIZE;
    lua_Debug frame;
    return depth < LUAI_MAXSTACK && lua_getstack(L, (int)depth, &frame);
}

void script_fail_out_of_memory(struct script_state *script, lua_State *L) {
    if (isolate_has_ended(script->isolate))
        return;
    struct fault fault;
    explain_memory_error(script, &fault);
    report_fatal(script, L, &fault, is_mostly_stack(script, L) ? " in a stack overflow" : "");
}

enum interrupt script_handle_interrupt(struct script_state *script, lua_State *L) {
    struct isolate *isolate = script->isolate;
    if (is_over_limit(script) && !isolate_has_ended(isolate) && !charge_excess(script, L))
        script_fail_out_of_memory(script, L);

    relaxed_store(&script->interrupted, false);
    enum interrupt action = isolate_check_interrupt(isolate);
    if (action == INTERRUPT_OVERRUN) {
        struct fault fault;
        isolate_explain_overrun(isolate, &fault);
        report_fatal(script, L, &fault, "");
        action = INTERRUPT_END;
    }
    if (action == INTERRUPT_END)
        interrupt(script);
    return action;
}

/* Lua takes this very string for a memory error, which skips message handlers: one that ran inside the hook
 * would have hooks off, and could loop for ever. Whoever catches it meets the hook again at once. */
void script_unwind(lua_State *L) {
    interrupt(script_of(L));
    lua_pushliteral(L, "not enough memory");
    lua_error(L);
    __builtin_unreachable();
}

static void hook(lua_State *L, lua_Debug *where) {
    (void)where;
    struct script_state *script = script_of(L);
    enum interrupt action = script_handle_interrupt(script, L);
    if (action == INTERRUPT_NONE) {
        remove_hook(L);
    } else if (script_can_yield(L)) {
        /* Lua skips the next hook in a function that a hook yielded from: let that be a needless one. */
        set_hook(L, 1);
        script->yield_reason = YIELD_SLICED;
        lua_yield(L, 0);
    } else if (action == INTERRUPT_END) {
        script_unwind(L);
    } else {
        set_hook(L, POLL_INSTRUCTIONS);
    }
}

void script_checkpoint_slow(lua_State *L) {
    struct script_state *script = script_of(L);
    if (relaxed_load(&script->running) && script_handle_interrupt(script, L) == INTERRUPT_END)
        script_unwind(L);
}

bool script_try_charge(lua_State *L, size_t size) {
    if (isolate_memory_charge(script_isolate(L), size))
        return true;
    lua_gc(L, LUA_GCCOLLECT);
    return isolate_memory_charge(script_isolate(L), size);
}

void script_charge(lua_State *L, size_t size) {
    if (script_try_charge(L, size))
        return;
    struct fault fault;
    isolate_memory_explain_limit(script_isolate(L), size, &fault);
    record_failure(script_of(L), size, true, &fault);
    script_checkpoint_slow(L);
    script_unwind(L);
}

int script_open(struct script_state *script, lua_CFunction set_up, void *argument, struct fault *fault) {
    lua_State *L = script->main = lua_newstate(reallocate_initial, script);
    int status = LUA_ERRMEM;
    if (L) {
        lua_setallocf(L, reallocate_within_limit, script);
        *coroutine_extra_space(L) = (char *)script;
        lua_pushcfunction(L, set_up);
        lua_pushlightuserdata(L, argument);
        status = lua_pcall(L, 1, LUA_MULTRET, 0);
    }
    if (status == LUA_ERRMEM || !charge_excess(script, L)) {
        explain_memory_error(script, fault);
        return ISO_E_LIMIT;
    }
    if (status != LUA_OK)
        return fault_set(fault, ISO_E_FAILED, "the Lua state could not be set up");
    remove_hook(L); /* new coroutines inherit this */
    return 0;
}

void script_close(struct script_state *script) {
    free(script->allocation_failure);
    if (!script->main)
        return;
    /* Core refunds the whole heap at once. */
    lua_setallocf(script->main, reallocate, script);
    lua_close(script->main);
}

int continue_return_nothing(__attribute__((unused)) lua_State *L, CONTINUATION_ARGS) {
    return 0;
}

int continue_return_all(lua_State *L, CONTINUATION_ARGS) {
    return lua_gettop(L);
}
