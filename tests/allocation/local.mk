# pytest runs the tests in this folder with the system tests.
check_PROGRAMS += tests/allocation/client
# Where the daemon is optimised as a whole, a second link would compile it all again.
if !WHOLE_PROGRAM
check_PROGRAMS += tests/allocation/isoportd
endif
check_DATA += tests/allocation/module.so
CLEANFILES += tests/allocation/module.so
EXTRA_DIST += $(srcdir)/tests/allocation/*.py tests/allocation/errands.lua tests/allocation/module.c

wrap_allocators = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=aligned_alloc \
	-Wl,--wrap=strdup,--wrap=strndup,--wrap=vasprintf,--wrap=tsearch,--wrap=fdopendir,--wrap=newlocale \
	-Wl,--wrap=scandir,--wrap=scandir64,--wrap=mmap,--wrap=mmap64,--wrap=pthread_create

tests_allocation_isoportd_SOURCES = tests/allocation/hooks.c tests/allocation/injector.c
tests_allocation_isoportd_CFLAGS = $(AM_CFLAGS) $(CJSON_CFLAGS) $(EVENT_CFLAGS) $(SQLITE_CFLAGS)
tests_allocation_isoportd_LDFLAGS = $(isoportd_LDFLAGS) $(wrap_allocators)
tests_allocation_isoportd_LDADD = $(isoportd_OBJECTS) $(isoportd_LDADD)
tests_allocation_isoportd_DEPENDENCIES = $(isoportd_OBJECTS) proto/libproto.la

tests_allocation_client_SOURCES = tests/allocation/client.c tests/allocation/injector.c
tests_allocation_client_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/client/lib
tests_allocation_client_LDFLAGS = -static $(wrap_allocators)
tests_allocation_client_LDADD = client/lib/libisoport.la

tests/allocation/module.so: tests/allocation/module.c daemon/native/isoport-module.h
	$(AM_V_CCLD)$(MKDIR_P) tests/allocation && $(COMPILE) -I$(top_srcdir)/daemon/native -shared -fPIC $(LDFLAGS) \
		-o $@ $(srcdir)/tests/allocation/module.c
