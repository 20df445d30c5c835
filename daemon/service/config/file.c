#include "daemon/service/config/file.h"

#include "daemon/host/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_SIZE = 4096 };

int config_fail_to_read(const char *path, struct fault *fault) {
    int code = errno == ENOENT ? ISO_E_NOT_FOUND : errno == EACCES ? ISO_E_DENIED : ISO_E_INVALID;
    return fault_set(fault, code, "cannot read %s: %m%s", path, sandbox_advise_on_code(path, errno).text);
}

int config_open_regular(const char *path, struct fault *fault) {
    struct stat status;
    if (stat(path, &status) < 0)
        return config_fail_to_read(path, fault);
    if (!S_ISREG(status.st_mode))
        return fault_set(fault, ISO_E_INVALID, "%s is %snot a regular file", path,
                         S_ISDIR(status.st_mode) ? "a folder, " : "");
    /* O_NONBLOCK is in case the file was replaced after the stat. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    return descriptor < 0 ? config_fail_to_read(path, fault) : descriptor;
}

static int read_text(struct config_file *file, int descriptor, struct fault *fault) {
    struct buffer *text = &file->text;
    while (text->size <= CONFIG_FILE_LIMIT) {
        if (!buffer_reserve(text, READ_SIZE))
            return fault_no_memory(fault);
        ssize_t size = read(descriptor, text->data + text->size, text->capacity - text->size);
        if (size == 0) {
            text->data[text->size] = '\0';
            return 0;
        }
        if (size > 0)
            text->size += (size_t)size;
        else if (errno != EINTR)
            return config_fail_to_read(file->path, fault);
    }
    return fault_set(fault, ISO_E_TOO_LARGE,
                     "%s is larger than the %d MiB that a configuration file may be; split it into conf.d",
                     file->path, CONFIG_FILE_LIMIT >> 20);
}

static bool is_blank(const char *text, const char *end) {
    text += strncmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return text + strspn(text, " \t\r\n") == end;
}

static int parse(struct config_file *file, struct fault *fault) {
    const char *text = (const char *)file->text.data;
    if (is_blank(text, text + file->text.size))
        return fault_set(fault, ISO_E_INVALID, "%s is empty; write {} to set nothing", file->path);
    struct fault cause;
    int error = json_list_spans(&file->spans, text, file->text.size, &cause);
    if (error)
        return fault_set(fault, error, "%s: %s", file->path, cause.text);
    const struct json_span *whole = (const struct json_span *)file->spans.data;
    file->tree = cJSON_ParseWithLength(whole->text, whole->size);
    if (!file->tree)
        return fault_set(fault, ISO_E_LIMIT, "%s: out of memory, or a number is too long for cJSON",
                         file->path);
    return 0;
}

int config_file_read(struct config_file *file, const char *path, struct fault *fault) {
    *file = (struct config_file){.path = path};
    int descriptor = config_open_regular(path, fault);
    if (descriptor < 0)
        return descriptor;
    int error = read_text(file, descriptor, fault);
    close(descriptor);
    return error ? error : parse(file, fault);
}

void config_file_deinit(struct config_file *file) {
    cJSON_Delete(file->tree);
    buffer_deinit(&file->spans);
    buffer_deinit(&file->text);
}
