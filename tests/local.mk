# TESTS lists the Check programs, and pytest.ini, which stands for all the tests in Python.
# To run one entry only: make check TESTS=tests/pytest.ini
TEST_EXTENSIONS = .ini
LOG_COMPILER = env PYTHONPATH='$(abs_top_srcdir)/tests/system/support' $(PYTHON) $(top_srcdir)/tests/run_one.py
INI_LOG_COMPILER = $(LOG_COMPILER)
AM_TESTS_FD_REDIRECT = 9>&2
AM_TESTS_ENVIRONMENT = \
	export ISOPORTD='$(abs_top_builddir)/isoportd' ISOPORT='$(abs_top_builddir)/isoport'; \
	export ISOPORT_BUILD='$(abs_top_builddir)' PYTHONDONTWRITEBYTECODE=1; \
	export CC='$(CC)' CFLAGS='$(CFLAGS)' LDFLAGS='$(LDFLAGS)';
TESTS += tests/pytest.ini
EXTRA_DIST += $(srcdir)/tests/boot/*.py tests/boot/boot-test.service
EXTRA_DIST += $(srcdir)/tests/power/*.py $(srcdir)/tests/power/*.c
EXTRA_DIST += tests/conftest.py tests/coverage_report.py tests/models tests/pytest.ini tests/run_one.py

include tests/unit/local.mk
include tests/library/local.mk
include tests/system/local.mk
include tests/chaos/local.mk
include tests/fuzz/local.mk
include tests/allocation/local.mk
include tests/bench/local.mk
