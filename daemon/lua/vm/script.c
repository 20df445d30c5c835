/* Keeps a script within its limits. A Lua hook would halve the script's speed, so normally none is set. To
 * interrupt the script, the allocator or a signal handler (at the end of a time slice) sets
 * a count hook on the running coroutine.
 *
 * An allocation past the memory limit succeeds, up to twice the limit. Before the next instruction the hook
 * collects garbage, and ends the isolate if it is still over. Failing the allocation would not do: `pcall`
 * catches that error, its traceback is lost, and Lua's string buffers fail without collecting first. */
#include "daemon/lua/vm/script.h"
#include "daemon/base/block_cache.h"
#include "daemon/isolate/end.h"
#include "daemon/isolate/memory.h"
#include "daemon/lua/vm/traceback.h"

#include <stdlib.h>

/* The instructions between calls of the hook, while it waits for a point where the script can yield. */
enum { POLL_INSTRUCTIONS = 1000 };

/* Lua can miss a hook that a signal handler sets, so every eighth signal sets it again. lua_sethook walks the
 * whole stack, so doing that at every signal would leave a deeply recursive script no time to run. */
enum { SIGNALS_PER_REPEAT = 8 };

enum { FRAME_SIZE = 128 }; /* a rough size in bytes of one Lua call frame, with its slots */

static void hook(lua_State *L, lua_Debug *where);

static void set_hook(lua_State *L, int count) {
    if (lua_gethookcount(L) != count)
        lua_sethook(L, hook, LUA_MASKCOUNT, count);
}

static void remove_hook(lua_State *L) {
#if defined(__SANITIZE_THREAD__) || defined(HAS_THREAD_SANITIZER)
    /* ThreadSanitizer delays a signal until instrumented code runs, and a loop in liblua runs none. */
    set_hook(L, POLL_INSTRUCTIONS);
#else
    lua_sethook(L, NULL, 0, 0);
#endif
}

/* Makes the running coroutine call script_handle_interrupt before its next instruction. */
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

/* Lua runs no message handler for a memory error, so the allocator records the traceback itself. */
struct allocation_failure {
    struct fault fault;
    struct traceback traceback;
};

/* It takes no traceback during a resize, since the block may be the stack that the traceback would read. */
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
    if (size == script->failed_size) /* Lua has collected garbage, and is retrying the failed allocation */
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

/* The allocator. Its fast path is for a small object that is made or freed well within the limit. */
static void *reallocate_within_limit(void *context, void *block, size_t old_size, size_t size) {
    struct script_state *script = context;
    struct isolate *isolate = script->isolate;
    if (!block)
        old_size = 0; /* for a new block, Lua passes the object's type here */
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

/* The allocator during lua_newstate, which makes about fifty tiny strings that are never freed. Packed into
 * `initial_strings`, they take a third less memory and no calls of malloc. */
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
    isolate_report_error(script->isolate, &(struct uncaught_error){.text = text,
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

/* Lua treats this exact string as a memory error, and skips message handlers. One that ran inside the hook
 * would have hooks off, and could loop for ever. If `pcall` catches the error, the hook fires again. */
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
        /* After a yield from a hook, Lua skips that function's next hook. A count of 1 makes it harmless.
         * An isolate that has ended yields here too, and is never resumed. */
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
    if (script->survives_limit && is_over_limit(script) && !charge_excess(script, L))
        script_unwind(L);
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

static bool has_room_for(struct script_state *script, lua_State *L, size_t size) {
    const struct isolate *isolate = script->isolate;
    if (is_over_limit(script) && !charge_excess(script, L))
        return false;
    if (isolate->memory_limit - relaxed_load(&isolate->memory) < size)
        lua_gc(L, LUA_GCCOLLECT);
    return isolate->memory_limit - relaxed_load(&isolate->memory) >= size;
}

int script_call_within_limit(lua_State *L, lua_CFunction function, void *argument, size_t spare) {
    struct script_state *script = script_of(L);
    script_checkpoint(L);
    int top = lua_gettop(L);
    lua_pushcfunction(L, function);
    lua_pushlightuserdata(L, argument);
    script->survives_limit = true;
    int status = lua_pcall(L, 1, LUA_MULTRET, 0);
    script->survives_limit = false;
    script_unwind_if_ended(L);
    if (status == LUA_OK && has_room_for(script, L, spare))
        return lua_gettop(L) - top;
    lua_settop(L, top);
    script->failed_size = 0;
    lua_gc(L, LUA_GCCOLLECT);
    script_checkpoint(L);
    return -1;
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
    remove_hook(L); /* new coroutines inherit the main thread's hook */
    return 0;
}

void script_close(struct script_state *script) {
    free(script->allocation_failure);
    if (!script->main)
        return;
    /* The isolate layer refunds the whole heap at once, so these frees need no accounting. */
    lua_setallocf(script->main, reallocate, script);
    lua_close(script->main);
}

int continue_return_nothing(__attribute__((unused)) lua_State *L, CONTINUATION_ARGS) {
    return 0;
}

int continue_return_all(lua_State *L, CONTINUATION_ARGS) {
    return lua_gettop(L);
}
