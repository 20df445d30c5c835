/* A module is loaded from a private copy in a memfd. Given the path itself, dlopen would return the old code
 * for as long as any isolate runs it, and overwriting the file would change the code of running isolates.
 *
 * The copy's name in /proc leads nowhere once the daemon has died, so a debugger would find no symbols for a
 * core. That is why the library's entry in the dynamic linker's list is renamed while it is loaded. */
#include "daemon/native/module.h"

#include "daemon/host/path.h"
#include "daemon/host/sandbox.h"
#include "proto/size.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#if UINTPTR_MAX > UINT32_MAX
typedef Elf64_Ehdr elf_header;
typedef Elf64_Phdr elf_segment;
#else
typedef Elf32_Ehdr elf_header;
typedef Elf32_Phdr elf_segment;
#endif

struct native_module {
    atomic_uint references;
    struct account *account;
    int copy;             /* the memfd, or -1; it stays open while loaded, so that `copy_name` stays unique */
    size_t size;          /* of the copy, and charged to the account */
    char copy_name[48];   /* /proc/PID/fd/N */
    struct stat original; /* the file, when it was copied */
    void *library;
    struct link_map *libraries;  /* the head of the dynamic linker's list */
    struct link_map *link_entry; /* the library's entry in that list, while it has `path` as its name */
    char *linker_name;           /* the name that the entry had, which dlclose frees */
    char path[];
};

struct native_module *module_new(struct account *account, const char *path) {
    size_t path_size = strlen(path) + 1;
    struct native_module *module = malloc(sizeof *module + path_size);
    if (!module)
        return NULL;
    *module = (struct native_module){.references = 1, .account = account_retain(account), .copy = -1};
    memcpy(module->path, path, path_size);
    return module;
}

const char *module_path(const struct native_module *module) {
    return module->path;
}

static int refuse(const char *path, int code, const char *reason, struct fault *fault) {
    return fault_set(fault, code, "cannot load the module %.300s: %s", path, reason);
}

static int refuse_for_errno(const char *path, struct fault *fault) {
    bool is_exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOSPC;
    int code = errno == ENOENT   ? ISO_E_NOT_FOUND
               : errno == EACCES ? ISO_E_DENIED
               : is_exhausted    ? ISO_E_LIMIT
                                 : ISO_E_INVALID;
    return fault_set(fault, code, "cannot load the module %.300s: %m%s", path,
                     sandbox_advise_on_code(path, errno).text);
}

/* dlopen maps the segments that the headers list, and dies of SIGBUS if the file is shorter than that. */
static bool is_complete(int file, const elf_header *header, size_t size) {
    elf_segment segment;
    if (header->e_phentsize != sizeof segment)
        return true; /* it is for another architecture, and dlopen will say so */
    for (size_t index = 0; index < header->e_phnum; index++) {
        off_t place = (off_t)(header->e_phoff + index * sizeof segment);
        if (pread(file, &segment, sizeof segment, place) != sizeof segment || segment.p_filesz > size ||
            segment.p_offset > size - segment.p_filesz)
            return false;
    }
    return true;
}

static int check_file(const char *path, int file, size_t *size, struct fault *fault) {
    struct stat status;
    elf_header header;
    if (fstat(file, &status) || !S_ISREG(status.st_mode))
        return refuse(path, ISO_E_INVALID, "it is not a regular file", fault);
    if (pread(file, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return refuse(path, ISO_E_INVALID, "it is not a shared library; build it with cc -shared -fPIC",
                      fault);
    *size = size_saturate((uint64_t)status.st_size);
    return is_complete(file, &header, *size)
               ? 0
               : refuse(path, ISO_E_INVALID, "the file is cut short; is it still being written?", fault);
}

/* Returns a descriptor, or a negative error code. */
static int open_checked(const char *path, size_t *size, struct fault *fault) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); /* it may be a FIFO */
    if (file < 0)
        return refuse_for_errno(path, fault);
    int error = check_file(path, file, size, fault);
    if (error)
        close(file);
    return error ? error : file;
}

int module_check(const char *path, uint64_t deadline, struct fault *fault) {
    (void)deadline; /* it reads only the headers */
    int file = open_checked(path, &(size_t){0}, fault);
    if (file < 0)
        return file;
    close(file);
    return 0;
}

static int copy_from(struct native_module *module, int file, size_t size, struct fault *fault) {
    if (!account_has_room(module->account, size))
        return account_refuse(module->account, fault);
    char label[64];
    snprintf(label, sizeof label, "%s", path_file_name(module->path));
    if ((module->copy = memfd_create(label, MFD_CLOEXEC)) < 0)
        return refuse_for_errno(module->path, fault);
    ssize_t copied;
    while ((copied = sendfile(module->copy, file, NULL, size - module->size)) > 0) {
        module->size += (size_t)copied;
        account_charge(module->account, (size_t)copied);
    }
    /* The copy is checked too, since the file may have changed meanwhile. */
    return copied < 0 ? refuse_for_errno(module->path, fault)
                      : check_file(module->path, module->copy, &size, fault);
}

static int make_copy(struct native_module *module, struct fault *fault) {
    size_t size = 0;
    int file = open_checked(module->path, &size, fault);
    if (file < 0)
        return file;
    int error = fstat(file, &module->original) ? refuse_for_errno(module->path, fault)
                                               : copy_from(module, file, size, fault);
    close(file);
    return error;
}

bool module_file_has_changed(const struct native_module *module) {
    const struct stat *before = &module->original;
    struct stat now;
    return stat(module->path, &now) || now.st_dev != before->st_dev || now.st_ino != before->st_ino ||
           now.st_size != before->st_size || now.st_mtim.tv_sec != before->st_mtim.tv_sec ||
           now.st_mtim.tv_nsec != before->st_mtim.tv_nsec;
}

static struct link_map *link_entry_of(void *library) {
    struct link_map *entry;
    return library && dlinfo(library, RTLD_DI_LINKMAP, &entry) == 0 ? entry : NULL;
}

static struct link_map *first_link_entry(void) {
    void *program = dlopen(NULL, RTLD_NOW);
    struct link_map *entry = link_entry_of(program);
    if (program)
        dlclose(program);
    return entry;
}

static void rename_link_entry(struct native_module *module, struct link_map *entry) {
    module->link_entry = entry;
    module->linker_name = entry->l_name;
    entry->l_name = module->path;
}

/* A constructor or a destructor runs under the dynamic linker's lock, so the list does not change here. */
void module_show_path_to_debuggers(struct native_module *module) {
    for (struct link_map *entry = module->libraries; !module->link_entry && entry; entry = entry->l_next)
        if (entry->l_name && strcmp(entry->l_name, module->copy_name) == 0)
            rename_link_entry(module, entry);
}

static int open_library(struct native_module *module, struct fault *fault) {
    /* The path has the pid, because a debugger that opened /proc/self would get its own descriptors. */
    char process[16] = "";
    if (readlink("/proc/self", process, sizeof process - 1) < 0)
        return refuse(module->path, ISO_E_INVALID, "modules need /proc, which is not mounted", fault);
    snprintf(module->copy_name, sizeof module->copy_name, "/proc/%s/fd/%d", process, module->copy);
    module->libraries = first_link_entry();
    if ((module->library = dlopen(module->copy_name, RTLD_NOW | RTLD_LOCAL))) {
        struct link_map *entry = link_entry_of(module->library);
        if (entry)
            rename_link_entry(module, entry);
        return 0;
    }
    const char *cause = dlerror();
    size_t name_size = strlen(module->copy_name);
    if (strncmp(cause, module->copy_name, name_size) == 0 && cause[name_size] == ':')
        cause += name_size + strlen(": ");
    char reason[320];
    snprintf(reason, sizeof reason, "%.250s%s", cause,
             strstr(cause, "undefined symbol: isom_") ? "; is it built for a newer isoport?" : "");
    return refuse(module->path, ISO_E_INVALID, reason, fault);
}

static int find_entry(const struct native_module *module, isom_handler **entry, struct fault *fault) {
    const isom_module *declared = dlsym(module->library, "isoport_module");
    if (!declared)
        return refuse(module->path, ISO_E_INVALID,
                      "it has no symbol isoport_module; define it with ISOM_MODULE", fault);
    if (declared->version < 1 || declared->version > ISOM_VERSION) {
        char reason[160];
        snprintf(reason, sizeof reason,
                 "it is built for version %u of the module interface, and this daemon has version %d; "
                 "rebuild it with this daemon's isoport-module.h",
                 declared->version, ISOM_VERSION);
        return refuse(module->path, ISO_E_INVALID, reason, fault);
    }
    *entry = declared->entry;
    return *entry ? 0 : refuse(module->path, ISO_E_INVALID, "the entry in its ISOM_MODULE is NULL", fault);
}

int module_load(struct native_module *module, isom_handler **entry, struct fault *fault) {
    int error = make_copy(module, fault);
    if (!error)
        error = open_library(module, fault);
    return error ? error : find_entry(module, entry, fault);
}

struct native_module *module_retain(struct native_module *module) {
    relaxed_add(&module->references, 1);
    return module;
}

/* Returns false if the library stays loaded, as is common with C++. */
static bool unload(struct native_module *module) {
    if (module->link_entry)
        module->link_entry->l_name = module->linker_name;
    module->link_entry = NULL;
    dlclose(module->library);
    void *remains = dlopen(module->copy_name, RTLD_NOW | RTLD_NOLOAD);
    if (remains)
        dlclose(remains);
    return !remains;
}

void module_release(struct native_module *module) {
    if (!reference_drop(&module->references))
        return;
    if (module->copy >= 0 && (!module->library || unload(module)))
        close(module->copy);
    account_refund(module->account, module->size);
    account_release(module->account);
    free(module);
}
