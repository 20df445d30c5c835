# pytest runs the tests in this folder with the system tests.
check_PROGRAMS += tests/chaos/client
check_DATA = tests/chaos/module.so
CLEANFILES += tests/chaos/module.so
EXTRA_DIST += $(srcdir)/tests/chaos/*.py tests/chaos/actor.lua tests/chaos/module.c
EXTRA_DIST += $(srcdir)/tests/chaos/durable/*.py $(srcdir)/tests/chaos/durable/*.lua tests/chaos/durable/isoport.json
EXTRA_DIST += $(srcdir)/tests/chaos/services/*.py tests/chaos/services/service.lua tests/chaos/services/isoport.json

tests_chaos_client_SOURCES = tests/chaos/actor.c tests/chaos/actor.h tests/chaos/client.c
tests_chaos_client_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/client/lib
tests_chaos_client_LDFLAGS = -static
tests_chaos_client_LDADD = client/lib/libisoport.la proto/libproto.la

tests/chaos/module.so: tests/chaos/actor.c tests/chaos/actor.h tests/chaos/module.c \
		daemon/native/isoport-module.h proto/libproto.la
	$(AM_V_CCLD)$(MKDIR_P) tests/chaos && $(COMPILE) -I$(top_srcdir)/daemon/native -shared -fPIC $(LDFLAGS) \
		-o $@ $(srcdir)/tests/chaos/actor.c $(srcdir)/tests/chaos/module.c proto/.libs/libproto.a
