/* The one list of errors, shared by the wire, the daemon, modules and libisoport. */
#ifndef ISOPORT_ERRORS_H
#define ISOPORT_ERRORS_H

/* X(constant, value, code on the wire). A value never changes once released. */
#define ISO_ERRORS(X)                                                                     \
    X(ISO_E_NOT_FOUND, -1, "not_found")        /* no such name */                         \
    X(ISO_E_CLOSED, -2, "closed")              /* no such port, or it went away */        \
    X(ISO_E_EXISTS, -3, "exists")              /* the name is taken */                    \
    X(ISO_E_FULL, -4, "full")                  /* no room in a mailbox */                 \
    X(ISO_E_TIMEOUT, -5, "timeout")            /* the time ran out */                     \
    X(ISO_E_DENIED, -6, "denied")              /* the caller lacks the right */           \
    X(ISO_E_INVALID, -7, "invalid")            /* a malformed value or argument */        \
    X(ISO_E_TOO_LARGE, -8, "too_large")        /* a message past the size limit */        \
    X(ISO_E_LIMIT, -9, "limit")                /* any other limit, or out of memory */    \
    X(ISO_E_FAILED, -10, "failed")             /* any error of the callee's */            \
    X(ISO_E_DISCONNECTED, -11, "disconnected") /* no daemon, or the connection is lost */ \
    X(ISO_E_UNREACHABLE, -12, "unreachable")   /* another machine does not answer */

#define ISO_ERROR_CONSTANT(constant, value, code) constant = (value),
enum { ISO_ERRORS(ISO_ERROR_CONSTANT) ISO_OK = 0 };
#undef ISO_ERROR_CONSTANT

#endif
