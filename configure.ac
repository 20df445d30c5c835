AC_PREREQ([2.69])
AC_INIT([isoport], [0.1.0])
AC_CONFIG_SRCDIR([proto/frame.h])
AC_CONFIG_AUX_DIR([.aux])
AC_CONFIG_MACRO_DIRS([.aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
dnl The default, cru, makes Debian's ar warn on every archive.
AC_SUBST([ARFLAGS], [cr])
AR_FLAGS=$ARFLAGS
LT_INIT
m4_ifndef([PKG_PROG_PKG_CONFIG], [m4_fatal([missing: pkg-config (Debian: pkg-config)])])
PKG_PROG_PKG_CONFIG
AS_IF([test -z "$PKG_CONFIG"], [AC_MSG_ERROR([missing: pkg-config (Debian: pkg-config)])])
PKG_INSTALLDIR

dnl 32-bit glibc must be asked for files past 2 GiB and times past 2038. The flags go on the command line, since they
dnl must come before every header. Neither type is in the interface of libisoport or of modules.
AC_CACHE_CHECK([whether off_t and time_t have 64 bits by default], [iso_cv_wide_types], [
    AC_COMPILE_IFELSE([AC_LANG_SOURCE([[#include <sys/types.h>
                                        _Static_assert(sizeof(off_t) == 8 && sizeof(time_t) == 8, "narrow");]])],
                      [iso_cv_wide_types=yes], [iso_cv_wide_types=no])])
AS_IF([test $iso_cv_wide_types = no], [AC_SUBST([WIDE_TYPES_CPPFLAGS], ['-D_FILE_OFFSET_BITS=64 -D_TIME_BITS=64'])])

dnl ISO_LIBRARY(PREFIX, SPELLINGS, IF-MISSING): sets PREFIX_CFLAGS and PREFIX_LIBS from the first of the
dnl comma-separated SPELLINGS that pkg-config knows, and PREFIX_MODULE to that spelling.
AC_DEFUN([ISO_LIBRARY], [
    AC_SUBST([$1_MODULE], [''])
    m4_foreach([spelling], [$2], [
        AS_IF([test -z "$$1_MODULE"], [PKG_CHECK_EXISTS(spelling, [$1_MODULE="spelling"])])])
    AS_IF([test -n "$$1_MODULE"], [PKG_CHECK_MODULES([$1], [$$1_MODULE])], [$3])])

dnl ISO_MISSING(WHAT, DEBIAN-PACKAGE): all that is missing is reported together, below.
AC_DEFUN([ISO_MISSING], [missing="${missing:+$missing, }$1" packages="$packages $2"])

missing= packages=
ISO_LIBRARY([EVENT], [libevent_core >= 2.1.9 libevent_pthreads],
    [ISO_MISSING([libevent 2.1.9 or later], [libevent-dev])])
ISO_LIBRARY([MSGPACK], [msgpack-c >= 3.3, msgpack >= 3.3], [ISO_MISSING([msgpack-c 3.3 or later], [libmsgpack-dev])])
ISO_LIBRARY([CJSON], [libcjson], [ISO_MISSING([cJSON], [libcjson-dev])])
ISO_LIBRARY([LUA], [lua5.4 >= 5.4.4, lua-5.4 >= 5.4.4, lua54 >= 5.4.4, lua >= 5.4.4 lua < 5.5],
    [ISO_MISSING([Lua 5.4.4 or a later 5.4], [liblua5.4-dev])])
ISO_LIBRARY([SQLITE], [sqlite3 >= 3.35], [ISO_MISSING([SQLite 3.35 or later], [libsqlite3-dev])])
dnl The tarball ships the man pages already converted, so only a git checkout needs lowdown.
AS_IF([test ! -f "$srcdir/conf/man/isoport.1.in"], [
    AC_CHECK_PROG([have_lowdown], [lowdown], [yes], [no])
    AS_IF([test "$have_lowdown" = no], [ISO_MISSING([lowdown], [lowdown])])])
AS_IF([test -n "$missing"], [AC_MSG_ERROR([missing: $missing.
On Debian or Ubuntu: apt-get install$packages])])

AC_ARG_WITH([systemd], [AS_HELP_STRING([--without-systemd],
    [leave out socket activation, readiness, the watchdog and the units (default: on if libsystemd is found)])])
AS_IF([test "$with_systemd" != no], [ISO_LIBRARY([SYSTEMD], [libsystemd], [
    AS_IF([test "$with_systemd" = yes], [AC_MSG_ERROR([missing: libsystemd (Debian: libsystemd-dev)])])])])
AS_IF([test -n "$SYSTEMD_MODULE"], [AC_DEFINE([HAVE_SYSTEMD], [1], [Whether libsystemd is used.])])
AM_CONDITIONAL([HAVE_SYSTEMD], [test -n "$SYSTEMD_MODULE"])

AC_ARG_WITH([ncurses], [AS_HELP_STRING([--without-ncurses],
    [have isoport top print plain snapshots only (default: full screen if ncursesw is found)])])
AS_IF([test "$with_ncurses" != no], [ISO_LIBRARY([NCURSES], [ncursesw], [
    AS_IF([test "$with_ncurses" = yes], [AC_MSG_ERROR([missing: ncursesw (Debian: libncurses-dev)])])])])
AS_IF([test -n "$NCURSES_MODULE"], [AC_DEFINE([HAVE_NCURSES], [1], [Whether top has a full screen.])])
AM_CONDITIONAL([HAVE_NCURSES], [test -n "$NCURSES_MODULE"])

AC_ARG_WITH([nats], [AS_HELP_STRING([--without-nats],
    [leave out joining other machines through NATS (default: on if libnats is found)])])
AS_IF([test "$with_nats" != no], [ISO_LIBRARY([NATS], [libnats >= 3.4], [
    AS_IF([test "$with_nats" = yes], [AC_MSG_ERROR([missing: libnats 3.4 (Debian: libnats-dev)])])])])
AS_IF([test -n "$NATS_MODULE"], [AC_DEFINE([HAVE_NATS], [1], [Whether libnats is used.])])
AM_CONDITIONAL([HAVE_NATS], [test -n "$NATS_MODULE"])

AC_ARG_ENABLE([assertions], [AS_HELP_STRING([--enable-assertions],
    [check the order of locks and other invariants at run time, as test builds do (default: off)])])
AS_IF([test "$enable_assertions" != yes], [AC_SUBST([ASSERT_CPPFLAGS], [-DNDEBUG])])

dnl A message crosses a dozen small files, so the daemon is optimised as a whole. gcc's vectoriser is kept
dnl from pairing up fields that were just stored one by one, which stalls the processor.
whole_program='-flto=auto -fno-plt -fno-tree-slp-vectorize'
whole_program="$whole_program --param=max-inline-insns-auto=120 --param=inline-unit-growth=200"
AC_CACHE_CHECK([whether $CC is gcc and links with $whole_program], [iso_cv_whole_program], [
    usual_cflags=$CFLAGS CFLAGS="$whole_program $CFLAGS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#ifdef __clang__
                                      #error
                                      #endif]])], [iso_cv_whole_program=yes], [iso_cv_whole_program=no])
    CFLAGS=$usual_cflags])
AS_IF([test $iso_cv_whole_program = yes], [AC_SUBST([WHOLE_PROGRAM_CFLAGS], [$whole_program])])
AM_CONDITIONAL([WHOLE_PROGRAM], [test $iso_cv_whole_program = yes])

dnl ISO_MISSING_FOR_TESTS(VARIABLE, WHAT, DEBIAN-PACKAGE): make stops when it first needs VARIABLE.
AC_DEFUN([ISO_MISSING_FOR_TESTS], [
    AC_MSG_WARN([make check will need $2 (Debian: $3)])
    $1='$(error the tests need $2 (Debian: $3); install it and run configure again)'])

ISO_LIBRARY([CHECK], [check], [ISO_MISSING_FOR_TESTS([CHECK_CFLAGS], [Check], [check])])

dnl The distribution's modules serve the distribution's Python, which may not be the first on PATH.
AC_ARG_VAR([PYTHON], [Python 3.11 or later with msgpack, pytest, pytest-xdist and pytest-timeout, for the tests])
python_probe='import msgpack, pytest_timeout, sys, xdist; sys.exit(sys.version_info < (3, 11))'
AC_CACHE_CHECK([for python3 with msgpack and pytest], [ac_cv_path_PYTHON], [
    AC_PATH_PROGS_FEATURE_CHECK([PYTHON], [python3], [
        AS_IF([$ac_path_PYTHON -c "$python_probe" 2>/dev/null],
              [ac_cv_path_PYTHON=$ac_path_PYTHON ac_path_PYTHON_found=:])], [ac_cv_path_PYTHON=no])])
PYTHON=$ac_cv_path_PYTHON
AS_IF([test "$PYTHON" = no], [ISO_MISSING_FOR_TESTS([PYTHON], [Python 3.11 with msgpack and pytest],
    [python3-msgpack python3-pytest-xdist python3-pytest-timeout])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
