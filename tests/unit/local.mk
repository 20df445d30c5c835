# Each of the first four programs links isoportd's own objects for one layer and the layers below it, and no stubs.
# So a layer that calls a higher one fails to link. Portable make cannot filter a list, so the shell does.
unit_objects_in = printf '%s\n' $(isoportd_OBJECTS) | grep
unit_base_objects = `$(unit_objects_in) ^daemon/base/`
unit_sched_objects = $(unit_base_objects) `$(unit_objects_in) ^daemon/host/` \
	`$(unit_objects_in) ^daemon/sched/` `$(unit_objects_in) ^daemon/account/`
unit_delivery_objects = $(unit_sched_objects) \
	`$(unit_objects_in) ^daemon/actor/` `$(unit_objects_in) ^daemon/delivery/`
unit_dispatch_objects = $(unit_delivery_objects) `$(unit_objects_in) ^daemon/dispatch/` \
	`$(unit_objects_in) ^daemon/topic/`

unit_sources = tests/unit/runner.h tests/unit/support.c tests/unit/support.h
unit_cflags = $(AM_CFLAGS) $(CHECK_CFLAGS)
unit_ldflags =
if WHOLE_PROGRAM
unit_ldflags += -flto=auto
endif
unit_libraries = proto/libproto.la $(CHECK_LIBS) -lm
unit_dependencies = $(isoportd_OBJECTS) proto/libproto.la

check_PROGRAMS += tests/unit/base_tests
TESTS += tests/unit/base_tests
tests_unit_base_tests_SOURCES = $(unit_sources) \
	tests/unit/base/cases.h \
	tests/unit/base/main.c \
	tests/unit/base/test_containers.c \
	tests/unit/base/test_redact.c \
	tests/unit/base/test_threads.c
tests_unit_base_tests_CFLAGS = $(unit_cflags)
tests_unit_base_tests_LDFLAGS = $(unit_ldflags)
tests_unit_base_tests_LDADD = $(unit_base_objects) $(unit_libraries)
tests_unit_base_tests_DEPENDENCIES = $(unit_dependencies)

check_PROGRAMS += tests/unit/sched_tests
TESTS += tests/unit/sched_tests
tests_unit_sched_tests_SOURCES = $(unit_sources) \
	tests/unit/sched/cases.h \
	tests/unit/sched/main.c \
	tests/unit/sched/test_accounts.c \
	tests/unit/sched/test_holders.c \
	tests/unit/sched/test_scheduler.c \
	tests/unit/sched/test_timers.c \
	tests/unit/sched/test_trim.c
tests_unit_sched_tests_CFLAGS = $(unit_cflags)
tests_unit_sched_tests_LDFLAGS = $(unit_ldflags)
tests_unit_sched_tests_LDADD = $(unit_sched_objects) $(unit_libraries)
tests_unit_sched_tests_DEPENDENCIES = $(unit_dependencies)

check_PROGRAMS += tests/unit/delivery_tests
TESTS += tests/unit/delivery_tests
tests_unit_delivery_tests_SOURCES = $(unit_sources) \
	tests/unit/delivery/cases.h \
	tests/unit/delivery/journal.c tests/unit/delivery/journal.h \
	tests/unit/delivery/fixture.c tests/unit/delivery/fixture.h \
	tests/unit/delivery/main.c \
	tests/unit/delivery/test_admission.c \
	tests/unit/delivery/test_calls.c \
	tests/unit/delivery/test_closing.c \
	tests/unit/delivery/test_journal.c \
	tests/unit/delivery/test_mailbox.c \
	tests/unit/delivery/test_mailbox_model.c \
	tests/unit/delivery/test_names.c \
	tests/unit/delivery/test_ports.c
tests_unit_delivery_tests_CFLAGS = $(unit_cflags)
tests_unit_delivery_tests_LDFLAGS = $(unit_ldflags)
tests_unit_delivery_tests_LDADD = $(unit_delivery_objects) $(unit_libraries)
tests_unit_delivery_tests_DEPENDENCIES = $(unit_dependencies)

check_PROGRAMS += tests/unit/dispatch_tests
TESTS += tests/unit/dispatch_tests
tests_unit_dispatch_tests_SOURCES = $(unit_sources) \
	tests/unit/dispatch/cases.h \
	tests/unit/dispatch/main.c \
	tests/unit/dispatch/members.c tests/unit/dispatch/members.h \
	tests/unit/dispatch/test_name_transfer.c \
	tests/unit/dispatch/test_pattern_index.c \
	tests/unit/dispatch/test_pool_model.c \
	tests/unit/dispatch/test_pool_threads.c \
	tests/unit/dispatch/test_pools.c \
	tests/unit/dispatch/test_providers.c \
	tests/unit/dispatch/test_registration.c \
	tests/unit/dispatch/test_snapshot_model.c \
	tests/unit/dispatch/test_topics.c \
	tests/unit/delivery/fixture.c tests/unit/delivery/fixture.h
tests_unit_dispatch_tests_CFLAGS = $(unit_cflags)
tests_unit_dispatch_tests_LDFLAGS = $(unit_ldflags)
tests_unit_dispatch_tests_LDADD = $(unit_dispatch_objects) $(unit_libraries)
tests_unit_dispatch_tests_DEPENDENCIES = $(unit_dependencies)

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
