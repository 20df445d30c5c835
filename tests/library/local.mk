check_PROGRAMS += tests/library/library_tests
TESTS += tests/library/library_tests
tests_library_library_tests_SOURCES = \
	tests/library/library_tests.c tests/library/library_tests.h \
	tests/library/rig.c tests/library/rig.h \
	tests/library/test_calls.c \
	tests/library/test_connecting.c \
	tests/library/test_descriptors.c \
	tests/library/test_fan_out.c \
	tests/library/test_flow.c \
	tests/library/test_frames.c \
	tests/library/test_groups.c \
	tests/library/test_isolates.c \
	tests/library/test_polling.c \
	tests/library/test_ports.c \
	tests/library/test_posts.c \
	tests/library/test_process.c \
	tests/library/test_queues.c \
	tests/library/test_reconnecting.c \
	tests/library/test_reports.c \
	tests/library/test_requests.c \
	tests/library/test_rings.c \
	tests/library/test_services.c \
	tests/library/test_streams.c \
	tests/library/test_topics.c \
	tests/library/test_values.c
tests_library_library_tests_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS) $(CJSON_CFLAGS)
# Linked statically, so that the library's connect goes through the wrapper in rig.c.
tests_library_library_tests_LDFLAGS = -static -Wl,--wrap=connect
tests_library_library_tests_LDADD = client/lib/libisoport.la $(CHECK_LIBS) $(CJSON_LIBS)

check_PROGRAMS += tests/library/remote_client
tests_library_remote_client_SOURCES = tests/library/remote_client.c
tests_library_remote_client_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/client/lib
tests_library_remote_client_LDFLAGS = -static
tests_library_remote_client_LDADD = client/lib/libisoport.la

check_PROGRAMS += tests/library/echo_program
tests_library_echo_program_SOURCES = tests/library/echo_program.c
tests_library_echo_program_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/client/lib
tests_library_echo_program_LDFLAGS = -static
tests_library_echo_program_LDADD = client/lib/libisoport.la
