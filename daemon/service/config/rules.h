/* Reads access rules: those of the key `access`, and the rights in a program's entry. */
#pragma once

#include "daemon/service/config/field.h"

void config_read_access(const struct config_field *field, struct config *config);

/* Reads an object that has the keys of a rule, apart from `user` and `group`. */
void config_read_rights(const struct config_field *field, struct config_rule *rule);

/* Sets the uid of an external program's rule. Returns false if the field is absent or the user is unknown. */
bool config_read_external_user(const struct config_field *field, struct config_rule *rule);
