# One Makefile for the whole tree; each folder's part is in its local.mk.
ACLOCAL_AMFLAGS = -I .aux
AM_CPPFLAGS = -D_GNU_SOURCE $(WIDE_TYPES_CPPFLAGS) $(ASSERT_CPPFLAGS) -I$(top_srcdir) -I$(top_srcdir)/proto $(MSGPACK_CFLAGS) \
	$(SQLITE_CFLAGS)
# On i386, -Wpsabi notes in every file that gcc 11.1 began to align 64-bit atomics. daemon/base/atomic.h checks that.
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden -Wall -Wextra -Wno-psabi

bin_PROGRAMS =
check_PROGRAMS =
include_HEADERS =
lib_LTLIBRARIES =
noinst_LTLIBRARIES =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =
EXTRA_PROGRAMS =
TESTS =

include proto/local.mk
include client/lib/local.mk
include client/cli/local.mk
include client/python/local.mk
include daemon/local.mk
include daemon/base/local.mk
include daemon/host/local.mk
include daemon/sched/local.mk
include daemon/account/local.mk
include daemon/actor/local.mk
include daemon/delivery/local.mk
include daemon/dispatch/local.mk
include daemon/disk/local.mk
include daemon/topic/local.mk
include daemon/saving/local.mk
include daemon/queue/local.mk
include daemon/store/local.mk
include daemon/isolate/local.mk
include daemon/trace/local.mk
include daemon/service/local.mk
include daemon/sockets/local.mk
include daemon/connection/local.mk
include daemon/server/local.mk
include daemon/lua/local.mk
include daemon/native/local.mk
include daemon/cluster/local.mk
include conf/local.mk
include tests/local.mk

# The manual and the examples go by folder, so that a new page cannot be forgotten.
examplesdir = $(docdir)/examples
dist_doc_DATA = README.md CHANGELOG.md
EXTRA_DIST += conf docs scripts

install-data-local: install-service
	$(MKDIR_P) '$(DESTDIR)$(docdir)/docs' '$(DESTDIR)$(examplesdir)/gateway' \
		'$(DESTDIR)$(examplesdir)/lights' '$(DESTDIR)$(examplesdir)/reports'
	$(INSTALL_DATA) $(srcdir)/docs/* '$(DESTDIR)$(docdir)/docs'
	$(INSTALL_DATA) $(srcdir)/conf/examples/*.c $(srcdir)/conf/examples/*.lua '$(DESTDIR)$(examplesdir)'
	$(INSTALL_DATA) $(srcdir)/conf/examples/gateway/*.* '$(DESTDIR)$(examplesdir)/gateway'
	$(INSTALL_DATA) $(srcdir)/conf/examples/lights/*.* '$(DESTDIR)$(examplesdir)/lights'
	$(INSTALL_DATA) $(srcdir)/conf/examples/reports/*.* '$(DESTDIR)$(examplesdir)/reports'

uninstall-local: uninstall-service
	rm -rf '$(DESTDIR)$(docdir)/docs' '$(DESTDIR)$(examplesdir)'
