#include "daemon/lua/codec/socket_value.h"

struct socket_value *socket_value_of(const struct object *object) {
    for (int kind = SOCKET_LISTENER; object && kind <= SOCKET_DATAGRAM; kind++)
        if (object->class == &socket_classes[kind])
            return container_of(object, struct socket_value, interned.object);
    return NULL;
}

struct socket_value *socket_value_new(lua_State *L, enum socket_kind kind) {
    return object_new(L, &socket_classes[kind], sizeof(struct socket_value), 0);
}

void socket_value_charge(lua_State *L) {
    struct socket_set *set = script_isolate(L)->sockets;
    size_t owed = set ? socket_set_reconcile(set) : 0;
    if (owed) {
        script_charge(L, owed);
        set->charged += owed;
    }
}

void socket_value_receive(lua_State *L, struct attachment *attachment) {
    struct socket_handle *sent = container_of(attachment, struct socket_handle, attachment);
    struct socket_handle *handle = driver_of(L)->claim(script_isolate(L), sent);
    if (!handle) {
        socket_value_new(L, sent->kind);
        return;
    }
    struct socket_value *value =
        object_intern(L, &socket_classes[sent->kind], (uintptr_t)handle, sizeof *value, 0);
    if (!value->handle) {
        attachment_retain(&handle->attachment);
        value->handle = handle;
    }
    socket_value_charge(L);
}

struct socket_info socket_value_describe(const struct socket_value *value) {
    struct socket_info facts = {0};
    if (value->handle)
        socket_driver_of(value->handle->owner->isolate)->describe(value->handle, &facts);
    return facts;
}
