# Both programs link the daemon's own objects.
fuzz_objects_but_main = $(isoportd_OBJECTS:daemon/isoportd-main.o=)
fuzz_sources = \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/seeds.c tests/fuzz/seeds.h \
	tests/fuzz/target_config.c \
	tests/fuzz/target_interface.c \
	tests/fuzz/target_ring.c \
	tests/fuzz/target_values.c \
	tests/unit/random_value.c tests/unit/second_opinion.c
if HAVE_NATS
fuzz_sources += tests/fuzz/codec_checks.c tests/fuzz/codec_checks.h tests/fuzz/target_codec.c
endif
fuzz_cflags = $(AM_CFLAGS) $(CJSON_CFLAGS) $(EVENT_CFLAGS) -DSEED_FOLDER='"$(abs_top_srcdir)/tests/fuzz/seeds"'
fuzz_ldflags = -Wl,--wrap=getgrnam_r,--wrap=getpwnam_r
fuzz_ldadd = $(fuzz_objects) $(isoportd_LDADD) $(MSGPACK_LIBS)

# Where the daemon is optimised as a whole, linking compiles all that is reached. So the targets that run a whole
# daemon are left to the other builds, such as those with sanitizers.
if WHOLE_PROGRAM
fuzz_objects = $(fuzz_objects_but_main)
fuzz_cflags += -DWITHOUT_RIG
fuzz_ldflags += -flto=auto
else
fuzz_objects_but_random = $(fuzz_objects_but_main:daemon/base/isoportd-random.o=)
fuzz_objects = $(fuzz_objects_but_random:daemon/cluster/nats/isoportd-link.o=)
fuzz_ldflags += -Wl,--wrap=getsockopt,--wrap=write
fuzz_sources += \
	tests/fuzz/clients.c tests/fuzz/clients.h \
	tests/fuzz/frame_checks.c tests/fuzz/frame_checks.h \
	tests/fuzz/rig.c tests/fuzz/rig.h \
	tests/fuzz/target_frames.c \
	tests/power/no_sync.c
if HAVE_NATS
fuzz_sources += tests/fuzz/target_bridge.c
endif
endif

EXTRA_DIST += tests/fuzz/seeds
CLEANFILES += *.fuzz-input

check_PROGRAMS += tests/fuzz/fuzz_tests
TESTS += tests/fuzz/fuzz_tests
tests_fuzz_fuzz_tests_SOURCES = $(fuzz_sources) tests/fuzz/fuzz_tests.c
tests_fuzz_fuzz_tests_CFLAGS = $(fuzz_cflags) $(CHECK_CFLAGS)
tests_fuzz_fuzz_tests_LDFLAGS = $(fuzz_ldflags)
tests_fuzz_fuzz_tests_LDADD = $(fuzz_ldadd) $(CHECK_LIBS)
tests_fuzz_fuzz_tests_DEPENDENCIES = $(fuzz_objects) proto/libproto.la

# Built only by scripts/fuzz.
EXTRA_PROGRAMS += tests/fuzz/fuzzer
tests_fuzz_fuzzer_SOURCES = $(fuzz_sources) tests/fuzz/libfuzzer.c
tests_fuzz_fuzzer_CFLAGS = $(fuzz_cflags)
tests_fuzz_fuzzer_LDFLAGS = $(fuzz_ldflags) -fsanitize=fuzzer
tests_fuzz_fuzzer_LDADD = $(fuzz_ldadd)
tests_fuzz_fuzzer_DEPENDENCIES = $(fuzz_objects) proto/libproto.la
