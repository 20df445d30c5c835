#include "daemon/lua/api/grants_option.h"

#include "daemon/isolate/endpoint.h"
#include "daemon/lua/codec/arguments.h"
#include "daemon/lua/io/fs_path.h"
#include "daemon/lua/vm/group.h"
#include "daemon/lua/vm/script.h"

#include <stdlib.h>

static void release_grants(lua_State *L, void *grants) {
    (void)L;
    grants_release(grants);
}

static int deny(const char *kind, const char *value, struct fault *fault) {
    return fault_set(fault, ISO_E_DENIED, "a child cannot be granted %s%s%.300s, which this isolate lacks",
                     kind, *value ? "=" : "", value);
}

static int check_addresses(const char *kind, const struct text_list *wanted, const struct text_list *held,
                           struct fault *fault) {
    for (size_t index = 0; index < wanted->count; index++) {
        size_t outer = 0;
        while (outer < held->count && !net_grant_is_within(wanted->items[index], held->items[outer]))
            outer++;
        if (outer == held->count)
            return deny(kind, wanted->items[index], fault);
    }
    return 0;
}

/* Resolves the folder now, so that no symbolic link, now or later, leads outside the parent's grants. */
static int pin_folder(char **folder, const char *script, const struct grants *held, struct fault *fault) {
    char path[PATH_MAX];
    struct resolved_path resolved;
    int error = fs_path_make_absolute(path, script, held, *folder, fault);
    if (!error)
        error = fs_path_resolve(&resolved, held, path, FOLLOW_LAST_LINK, fault);
    if (error)
        return error == ISO_E_DENIED ? deny("files", path, fault) : error;
    free(*folder);
    *folder = strdup(resolved.size ? resolved.path : "/");
    return *folder ? 0 : fault_no_memory(fault);
}

static int narrow(struct grants *wanted, const char *script, const struct grants *held, struct fault *fault) {
    if (wanted->admin && !held->admin)
        return deny("admin", "", fault);
    if (wanted->inspect && !held->inspect && !held->admin)
        return deny("inspect", "", fault);
    if (wanted->store && !held->admin)
        return fault_set(
            fault, ISO_E_DENIED,
            "a child cannot be granted store=%s: one isolate holds a store at a time, and granting "
            "another store needs the grant admin",
            wanted->store);
    int error = check_addresses("listen", &wanted->listen, &held->listen, fault);
    if (!error)
        error = check_addresses("connect", &wanted->connect, &held->connect, fault);
    for (size_t index = 0; !error && index < wanted->files.count; index++)
        error = pin_folder(&wanted->files.items[index], script, held, fault);
    wanted->files_are_resolved = true;
    if (!error && wanted->files.count && !grants_copy_moves(wanted, held))
        error = fault_no_memory(fault);
    return error;
}

struct grants *grants_option_expect(lua_State *L, const char *function) {
    static const struct grants none;
    int option = lua_gettop(L);
    expect_table(L, option, function, "option 'grants'");
    struct gc_guard *guard = gc_guard_push(L, release_grants);
    struct value value = codec_encode_flat(L, option, lua_pushfstring(L, "%s: option 'grants'", function));
    struct isolate *parent = script_isolate(L);
    struct grants *wanted = NULL;
    struct fault fault;
    if (grants_read(value.data, value.size, &wanted, &fault) ||
        narrow(wanted, group_path(script_of(L)->group), parent->grants ? parent->grants : &none, &fault) ||
        grants_charge(wanted, parent->actor.account, &fault)) {
        grants_release(wanted);
        raise_fault(L, function, &fault);
    }
    guard->resource = wanted;
    /* The collector sees only the small guard, so tell it the real size, or long lists would pile up. */
    if (wanted->charge >= 1024)
        lua_gc(L, LUA_GCSTEP, (int)(wanted->charge / 1024));
    lua_settop(L, option + 1);
    lua_remove(L, option);
    return wanted;
}
