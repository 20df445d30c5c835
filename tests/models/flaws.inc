/* `if :: LACKS(step) :: else -> ... fi` marks a step that a handshake needs. With $FLAW set to its name the model
 * runs without it, and scripts/models expects spin to find a thread that sleeps for ever. */
c_decl {
\#include <stdlib.h>
\#include <string.h>
static int lacks(const char *step) {
    static const char *flaw;
    flaw = flaw ? flaw : getenv("FLAW");
    return flaw && !strcmp(flaw, step);
}
}
/* spin takes a plain call for a side effect. */
#define LACKS(step) c_expr { (lacks)(#step) }
