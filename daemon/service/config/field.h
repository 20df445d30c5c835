/* Reads typed values from the configuration's files, and formats the errors about them.
 *
 * Only the first error is kept, and after it every field seems absent. Reading an absent field leaves the
 * result unchanged, so a caller sets its defaults, reads all its fields, and checks once at the end. */
#pragma once

#include "daemon/service/config/config.h"
#include "daemon/service/config/file.h"

/* The state of one call of config_load. */
struct config_loader {
    struct config *config; /* owns whatever is read */
    const char *main_path; /* of the first file */
    const char *path;      /* of the file being read; the configuration owns the string */
    void *seen_names;      /* a tsearch tree, for field_check_unique */
    enum config_phase phase;
    struct fault *fault;
    int error;
};

/* These two give memory that is freed with the configuration, or NULL after an error. The first zeroes it. */
void *config_allocate(struct config_loader *loader, size_t size);
char *config_copy(struct config_loader *loader, const char *text);

/* One value in a file: a member of an object, an element of a list, or the whole document. */
struct config_field {
    struct config_loader *loader;
    const struct config_field *parent;
    const cJSON *json;            /* NULL if absent */
    const struct json_span *span; /* the value's text and position in the file */
    size_t index;                 /* in its parent */
};

static inline bool field_is_given(const struct config_field *field) {
    return field->json && !field->loader->error;
}

/* These iterate over a field's elements. `type` is cJSON_Array or cJSON_Object, and any other type fails. */
struct config_field field_first(const struct config_field *field, int type);
void field_advance(struct config_field *field);

/* Reallocates `entries` with room for the field's elements too. On failure it sets the loader's error. */
void *field_grow_array(const struct config_field *field, void *entries, size_t count, size_t entry_size);

/* Sets the loader's error, with the file, the position and the keys that lead to the field. The two macros
 * give the position of the field's value and that of its key. */
void field_fail_at(const struct config_field *field, struct json_position position, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define field_fail(field, ...) field_fail_at(field, (field)->span->position, __VA_ARGS__)
#define field_fail_key(field, ...) field_fail_at(field, (field)->span->key_position, __VA_ARGS__)

/* Fails with "expected ..., found ...". */
void field_fail_type(const struct config_field *field, const char *expected);

/* Adds a warning to the configuration, in the same form as an error. */
void field_warn(const struct config_field *field, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/* Fails if the `kind` of thing called `name` was given before, in any file. */
void field_check_unique(const struct config_field *field, const char *kind, const char *name);

/* Puts each member of an object at its key's index in `keys`, which ends with NULL. Other keys fail. */
void field_read_members(const struct config_field *field, const char *const *keys,
                        struct config_field *members);

/* Returns the field's text, which is valid while its file is being read, or NULL if the field is absent. */
const char *field_text(const struct config_field *field);

/* Returns the index of the field's text in `choices`, which ends with NULL. */
unsigned field_choice(const struct config_field *field, const char *const *choices, unsigned fallback);

void field_read_flag(const struct config_field *field, bool *flag);

/* Reads a text with a unit, or a plain number of bytes or milliseconds. */
void field_read_quantity(const struct config_field *field, const struct quantity *quantity, uint64_t *value);

/* Each returns a string that the configuration owns, or NULL. A relative path is made absolute. */
char *field_copy_text(const struct config_field *field);
char *field_copy_path(const struct config_field *field);

/* Does what field_copy_text does, and fails unless the text can be a port's name. */
char *field_copy_name(const struct config_field *field);

/* Returns a member's key. Fails unless that can be a port's name, and is new among things of this `kind`. */
const char *field_key_as_name(const struct config_field *field, const char *kind);

/* These copy a name in which `*` stands for any run of characters. The second allows a suffix @NODE. */
char *field_copy_pattern(const struct config_field *field);
char *field_copy_address_pattern(const struct config_field *field);

/* Reads a rule's key `call`. */
void field_read_calls(const struct config_field *field, struct config_rule *rule);

/* Appends the result of `copy` for each element to `list`. */
void field_read_list(const struct config_field *field, char *(*copy)(const struct config_field *),
                     struct text_list *list);
