# A test is a Check program or a Python program, listed in TESTS. Either must print its summary line.
# To run one only: make check TESTS=tests/system/run.py
TEST_EXTENSIONS = .py
LOG_COMPILER = $(top_srcdir)/tests/run-one
PY_LOG_COMPILER = $(LOG_COMPILER) $(PYTHON)
AM_TESTS_FD_REDIRECT = 9>&2
AM_TESTS_ENVIRONMENT = \
	export ISOPORTD='$(abs_top_builddir)/isoportd' ISOPORT='$(abs_top_builddir)/isoport'; \
	export ISOPORT_BUILD='$(abs_top_builddir)' PYTHONDONTWRITEBYTECODE=1; \
	export CC='$(CC)' CFLAGS='$(CFLAGS)' LDFLAGS='$(LDFLAGS)';
EXTRA_DIST += tests/coverage_report.py tests/models tests/run-one

include tests/unit/local.mk
include tests/library/local.mk
include tests/system/local.mk
include tests/chaos/local.mk
include tests/fuzz/local.mk
include tests/allocation/local.mk
include tests/bench/local.mk
