/* The configuration. An input is the main file; what follows a line of dashes is a file in conf.d. Loading
 * opens no path that a file names. */
#include "daemon/actor/name.h"
#include "daemon/service/config/cluster.h"
#include "daemon/service/config/queues.h"
#include "proto/validate.h"
#include "tests/fuzz/fuzz.h"

#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#define DIVIDER "\n---\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The system's own look-ups might ask a server. Here only "guest" and "staff" exist. */
int __wrap_getpwnam_r(const char *name, struct passwd *user, char *room, size_t size, struct passwd **found) {
    (void)room, (void)size;
    *user = (struct passwd){.pw_uid = 4711};
    *found = strcmp(name, "guest") == 0 ? user : NULL;
    return 0;
}

int __wrap_getgrnam_r(const char *name, struct group *group, char *room, size_t size, struct group **found) {
    (void)room, (void)size;
    *group = (struct group){.gr_gid = 4711};
    *found = strcmp(name, "staff") == 0 ? group : NULL;
    return 0;
}

static void require_name(const char *name) {
    require(name_check(name, strlen(name), &(struct fault){0}) == 0);
}

static void require_absolute(const struct text_list *paths) {
    for (size_t index = 0; index < paths->count; index++)
        require(*paths->items[index] == '/');
}

static size_t count_providers(const struct config *config, const char *name) {
    size_t count = 0;
    for (size_t entry = 0; entry < config->entry_count; entry++)
        for (size_t index = 0; index < config->entries[entry].provides.count; index++)
            count += strcmp(config->entries[entry].provides.items[index], name) == 0;
    return count;
}

static void require_sound_entry(const struct config *config, const struct config_entry *entry) {
    require_name(entry->name);
    if (entry->kind == CONFIG_ISOLATE)
        require(*entry->path == '/');
    if (entry->kind == CONFIG_COMMAND)
        require(*entry->path && *entry->folder == '/' && !entry->command.items[entry->command.count]);
    require(entry->instances >= 1 && entry->instances <= 10000);
    require(!entry->message.size ||
            validate_message(entry->message.data, entry->message.size, &(struct fault){0}) == 0);
    for (size_t index = 0; index < entry->provides.count; index++) {
        require_name(entry->provides.items[index]);
        require(count_providers(config, entry->provides.items[index]) == 1);
    }
    if (entry->grants)
        require_absolute(&entry->grants->files);
}

/* Each name or pattern is valid, and comes after the one before it. */
static void require_sound_capture(const char *list) {
    char previous[NAME_LIMIT + 1] = "", pattern[NAME_LIMIT + 1];
    for (size_t size; (size = strcspn(list, " ")); list += size + (list[size] == ' ')) {
        require(name_check_pattern(list, size, &(struct fault){0}) == 0);
        snprintf(pattern, sizeof pattern, "%.*s", (int)size, list);
        require(strcmp(previous, pattern) < 0);
        memcpy(previous, pattern, sizeof previous);
    }
    require(!*list);
}

static void require_sound_queue(const struct config *config, const struct queue_spec *queue) {
    const struct queue_settings *settings = &queue->settings;
    require_name(queue->name);
    require_sound_capture(queue->capture);
    require(config_find_queue(config, queue->name) == queue);
    require(settings->attempts <= MOST_ATTEMPTS && settings->max_size >= 1 &&
            settings->max_size <= INT64_MAX);
    require(settings->backoff_ms <= LONGEST_QUEUE_TIME_MS && settings->timeout_ms <= LONGEST_QUEUE_TIME_MS &&
            settings->keep_ms <= LONGEST_QUEUE_TIME_MS);
}

static void require_sound(const struct config *config) {
    for (size_t index = 0; index < LIMIT_COUNT; index++)
        require(config->limits.all[index] >= limit_quantities[index].least &&
                config->limits.all[index] <= limit_quantities[index].most);
    require(config->max_workers <= MOST_WORKERS && (!config->socket || *config->socket == '/'));
    require(!config->state || *config->state == '/');
    require_absolute(&config->script_path);
    for (size_t index = 0; index < config->queue_count; index++)
        require_sound_queue(config, &config->queues[index]);
    for (size_t index = 0; index < config->entry_count; index++)
        require_sound_entry(config, &config->entries[index]);
    const struct config_cluster *cluster = &config->cluster;
    require(!cluster->node ||
            (node_name_is_valid(cluster->node, strlen(cluster->node)) && cluster->server_count));
    for (size_t index = 0; index < cluster->server_count; index++) /* it is shown, so it holds no secret */
        require(!strchr(cluster->servers[index].address, '@'));
}

/* As a reload compares them. */
static void require_no_change(const struct config *before, const struct config *after) {
    require(before->entry_count == after->entry_count && config_rules_equal(before, after));
    for (size_t index = 0; index < before->entry_count; index++)
        require(config_entry_equals(&before->entries[index], &after->entries[index]));
    for (size_t index = 0; index < LIMIT_COUNT; index++)
        require(before->limits.all[index] == after->limits.all[index]);
    require(before->queue_count == after->queue_count);
    for (size_t index = 0; index < before->queue_count; index++)
        require(queue_settings_equal(&before->queues[index].settings, &after->queues[index].settings) &&
                strcmp(before->queues[index].capture, after->queues[index].capture) == 0);
    require(text_list_equals(&before->script_path, &after->script_path));
    require(config_cluster_connection_equals(&before->cluster, &after->cluster));
}

static int load(const void *text, size_t size, struct config **out, struct fault *fault) {
    scratch_write("main.json", text, size);
    return config_load(scratch_path("main.json"), CONFIG_AT_START, out, fault);
}

static void require_same_from_windows(const struct config *config, const uint8_t *text, size_t size) {
    scoped_buffer saved = {0};
    struct config *again;
    if (*text != (uint8_t)*BYTE_ORDER_MARK)
        buffer_append_text(&saved, BYTE_ORDER_MARK);
    for (size_t at = 0; at < size; at++) {
        buffer_append(&saved, "\r", text[at] == '\n');
        buffer_append(&saved, text + at, 1);
    }
    require(load(saved.data, saved.size, &again, &(struct fault){0}) == 0);
    require_no_change(config, again);
    config_release(again);
}

static void run(const uint8_t *data, size_t size) {
    const uint8_t *divider = memmem(data, size, DIVIDER, strlen(DIVIDER));
    size_t main_size = divider ? (size_t)(divider - data) : size;
    if (divider) {
        mkdir(scratch_path("conf.d"), 0700);
        scratch_write("conf.d/more.json", divider + strlen(DIVIDER), size - main_size - strlen(DIVIDER));
    }
    struct config *config;
    struct fault fault;
    int error = load(data, main_size, &config, &fault);
    tell(error ? fault.text : "loaded", NULL, 0);
    if (error) {
        require_explained(error, &fault);
        require(strstr(fault.text, scratch_path("")));
        require(strstr(fault.text, ", column ") || strstr(fault.text, " is empty; "));
    } else {
        require_sound(config);
        require_same_from_windows(config, data, main_size);
        config_release(config);
    }
    if (divider)
        require(unlink(scratch_path("conf.d/more.json")) == 0);
}

const struct target config_target = {"config", run, .takes_text = true, .rounds = 500};
