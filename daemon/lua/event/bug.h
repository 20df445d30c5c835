/* Tells the errors that Lua itself raises, such as indexing nil, from those that a script raises with `error`
 * or `assert`. The first kind is a bug, and the second is usually a refusal. Both are plain strings, so only
 * the function that raised one shows which it is. A future, a wrapped coroutine or iso.run raises an error
 * again somewhere else, so the verdict on the latest error is remembered. */
#pragma once

#include <lua.h>
#include <stdbool.h>

/* Whether the error at `index`, which the function at `level` of the stack has raised, is a bug. This
 * remembers the verdict. */
bool bug_classify(lua_State *L, int index, int level);

/* Sets the verdict on the error at `index`, which is about to be raised again. */
void bug_remember(lua_State *L, int index, bool is_bug);
