#include "daemon/lua/vm/group.h"

#include "daemon/lua/vm/source.h"

#include <lauxlib.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

/* Once in the group's list, a module is never changed or removed, so its code is read without the lock. */
struct compiled_module {
    struct compiled_module *next;
    struct buffer code;
    char stem[];
};

struct file_name {
    struct file_name *next;
    char text[];
};

enum { MAX_FILE_NAMES = 256 };

struct script_group {
    atomic_uint references;
    struct broker *broker;
    struct lock lock; /* guards both lists */
    struct compiled_module *modules;
    struct file_name *file_names;
    struct buffer source; /* until the first isolate has compiled it */
    bool has_source;
    char path[];
};

static size_t group_cost(const struct script_group *group) {
    return sizeof *group + strlen(group->path) + 1;
}

static size_t module_cost(const struct compiled_module *module) {
    return sizeof *module + strlen(module->stem) + 1 + module->code.capacity;
}

static void module_free(struct compiled_module *module) {
    buffer_deinit(&module->code);
    free(module);
}

int group_new(struct broker *broker, const char *path, const void *source, size_t source_size,
              struct script_group **out, struct fault *fault) {
    size_t path_size = strlen(path) + 1;
    if (path[0] != '/' || path_size > PATH_MAX)
        return fault_set(fault, ISO_E_INVALID, "a script's path must be absolute and under %d bytes, not %s",
                         PATH_MAX, path);
    if (source && source_size > SOURCE_SIZE_LIMIT)
        return source_refuse_size(path, fault);
    if (!account_has_room(&broker->account, sizeof(struct script_group) + path_size + source_size))
        return account_refuse(&broker->account, fault);
    struct script_group *group = malloc(sizeof *group + path_size);
    if (!group)
        return fault_no_memory(fault);
    *group = (struct script_group){.references = 1, .broker = broker, .has_source = source != NULL};
    lock_init(&group->lock, LOCK_LEAF);
    memcpy(group->path, path, path_size);
    if (source)
        buffer_append(&group->source, source, source_size);
    if (group->source.failed) {
        free(group);
        return fault_no_memory(fault);
    }
    account_charge(&group->broker->account, group_cost(group) + group->source.capacity);
    *out = group;
    return 0;
}

struct script_group *group_retain(struct script_group *group) {
    relaxed_add(&group->references, 1);
    return group;
}

void group_release(struct script_group *group) {
    if (!group || !reference_drop(&group->references))
        return;
    size_t cost = group_cost(group) + group->source.capacity;
    for (struct compiled_module *module = group->modules, *next; module; module = next) {
        next = module->next;
        cost += module_cost(module);
        module_free(module);
    }
    for (struct file_name *name = group->file_names, *next; name; name = next) {
        next = name->next;
        cost += sizeof *name + strlen(name->text);
        free(name);
    }
    account_refund(&group->broker->account, cost);
    buffer_deinit(&group->source);
    free(group);
}

const char *group_intern_file_name(struct script_group *group, const char *file) {
    if (strcmp(file, group->path) == 0)
        return group->path;
    lock_scope(&group->lock);
    size_t count = 0, size = strlen(file);
    for (const struct file_name *name = group->file_names; name; name = name->next, count++)
        if (strcmp(name->text, file) == 0)
            return name->text;
    struct file_name *name =
        count < MAX_FILE_NAMES && size < PATH_MAX ? malloc(sizeof *name + size + 1) : NULL;
    if (!name)
        return NULL;
    name->next = group->file_names;
    group->file_names = name;
    account_charge(&group->broker->account, sizeof *name + size);
    return memcpy(name->text, file, size + 1);
}

const char *group_path(const struct script_group *group) {
    return group->path;
}

static int compile_path(lua_State *L, const char *path, struct fault *fault) {
    scoped_buffer text = {0};
    int result = source_read(path, &text, fault);
    return result < 0 ? result : source_compile_file(L, &text, path, 0, fault);
}

/* The script's bytecode is not cached, because a spawned function carries its own. */
int group_load_script(struct script_group *group, lua_State *L, struct fault *fault) {
    if (!group->has_source)
        return compile_path(L, group->path, fault);
    int result = source_compile_file(L, &group->source, group->path, 0, fault);
    account_refund(&group->broker->account, group->source.capacity);
    buffer_deinit(&group->source);
    return result;
}

int group_resolve(const struct script_group *group, const char *path, char *resolved, struct fault *fault) {
    return source_find(group->broker, group->path, (const char *[]){path, NULL}, resolved, fault);
}

static struct compiled_module *find_locked(struct script_group *group, const char *stem) {
    assert(lock_is_held(&group->lock));
    struct compiled_module *module = group->modules;
    while (module && strcmp(module->stem, stem) != 0)
        module = module->next;
    return module;
}

static struct compiled_module *find(struct script_group *group, const char *stem) {
    lock_scope(&group->lock);
    return find_locked(group, stem);
}

/* Takes ownership of `module`. If two isolates compile a file at once, both run the code of the first. */
static struct compiled_module *publish(struct script_group *group, struct compiled_module *module) {
    lock_acquire(&group->lock);
    struct compiled_module *earlier = find_locked(group, module->stem);
    if (!earlier) {
        module->next = group->modules;
        group->modules = module;
    }
    lock_release(&group->lock);
    if (earlier) {
        module_free(module);
        return earlier;
    }
    account_charge(&group->broker->account, module_cost(module));
    return module;
}

static int compile_module(struct script_group *group, lua_State *L, const char *stem,
                          struct compiled_module **out, struct fault *fault) {
    char file[PATH_MAX], init[PATH_MAX], path[PATH_MAX];
    snprintf(file, sizeof file, "%s.lua", stem);
    snprintf(init, sizeof init, "%s/init.lua", stem);
    int result = source_find(group->broker, group->path, (const char *[]){file, init, NULL}, path, fault);
    if (result < 0 || (result = compile_path(L, path, fault)) < 0)
        return result;
    size_t stem_size = strlen(stem) + 1;
    struct compiled_module *module = calloc(1, sizeof *module + stem_size);
    if (module) {
        memcpy(module->stem, stem, stem_size);
        source_dump(L, &module->code);
    }
    lua_pop(L, 1);
    if (!module)
        return fault_no_memory(fault);
    if (module->code.failed || !account_has_room(&group->broker->account, module_cost(module))) {
        result =
            module->code.failed ? fault_no_memory(fault) : account_refuse(&group->broker->account, fault);
        module_free(module);
        return result;
    }
    *out = publish(group, module);
    return 0;
}

int group_load_module(struct script_group *group, lua_State *L, const char *stem, struct fault *fault) {
    struct compiled_module *module = find(group, stem);
    int result = module ? 0 : compile_module(group, L, stem, &module, fault);
    if (result < 0)
        return result;
    if (luaL_loadbufferx(L, (const char *)module->code.data, module->code.size, "=", "b") == LUA_OK)
        return 0;
    lua_pop(L, 1);
    return fault_no_memory(fault);
}
