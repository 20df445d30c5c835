check_PROGRAMS += tests/unit/core_tests
TESTS += tests/unit/core_tests
tests_unit_core_tests_SOURCES = tests/unit/core_tests.c tests/unit/runner.h \
	daemon/base/pqueue.c daemon/base/lock.c daemon/base/lock_order.c daemon/base/block_cache.c daemon/base/table.c
tests_unit_core_tests_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
tests_unit_core_tests_LDADD = $(CHECK_LIBS)

check_PROGRAMS += tests/unit/proto_tests
TESTS += tests/unit/proto_tests
tests_unit_proto_tests_SOURCES = \
	tests/unit/proto_tests.c tests/unit/proto_tests.h \
	tests/unit/random_value.c tests/unit/random_value.h \
	tests/unit/second_opinion.c tests/unit/second_opinion.h \
	tests/unit/test_glob.c \
	tests/unit/test_json.c \
	tests/unit/test_json_round_trip.c \
	tests/unit/test_json_stream.c \
	tests/unit/test_msgpack.c \
	tests/unit/test_ring.c \
	tests/unit/test_text.c
tests_unit_proto_tests_CFLAGS = $(AM_CFLAGS) $(CHECK_CFLAGS)
tests_unit_proto_tests_LDADD = proto/libproto.la $(CHECK_LIBS) $(MSGPACK_LIBS)

# A locale with a decimal comma. localedef exits 1 to warn of the categories that it leaves out.
comma_locale = tests/unit/locales/comma
EXTRA_tests_unit_proto_tests_DEPENDENCIES = $(comma_locale)/LC_NUMERIC
EXTRA_DIST += tests/unit/comma.charmap tests/unit/comma.locale
CLEANFILES += $(comma_locale)/LC_NUMERIC
$(comma_locale)/LC_NUMERIC: tests/unit/comma.charmap tests/unit/comma.locale
	$(AM_V_GEN)$(MKDIR_P) $(@D) && { localedef --quiet --force --charmap=$(srcdir)/tests/unit/comma.charmap \
		--inputfile=$(srcdir)/tests/unit/comma.locale $(@D)/all; test $$? -le 1; } && \
		mv $(@D)/all/LC_NUMERIC $@ && rm -r $(@D)/all
