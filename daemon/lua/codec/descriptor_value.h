/* A file descriptor as a Lua value, which a script can pass on or close. */
#pragma once

#include "daemon/lua/vm/object.h"
#include "daemon/lua/vm/script.h"

extern const struct object_class descriptor_class;

/* Pushes a value that has a reference of its own to the adopted descriptor. */
void descriptor_value_push(lua_State *L, int descriptor);

/* The descriptor of an object of descriptor_class, or -1 if that is closed. */
int descriptor_value_number(const struct object *object);

/* Call this when no event can run, if the script has `unswept_descriptors`. It may collect garbage. */
void descriptor_values_sweep(struct script_state *script);
