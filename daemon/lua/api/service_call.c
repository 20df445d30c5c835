/* iso.service, which calls the daemon's own methods for a script that has the grant. */
#include "daemon/lua/api/functions.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/event/event.h"
#include "daemon/service/methods/methods.h"

static int finish(lua_State *L, CONTINUATION_ARGS) {
    return event_return_result(L, "iso.service");
}

static int push_result(lua_State *L) {
    const struct buffer *result = lua_touserdata(L, 1);
    codec_decode(L, result->size ? value_of_buffer(result) : VALUE_NIL);
    return 1;
}

/* Pushes the result, unless it sets `*pending`. It never raises, since that would leak the buffers. */
static int invoke(lua_State *L, const char *method, size_t size, struct value params,
                  struct request **pending, struct fault *fault) {
    struct actor *caller = script_actor(L);
    scoped_buffer request = {0};
    scoped_buffer result = {0};
    write_str(&request, method, size);
    buffer_append(&request, params.data, params.size);
    if (request.failed)
        return fault_no_memory(fault);
    struct invocation invocation = {
        .service = caller->broker->service, .caller = caller, .out = &result, .fault = fault};
    struct reader reader = reader_of(request.data, request.size);
    int error = service_invoke(&invocation, NULL, &reader);
    if (error || (*pending = invocation.pending))
        return error;
    lua_pushcfunction(L, push_result);
    lua_pushlightuserdata(L, &result);
    return result.failed || lua_pcall(L, 1, 1, 0) != LUA_OK ? fault_no_memory(fault) : 0;
}

int service_call(lua_State *L) {
    size_t size;
    const char *method = expect_string(L, 1, "iso.service", "argument 1 (method)", &size);
    event_check_can_suspend(L, "iso.service");
    struct value params = codec_encode_flat(L, 2, "iso.service: the params");
    struct request *pending = NULL;
    struct fault fault;
    int error = invoke(L, method, size, params, &pending, &fault);
    script_unwind_if_ended(L); /* the method may have killed this isolate */
    if (error)
        raise_fault(L, "iso.service", &fault);
    return pending ? event_await(L, pending, finish) : 1;
}
