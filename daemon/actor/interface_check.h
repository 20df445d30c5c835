/* Checks a method's name and its params against an interface. Only an error costs more than one pass over the
 * message. */
#pragma once

#include "daemon/actor/interface.h"

/* Finds the method. Otherwise returns ISO_E_INVALID with a suggestion, also if `name` is none. `service` is
 * what the error calls the port. */
int interface_find_method(const struct interface *interface, struct identifier name,
                          struct identifier service, const struct interface_method **out,
                          struct fault *fault);

/* Returns ISO_E_INVALID if a param is unknown, missing, repeated or of a wrong type. Otherwise `*are_normal`
 * says whether a handler can take the params as they are: there are some, and none is nil or an empty
 * container. */
int interface_check_params(const struct interface_method *method, struct value params, bool *are_normal,
                           struct fault *fault);
